"""File name patterns, matched here so that they mean the same whichever program lists the files."""

import fnmatch
import re

from angelia.sdk import ToolError

_MAX_ALTERNATIVES = 200


class Glob:
    """Matches the end of a path. It knows `*`, `?`, `[a-z]`, `{a,b}` and `**`."""

    def __init__(self, pattern: str, *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        pattern = pattern.lower() if ignore_case else pattern
        self._alternatives = [["**", *each.removeprefix("./").split("/")] for each in _expand(pattern)]

    def matches(self, path: str) -> bool:
        names = (path.lower() if self._ignore_case else path).split("/")
        return any(_matches(parts, names) for parts in self._alternatives)


def _expand(pattern: str) -> list[str]:
    done, pending = [], [pattern]
    while pending:
        pattern = pending.pop()
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", pattern):
            pending += [pattern.replace(braces[0], choice, 1) for choice in braces[1].split(",")]
        else:
            done.append(pattern)
        if len(done) > _MAX_ALTERNATIVES:
            raise ToolError("The name pattern has too many alternatives. Use a simpler one.")
    return done


def _matches(parts: list[str], names: list[str]) -> bool:
    reached = {0}  # how many names the parts so far can stand for
    for part in parts:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatch.fnmatchcase(names[at], part)}
        if not reached:
            return False
    return len(names) in reached
