"""Sends a request and reads its stream, with the waits bounded."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from angelia.core.text import one_line
from angelia.models.base import Endpoint
from angelia.models.errors import Kind, ModelError, classify

if TYPE_CHECKING:
    import httpcore2

    from angelia.models.connections import Connections

MAX_REPLY_BYTES = 256 * 2**20  # a chunk's envelope is far larger than the token in it
MAX_PAGE_BYTES = 2**24


class Http:
    def __init__(self) -> None:
        self._opened: Connections | None = None

    async def stream(self, endpoint: Endpoint, path: str, body: bytes, feed: Callable[[Any], bool]) -> bool:
        """Pass each JSON event to `feed`, which says whether the reply grew. True if `[DONE]` came.

        Only growth counts as a sign of life, since a stuck server may go on sending keep-alives.
        """
        clock, started, done = asyncio.get_running_loop().time, False, False
        try:
            async with (
                asyncio.timeout(endpoint.first_token_timeout) as deadline,
                self._connections.request(_join(endpoint.base_url, path), endpoint.api_key, body) as response,
            ):
                if response.status != 200:
                    headers = {
                        name.decode().lower(): value.decode("latin-1") for name, value in response.headers
                    }
                    raise classify(response.status, await _page(response), headers)
                async for data in events(response.aiter_stream()):
                    if data == b"[DONE]":
                        done = True
                        deadline.reschedule(clock() + 1)  # reading on to the end keeps the connection
                    elif not done and feed(_decode(data)):
                        started = True
                        deadline.reschedule(clock() + endpoint.stall_timeout)
        except TimeoutError:
            if not done:
                raise _silence(endpoint, started) from None
        except ModelError:
            if not done:
                raise
        return done

    async def fetch(self, url: str, api_key: str, *, post: Any = None, seconds: float = 5) -> Any:
        """What is at an address that a server need not have; None if it has not."""
        body = None if post is None else msgspec.json.encode(post)
        try:
            async with asyncio.timeout(seconds), self._connections.request(url, api_key, body) as response:
                page = await _page(response)
        except (TimeoutError, ModelError):
            return None
        return page if response.status == 200 else None

    async def close(self) -> None:
        if self._opened:
            await self._opened.close()

    @property
    def _connections(self) -> "Connections":
        from angelia.models.connections import Connections  # not for commands that call no model

        self._opened = self._opened or Connections()
        return self._opened


async def events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of each server-sent event, or the whole body if it turns out to be no stream.

    Servers mislabel streams and leave out the blank line between events, so each `data:` line
    that holds a whole JSON object is an event, where a strict reader would refuse them.
    """
    data, other, streamed, failed = b"", [], False, False
    async for line in _lines(chunks):
        if line.startswith(b"error:") or (failed and line.startswith(b"data:")):
            raise classify(None, _json_or_text(line.partition(b":")[2].strip()))
        if line.startswith(b"event:"):
            failed = line[6:].strip() in (b"error", b"response.failed")
        elif line.startswith(b"data:"):
            streamed = True
            data += line[5:].strip()
            if data == b"[DONE]" or _is_json(data):
                yield data
                data = b""
        elif data and not line.strip():
            yield data
            data = b""
        elif not streamed and not line.startswith(b":"):
            other.append(line)
    if not streamed and (whole := b"".join(other).strip()):
        yield whole


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    partial, size = bytearray(), 0
    async for chunk in chunks:
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise ModelError("rejected", f"The reply went past {MAX_REPLY_BYTES // 2**20} MB")
        for piece in chunk.splitlines(keepends=True):
            partial += piece
            if piece.endswith(b"\n"):
                yield bytes(partial)
                partial.clear()
    yield bytes(partial)


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _decode(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError):
        text = data.decode(errors="replace")
    try:
        return json.loads(text, strict=False)  # takes half of a surrogate pair, which a chunk may end in
    except (ValueError, RecursionError):
        raise ModelError("transient", f"The model's server sent no JSON but: {one_line(text, 200)}") from None


async def _page(response: "httpcore2.Response") -> Any:
    body = b""
    async for chunk in response.aiter_stream():
        body += chunk
        if len(body) > MAX_PAGE_BYTES:
            break
    return _json_or_text(body)


def _json_or_text(body: bytes) -> Any:
    try:
        return _decode(body)
    except ModelError:
        return body.decode(errors="replace")


def _silence(endpoint: Endpoint, started: bool) -> ModelError:
    if started:
        return ModelError("transient", f"The model's reply stalled for {endpoint.stall_timeout:g} s")
    # A server nearby is still reading the prompt, and a second request would only start it over.
    kind: Kind = "timeout" if endpoint.nearby else "transient"
    return ModelError(kind, f"The model sent nothing for {endpoint.first_token_timeout:g} s")


def _join(base_url: str, path: str) -> str:
    address, mark, query = base_url.partition("?")
    return address.rstrip("/") + path + mark + query
