"""Exit codes. Scripts rely on them."""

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
    "cancelled": INTERRUPTED,
    "interrupted": INTERRUPTED,
}
