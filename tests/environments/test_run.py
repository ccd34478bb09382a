import asyncio
import sys

import pytest

from tests.environments.probes import SLEEPER, STUBBORN, alive, noted_pids, shell, until_gone

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and /proc")


async def test_output_and_errors_arrive_in_order_with_the_exit_code(env, folder):
    ended, text = await shell(env, folder, "pwd; echo bad >&2; echo last; exit 3")
    assert text == f"{folder}\nbad\nlast\n"
    assert (ended.code, ended.timed_out, ended.left_running) == (3, False, False)


async def test_errors_can_be_kept_apart(env, folder):
    errors = []
    _, text = await shell(env, folder, "echo good; echo bad >&2", errors=errors.append)
    assert (text, errors) == ("good\n", [b"bad\n"])


async def test_death_by_signal_is_128_plus_its_number(env, folder):
    assert (await shell(env, folder, "kill -9 $$"))[0].code == 137


async def test_variables_are_set_and_unset(env, folder):
    _, text = await shell(env, folder, 'echo "$A ${HOME-unset}"', variables={"A": "a b", "HOME": None})
    assert text == "a b unset\n"


async def test_a_missing_program_is_127_and_a_missing_folder_an_error(env, folder):
    assert (await env.run(["no-such-program"], folder=folder, output=[].append)).code == 127
    with pytest.raises(FileNotFoundError):
        await shell(env, f"{folder}/nowhere", "true")
    with pytest.raises(OSError, match="NUL"):
        await shell(env, folder, "echo \0")


async def test_the_report_comes_back_apart_from_the_output_and_capped(env, folder):
    ended, text = await shell(env, folder, 'echo out; echo note >&"$ANGELIA_REPORT_FD"')
    assert (text, ended.report) == ("out\n", b"note\n")
    ended, _ = await shell(env, folder, 'head -c 5000000 /dev/zero >&"$ANGELIA_REPORT_FD"')
    assert (ended.code, len(ended.report)) == (0, 1_000_000)


@pytest.mark.parametrize("pty", [False, True])
async def test_reading_input_never_waits(env, folder, pty):
    ended, text = await shell(env, folder, "cat; read a; read b </dev/tty; cat; echo done", pty=pty)
    assert ended.code == 0
    assert text.strip().endswith("done")


async def test_a_pty_is_the_controlling_terminal(env, folder):
    _, text = await shell(env, folder, "test -t 0 && test -t 1 && echo yes >/dev/tty", pty=True)
    assert text == "yes\r\n"


@pytest.mark.parametrize("pty", [False, True])
async def test_no_output_is_lost_at_the_exit(env, folder, pty):
    _, text = await shell(env, folder, "seq 50000", pty=pty)
    assert text.split() == [str(number) for number in range(1, 50001)]


async def test_many_commands_run_at_once(env, folder):
    results = await asyncio.gather(*(shell(env, folder, f"echo {number}") for number in range(40)))
    assert [text for _, text in results] == [f"{number}\n" for number in range(40)]


async def test_what_is_left_behind_lives_and_may_write_until_the_close(env, folder):
    late_writer = f"until [ -e go ]; do sleep 0.02; done; seq 100000 && exec {SLEEPER}"
    ended, text = await shell(env, folder, f"set -m; ({late_writer}) & echo started")
    assert (text, ended.left_running) == ("started\n", True)

    assert not (await shell(env, folder, "touch go"))[0].left_running
    pids = await noted_pids(env, folder, 1)
    assert await alive(env, pids)
    await env.close()
    assert not await alive(env, pids)


async def test_a_child_that_never_stops_writing_does_not_hold_the_call(env, folder):
    ended = await env.run(["sh", "-c", "yes &"], folder=folder, output=lambda _: None)
    assert ended.left_running


@linux_only
async def test_a_daemon_that_detached_is_left_alone(env, folder):
    await shell(env, folder, f"sleep 60 & setsid {SLEEPER} &")
    pids = await noted_pids(env, folder, 1)
    await env.close()
    assert await alive(env, pids)
    await shell(env, folder, f"kill {pids[0]}")


async def test_a_timeout_keeps_the_output_and_lets_the_program_clean_up(env, folder):
    ended, text = await shell(env, folder, "trap 'echo bye' EXIT; echo so far; sleep 60", timeout=1)
    assert ended.timed_out
    assert text.startswith("so far\n")
    assert text.endswith("bye\n")


@pytest.mark.parametrize(
    "escape",
    [
        f"{STUBBORN} &",
        f"set -m; {SLEEPER} &",
        f"(env -i {SLEEPER} &);",
        pytest.param(f"timeout 60 {SLEEPER} &", marks=linux_only),
        pytest.param(f"(setsid {SLEEPER} &);", marks=linux_only),
        pytest.param(f"env -i setsid {STUBBORN} &", marks=linux_only),
    ],
)
async def test_cancelling_ends_all_that_the_command_started(env, folder, escape):
    running = asyncio.create_task(shell(env, folder, f"{escape} {SLEEPER}"))
    pids = await noted_pids(env, folder, 2)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not await alive(env, pids)


async def test_ending_one_command_spares_the_others(env, folder):
    await shell(env, folder, f"{SLEEPER} &")
    other = asyncio.create_task(shell(env, folder, SLEEPER))
    pids = await noted_pids(env, folder, 2)
    await shell(env, folder, "sleep 60", timeout=0.1)
    assert await alive(env, pids) == set(pids)

    await env.close()
    assert (await other)[0].code == 143


async def test_a_second_cancellation_does_not_save_the_command(env, folder):
    running = asyncio.create_task(shell(env, folder, STUBBORN))
    pids = await noted_pids(env, folder, 1)
    while running.cancel():
        await asyncio.sleep(0)
    await until_gone(env, pids)


async def test_a_failing_sink_ends_the_command_and_is_raised(env, folder):
    def refuse(_):
        raise LookupError

    with pytest.raises(LookupError):
        await env.run(["sh", "-c", "echo $$ > pids; echo x; sleep 60"], folder=folder, output=refuse)
    assert not await alive(env, await noted_pids(env, folder, 1))
