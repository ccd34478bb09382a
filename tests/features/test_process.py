import asyncio

import pytest

from angelia.features.terminal.jobs import FINISHED_KEPT


@pytest.fixture
async def start(use):
    started = []

    async def start(command, **options):
        result = await use("terminal", command=command, background=True, **options)
        started.append(result.details["session_id"])
        return started[-1]

    yield start
    for job in started:
        await use("process", action="kill", session_id=job)


@pytest.fixture
def process(use):
    async def process(action, job="", **options):
        return (await use("process", action=action, session_id=job, **options)).text

    return process


async def until_printed(process, job, word):
    async with asyncio.timeout(30):
        while word not in await process("log", job):
            await asyncio.sleep(0.05)


async def test_a_job_starts_with_the_conversations_folder_and_exports(use, start, process, workdir):
    await use("terminal", command="mkdir sub; cd sub; export WORD=kept")
    job = await start("pwd; echo $WORD; exit 2")
    assert await process("wait", job) == f"{workdir}/sub\nkept\n[{job}: exited with code 2]"


async def test_poll_gives_only_new_output(start, process):
    job = await start("echo one; until [ -e go ]; do sleep 0.02; done; echo two")
    await until_printed(process, job, "one")
    assert await process("poll", job) == f"one\n[{job}: running]"
    assert await process("wait", job, timeout=0.1) == f"[{job}: running, no new output]"
    await start("touch go")
    assert await process("wait", job) == f"two\n[{job}: exited with code 0]"


async def test_a_character_is_not_split_between_polls(start, process):
    job = await start(r"printf 'caf\303'; read _; printf '\251'")
    await until_printed(process, job, "caf")
    assert (await process("poll", job)).startswith("caf\n")
    assert "é" in await process("submit", job) + await process("wait", job)


@pytest.mark.parametrize("pty", [False, True])
async def test_a_job_can_be_typed_to(start, process, workdir, pty):
    job = await start("cat > typed", pty=pty)
    await process("write", job, data="ab")
    await process("submit", job, data="c")
    await process("close", job)
    assert "exited with code 0" in await process("wait", job)
    assert (workdir / "typed").read_text() == "abc\n"
    assert "has ended" in await process("submit", job, data="late")


async def test_kill_stops_a_job_and_list_shows_it(start, process):
    job = await start("sleep 60")
    assert await process("list") == f"{job} (running): sleep 60"
    assert "exited with code 143" in await process("kill", job)
    assert await process("list") == f"{job} (exited with code 143): sleep 60"


async def test_the_log_is_read_by_lines(start, process):
    job = await start("seq 100000")
    assert "action=log" in await process("wait", job)
    footer = "of 100000; exited with code 0]"
    assert await process("log", job, limit=2) == f"99999\n100000\n[Lines 99999-100000 {footer}"
    assert await process("log", job, offset=70000, limit=2) == f"70000\n70001\n[Lines 70000-70001 {footer}"
    assert "only 100000 lines" in await process("log", job, offset=100001)


async def test_output_that_is_no_longer_kept_is_mentioned(start, process):
    job = await start("yes | head -c 15000000; echo last")
    assert "no longer kept" in await process("wait", job)
    assert (await process("log", job, limit=1)).startswith("last\n")


async def test_a_wrong_id_is_answered_with_the_right_ones(start, process):
    assert "background=true" in await process("poll")
    first = await start("true")
    assert first in await process("wait")
    second = await start("true")
    for wrong in ("", "../x"):
        assert f"one of: {first}, {second}" in await process("submit", wrong, data="x")


async def test_a_job_that_could_not_start_is_not_listed(use, process):
    assert (await use("terminal", command="echo \0", background=True)).status != "ok"
    assert await process("list") == "There are no background jobs."


async def test_old_finished_jobs_are_dropped_and_running_ones_never(start, process):
    running = await start("sleep 60")
    finished = []
    for _ in range(FINISHED_KEPT + 2):
        finished.append(await start("true"))
        await process("wait", finished[-1])
    listed = [line.split()[0] for line in (await process("list")).splitlines()]
    assert listed == [running, *finished[1:]]
