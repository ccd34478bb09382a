"""What an edit changed: a unified diff for people, and the new lines for the model."""

from msgspec import Struct

from angelia.features.files.display import clipped, counted, numbered
from angelia.features.files.encoding import split_lines

_CONTEXT = 3
_MAX_COMPARED = 2000  # lines; difflib takes quadratic time


class Diff(Struct, frozen=True):
    unified: list[str]
    changed: list[str]


def compare(name: str, before: str, after: str) -> Diff:
    import difflib

    old, new = split_lines(before), split_lines(after)
    skipped = max(_shared_start(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    tail = max(_shared_start(old[_CONTEXT:][::-1], new[_CONTEXT:][::-1]) - _CONTEXT, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    partial = max(len(old), len(new)) > _MAX_COMPARED
    old, new = old[:_MAX_COMPARED], new[:_MAX_COMPARED]
    groups = list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    if partial and len(groups) > 1 and groups[-1][-1][0] != "equal":
        groups.pop()  # an effect of cutting both texts short

    diff = Diff([f"--- {name}", f"+++ {name}"], [])
    for group in groups:
        old_span = _span(skipped + group[0][1], skipped + group[-1][2])
        new_span = _span(skipped + group[0][3], skipped + group[-1][4])
        diff.unified.append(f"@@ -{old_span} +{new_span} @@")
        for kind, old_start, old_end, new_start, new_end in group:
            removed, added = old[old_start:old_end], new[new_start:new_end]
            if kind == "equal":
                diff.unified.extend(f" {clipped(line)}" for line in added)
                continue
            diff.unified.extend(f"-{clipped(line)}" for line in removed)
            diff.unified.extend(f"+{clipped(line)}" for line in added)
            line = skipped + new_start + 1
            removal = f"[{counted(len(removed), 'line')} removed at line {line}]"
            diff.changed.extend(numbered(added, line) or [removal])
    if partial:
        note = f"[Changes after line {skipped + len(new)} are not shown.]"
        diff.unified.append(note)
        diff.changed.append(note)
    return diff


def _shared_start(old: list[str], new: list[str]) -> int:
    differences = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differences, min(len(old), len(new)))


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"
