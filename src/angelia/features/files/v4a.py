"""The V4A patch format: reading it, and applying one file's hunks to its text."""

import bisect
import itertools
import re
from typing import Literal

from msgspec import Struct

from angelia.features.files.display import clipped, has_numbers, is_numbered, without_numbers
from angelia.features.files.encoding import split_lines
from angelia.features.files.matching import EXACT, LineEdit, Match, apply_edits, closest, find_lines
from angelia.features.files.mismatch import ambiguous, not_found
from angelia.sdk import ToolError

_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_ACTIONS: dict[str, Literal["add", "update", "delete"]] = {
    "*** Add File": "add",
    "*** Update File": "update",
    "*** Delete File": "delete",
}
_EXAMPLE = f"{_BEGIN}\n*** Update File: a.py\n@@ def main():\n kept\n-old\n+new\n{_END}"


class Hunk(Struct):
    anchors: list[str] = []
    lines: list[str] = []  # each starts with a space, "-" or "+"
    at_end: bool = False

    def side(self, sign: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] in (" ", sign)]


class Operation(Struct):
    action: Literal["add", "update", "delete"]
    path: str
    move_to: str = ""
    hunks: list[Hunk] = []


def parse(patch: str) -> list[Operation]:
    sections: list[tuple[Operation, list[str]]] = []
    for line in _body(patch):
        header, _, path = line.partition(":")
        if header in _ACTIONS and path.strip():
            sections.append((Operation(_ACTIONS[header], path.strip()), []))
        elif sections:
            sections[-1][1].append(line)
        elif line.strip():
            break
    if not sections:
        raise ToolError(f"The patch must start by naming a file, like this:\n{_EXAMPLE}")
    for operation, lines in sections:
        while lines and not lines[-1]:
            lines.pop()
        for line in lines:
            _take(operation, line)
        _check(operation)
    return [operation for operation, _ in sections]


def _body(patch: str) -> list[str]:
    """The lines between the markers, which leaves out a code fence around them."""
    lines = split_lines(patch)
    marks = [line.rstrip() for line in lines]
    start = marks.index(_BEGIN) + 1 if _BEGIN in marks else 0
    if _END not in marks[start:]:
        if start:
            raise ToolError(f"The patch has no '{_END}' line, so it may be cut short. Send all of it.")
        return lines
    end = marks.index(_END, start)
    if any(line.startswith("*** ") for line in lines[end + 1 :]):
        raise ToolError(f"The patch goes on after '{_END}'. Put all files before one such line.")
    return lines[start:end]


def _take(operation: Operation, line: str) -> None:
    hunks, updating = operation.hunks, operation.action == "update"
    signs = {"add": "+", "update": " -+", "delete": ""}[operation.action]
    if updating and line.startswith("*** Move to:"):
        operation.move_to = line.partition(":")[2].strip()
    elif hunks and line.rstrip() == "*** End of File":
        hunks[-1].at_end = True
    elif updating and line.startswith("@@"):
        if not hunks or hunks[-1].lines:
            hunks.append(Hunk())
        # The line ranges of a unified diff say nothing that the lines themselves do not.
        if anchor := re.sub(r"^@@( -[\d,]+ \+[\d,]+ @@)?", "", line).strip().removesuffix("@@").strip():
            hunks[-1].anchors.append(anchor)
    elif signs and line[:1] in signs:
        if not hunks:
            hunks.append(Hunk())
        hunks[-1].lines.append(line or signs[0])  # an empty line has often lost its sign
    else:
        rule = f"Start each line with one of {list(signs)}." if signs else "A deletion takes no lines."
        raise ToolError(f"The patch for {operation.path} has a bad line: {clipped(line)!r}. {rule}")


def _check(operation: Operation) -> None:
    operation.hunks = [hunk for hunk in operation.hunks if hunk.anchors or any(map(str.strip, hunk.lines))]
    changes = any(line[0] != " " for hunk in operation.hunks for line in hunk.lines)
    if operation.action == "update" and not changes and not operation.move_to:
        raise ToolError(f"The patch for {operation.path} changes nothing. Mark lines with - and +.")


def added_text(operation: Operation) -> str:
    text = "".join(f"{line}\n" for hunk in operation.hunks for line in hunk.side("+"))
    return without_numbers(text) if is_numbered(text) else text


def apply_hunks(text: str, hunks: list[Hunk]) -> str:
    lines = split_lines(text)
    edits: list[LineEdit] = []
    position = 0
    for hunk in hunks:
        if any(is_numbered("\n".join(hunk.side(sign))) for sign in "-+") and not has_numbers(text):
            hunk = Hunk(
                hunk.anchors, [line[0] + without_numbers(line[1:]) for line in hunk.lines], hunk.at_end
            )
        match = _locate(lines, hunk, position)
        position = match.start
        for kept, run in itertools.groupby(hunk.lines, key=lambda line: line[0] == " "):
            part = Hunk(lines=list(run))
            end = position + len(part.side("-"))
            if not kept:
                edits.append(LineEdit(position, end, [match.shift(line) for line in part.side("+")]))
            position = end
    edits.sort(key=lambda edit: (edit.start, edit.end))
    for earlier, later in itertools.pairwise(edits):
        if later.start < earlier.end:
            raise ToolError(f"Two hunks change line {later.start + 1}. Merge them into one.")
    return apply_edits(text, edits)


def _locate(lines: list[str], hunk: Hunk, position: int) -> Match:
    """The one place for a hunk. Places after the hunk before it, which ended at `position`, come first."""
    old = hunk.side("-")
    anchors = _anchor_lines(lines, hunk.anchors)
    if not old:
        starts = [anchor + 1 for anchor in anchors] if anchors and not hunk.at_end else [len(lines)]
        matches = [Match(start, EXACT) for start in starts]
    else:
        matches = find_lines(lines, old)
        if hunk.at_end:
            matches = [match for match in matches if match.start + len(old) == len(lines)]
        if matches and anchors:
            matches = [match for match in matches if match.start >= anchors[0]]
            matches = _first_after_each(anchors, _preferring_later(matches, position))
        else:
            matches = closest(matches)
    matches = _preferring_later(matches, position)
    if len(matches) > 1:
        raise ambiguous([match.start for match in matches], "Add context lines or an @@ line to pick one.")
    if matches:
        return matches[0]
    if elsewhere := find_lines(lines, old):
        place = "at the end of the file" if hunk.at_end else "after its @@ line"
        raise ToolError(f"The old text is at line {elsewhere[0].start + 1}, not {place}. Correct the hunk.")
    raise not_found(lines, old, hunk.side("+"))


def _preferring_later(matches: list[Match], position: int) -> list[Match]:
    return [match for match in matches if match.start >= position] or matches


def _first_after_each(anchors: list[int], matches: list[Match]) -> list[Match]:
    """If a looser match comes before a closer one, either may be meant, so both are returned."""
    first = set()
    for candidates in (matches, closest(matches)):
        for anchor in anchors:
            index = bisect.bisect_left(candidates, anchor, key=lambda match: match.start)
            first.update(candidates[index : index + 1])
    return sorted(first, key=lambda match: match.start)


def _anchor_lines(lines: list[str], anchors: list[str]) -> list[int]:
    """The lines that the last anchor may mean. Each anchor is sought after the one before."""
    places: list[int] = []
    for anchor in anchors:
        found = [index for index, line in enumerate(lines) if line.strip() == anchor]
        if not found:
            whole_words = re.compile(rf"(?<!\w){re.escape(anchor)}" + (r"\b" if anchor[-1].isalnum() else ""))
            found = [index for index, line in enumerate(lines) if whole_words.search(line)]
        if places:
            following = {bisect.bisect_right(found, place) for place in places}
            found = [found[index] for index in sorted(following) if index < len(found)]
        if not found:
            raise ToolError(f"The line after @@ is not in the file: {clipped(anchor)!r}. Copy it exactly.")
        places = found
    return places
