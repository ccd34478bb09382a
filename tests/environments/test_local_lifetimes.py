"""No command outlives the process that ran it, and no stranger is ever signalled."""

import os
import signal
import subprocess
import sys

import pytest

from angelia.environments.local import LocalEnvironment
from angelia.environments.local.standalone import processes, reaper
from angelia.environments.local.standalone.watchdog import Watchdog
from tests.environments.probes import SLEEPER, STUBBORN, alive, noted_pids, shell, until_gone

AGENT = """
import asyncio, sys
from angelia.environments.local import LocalEnvironment

async def main():
    env = LocalEnvironment()
    for script in sys.argv[1:]:
        await env.run(["bash", "-c", script], folder=".", output=lambda _: None)

asyncio.run(main())
"""

DIE_BEFORE_REGISTERING = """
import os
from angelia.environments.local.standalone.watchdog import Watchdog

def die(watchdog):
    print(watchdog.commands[0].session, flush=True)
    os.kill(os.getpid(), 9)

Watchdog._publish = die
"""


@pytest.fixture
def make_env():
    return LocalEnvironment


def start_agent(folder, *scripts, prelude=""):
    argv = [sys.executable, "-c", prelude + AGENT, *scripts]
    return subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, start_new_session=True)


def watchdogs(parent):
    listing = subprocess.check_output(
        ["ps", "-A", "-ww", "-o", "pid=", "-o", "ppid=", "-o", "args="], text=True
    )
    rows = [line.split() for line in listing.splitlines()]
    return {int(row[0]) for row in rows if row[1:2] == [str(parent)] and "watchdog" in row}


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
async def test_commands_end_when_their_agent_is_killed(env, folder, kill):
    children = [STUBBORN, f"(set -m; {SLEEPER} &)", SLEEPER]
    if sys.platform == "linux":
        children += [f"timeout 60 {SLEEPER}", f"(setsid {SLEEPER} &)"]
    agent = start_agent(folder, f"{SLEEPER} &", " & ".join(children) + " & wait")
    pids = await noted_pids(env, folder, 1 + len(children))
    (watchdog,) = watchdogs(agent.pid)

    kill(agent.pid, signal.SIGKILL)

    agent.communicate()
    await until_gone(env, [*pids, watchdog])


async def test_a_command_never_runs_if_the_agent_dies_before_registering_it(env, folder):
    held, _ = start_agent(folder, "touch ran", prelude=DIE_BEFORE_REGISTERING).communicate()
    await until_gone(env, [int(held)])
    assert not os.listdir(folder)


async def test_an_agent_that_exits_without_closing_leaves_nothing(env, folder):
    start_agent(folder, f"{SLEEPER} & until [ -s pids ]; do sleep 0.02; done").communicate()
    await until_gone(env, await noted_pids(env, folder, 1))


async def test_one_watchdog_serves_all_commands_and_is_replaced_if_killed(env, folder):
    before = watchdogs(os.getpid())
    await shell(env, folder, "true")
    (first,) = watchdogs(os.getpid()) - before
    os.kill(first, signal.SIGKILL)
    await until_gone(env, [first])
    await shell(env, folder, "true")
    assert len(watchdogs(os.getpid()) - before - {first}) == 1
    await env.close()
    assert watchdogs(os.getpid()) <= before


async def test_commands_leave_no_descriptors_or_registrations(env, folder, monkeypatch):
    watchdog = Watchdog()
    monkeypatch.setattr("angelia.environments.local.commands.Watchdog", lambda: watchdog)
    await shell(env, folder, "true")
    before = len(os.listdir("/dev/fd"))
    for pty in [False, True] * 10:
        await shell(env, folder, "echo x", pty=pty, errors=[].append)
        with pytest.raises(FileNotFoundError):
            await shell(env, f"{folder}/nowhere", "true", pty=pty)
    await shell(env, folder, "true")
    assert len(os.listdir("/dev/fd")) <= before
    assert watchdog.commands == []


@pytest.mark.parametrize(("script", "finished"), [(f"exec {SLEEPER}", False), (f"{SLEEPER} &", True)])
async def test_a_session_whose_number_was_reused_is_spared(env, folder, script, finished):
    stranger = subprocess.Popen(["sh", "-c", script], cwd=folder, start_new_session=True)
    pids = await noted_pids(env, folder, 1)
    if finished:
        stranger.wait()

    reaper.end([reaper.Command(stranger.pid, "ANGELIA_COMMAND_old", processes.now() - 60, finished)])

    assert await alive(env, pids)
    os.kill(pids[0], signal.SIGKILL)
    stranger.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="compares with /proc")
def test_ps_tells_what_proc_does():
    def me(table):
        return next(process[:3] for process in table if process.pid == os.getpid())

    assert me(processes._from_ps(None)) == me(processes._from_proc(None))
