"""The machine's processes, from /proc on Linux and from `ps` elsewhere."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Container, Iterator
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # on the clock of `now`, rounded down by up to a second


def now() -> float:
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


def living(sessions: Container[int] | None = None) -> list[Process]:
    """All processes but zombies, or only those in some sessions, which is much cheaper."""
    return list(_from_proc(sessions) if sys.platform == "linux" else _from_ps(sessions))


def has_variable(pid: int, name: str) -> bool:
    """Whether the process started with this environment variable. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return f"\0{name}=".encode() in b"\0" + file.read()
    except OSError:
        return False


def _from_proc(sessions: Container[int] | None) -> Iterator[Process]:
    ticks_per_second = os.sysconf("SC_CLK_TCK")
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            if sessions is not None and os.getsid(pid) not in sessions:
                continue
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()  # the name may hold anything
        except OSError:
            continue
        if fields and fields[0] not in b"ZX":
            yield Process(pid, int(fields[1]), int(fields[3]), int(fields[19]) / ticks_per_second)


def _from_ps(sessions: Container[int] | None) -> Iterator[Process]:
    import calendar

    listing = subprocess.run(
        ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "state=", "-o", "lstart="],
        env={"LC_ALL": "C", "TZ": "UTC"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    for line in listing.stdout.splitlines():
        pid, parent, state, started = line.split(maxsplit=3)
        with contextlib.suppress(OSError):
            session = os.getsid(int(pid))
            if not state.startswith("Z") and (sessions is None or session in sessions):
                yield Process(int(pid), int(parent), session, calendar.timegm(time.strptime(started.strip())))
