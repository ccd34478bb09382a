"""What doors show. Entries are stored and numbered; the rest is live only and may be dropped."""

from msgspec import Struct

from angelia.core.entries import Entry


class Live(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class TextDelta(Live, frozen=True, tag="text_delta"):
    text: str


class ReasoningDelta(Live, frozen=True, tag="reasoning_delta"):
    text: str


class Retrying(Live, frozen=True, tag="retrying"):
    """The model call failed and will be made again. The deltas so far are void."""

    reason: str
    seconds: float


class Progress(Live, frozen=True, tag="progress"):
    """Slow work, such as a download. `total` is 0 where it is not known."""

    label: str
    done: int = 0
    total: int = 0


class Notice(Live, frozen=True, tag="notice"):
    """Something that the person should know."""

    text: str


Event = Entry | Live
