"""llama.cpp's real server, with a small real model."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest

from angelia.app.home import cache_folder
from angelia.core.errors import AngeliaError
from angelia.models.local import ensure_server, fetch_weights, stop_servers
from angelia.models.local.server_folder import ServerFolder
from tests.support import is_alive, until

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SETTINGS = {"context_length": 1024, "threads": 1, "idle_seconds": 60}
QUESTION = "What is the capital of France?"


@pytest.fixture
async def weights():
    return await fetch_weights("HuggingFaceTB/SmolLM2-135M-Instruct", cache_folder(os.environ), print)


@pytest.fixture
def start(weights, cache):
    return lambda path=weights, **changes: ensure_server(path, cache, report=print, **SETTINGS | changes)


def folder_in(cache):
    [path] = cache.glob("servers/*/*")
    return ServerFolder(path)


def ask(server, text=QUESTION, headers=None, **options):
    return httpx2.post(
        f"{server.base_url}/chat/completions",
        json={"messages": [{"role": "user", "content": text}], "max_tokens": 12, "temperature": 0, **options},
        headers={"Authorization": f"Bearer {server.api_key}"} if headers is None else headers,
        timeout=None,
        trust_env=False,
    )


async def test_it_streams_text_within_the_models_own_window(start):
    server = await start(context_length=100_000)
    *events, last = ask(server, stream=True).text.strip().split("\n\n")
    deltas = [json.loads(event.removeprefix("data: "))["choices"][0]["delta"] for event in events]
    assert " Paris" in [delta.get("content") for delta in deltas]
    assert (last, server.context_length) == ("data: [DONE]", 8192)


async def test_it_refuses_a_request_without_its_key(start, cache):
    server = await start()
    assert ask(server, headers={}).status_code == 401
    refusal = ask(server, headers={"Authorization": "Bearer wrong", "Origin": "https://page.example"})
    assert refusal.status_code == 401
    assert not refusal.headers.get("Access-Control-Allow-Origin")
    assert folder_in(cache).state.stat().st_mode & 0o777 == 0o600


@needs_proc
async def test_it_listens_on_loopback_only(start, cache):
    port = urlsplit((await start()).base_url).port
    process = Path(f"/proc/{folder_in(cache).read_pid()}")
    owned = {os.path.basename(os.path.realpath(link)) for link in process.glob("fd/*")}
    rows = [line.split() for table in process.glob("net/tcp*") for line in table.read_text().splitlines()]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in owned]
    assert listening == [f"0100007F:{port:04X}"]


@needs_proc
async def test_it_inherits_no_secret(start, cache, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "ANY_OTHER_NAME"):
        monkeypatch.setenv(name, "hunter2")
    server = await start()
    process = Path(f"/proc/{folder_in(cache).read_pid()}")
    visible = (process / "environ").read_text() + (process / "cmdline").read_text()
    assert ("PATH=" in visible, "hunter2" in visible, server.api_key in visible) == (True, False, False)


async def test_it_outlives_the_process_that_started_it(start, weights, cache):
    program = f"""
import asyncio, pathlib, sys
from angelia.models.local import ensure_server
starting = ensure_server(*map(pathlib.Path, sys.argv[1:]), report=lambda *_: None, **{SETTINGS})
print(asyncio.run(starting).api_key)
"""
    key = subprocess.check_output([sys.executable, "-c", program, weights, cache], text=True)
    assert (await start()).api_key == key.strip()


async def test_concurrent_callers_share_one_start(start, cache):
    servers = await asyncio.gather(*(start() for _ in range(5)))
    assert servers == [servers[0]] * 5
    assert [stop_servers(cache), stop_servers(cache)] == [1, 0]


async def test_it_keeps_its_prompt_cache(start):
    first, second = [ask(await start()).json()["usage"] for _ in range(2)]
    assert first["prompt_tokens_details"]["cached_tokens"] == 0
    assert second["prompt_tokens_details"]["cached_tokens"] == second["prompt_tokens"] - 1


async def test_it_exits_when_idle(start, cache):
    await start(idle_seconds=1)
    pid = folder_in(cache).read_pid()
    await until(lambda: not is_alive(pid))
    assert folder_in(cache).read_state() is None
    assert "Traceback" not in folder_in(cache).log.read_text()


async def test_it_is_started_again_after_being_killed(start, cache):
    killed = await start()
    os.kill(folder_in(cache).read_pid(), signal.SIGKILL)
    await until(lambda: folder_in(cache).read_state() is None)
    server = await start()
    assert server.api_key != killed.api_key
    assert "Paris" in ask(server).text


async def test_its_log_holds_no_prompt_and_no_key(start, cache):
    server = await start()
    assert ask(server, "Repeat: marzipan").status_code == 200
    assert ask(server, "marzipan " * 2000).json()["error"]["type"] == "exceed_context_size_error"
    log = folder_in(cache).log.read_text()
    assert ("marzipan" in log, server.api_key in log) == (False, False)


@pytest.mark.parametrize(("size", "cause"), [(30, "header is cut short"), (5_000_000, "incomplete")])
async def test_a_truncated_model_gives_every_caller_the_cause(start, weights, tmp_path, size, cause):
    with weights.open("rb") as whole:
        (cut := tmp_path / "cut.gguf").write_bytes(whole.read(size))
    for error in await asyncio.gather(*(start(cut) for _ in range(3)), return_exceptions=True):
        assert isinstance(error, AngeliaError)
        assert f"{cut} did not load" in str(error)
        assert cause in str(error)
