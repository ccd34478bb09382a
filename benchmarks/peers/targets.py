"""What Angelia must reach. Times drift between runs, so they are ratios within one."""

from collections.abc import Callable, Iterator

HERMES, NANOBOT = "hermes-agent", "nanobot-ai"

# The name, the limit, Angelia's row, and the row and agent that it is divided by.
TARGETS = (
    ("Launch to first request, CPU, of Hermes", 1 / 8, "to first request, CPU s", None, HERMES),
    ("Peak memory for one turn, of Hermes", 0.45, "say hi, peak RSS MB", None, HERMES),
    ("First request, characters", 10_000, "first request, chars", None, None),
    ("CPU per shell step, of nanobot", 3 / 4, "shell x50: last steps, CPU ms", None, NANOBOT),
    ("CPU per read step, of nanobot", 1 / 5, "read x50: last steps, CPU ms", None, NANOBOT),
    (
        "Shell step 500 over step 50",
        1.5,
        "shell x500: last steps, CPU ms",
        "shell x500: first steps, CPU ms",
        "angelia",
    ),
    (
        "Read step 500 over step 50",
        1.5,
        "read x500: last steps, CPU ms",
        "read x500: first steps, CPU ms",
        "angelia",
    ),
    ("Base install, of Hermes", 1, "install, MB with bytecode", None, HERMES),
)


def judge(reading: Callable[[str, str], float | None]) -> Iterator[tuple[str, float, float]]:
    """The name, limit and value of each target that was measured."""
    for name, limit, row, other_row, other in TARGETS:
        ours, theirs = reading(row, "angelia"), reading(other_row or row, other) if other else 1
        if ours is not None and theirs:
            yield name, limit, ours / theirs
