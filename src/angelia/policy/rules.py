"""Work inside the workspace goes ahead. What is plainly destructive, or outside it, asks.

This prevents accidents. It is no boundary: a script that is allowed to run can do anything.
"""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct

from angelia.core.effects import Effect, Read, Run, Use, Verdict, Write, is_within, strictest
from angelia.policy import shell

ALLOW = Verdict("allow")
_PROGRAMS = ("/usr", "/bin", "/sbin", "/opt/homebrew")
_HARMLESS_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")


class Bounds(Struct, frozen=True):
    """All resolved."""

    workspace: str | None
    launch_folder: str
    scratch: str
    home: str  # Angelia's own, with its keys and settings


def judge(effects: Sequence[Effect] | None, bounds: Bounds) -> Verdict:
    if effects is None:
        return Verdict("ask", "the tool does not say what it touches")
    return strictest([_judge(effect, bounds) for effect in effects])


def _judge(effect: Effect, bounds: Bounds) -> Verdict:
    match effect:
        case Use():
            return ALLOW
        case Read(path):
            return _reading(path, bounds)
        case Write(path):
            return _writing(path, bounds)
        case Run():
            return _running(effect, bounds)


def _reading(path: str, bounds: Bounds) -> Verdict:
    if is_within(path, bounds.scratch):
        return ALLOW
    if _is_ours(path, bounds):
        return Verdict("ask", f"{path} is in Angelia's own home")
    if bounds.workspace:
        inside = is_within(path, bounds.workspace)
    else:  # begun in the home folder or at the root, whose hidden folders hold keys
        inside = is_within(path, bounds.launch_folder) and "/." not in path and bounds.launch_folder != "/"
    return ALLOW if inside else Verdict("ask", f"{path} is outside the workspace")


def _writing(path: str, bounds: Bounds) -> Verdict:
    if bounds.workspace is None:
        return Verdict("ask", "there is no workspace here, so every change asks")
    if _is_ours(path, bounds):
        return Verdict("ask", f"{path} is in Angelia's own home")
    if not is_within(path, bounds.workspace):
        return Verdict("ask", f"{path} is outside the workspace")
    if "/.git/" in path.removeprefix(bounds.workspace):
        return Verdict("ask", f"{path} is one of git's own files")
    return ALLOW


def _is_ours(path: str, bounds: Bounds) -> bool:
    """Unless the user chose to work in a folder inside it."""
    chosen = bounds.workspace and bounds.workspace != bounds.home and is_within(bounds.workspace, bounds.home)
    return is_within(path, bounds.home) and not (chosen and is_within(path, bounds.workspace or ""))


def _running(run: Run, bounds: Bounds) -> Verdict:
    if len(run.command) > shell.MAX_LENGTH:
        return Verdict("ask", "the command is too long to check")
    verdicts: list[Verdict] = []
    outer: list[str] = []
    folder = previous = run.folder
    for command in shell.commands(run.command):
        if harm := shell.harm(command):
            return Verdict("ask", harm)
        if command is shell.ENTER:
            outer.append(folder)
        elif command is shell.LEAVE:
            folder = outer.pop()
        elif bounds.workspace is None and not shell.only_reads(command):
            return _writing(folder, bounds)
        elif command.program in ("cd", "pushd", "popd"):
            target = command.arguments[-1] if command.arguments else "~" if command.program == "cd" else "-"
            previous, folder = folder, previous if target == "-" else _resolve(target, folder)
        else:
            verdicts += _touching(command, folder, bounds)
    return strictest(verdicts)


def _touching(command: shell.Command, folder: str, bounds: Bounds) -> Iterator[Verdict]:
    yield _reading(folder, bounds)
    for word in command.outputs:
        if word not in _HARMLESS_DEVICES:
            yield _writing(_resolve(word, folder), bounds)
    reads = shell.only_reads(command)
    for word in shell.paths(command):
        path = _resolve(word, folder)
        is_program = reads and any(is_within(path, each) for each in _PROGRAMS)
        if word not in _HARMLESS_DEVICES and not is_program and _could_be_a_file(path):
            yield _writing(path, bounds) if "/.git/" in path and not reads else _reading(path, bounds)


def _resolve(word: str, folder: str) -> str:
    for spelling in ("${HOME}", "$HOME"):
        word = word.replace(spelling, "~")
    return os.path.realpath(os.path.join(folder, os.path.expanduser(word.replace("\0", ""))))


def _could_be_a_file(path: str) -> bool:
    """Tells `/etc/x` from the pattern in `sed /start/d` or the route in `grep /api/users`."""
    top = "/" + path.split("/")[1]
    return os.path.lexists(top) or "*" in top
