"""The chat-completions wire format, as OpenAI defines it and as compatible servers bend it."""

import json
from typing import Any

import msgspec

from angelia.core.entries import Reply, ToolResult, UserMessage
from angelia.core.messages import Json, Usage
from angelia.core.text import valid_text
from angelia.models.base import Completion, Emit, Endpoint, Message, Meter, RawCall, Transcript
from angelia.models.errors import ModelError, classify
from angelia.models.streamed_text import StreamedText

PATH = "/chat/completions"
MAX_CALLS = 128


def encode_request(endpoint: Endpoint, transcript: Transcript) -> bytes:
    options: Json = {"model": endpoint.model, "stream": True, "stream_options": {"include_usage": True}}
    if endpoint.max_tokens:
        options[endpoint.output_limit_field] = endpoint.max_tokens
    if transcript.tools:
        options["tools"] = [{"type": "function", "function": tool} for tool in transcript.tools]
        options |= endpoint.tool_options
    encoded = transcript.encoded.setdefault("chat", [])
    encoded += [msgspec.json.encode(_message(message)) for message in transcript.messages[len(encoded) :]]
    system = [{"role": "system", "content": transcript.system}] if transcript.system else []
    opening = [msgspec.json.encode(each) for each in (*system, *map(_message, transcript.examples))]
    return b'%b,"messages":[%b]}' % (msgspec.json.encode(options)[:-1], b",".join(opening + encoded))


def _message(message: Message) -> Json:
    match message:
        case UserMessage():
            return {"role": "user", "content": _paragraphs(message.context, message.text)}
        case ToolResult():
            content = _paragraphs(message.text or "(no output)", message.warning)
            return {"role": "tool", "tool_call_id": message.call_id, "content": content}
        case Reply(calls=[]):
            return {"role": "assistant", "content": message.text}
        case Reply():
            calls = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {
                        "name": call.name,
                        "arguments": msgspec.json.encode(call.arguments).decode(),
                    },
                }
                for call in message.calls
            ]
            return {"role": "assistant", "content": message.text or None, "tool_calls": calls}


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


class ChatStream:
    """Puts a reply together from its chunks. A reply that was not streamed is one big chunk."""

    def __init__(self, emit: Emit, meter: Meter) -> None:
        self._meter = meter
        self._text = StreamedText(emit)
        self._calls: list[RawCall] = []
        self._by_index: dict[int, RawCall] = {}
        self._finish = ""
        self._usage = Usage()
        self._usd: float | None = None
        self._answered = False

    def feed(self, chunk: Any) -> bool:
        """Returns whether the reply grew."""
        try:
            return self._feed(chunk)
        except (AttributeError, TypeError, ValueError, KeyError):
            raise classify(None, f"it sent a malformed chunk: {chunk}") from None

    def finish(self, *, done: bool) -> Completion | None:
        """None if the stream held no reply at all."""
        if not self._answered:
            return None
        if not done and not self._finish:
            raise ModelError("transient", "The model's reply broke off")
        text, reasoning = self._text.finish()
        calls = [
            RawCall(valid_text(call.id), valid_text(call.name), valid_text(call.arguments))
            for call in self._calls
            if call.arguments or (call.name and not self._is_echo(call))
        ]
        if self._finish == "content_filter":
            raise ModelError("rejected", "The provider's content filter withheld or cut the reply")
        return Completion(
            text, reasoning, calls, self._finish in ("length", "max_tokens"), self._usage, self._usd
        )

    def _is_echo(self, call: RawCall) -> bool:
        """Some servers close a call by sending its id and name once more, with no arguments."""
        return any(
            other.arguments and (other.id, other.name) == (call.id, call.name) for other in self._calls
        )

    def _feed(self, chunk: Json) -> bool:
        if (
            chunk.get("error")
            or chunk.get("error_message")
            or (chunk.get("object") == "error")
            or chunk.get("type") in ("error", "response.failed")
        ):
            raise classify(None, chunk)
        if usage := chunk.get("usage"):
            self._usage = _usage(usage)
            self._usd = (
                usage["cost"]
                if isinstance(usage.get("cost"), int | float) and 0 <= usage["cost"] < 1e6
                else None
            )
        if not chunk.get("choices"):
            return False
        choice = chunk["choices"][0]
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise classify(None, choice if choice.get("error") else "it ended the reply with an error")
        self._answered = True
        self._finish = choice.get("finish_reason") or self._finish
        delta = choice.get("delta") or choice.get("message") or {}
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        content = delta.get("content") or delta.get("refusal")
        calls = delta.get("tool_calls") or []
        if isinstance(reasoning, str):
            self._text.add_reasoning(reasoning)
        self._add_content(content or "")
        self._meter.written += len(str(reasoning or "")) + len(str(content or ""))
        for call in calls:
            self._add_call(call)
        return bool(reasoning or content or calls)

    def _add_content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            self._text.add(content)
            return
        for part in content:
            if thinking := part.get("thinking"):
                pieces = [thinking] if isinstance(thinking, str) else [each["text"] for each in thinking]
                self._text.add_reasoning("".join(pieces))
            else:
                self._text.add(part.get("text") or "")

    def _add_call(self, delta: Json) -> None:
        function = delta.get("function") or {}
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        piece = RawCall(str(delta.get("id") or ""), str(function.get("name") or ""), arguments)
        self._meter.written += len(piece.name) + len(arguments)
        index = delta.get("index")
        call = self._continued(index, piece)
        if call is None or _starts_another(call, piece):
            if len(self._calls) == MAX_CALLS:
                raise ModelError("rejected", f"The model asked for more than {MAX_CALLS} calls in one reply")
            call = RawCall(name=piece.name or (call.name if call else ""))
            self._calls.append(call)
        if index is not None:
            self._by_index[index] = call
        call.id = call.id or piece.id
        call.name = call.name or piece.name
        if not _is_whole(call.arguments, before=piece.arguments):
            call.arguments += piece.arguments
        elif call.arguments.strip() == "{}":  # a placeholder, sent ahead of the real arguments
            call.arguments = piece.arguments

    def _continued(self, index: int | None, piece: RawCall) -> RawCall | None:
        """The call that a piece most likely belongs to."""
        last = self._calls[-1] if self._calls else None
        if index is None:
            return next((call for call in reversed(self._calls) if piece.id and call.id == piece.id), last)
        if index in self._by_index:
            return self._by_index[index]
        unindexed = all(call is not last for call in self._by_index.values())
        same = last and (piece.id == last.id if piece.id else not piece.name)
        return last if unindexed and same else None


def _starts_another(call: RawCall, piece: RawCall) -> bool:
    if piece.name and call.name and piece.name != call.name:
        return True
    if piece.id and call.id and piece.id != call.id and piece.name:
        return True
    if piece.name and not piece.arguments:
        return _is_whole(call.arguments, before="{") and call.arguments.strip() != "{}"
    if not _is_whole(call.arguments, before=piece.arguments):
        return False
    # Some servers repeat the whole arguments at the end, and some send `{}` ahead of them.
    repeated = piece.arguments.strip() == call.arguments.strip()
    return not repeated and (bool(piece.name) or call.arguments.strip() != "{}")


def _is_whole(arguments: str, *, before: str) -> bool:
    """Whether `arguments` is a complete object, and the next piece opens another."""
    if not before.lstrip().startswith("{") or not arguments.rstrip().endswith("}"):
        return False
    try:
        json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _usage(usage: Json) -> Usage:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get(
        "prompt_cache_hit_tokens"
    )
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"), cached, reasoning)
    return Usage(*(min(max(int(count or 0), 0), 2**40) for count in counts))
