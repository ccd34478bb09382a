"""Errors for old text that is not in the file once, with what the model needs to try again."""

import heapq
import re
from collections import Counter

from angelia.features.files.display import fitting, numbered
from angelia.sdk import ToolError

MAX_LISTED = 10
_MAX_SHOWN = 1000
_MAX_SCANNED = 200_000  # lines
_SHORTLIST = 30
_WIDTH = 200


def ambiguous(indexes: list[int], advice: str) -> ToolError:
    lines = ", ".join(str(index + 1) for index in indexes[:MAX_LISTED])
    more = " and more" if len(indexes) > MAX_LISTED else ""
    return ToolError(f"The old text is in several places: lines {lines}{more}. {advice}")


def not_found(lines: list[str], old: list[str], new: list[str]) -> ToolError:
    problem = "The old text is not in the file."
    text, new_text = "\n".join(lines), "\n".join(new).strip()
    # A short or repeated text may be there by chance.
    if len(new_text) > 3 and text.count(new_text) == 1:
        line = text.count("\n", 0, text.index(new_text)) + 1
        problem += f" The change seems already applied: the new text is at line {line}."
    start = _nearest(lines, old)
    if start is None:
        return ToolError(f"{problem} Read the file and copy the text exactly.")
    window = lines[start : start + len(old)]
    pairs = enumerate(zip(window, old, strict=False))
    first_difference = next((index for index, (has, wants) in pairs if has.strip() != wants.strip()), 0)
    skipped = max(first_difference - 2, 0)
    near = "\n".join(fitting(numbered(window[skipped:], start + skipped + 1), _MAX_SHOWN))
    only_space = " ".join(window).split() == " ".join(old).split()
    advice = (
        "Its tabs or spaces differ. Copy it exactly." if only_space else "If you meant it, copy it exactly."
    )
    return ToolError(f"{problem} The nearest text is:\n{near}\n{advice}")


def _nearest(lines: list[str], old: list[str]) -> int | None:
    """Where the most similar lines start. Cheap tests choose a few places, and only those are compared."""
    import difflib

    bare = [line.strip()[:_WIDTH] for line in lines[:_MAX_SCANNED]]
    wanted = [line.strip()[:_WIDTH] for line in old[:_SHORTLIST]]
    offsets = {line: offset for offset, line in enumerate(wanted) if line}
    if not offsets:
        return None
    votes = Counter(index - offsets[line] for index, line in enumerate(bare) if line in offsets)
    longest = max(offsets, key=len)
    pieces = set(re.findall(r"(?=(...))", longest)[:_SHORTLIST]) or {longest}
    alike = heapq.nlargest(
        _SHORTLIST,
        range(len(bare)),
        key=lambda index: (sum(piece in bare[index] for piece in pieces), -len(bare[index])),
    )
    starts = [start for start, _ in votes.most_common(_SHORTLIST)] + [at - offsets[longest] for at in alike]

    def shared_runs(start: int) -> list[int]:
        pairs = zip(bare[start : start + len(wanted)], wanted, strict=False)
        matchers = (difflib.SequenceMatcher(None, has, wants) for has, wants in pairs)
        return [run.size for each in matchers for run in each.get_matching_blocks() if run.size > 1]

    # One long run in common says more than several short ones.
    runs = {max(start, 0): shared_runs(max(start, 0)) for start in starts}
    best = max(runs, key=lambda start: sum(size * size for size in runs[start]), default=None)
    return best if best is not None and sum(runs[best]) >= 0.4 * sum(map(len, wanted)) else None
