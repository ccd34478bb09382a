"""Questions and approvals. They are journal entries, so they outlast a restart and cross doors."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from angelia.core.commands import Answer
from angelia.core.entries import Answered, Asked
from angelia.core.text import digest
from angelia.runtime.feed import POLL_SECONDS
from angelia.runtime.turn import Turn
from angelia.store.changes import Consume


class Parked(BaseException):
    """Sets the turn aside until a person answers. Like cancellation, it passes through a tool's code."""

    def __init__(self, asked: Asked) -> None:
        self.asked = asked


def request(
    turn: Turn,
    call_id: str,
    kind: Literal["approval", "question"],
    text: str,
    *,
    detail: str = "",
    choices: Sequence[str] = (),
    binding: str = "",
) -> Asked:
    request_id = digest(repr((turn.scene.info.id, call_id, kind, text, detail, binding)))
    text, detail = turn.runtime.secrets.mask([text, detail])
    return Asked(request_id, kind, text, turn.scene.info.owner.person, detail, list(choices))


async def ask(turn: Turn, asked: Asked, *, can_park: bool) -> str | None:
    """The answer; None if nobody can give one. Silence is never consent."""
    if asked.id in turn.state.answers:
        return turn.state.answers[asked.id]
    attended = turn.scene.door.attended
    if can_park and (attended or asked.kind == "approval"):
        raise Parked(asked)
    if not attended:
        return None
    # Code that is halfway through cannot be set aside, so the lease is kept while it waits.
    await turn.commit(asked)
    while asked.id not in turn.state.answers:
        await asyncio.sleep(POLL_SECONDS)
        await take_answers(turn)
    return turn.state.answers[asked.id]


async def take_answers(turn: Turn) -> None:
    """Journal the inbox's answers. The first from the right person counts, and the rest are dropped."""
    for queued in await turn.runtime.store.inbox(turn.scene.info.id):
        if isinstance(answer := queued.command, Answer):
            asked, taken = turn.state.asked.get(answer.id), Consume(turn.scene.info.id, queued.key)
            if asked and asked.person == answer.person and answer.id not in turn.state.answers:
                await turn.commit(Answered(answer.id, answer.answer, answer.person), taken)
            else:
                await turn.commit(taken)
