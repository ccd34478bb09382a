"""Finds the processes of a command and ends them, and no others."""

import os
import signal
import sys
import time
from collections.abc import Collection
from typing import NamedTuple, Self

from .processes import Process, has_variable, living

GRACE = 1.0  # seconds from TERM to KILL
_PATIENCE = 3.0  # a process stuck in the kernel survives even KILL for a while


class Command(NamedTuple):
    session: int  # the pid of its first process
    marker: str  # an environment variable that only its processes have
    seen: float  # when the session was last known to be this command's
    finished: bool = False

    def encode(self) -> str:
        return f"{self.session},{self.marker},{self.seen},{self.finished:d}"

    @classmethod
    def decode(cls, word: str) -> Self:
        session, marker, seen, finished = word.split(",")
        return cls(int(session), marker, float(seen), finished == "1")


def end(commands: Collection[Command]) -> None:
    """TERM, a short grace, then KILL. Returns once they are gone."""
    found: dict[Command, list[Process]] = {command: [] for command in commands}

    def look() -> set[Process]:
        table = [process for process in living() if process.pid != os.getpid()]
        for command in commands:
            found[command] = _targets(command, table, found[command])
        return {process for each in found.values() for process in each}

    targets = look()
    refused = _signal(targets, signal.SIGTERM)
    _signal(targets, signal.SIGCONT)  # a stopped process cannot act on TERM
    began = time.monotonic()
    while targets and time.monotonic() < began + GRACE + _PATIENCE:
        time.sleep(0.02)
        targets = {target for target in look() if target.pid not in refused}
        if time.monotonic() >= began + GRACE:
            refused |= _signal(targets, signal.SIGKILL)


def members(command: Command, table: list[Process], known: Collection[int] = ()) -> list[Process]:
    """The processes in a command's session, unless its number has since gone to a stranger."""
    found = [process for process in table if process.session == command.session]
    if any(process.pid == command.session and process.started > command.seen for process in found):
        return []
    if not command.finished:
        return found
    # The session may have emptied long ago. One process that is surely ours proves that it has not.
    for process in found:
        if (
            process.started <= command.seen
            or process.pid in known
            or has_variable(process.pid, command.marker)
        ):
            return found
    return []


def _targets(command: Command, table: list[Process], earlier: list[Process]) -> list[Process]:
    # A process that has lost its parent since the last look is still a target.
    identities = {(process.pid, process.started) for process in earlier}
    pids = {process.pid for process in table if (process.pid, process.started) in identities}
    pids |= {process.pid for process in members(command, table, pids)}
    if not command.finished:
        pids = _with_descendants(pids | _marked(command, table), table)
    return [process for process in table if process.pid in pids]


def _marked(command: Command, table: list[Process]) -> set[int]:
    recent = (process.pid for process in table if process.started >= command.seen - 1)
    return {pid for pid in recent if has_variable(pid, command.marker)}


def _with_descendants(pids: set[int], table: list[Process]) -> set[int]:
    while children := {process.pid for process in table if process.parent in pids} - pids:
        pids = pids | children
    return pids


def _signal(targets: set[Process], number: int) -> set[int]:
    """Returns the pids that refuse signals, as those of `sudo` do."""
    refused = set()
    # Oldest first, or a shell would see its child die and go on to its next command.
    for target in sorted(targets, key=lambda target: (target.started, target.pid)):
        try:
            os.kill(target.pid, number)
        except ProcessLookupError:
            pass
        except PermissionError:
            refused.add(target.pid)
    return refused


def main() -> None:
    end([Command.decode(word) for word in sys.argv[1:]])
