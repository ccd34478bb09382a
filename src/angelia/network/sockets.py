"""httpcore's sockets, on plain asyncio. Its own go through anyio, which costs more CPU per request."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterable, Iterator
from typing import Any, cast

import httpcore2

GATHERED_BYTES = 65_536


class AsyncioSockets(httpcore2.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        with _raised_as(httpcore2.ConnectError):
            async with asyncio.timeout(timeout):
                loop = asyncio.get_running_loop()
                return (await loop.create_connection(_Stream, host, port, happy_eyeballs_delay=0.25))[1]


class _Stream(asyncio.Protocol, httpcore2.AsyncNetworkStream):
    """Reads and writes have no timeouts of their own: the caller bounds the whole exchange.

    A write does not wait, and what has arrived is read before any error. So a server's early refusal
    of a large request is heard. Small writes are gathered until the answer is read, so that a request's
    head and body leave as one.
    """

    def __init__(self) -> None:
        self._received = bytearray()
        self._unsent = bytearray()
        self._changed = asyncio.Event()
        self._ended = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._changed.set()

    def connection_lost(self, error: Exception | None) -> None:
        self._ended, self._error = True, error
        self._changed.set()

    def eof_received(self) -> None:
        self.connection_lost(None)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._flush()
        while not (self._received or self._ended):
            self._changed.clear()
            await self._changed.wait()
        if self._error and not self._received:
            raise httpcore2.ReadError(str(self._error) or type(self._error).__name__)
        data = bytes(self._received[:max_bytes])
        del self._received[:max_bytes]
        return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if len(self._unsent) + len(buffer) <= GATHERED_BYTES:
            self._unsent += buffer
        else:
            self._flush(buffer)

    def _flush(self, then: bytes = b"") -> None:
        unsent, self._unsent = self._unsent, bytearray()
        for part in (unsent, then):
            if part and not self._transport.is_closing():
                self._transport.write(part)

    async def aclose(self) -> None:
        self._transport.abort()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        with _raised_as(httpcore2.ConnectError):
            secured = await asyncio.get_running_loop().start_tls(
                self._transport,
                self,
                ssl_context,
                server_hostname=server_hostname,
                ssl_handshake_timeout=timeout,
            )
        self._transport = secured or self._transport
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # asked of an idle connection, which is then of no more use
            return bool(self._received) or self._ended
        return self._transport.get_extra_info(info)


@contextlib.contextmanager
def _raised_as(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(str(error) or type(error).__name__) from error
