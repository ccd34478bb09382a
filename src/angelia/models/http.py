"""Sends a request and reads its stream, with the waits bounded."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from angelia.core.errors import ConfigError
from angelia.core.text import one_line
from angelia.core.version import VERSION
from angelia.models.base import Endpoint
from angelia.models.errors import Kind, ModelError, classify

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 256 * 2**20  # a chunk's envelope is far larger than the token in it
MAX_ERROR_BYTES = 2**20
CONNECT_SECONDS = 15


class Http:
    """Keeps one connection pool for each server. Redirects are not followed, so a key stays with its own."""

    def __init__(self) -> None:
        self._clients: dict[str, httpx2.AsyncClient] = {}

    async def stream(self, endpoint: Endpoint, path: str, body: bytes, feed: Callable[[Any], bool]) -> bool:
        """Pass each JSON event to `feed`, which says whether the reply grew. True if `[DONE]` came.

        Only growth counts as a sign of life, since a stuck server may go on sending keep-alives.
        """
        import httpx2

        clock, started, done = asyncio.get_running_loop().time, False, False
        client, url = self._client(endpoint.base_url), _join(endpoint.base_url, path)
        try:
            async with (
                asyncio.timeout(endpoint.first_token_timeout) as deadline,
                client.stream("POST", url, content=body, headers=_headers(endpoint.api_key)) as response,
            ):
                if response.status_code != 200:
                    raise classify(response.status_code, await _error_body(response), response.headers)
                async for data in events(response.aiter_bytes()):
                    if data == b"[DONE]":
                        done = True
                        deadline.reschedule(clock() + 1)  # reading on to the end keeps the connection
                    elif not done and feed(_decode(data)):
                        started = True
                        deadline.reschedule(clock() + endpoint.stall_timeout)
        except TimeoutError:
            if not done:
                raise _silence(endpoint, started) from None
        except httpx2.HTTPError as error:
            if not done:
                host, cause = urlsplit(url).netloc.rpartition("@")[2], str(error) or type(error).__name__
                advice = "Check model.base_url and that the server is running"
                raise ModelError(
                    "transient", f"The connection to {host} failed ({cause}). {advice}"
                ) from None
        return done

    async def fetch(self, url: str, api_key: str, *, post: Any = None, seconds: float = 5) -> Any:
        """The JSON at an address that a server need not have; None if it has not."""
        import httpx2

        method = "GET" if post is None else "POST"
        try:
            async with asyncio.timeout(seconds):
                response = await self._client(url).request(method, url, json=post, headers=_headers(api_key))
            return response.json() if response.status_code == 200 else None
        except (TimeoutError, ValueError, httpx2.HTTPError):
            return None

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].aclose()

    def _client(self, url: str) -> "httpx2.AsyncClient":
        import httpx2

        parts = urlsplit(url)
        if parts.netloc not in self._clients:
            secure = parts.scheme == "https"
            try:
                self._clients[parts.netloc] = httpx2.AsyncClient(
                    verify=secure,  # loading certificates takes time, and plain HTTP needs none
                    trust_env=secure or parts.hostname not in ("localhost", "127.0.0.1", "::1"),
                    timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
                    limits=httpx2.Limits(max_connections=None, keepalive_expiry=60),
                )
            except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
                raise ConfigError(
                    f"No connection can be set up ({type(error).__name__}). Check HTTPS_PROXY, ALL_PROXY and"
                    " SSL_CERT_FILE. A SOCKS proxy needs socks5:// and `pip install socksio`."
                ) from None
        return self._clients[parts.netloc]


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


async def _error_body(response: "httpx2.Response") -> Any:
    body = b""
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_ERROR_BYTES:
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


def _headers(api_key: str) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "User-Agent": f"angelia/{VERSION}"}
    return {**headers, "Authorization": f"Bearer {api_key}"} if api_key else headers
