import pytest

from angelia.environments.base import JobState
from tests.environments.probes import SLEEPER, STUBBORN, alive, noted_pids, shell, until, until_gone


@pytest.fixture
async def start(env, folder):
    async def start(script, **options):
        return await env.start_job(
            ["bash", "-c", script], folder=folder, job_folder=f"{folder}/job", **options
        )

    yield start
    await env.job(f"{folder}/job").kill()


async def ended(job):
    async def over():
        return not (await job.state()).running

    await until(over)
    return (await job.state()).code, (await job.output(0, 1_000_000))[1]


async def test_a_job_keeps_its_output_and_exit_code(start, folder):
    job = await start("pwd; echo $WORD >&2; exit 4", variables={"WORD": "é"})
    assert await ended(job) == (4, f"{folder}\né\n".encode())
    assert await job.output(1, 2) == (1, folder[1:3].encode())


async def test_a_job_outlives_its_environment_and_is_found_by_its_folder(start, env, make_env, folder):
    await start("cat")
    await env.close()

    job = make_env().job(f"{folder}/job")
    assert (await job.state()).running
    data = b"0123456789" * 50_000
    await job.send(data)
    await job.close_input()
    with pytest.raises(BrokenPipeError):
        await job.send(b"late")
    assert await ended(job) == (0, data)


async def test_a_job_on_a_pty_can_be_typed_to(start):
    job = await start('read name </dev/tty; echo "hello $name"; wc -c', pty=True)
    await job.send(b"you\nabc")
    await job.close_input()
    code, output = await ended(job)
    assert code == 0
    assert b"hello you\r\n" in output
    assert output.endswith(b"3\r\n")


async def test_ctrl_c_on_a_pty_interrupts(start, env, folder):
    job = await start(SLEEPER, pty=True)
    await noted_pids(env, folder, 1)
    await job.send(b"\x03")
    assert (await ended(job))[0] == 130


async def test_killing_a_job_ends_all_that_it_started(start, env, folder):
    job = await start(f"set -m; {STUBBORN} & {SLEEPER}")
    pids = await noted_pids(env, folder, 2)
    await job.kill()
    assert not await alive(env, pids)
    assert (await ended(job))[0] == 143


async def test_a_job_lasts_as_long_as_what_it_left_behind(start, env, folder):
    job = await start(f"echo $$ > pids; {SLEEPER} >/dev/null 2>&1 &")
    first, left = await noted_pids(env, folder, 2)
    await until_gone(env, [first])
    assert (await job.state()).running
    await shell(env, folder, f"kill {left}")
    assert await ended(job) == (0, b"")


async def test_deleting_the_folder_ends_the_job(start, env, folder):
    job = await start(f"echo $PPID > pids; {SLEEPER}")
    pids = await noted_pids(env, folder, 2)
    await shell(env, folder, "rm -r job")
    await until_gone(env, pids)
    assert await job.state() == JobState(running=False)


async def test_a_job_does_not_outlive_its_supervisor(start, env, folder):
    job = await start(f"echo $PPID > pids; {SLEEPER}")
    supervisor, sleeper = await noted_pids(env, folder, 2)
    await shell(env, folder, f"kill -9 {supervisor}")
    await until_gone(env, [sleeper])
    assert await ended(job) == (None, b"")


async def test_only_the_latest_output_is_kept(start, env, folder):
    job = await start("head -c 35000000 /dev/zero; printf end")
    await ended(job)
    assert (await job.state()).written == 35_000_003
    assert await job.output(0, 1) == (26_000_000, b"\0")
    assert await job.output(34_999_999, 100) == (34_999_999, b"\0end")
    assert int((await shell(env, folder, "cat job/log* | wc -c"))[1]) <= 10_000_000


async def test_variables_reach_neither_the_disk_nor_a_command_line(start, env, folder):
    await start("echo $$ $PPID > pids; sleep 60; :", variables={"TOKEN": "hush-hush"})
    first, supervisor = await noted_pids(env, folder, 2)
    _, seen = await shell(
        env, folder, f"ps -ww -o args= -p {first},{supervisor}; find job -type f | xargs cat"
    )
    assert "supervisor" in seen
    assert "hush-hush" not in seen


async def test_a_missing_folder_is_an_error(env, folder):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        await env.start_job(["true"], folder=f"{folder}/nowhere", job_folder=f"{folder}/job")
