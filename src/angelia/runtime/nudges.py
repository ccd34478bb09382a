"""What to tell a model whose reply has no calls, and is no answer either."""

import re

from angelia.core.entries import Note
from angelia.runtime import wording
from angelia.runtime.history import TurnState

_MOST = {"empty": 2, "cut_off": 2, "unearned": 1, "idle": 1}

_CHANGED = r"added|changed|corrected|created|deleted|edited|fixed|modified|removed|replaced|saved|set|updated"
_CLAIMS_A_CHANGE = re.compile(
    rf"\b(I|I've|I have|has been|have been) (\w+ly )?({_CHANGED})\b|\b(is|are) now\b|\bnow \w+s\b", re.I
)
_FILE_NAME = re.compile(r"\w\w\.[a-z]{2,5}\b")
_HOLDS_BACK = re.compile(
    r"\bI(?: can't| cannot| don't| do not|'m unable to) (\w+ly )?(see|access|find|open|read|have access)\b"
    r"|\b(I'll|I will|I need to|let me) (\w+ )?(read|run|check|search|look|open|call)\b",
    re.I,
)


def nudge(state: TurnState, *, weak_model: bool) -> Note | None:
    note = _note(state, weak_model)
    return note if note and state.notes[note.reason] < _MOST[note.reason] else None


def claims_unmade_change(state: TurnState) -> bool:
    """Having read a file, a weak model often reports the edit that it had in mind as made."""
    ran = [state.started[call.id] for call, result in state.done if result.status == "ok"]
    only_looked = bool(state.done) and all(started.repeatable for started in ran)
    return only_looked and _CLAIMS_A_CHANGE.search(state.answer) is not None


def _note(state: TurnState, weak_model: bool) -> Note | None:
    if not state.answer:
        return Note("empty", wording.EMPTY)
    if state.reply and state.reply.cut_off:
        return Note("cut_off", wording.CUT_OFF)
    if weak_model and claims_unmade_change(state):
        return Note("unearned", wording.UNEARNED)
    should_look = _HOLDS_BACK.search(state.answer) or _FILE_NAME.search(state.opening.text[:300])
    if weak_model and not state.done and should_look:
        return Note("idle", wording.IDLE)
    return None
