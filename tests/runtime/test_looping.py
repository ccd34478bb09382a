"""A weak model that says the same words over and over."""

import threading

import pytest

from angelia.models.served import ServedModel
from tests.model_server import delta, say, stream

SAME = 'I will call the "read_file" tool to read the settings.json file and check its content.\n\n'


@pytest.fixture
def weak(monkeypatch):
    monkeypatch.setattr(ServedModel, "weak", True)


async def test_the_reply_is_stopped_and_paid_for_and_the_chat_goes_on(weak, agent, chat, model):
    words = [delta(content=f"{word} ") for word in ("I see. " + SAME * 20).split(" ")]
    model.script(stream(*words, threading.Event()), say("Hello."))  # the first never ends

    ending = await chat.ask("Hi")

    assert ending.outcome == "failed" and "kept saying the same words" in ending.reason
    assert (await agent._runtime.store.spent())[""].calls == 1
    assert (await chat.ask("Hello?")).text == "Hello."


@pytest.mark.parametrize(
    "line",
    [
        "{}. The same words stand in each of these lines.\n",
        "[0, 0, 0, 0, 0, 0, 0, 0],\n",
        "|       |       |       |\n",
        "[None, None, None],\n",
    ],
)
async def test_lines_that_are_only_alike_or_say_nothing_are_no_loop(weak, chat, model, line):
    lines = [line.format(number) for number in range(100)]
    model.script(say(*lines))
    assert (await chat.ask("Count")).text == "".join(lines).strip()


async def test_a_capable_model_may_repeat_itself(chat, model):
    model.script(say(*[SAME] * 20))
    assert (await chat.ask("Say it 20 times")).text == (SAME * 20).strip()
