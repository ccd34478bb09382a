"""Notices a model that asks for the same thing, and gets the same thing, again and again."""

from collections import Counter

import msgspec

from angelia.core.entries import ToolResult
from angelia.core.messages import ToolCall

WARN_AT = 3
STOP_AT = 5


class Repeats:
    """Counts since anything new last happened: a test run between different edits is no loop."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._counts: Counter[tuple[str, int]] = Counter()

    def add(self, call: ToolCall, result: ToolResult) -> None:
        key = _key(call, result)
        if key not in self._seen:
            self._seen.add(key)
            self._counts.clear()
        self._counts[key] += 1

    def count(self, call: ToolCall, result: ToolResult) -> int:
        return self._counts[_key(call, result)]

    def stuck_tools(self) -> list[str]:
        return [name for (name, _), count in self._counts.items() if count >= STOP_AT]


def _key(call: ToolCall, result: ToolResult) -> tuple[str, int]:
    return result.name, hash((msgspec.json.encode(call.arguments, order="sorted"), result.text))
