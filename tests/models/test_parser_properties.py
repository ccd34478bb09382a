import asyncio
import contextlib
import json
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from angelia.core.events import TextDelta
from angelia.models.base import Completion, Meter, RawCall
from angelia.models.chat import ChatStream
from angelia.models.errors import ModelError, classify
from angelia.models.http import events
from angelia.models.streamed_text import StreamedText
from angelia.runtime.repair import parse_arguments, repaired
from tests.model_server import delta

scalars = st.none() | st.booleans() | st.integers(-9, 999) | st.text(max_size=8)
keys = st.sampled_from(
    "choices delta content tool_calls function name arguments id index usage error message code".split()  # noqa: SIM905
)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3)
)
objects = st.dictionaries(st.text(max_size=5), anything, min_size=1, max_size=3)
cuts = st.lists(st.integers(0, 200), max_size=8)
markup = st.lists(
    st.sampled_from(
        ["<think>", "</think>", "<", "thought>", "`", "a", "a ", " ", "\n", "<tool_call>", "{", "}", '"']
    )
).map("".join)


def pieces(whole, places):
    places = [0, *sorted(places), len(whole)]
    return [whole[start:end] for start, end in pairwise(places)]


@given(st.lists(objects, max_size=4), cuts, st.sampled_from(["\n\n", "\r\n\r\n", "\n"]))
def test_events_do_not_depend_on_how_the_bytes_arrive(sent, places, ending):
    body = "".join(f": ping{ending}data: {json.dumps(each, ensure_ascii=False)}{ending}" for each in sent)

    async def read():
        async def chunks():
            for piece in pieces(body.encode(), places):
                yield piece

        return [json.loads(data) async for data in events(chunks())]

    assert asyncio.run(read()) == sent


@given(st.lists(objects, min_size=1, max_size=3), cuts)
def test_arguments_survive_any_split(wanted, places):
    reply = ChatStream(lambda _: None, Meter())
    for index, arguments in enumerate(wanted):
        reply.feed(delta(tool_calls=[{"index": index, "id": f"c{index}", "function": {"name": "f"}}]))
        for piece in pieces(json.dumps(arguments), places):
            reply.feed(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))

    assert [json.loads(call.arguments) for call in reply.finish(done=True).calls] == wanted


@given(st.lists(anything | anything.map(lambda each: {"choices": [{"delta": each}]}), max_size=4))
def test_any_chunks_give_a_reply_or_a_model_error(chunks):
    reply = ChatStream(lambda _: None, Meter())
    with contextlib.suppress(ModelError):
        for chunk in chunks:
            reply.feed(chunk)
        assert isinstance(reply.finish(done=True), Completion | None)


@given(st.none() | st.integers(300, 599), anything, st.text(max_size=20))
def test_any_error_is_classified(status, body, wait):
    error = classify(status, body, {"retry-after": wait, "x-ratelimit-reset-tokens": wait})

    assert error.retry_after is None or error.retry_after >= 0


@given(markup, cuts)
def test_reasoning_is_split_off_alike_however_the_text_arrives(text, places):
    shown = []
    whole, split = StreamedText(lambda _: None), StreamedText(shown.append)
    whole.add(text)
    for piece in pieces(text, places):
        split.add(piece)

    answer, reasoning = split.finish()
    assert (answer, reasoning) == whole.finish()
    if "</think>" not in text:
        assert answer.startswith("".join(event.text for event in shown if isinstance(event, TextDelta)))


@given(objects, st.integers(1, 200))
def test_valid_arguments_are_untouched_and_a_cut_is_never_mended(arguments, missing):
    text = json.dumps(arguments)

    assert parse_arguments(text) == arguments
    assert parse_arguments(text[:-missing]) is None


@given(markup, st.lists(st.builds(RawCall, st.text(max_size=50), st.text(max_size=80), markup), max_size=3))
def test_any_reply_is_repaired_into_one_that_can_be_sent_back(text, raw):
    reply = repaired(Completion(text, "", raw, False, None), "m", ["read_file"], {"0"})

    assert len({call.id for call in reply.calls} - {"0", ""}) == len(raw)
    assert all(call.name.isascii() and 0 < len(call.name) <= 64 for call in reply.calls)
