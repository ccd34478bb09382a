"""Progress reports for the slow steps: downloading, converting and loading."""

import time
from collections.abc import Callable

Report = Callable[[str, int, int], None]
"""Called on the event loop with a label, the amount done and the total (0 if unknown)."""

_INTERVAL_SECONDS = 0.1


def throttled(report: Report) -> Report:
    """Pass on about ten reports a second, and always the one that completes a step."""
    next_due = 0.0

    def send(label: str, done: int, total: int) -> None:
        nonlocal next_due
        now = time.monotonic()
        if now >= next_due or 0 < total == done:
            next_due = now + _INTERVAL_SECONDS
            report(label, done, total)

    return send
