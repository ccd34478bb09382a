"""Whether start-up, steps and upkeep cost more in a home of a million messages, 1,000 skills and 1,000 jobs.

It stands beside a usual home, of a tenth of that size, and an empty one.
All times are CPU, in ms. Linux only.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import math
import os
import random
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parent.parent))
sys.path.insert(0, str(Path(__file__).parent / "peers"))

import skills
from launch import memory_mb
from stand_in import MODEL, Reply, StandIn, ToolCall

from angelia import Agent
from angelia.core import entries
from angelia.core.messages import Usage
from angelia.core.owners import ConversationInfo, Owner
from angelia.runtime import retention
from angelia.store.base import writer_lease
from angelia.store.changes import Append, Create, Spend
from tests.platforms.counterparts._bot_api import TOKEN, BotApi

EACH = 20  # messages in a conversation
SPAN = 5 * 365 * 86_400
STEPS, TURNS, RUNS = 100, 5, 20
OWNER = int(time.time())  # a home that was kept knows the numbers of an earlier chat's messages
NEW_JOB = "/cron create 'every 52 weeks' Report --deliver none"
MAX_GROWTH = 1.1  # over the usual home
FLAT = (
    *("Launch to first request", "gateway run: ready", "serve: ready"),
    *("A tool step", "A chat message to its request", "A job's run"),
)


def cpu_ms(pid):
    """By the process's own clock, which is finer than the ticks in /proc."""
    return 1000 * time.clock_gettime(~pid << 3 | 2)


class Script:
    """Notes the CPU of the watched process at each request of its main loop."""

    def __init__(self):
        self.watch(os.getpid())

    def watch(self, pid, steps=0):
        self.pid, self.steps, self.cpu, self.sizes = pid, steps, [], []

    def __call__(self, request):
        if not (body := request.body).get("tools"):  # as for a title, from any process
            return Reply("{}")
        used = cpu_ms(self.pid)
        if "scheduled job" in str(body["messages"][-1]["content"]):
            return Reply(calls=[ToolCall("write_file", {"path": f"{used}.txt", "content": "Seen."})])
        self.cpu.append(used)
        self.sizes.append(len(request.raw))
        self.peak = memory_mb(self.pid, "VmHWM")
        page = ToolCall("read_file", {"path": f"{len(self.cpu)}.txt"})
        return Reply(calls=[page]) if len(self.cpu) <= self.steps else Reply("Done.")


def configure(home, model, api):
    scripted = {"default": MODEL, "base_url": model.url, "context_length": 200_000}
    config = {
        "model": scripted | {"price": {"input": 0.01, "output": 0.01}},
        "agent": {"max_turns": 2 * STEPS},
        "budget": {"daily_usd": 1000, "monthly_usd": 10_000},
        "gateway": {"owners": [f"telegram:{OWNER}"]},
    }
    (home / "config.yaml").write_text(json.dumps(config))
    (home / ".env").write_text(f"TELEGRAM_BOT_TOKEN={TOKEN}\nTELEGRAM_API_URL={api.url}\n")


async def add_conversation(store, name, moment, work):
    """With a line in the ledger for each answer."""
    dice, owner = random.Random(name), Owner()
    info = ConversationInfo(id=name, door="terminal", folder=str(work), created=moment, updated=moment)
    writes = [Create(info), lease := await store.acquire(writer_lease(name), 60)]
    for number in range(EACH // 2):
        asked, answer = (" ".join(dice.choices(skills.WORDS, k=count)) for count in (15, 60))
        said = (entries.UserMessage(asked), entries.Reply(answer), entries.TurnEnded("done"))
        writes += [Append(name, each, time=moment) for each in said]
        line = {"conversation": name, "person": owner.person, "job": "", "turn": f"{name} {number}"}
        call = {"purpose": "turn", "model": MODEL, "address": "", "usage": Usage(5000, 100), "usd": 0.0001}
        writes.append(Spend(time=moment, **line, **call))
    await store.commit(*writes, synced=False)
    await store.release(lease)


async def fill(home, size):
    """It goes on where it was stopped. Each job has run once, an hour ago, and has written a file."""
    for step in range(1, STEPS + 1):
        (home / f"work/{step}.txt").write_text(f"line of page {step}\n" * 10)
    async with Agent(home, clock=lambda: datetime.now(UTC) - timedelta(hours=1)) as agent:
        store, count, now = agent._runtime.store, size * 1000 // EACH, time.time()
        for number in range(count):
            if not await store.conversation(f"c{number}"):
                await add_conversation(store, f"c{number}", now - SPAN * (1 - number / count), home / "work")
        await agent._runtime.message_search.index(lambda _: None)
        chat = agent.start(folder=home / "work")
        for _ in range(len(json.loads(await chat.command("/cron list --json"))), size):
            (job,) = json.loads(await chat.command(f"{NEW_JOB} --json"))
            await chat.command(f"/cron run {job['id']}")


@contextlib.asynccontextmanager
async def running(home, *words):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "angelia", *words),
        cwd=home / "work",
        env=os.environ | {"ANGELIA_HOME": str(home)},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def until(condition):
    async with asyncio.timeout(300):
        while not condition():
            await asyncio.sleep(0.005)


async def one_shot(home, script, _):
    async with running(home, "-z", skills.REQUEST) as process:
        script.watch(process.pid, STEPS)
        assert not await process.wait(), await process.stderr.read()
    return {
        "Launch to first request": script.cpu[0],
        "First request, characters": script.sizes[0],
        "A tool step": (script.cpu[-1] - script.cpu[1]) / (STEPS - 1),
        "Peak memory, MB": script.peak,
    }


async def gateway(home, script, api):
    polls, starts = len(api.called("getUpdates")), []
    async with running(home, "gateway", "run") as process:
        script.watch(process.pid)
        await until(lambda: len(api.called("getUpdates")) > polls)
        ready = cpu_ms(process.pid)
        for text in ["/new", *[skills.REQUEST] * TURNS]:
            await asyncio.sleep(0.1)
            before, shown, asked = cpu_ms(process.pid), len(api.seen), len(script.cpu)
            api.say(text, user=OWNER)
            await until(lambda: len(api.seen) > shown)  # noqa: B023
            starts += [each - before for each in script.cpu[asked:]]
    return {"gateway run: ready": ready, "A chat message to its request": statistics.median(starts)}


async def serve(home, *_):
    async with running(home, "serve", "--port", "0") as process:
        await process.stderr.readuntil(b"Serving at")
        return {"serve: ready": cpu_ms(process.pid)}


async def idle(home, model, seconds):
    async with BotApi() as api:
        configure(home, model, api)
        async with running(home, "gateway", "run") as process:
            await until(lambda: len(api.called("getUpdates")) > 1)
            await asyncio.sleep(70)  # past the titles and the indexing that the rounds have left
            before = cpu_ms(process.pid)
            await asyncio.sleep(seconds)
            used, peak = cpu_ms(process.pid) - before, memory_mb(process.pid, "VmHWM")
    return {"gateway run: an idle second": used / seconds, "gateway run: idle peak, MB": peak}


async def upkeep(homes, script):
    """One more job runs some times in each home by turns, and then the expiry takes those runs alone."""
    script.watch(os.getpid())
    began, passed, opened = datetime.now(UTC), timedelta(), {}
    async with contextlib.AsyncExitStack() as stack:
        for size, home in homes.items():
            agent = await stack.enter_async_context(Agent(home, clock=lambda: began + passed))
            chat = agent.start(folder=home / "work")
            (job,) = json.loads(await chat.command(NEW_JOB.replace("52 weeks", "1s") + " --json"))
            opened[size] = agent._runtime, chat, job, []
        for _ in range(RUNS):
            passed += timedelta(seconds=1)
            for _, chat, _, times in opened.values():
                times.append(await timed(chat.command("/cron tick")))
        for size, (runtime, chat, job, times) in opened.items():
            await chat.command(f"/cron remove {job['id']}")
            finished = await runtime.store.finished_runs(math.inf)
            runs = [each for each in finished if each.folder == job["folder"]]
            assert len(runs) == RUNS
            with mock.patch.object(runtime.store, "finished_runs", mock.AsyncMock(return_value=runs)):
                yield f"Expiry of {RUNS} runs", size, await timed(retention.expire(runtime))
            yield "A job's run", size, statistics.median(times)


async def timed(work):
    before = time.process_time()
    await work
    return 1000 * (time.process_time() - before)


async def measure(options, root):
    script, figures = Script(), collections.defaultdict(lambda: collections.defaultdict(list))
    homes = {size: root / str(size) for size in (0, options.size // 10, options.size)}
    async with BotApi() as api:
        with StandIn(script) as model:
            for size, home in homes.items():
                if not home.exists():
                    skills.make_home(home, model.url, size)
                configure(home, model, api)
                if not (home / "filled").exists():
                    await fill(home, size)
                    (home / "filled").touch()
            for _ in range(options.rounds):
                for part in (one_shot, gateway, serve):
                    for size, home in homes.items():
                        for label, value in (await part(home, script, api)).items():
                            figures[label][size].append(value)
                        model.requests.clear()
                async for label, size, value in upkeep(homes, script):
                    figures[label][size].append(value)
            rests = await asyncio.gather(*(idle(home, model, options.idle) for home in homes.values()))
            for size, rest in zip(homes, rests, strict=True):
                for label, value in rest.items():
                    figures[label][size].append(value)
    print(f"{'Thousands of messages; skills; jobs':40}", *(f"{size:9,}" for size in homes))
    least = {label: [*map(min, row.values())] for label, row in figures.items()}  # as noise only adds
    missed = [label for label in FLAT if least[label][2] > MAX_GROWTH * least[label][1]]
    for label, row in least.items():
        print(f"{label:40}", *(f"{each:9,.1f}" for each in row), "missed" * (label in missed))
    return bool(missed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=1000, help="skills, jobs, and thousands of messages")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--idle", type=int, default=120, help="seconds")
    parser.add_argument("--folder", type=Path, help="keeps the homes, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        return asyncio.run(measure(options, Path(options.folder or scratch).resolve()))


if __name__ == "__main__":
    sys.exit(main())
