"""Exit codes. Scripts rely on them."""

import signal
import sys

FINISHED = 0
FAILED = 1
USAGE = 2
HELD_BACK = 3  # by a budget or a needed approval
INTERRUPTED = 130

OF_OUTCOME = {
    "done": FINISHED,
    "failed": FAILED,
    "looping": FAILED,
    "budget": HELD_BACK,
    "capped": HELD_BACK,
    "cancelled": INTERRUPTED,
    "interrupted": INTERRUPTED,
}


def exit_on_signals() -> None:
    """Between turns. During one, a signal stops the turn first."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: sys.exit(INTERRUPTED))
