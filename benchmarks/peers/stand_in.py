"""A scripted stand-in for an OpenAI chat-completions endpoint, on loopback.

    with StandIn(lambda request: Reply(text="hi")) as server:
        ...  # point an agent at server.url, then read server.requests

The callback sees each request, so a script can tell the agent's main loop from
side calls (titles, summaries) instead of handing out replies in a fixed order.
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

MODEL = "stand-in"
CONTEXT_TOKENS = 200_000


@dataclass
class Request:
    """One chat request. Times are `time.monotonic()` readings."""

    raw: bytes
    arrived: float  # the whole body had been read
    finished: float = 0.0  # the last byte of the reply had been written

    @property
    def body(self) -> Json:
        """Parsed on each use, so that long runs keep only the bytes."""
        body: Json = json.loads(self.raw)
        return body


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json | str  # a str is sent untouched, so it may be malformed
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:12]}")

    def wire(self) -> Json:
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": text}}


@dataclass(frozen=True)
class Reply:
    """What the model says."""

    text: str = ""
    calls: Sequence[ToolCall] = ()

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.calls else "stop"


Script = Callable[[Request], Reply]


def _usage(request: Request, reply: Reply) -> Json:
    prompt, completion = len(request.raw) // 4, len(reply.text) // 4 + 20 * len(reply.calls)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _envelope(kind: str, choices: list[Json], **extra: Any) -> Json:
    return {"id": "chatcmpl-0", "object": kind, "created": 0, "model": MODEL, "choices": choices, **extra}


def _completion(request: Request, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [call.wire() for call in reply.calls]
    choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
    return _envelope("chat.completion", [choice], usage=_usage(request, reply))


def _events(request: Request, reply: Reply) -> Iterator[Json]:
    """The chunks of a streamed reply."""

    def delta(content: Json, finish: str | None = None) -> Json:
        return _envelope("chat.completion.chunk", [{"index": 0, "delta": content, "finish_reason": finish}])

    yield delta({"role": "assistant", "content": reply.text})
    for index, call in enumerate(reply.calls):
        opening = call.wire()
        arguments = opening["function"]["arguments"]
        half = len(arguments) // 2
        opening["function"]["arguments"] = ""
        yield delta({"tool_calls": [{"index": index, **opening}]})
        for piece in (arguments[:half], arguments[half:]):
            yield delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield delta({}, reply.finish_reason)
    yield _envelope("chat.completion.chunk", [], usage=_usage(request, reply))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # TCP_NODELAY: delayed ACKs would add 40 ms to each step
    server: StandIn

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the agent hung up or was killed
            super().handle()

    def do_GET(self) -> None:
        self.server.probes.append(f"GET {self.path}")
        model = {"id": MODEL, "object": "model", "created": 0, "context_length": CONTEXT_TOKENS}
        if self.path == "/v1/models":
            self._send(200, {"object": "list", "data": [model]})
        elif self.path == f"/v1/models/{MODEL}":
            self._send(200, model)
        else:
            self._send(404, {"error": {"message": "not found"}})

    def do_POST(self) -> None:
        request = Request(self.rfile.read(int(self.headers.get("Content-Length", 0))), time.monotonic())
        if self.path != "/v1/chat/completions":
            self.server.probes.append(f"POST {self.path}")
            self._send(404, {"error": {"message": "not found"}})
            return
        with self.server.lock:  # scripts keep state, so they run one at a time
            self.server.requests.append(request)
            reply = self.server.script(request)
        if request.body.get("stream"):
            self._stream(request, reply)
        else:
            self._send(200, _completion(request, reply))
        request.finished = time.monotonic()

    def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self._start(status, {"Content-Type": "application/json", "Content-Length": str(len(data))})
        self.wfile.write(data)

    def _stream(self, request: Request, reply: Reply) -> None:
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        frames = [f"data: {json.dumps(event)}\n\n".encode() for event in _events(request, reply)]
        frames += [b"data: [DONE]\n\n", b""]
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames))


class StandIn(ThreadingHTTPServer):
    """Serves on a free loopback port for the length of a `with` block."""

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests: list[Request] = []
        self.probes: list[str] = []  # everything that was not a chat request
        self.lock = threading.Lock()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self) -> StandIn:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()
