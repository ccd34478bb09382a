"""Simulated months of chats, jobs, screenshots and learning, in the real gateway on a small disk of its own.

The disk fills and the model fails throughout. The first third has SIGKILLs, and one process serves the rest.
It fails if anything acknowledged is lost, or if the process or what should expire grows. Linux only.
"""

import argparse
import asyncio
import base64
import collections
import contextlib
import dataclasses
import io
import json
import logging
import os
import random
import re
import shutil
import sqlite3
import statistics
import struct
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
sys.path.insert(0, str(Path(__file__).parent / "peers"))

from launch import family, memory_mb
from year_of_jobs import Clock

from angelia import Agent
from angelia.doors.gateway import desk, gateway, pacing
from angelia.doors.gateway.process import Process
from angelia.runtime import upkeep
from angelia.store.sqlite import store
from tests.model_server import API_KEY, ModelServer, call, http_error, say, stream

HOUR, DAY = 3600, 86_400
KEEP = 10  # days, and runs of a job
OWNER, PEOPLE = 1000, 5
KINDS = ("chat", "effect", "shot", "long", "fact")
DAILY = ("chat", "shot", "long", "write")
MARK = re.compile(r"\bm(\d+) (\w+)")
FAILED = "/continue"
MAX_GROWTH = 1.15

_OF_RUNS = "SELECT id FROM conversations WHERE parent IS NOT NULL OR door = 'apart'"
ROWS = {
    "conversations of jobs": f"SELECT count(*) FROM ({_OF_RUNS})",
    "their entries": f"SELECT count(*) FROM entries WHERE conversation IN ({_OF_RUNS})",
    "their pictures": f"SELECT count(*) FROM conversation_blobs WHERE conversation IN ({_OF_RUNS})",
    "their posts": f"SELECT count(*) FROM outbox WHERE conversation IN ({_OF_RUNS})",
    "timers and leases": "SELECT (SELECT count(*) FROM timers) + (SELECT count(*) FROM leases)",
}
BUSY = (
    "SELECT 1 FROM timers WHERE due <= ? UNION ALL SELECT 1 FROM inbox WHERE command IS NOT NULL"
    " UNION ALL SELECT 1 FROM conversations WHERE state = 'running'"
    " UNION ALL SELECT 1 FROM outbox WHERE text IS NOT NULL AND chat != 'local'"
    " UNION ALL SELECT 1 FROM records WHERE collection LIKE 'angelia/arrivals%'"
)


def simulate_time(root):
    """Leases keep the real time, or each jump would end them all."""
    clock, store.time = Clock(root), types.SimpleNamespace(time=time.time)
    time.time = lambda: clock.now
    return clock


async def serve(root):
    """As `angelia gateway run`, but it looks for work more often, and sends with no pause."""
    clock = simulate_time(root)
    logging.basicConfig()
    pacing.BURST, desk.KEPT_SECONDS = 1000, 5
    upkeep.TICK_SECONDS, upkeep.INDEX_SECONDS, upkeep.RETRY_SECONDS = 0.05, 0.3, 1
    gateway.SWEEP_SECONDS, gateway.SWEEPS_A_DAY = 0.05, 100
    await Process(root / "home", print, lambda home: Agent(home, clock=clock)).run()


class Model(ModelServer):
    """Does what the kind of the latest message says, and answers with its number."""

    def __init__(self, root):
        super().__init__()
        self.root, self.failure, self.calls = root, None, collections.Counter()
        self.checks_prefixes, self.fallback, self.requests = False, self.metered, collections.deque(maxlen=1)

    def metered(self, request):
        """With a true count of tokens, by which conversations are compacted."""
        text, pictures = re.subn(rb'base64,[^"]*', b"", request.raw)
        usage = {"prompt_tokens": len(text) // 4 + 500 * pictures, "completion_tokens": 10}
        response = self.answer(request)
        return dataclasses.replace(response, chunks=[*response.chunks, {"choices": [], "usage": usage}])

    def answer(self, request):
        if self.failure:
            self.calls["failed"] += 1
            return self.failure
        if not request.tool_names:
            return self.side_call(request)
        self.calls["steps"] += 1
        said = [each["content"] for each in request.messages if each["role"] == "user"]
        number, kind = MARK.findall(re.sub(r"base64,[^']*", "", str(said)))[-1]
        if request.messages[-1]["role"] == "tool" or not MARK.search(str(request.last)[-300:]):
            return say(f"Re m{number} {kind}")
        if kind == "shot":
            self.calls["screenshots"] += 1
            return call("vision_analyze", image_url=self.screenshot())
        commands = {
            "effect": f"echo {number} >> log",
            "long": f"seq {random.randrange(100)} 30000",
            "write": "head -c 50000 /dev/urandom > state",
        }
        return call("terminal", command=commands[kind]) if kind in commands else say(f"Re m{number} {kind}")

    def side_call(self, request):
        if "You review" not in request.system:
            self.calls["titles" if request.system.startswith("Name") else "summaries"] += 1
            return say("Notes on the work")
        self.calls["reviews"] += 1
        lockers = re.findall(r"my locker (\d+) holds", request.last.partition("The conversation:")[2])[-2:]
        facts = [{"text": f"Locker {n} holds item{n}", "quote": f"my locker {n} holds"} for n in lockers]
        name = f"routine-{self.calls['reviews']}"
        skill = {"name": name, "why": "asked", "description": f"For {name}", "body": "Run `true`."}
        return say(json.dumps({"facts": facts, "skills": [skill] * (self.calls["reviews"] % 10 == 0)}))

    def screenshot(self):
        import PIL.Image

        PIL.Image.frombytes("L", (200, 100), os.urandom(20_000)).save(file := io.BytesIO(), "PNG")
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


class Life:
    def __init__(self, root, api, model, seed):
        self.root, self.home, self.api, self.model = root, root / "home", api, model
        self.clock, self.chance = simulate_time(root), random.Random(seed)
        self.first_day = self.clock.now
        self.said, self.reminders, self.readings = {}, [], []
        self.troubles, self.told_of_failure, self.lost_outputs = collections.Counter(), set(), 0

    def rows(self, query, *values):
        with contextlib.closing(sqlite3.connect(self.home / "angelia.db", timeout=30)) as db:
            return db.execute(query, values).fetchall()

    async def start(self):
        with (self.root / "log").open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                sys.executable, __file__, "--serve", str(self.root), stdout=log, stderr=log
            )

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def settled(self):
        deadline = time.monotonic() + 120
        while self.api.updates or self.rows(BUSY, self.clock.now):
            if self.process.returncode is not None or time.monotonic() > deadline:
                sys.exit(f"The gateway has ended, or is stuck.\n{(self.root / 'log').read_text()[-3000:]}")
            await asyncio.sleep(0.05)

    async def in_terminal(self, *commands):
        async with Agent(self.home, clock=self.clock) as agent:
            for command in commands:
                await agent.start(folder=self.root).command(command)

    def say(self, user, kind):
        self.said[number := len(self.said) + len(DAILY)] = (str(user), len(self.api.by_chat[str(user)]))
        told = f"From now on my locker {number} holds item{number}. " * (kind == "fact")
        self.api.say(f"{told}{'Some words of the day. ' * 40}m{number} {kind}", user=user)

    async def begin(self):
        self.api.say("/new", user=OWNER)
        await self.start()
        await self.settled()
        where = f"--deliver telegram:{OWNER}"
        await self.in_terminal(
            *(f"/cron create 'every day at 9' 'm{n} {kind}' {where}" for n, kind in enumerate(DAILY))
        )

    async def day(self, number, trouble):
        """Two jobs that run once are made, the daily ones run, and each person writes."""
        midnight, seen = self.first_day + number * DAY, len(self.api.seen)
        self.reminders.append(f"errand{number}x")
        await self.in_terminal(
            f"/cron create 1h 'Reminder: {self.reminders[-1]}' --deliver telegram:{OWNER}",
            "/cron create 1h 'm0 chat' --deliver none",
        )
        self.troubles[trouble] += 1
        if trouble == "full disk":  # but for a little, so that it ends at some step of the work
            self.rows("PRAGMA wal_checkpoint(TRUNCATE)")  # or the log would have room of its own
            self.fill_disk(spare=self.chance.randrange(400_000))
        elif trouble == "failing model":
            self.model.failure = self.chance.choice([http_error(503), stream(done=False, hang_up=True)])
        self.clock.set(midnight + 9 * HOUR)
        for person in range(PEOPLE):
            if person and number % 7 == person:  # the owner's conversation goes on for ever
                self.api.say("/new", user=OWNER + person)
            self.say(OWNER + person, self.chance.choice(KINDS))
        await asyncio.sleep(self.chance.uniform(0, 0.4))
        if trouble == "kill":
            await self.kill()
            await self.start()
        elif trouble == "full disk":
            await asyncio.sleep(2)
            (self.home / "filler").unlink()
            self.clock.set(self.clock.now + 600)  # a timer that failed waits for some minutes
        await self.settled()
        for said, (chat, before) in list(self.said.items())[-PEOPLE:] if self.model.failure else ():
            if any(FAILED in each.text for each in self.api.by_chat[chat][before:]):
                self.told_of_failure.add(said)
        if not self.model.failure:
            heard = {each.text.partition("\n")[0] for each in self.api.seen[seen:]}
            self.lost_outputs += sum(
                f'From the job "m{n} {kind}":' not in heard for n, kind in enumerate(DAILY)
            )
        self.model.failure = None
        self.date_files()
        self.clock.set(midnight + DAY)
        await self.settled()
        await asyncio.sleep(0.5)  # for the day's expiry
        self.readings.append(self.reading())

    def fill_disk(self, spare):
        with (self.home / "filler").open("wb") as file:
            while (room := shutil.disk_usage(self.home).free - spare) > 0:
                with contextlib.suppress(OSError):  # the gateway has written meanwhile
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, room)

    def date_files(self):
        """The file system knows only the real time, which is before the first day."""
        for path in (*self.home.glob("scratch/**/*"), *self.home.glob("checkpoints/**/*")):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < self.first_day:
                    os.utime(path, (self.clock.now,) * 2)

    def reading(self):
        def megabytes(pattern):
            sizes = 0
            for path in self.home.glob(pattern):
                with contextlib.suppress(OSError):
                    sizes += path.stat().st_blocks * 512
            return sizes / 1e6

        pid = self.process.pid
        return {
            "memory, MB": memory_mb(pid, "VmRSS"),
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "threads": len(os.listdir(f"/proc/{pid}/task")),
            "child processes": len(family(pid)) - 1,
            **{label: self.rows(query)[0][0] for label, query in ROWS.items()},
            "folders of jobs": len(list(self.home.glob("workspaces/job-*"))),
            "scratch/, MB": megabytes("scratch/**/*"),
            "checkpoints/, MB": megabytes("checkpoints/**/*"),
            "kept: the database, MB": megabytes("angelia.db"),
            "kept: the whole home, MB": shutil.disk_usage(self.home).used / 1e6,
        }

    def losses(self):
        query = "SELECT coalesce(body, data) FROM entries LEFT JOIN blobs ON hash = blob WHERE kind = 'user'"
        texts = (json.loads(body)["text"] for (body,) in self.rows(query))
        stored = collections.Counter(int(number) for text in texts for number, _ in MARK.findall(text))
        shown = "\n".join(each.text for each in self.api.seen)
        answered = {int(number) for number, _ in MARK.findall(shown)} | self.told_of_failure
        effects = [line for log in self.home.glob("workspaces/*/log") for line in log.read_text().split()]
        facts = str(
            self.rows("SELECT value FROM records WHERE collection IN ('memory/facts', 'angelia/proposals')")
        )
        told = set(re.findall(r"Locker \d+ holds", shown))
        jobs = [
            json.loads(each)
            for (each,) in self.rows("SELECT value FROM records WHERE collection = 'cron/jobs'")
        ]
        runs = sum(job["state"]["count"] for job in jobs if "every" in job["schedule"]["words"])
        log = (self.root / "log").read_text()
        self.troubles.update({"facts learned": len(told), "writes refused": log.count(" is full")})
        return {
            "messages not stored once": sum(stored[number] != 1 for number in self.said),
            "messages with no answer": len(self.said.keys() - answered),
            "side effects done twice": len(effects) - len(set(effects)),
            "reminders lost": sum(each not in shown for each in self.reminders),
            "facts lost": sum(each not in facts for each in told),
            "daily runs too few or too many": abs(len(DAILY) * len(self.readings) - runs),
            "outputs of jobs lost": self.lost_outputs,
            "requests that the model refused": len(self.model.faults),
            "tracebacks": len(re.findall("Traceback| raised (?!StorageError)", log)),
        }


def configure(home, model, api, token):
    scripted = {"provider": "custom", "default": "m", "base_url": model.url, "api_key": API_KEY}
    config = {
        "model": scripted | {"context_length": 32_000, "supports_vision": True},
        "timezone": "UTC",
        "agent": {"api_max_retries": 1},
        "gateway": {"owners": [f"telegram:{OWNER}"]},
        "roles": {"member": {"toolsets": ["terminal", "file", "vision", "memory", "skills"]}},
        "retention": {"runs_days": KEEP, "output_days": KEEP},
        "checkpoints": {"keep_days": KEEP},
        "cron": {"keep_runs": KEEP},
    }
    (home / "config.yaml").write_text(json.dumps(config))
    users = ",".join(str(OWNER + each) for each in range(PEOPLE))
    variables = f"TELEGRAM_BOT_TOKEN={token}\nTELEGRAM_API_URL={api.url}\nTELEGRAM_ALLOWED_USERS={users}"
    (home / ".env").write_text(variables)


async def measure(options):
    from tests.platforms.counterparts._bot_api import TOKEN, BotApi  # here, or the gateway would load it too

    root, killed = options.root, options.days // 3
    (root / "clock").write_bytes(struct.pack("d", (time.time() // DAY + 2) * DAY))
    began = time.monotonic()
    async with BotApi() as api:
        with Model(root) as model:
            configure(root / "home", model, api, TOKEN)
            life = Life(root, api, model, options.seed)
            try:
                await life.begin()
                for day in range(options.days):
                    troubles = ["none"] * 8 + ["full disk", "failing model"] + ["kill"] * 10 * (day < killed)
                    await life.day(day, life.chance.choice(troubles))
                losses = life.losses()
            finally:
                await life.kill()
    print(f"{options.days} days in {time.monotonic() - began:.0f} s; {len(life.said)} messages")
    print(dict(life.troubles), dict(model.calls), losses, sep="\n")
    return has_grown(life.readings) or any(losses.values())


def has_grown(readings):
    """From the fourth sixth of the days, when the last process has warmed up, to the last sixth."""
    span, grown = max(len(readings) // 6, 1), []
    print(f"Medians of each {span} days:")
    for label in readings[0]:
        values = [each[label] for each in readings]
        medians = [statistics.median(values[at : at + span]) for at in range(0, len(values), span)]
        grows = medians[-1] > MAX_GROWTH * medians[len(medians) // 2] + 0.5 and not label.startswith("kept")
        print(f"{label:26}", *(f"{each:7.1f}" for each in medians), "grows" * grows)
        grown.append(grows)
    return any(grown)


def on_a_disk_of_its_own():
    """Starts this program again, in a mount namespace."""
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder).resolve() / "home").mkdir()
        unshare = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
        mount = ["sh", "-c", 'mount -t tmpfs -o size=200m,mode=700 none "$0" && exec "$@"', home]
        return subprocess.call([*unshare, *mount, sys.executable, *sys.argv, "--root", home.parent])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag, default in (("--days", 180), ("--seed", 1)):
        parser.add_argument(flag, type=int, default=default)
    for flag in ("--root", "--serve"):
        parser.add_argument(flag, type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (given.root or given.serve):
        sys.exit(on_a_disk_of_its_own())
    sys.exit(asyncio.run(serve(given.serve) if given.serve else measure(given)))
