import asyncio
import hashlib
import os
import time
from urllib.parse import urlsplit

import httpcore2
import pytest

from angelia.network import pools
from angelia.network.sockets import GATHERED_BYTES, AsyncioSockets


class Server:
    """Answers each request with the number of the connection that it came on."""

    def __init__(self):
        self.writers, self.ended = [], asyncio.Queue()

    async def talk(self, reader, writer):
        self.writers.append(writer)
        number = len(self.writers)
        while line := await reader.readline():
            if line == b"\r\n":
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d" % number)
        writer.close()
        self.ended.put_nowait(number)

    def asked(self):
        url = pools.address(self.place)
        return self.pool.stream(httpcore2.Request("GET", url, headers={"Host": self.place.netloc}))

    async def ask(self):
        async with self.asked() as response:
            return int(await response.aread())


@pytest.fixture
async def server():
    server = Server()
    async with await asyncio.start_server(server.talk, "127.0.0.1", 0) as listener:
        server.place = urlsplit(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/")
        server.pool = pools.Pool(server.place, AsyncioSockets(), None)
        yield server
        await server.pool.aclose()


async def test_a_connection_is_used_again_and_a_busy_one_is_not(server):
    async with server.asked() as response:
        assert [await server.ask(), await server.ask()] == [2, 2]
        await response.aread()

    assert await server.ask() == 1


async def test_a_connection_that_the_server_has_closed_is_replaced(server):
    await server.ask()
    server.writers[0].close()
    await server.ended.get()

    assert await server.ask() == 2


async def test_a_connection_that_has_been_idle_for_long_is_closed(server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pools, "KEPT_SECONDS", 0)
        server.pool = pools.Pool(server.place, AsyncioSockets(), None)

    assert [await server.ask(), await server.ask()] == [1, 2]
    assert await server.ended.get() == 1


@pytest.mark.parametrize("sizes", [[10], [GATHERED_BYTES], [10, 3 * GATHERED_BYTES, 10], [999] * 300])
async def test_what_is_written_arrives_whole_and_in_order_by_the_time_of_the_answer(sizes):
    async def echo(reader, writer):
        writer.write(hashlib.sha256(await reader.readexactly(sum(sizes))).digest())
        writer.close()

    parts = [os.urandom(size) for size in sizes]
    async with await asyncio.start_server(echo, "127.0.0.1", 0) as listener:
        stream = await AsyncioSockets().connect_tcp(*listener.sockets[0].getsockname())
        for part in parts:
            await stream.write(part)
        answer = await stream.read(32)
        await stream.aclose()

    assert answer == hashlib.sha256(b"".join(parts)).digest()


def test_certificates_are_loaded_once_for_each_source(monkeypatch):
    loaded = []
    monkeypatch.setattr(httpcore2, "default_ssl_context", lambda: loaded.append(os.environ["SSL_CERT_FILE"]))
    monkeypatch.setattr(time, "time", lambda: 0)

    for name in ("one", "one", "another"):
        monkeypatch.setenv("SSL_CERT_FILE", name)
        pools.Pool(urlsplit("https://example.com"), AsyncioSockets(), None)

    assert loaded == ["one", "another"]
