"""Ends the reply of a weak model that has fallen into a loop, which it would keep up to its output limit."""

from angelia.core.events import Live, TextDelta
from angelia.models.base import Emit
from angelia.models.errors import ModelError

LOOP = 1000  # characters
MAX_ROUND = 200  # so the same words have come five times at least
LEAST_LETTERS = 8  # different ones, as a grid of zeros or a blank table is no loop


def watched(emit: Emit) -> Emit:
    tail = ""

    def watch(event: Live) -> None:
        nonlocal tail
        emit(event)
        if isinstance(event, TextDelta):
            tail = (tail + event.text)[-LOOP:]
            if len(tail) == LOOP and _goes_round(tail):
                cause = "The model kept saying the same words, so its reply was stopped"
                raise ModelError("rejected", cause, advice="Ask in other words, or for a smaller step.")

    return watch


def _goes_round(text: str) -> bool:
    return text.find(text[:-MAX_ROUND], 1) > 0 and sum(map(str.isalpha, set(text))) >= LEAST_LETTERS
