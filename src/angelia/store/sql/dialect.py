"""What the shared code asks of a database.

Its queries are in the SQL that both understand, with SQLite's placeholders and hints to the planner.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from angelia.store.changes import Lease

T = TypeVar("T")

LISTED = "(SELECT value FROM json_each(?))"  # after IN, for a `Listed`
ENTRY = "kind, version, coalesce(body, data), seq, entries.time"  # as `decode_entry` takes it
WITH_BODIES = "entries LEFT JOIN blobs ON hash = blob"

FORGOTTEN_AFTER = 30 * 86_400  # seconds of silence, after which one on another machine is taken for dead

LEASE_LOST = "Another process took this work over, or erased it, while this one ran."
NO_OWNER = "Nothing was saved: the conversation, person or chat does not exist, or has been erased."


class Listed(list[Any]):
    """Any number of values in one parameter."""

    def __conform__(self, protocol: object) -> str:  # for SQLite
        return msgspec.json.encode(self).decode()


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """Statements run in order, but may be held back until the outcome of one is read."""

    def execute(self, query: str, values: Sequence[Any] = (), /) -> Rows: ...

    def executemany(self, query: str, values: Iterable[Sequence[Any]], /) -> object: ...

    def ask(self, query: str, values: Sequence[Any]) -> Iterable[Any]:
        """Rows that are read after further statements, so that all take one trip to a server."""

    def stream(self, query: str, values: Sequence[Any] = ()) -> Iterable[Any]:
        """Rows that are fetched only as they are read. It needs a transaction."""

    def numbers(self, query: str, values: Sequence[Any]) -> set[int]:
        """The many values of its column `rowid`."""

    def lock(self, name: str) -> None:
        """No other transaction gets past this name until this one has ended."""

    def hold(self, lease: Lease) -> None:
        """It cannot pass on until the transaction has ended, which fails if it has already."""

    def entry_numbers(self) -> Iterator[int]:
        """Unused ones, which grow but may skip."""

    def put_record(self, row: Sequence[Any], text: str) -> None:
        """The row's shelf, key, value, collection, person, chat, conversation and source."""

    def add_record_text(self, record: int, text: str) -> None:
        """To one that has none in `record_text`."""


class Database(Protocol):
    """Work runs to its end even if its caller is cancelled, and later work sees it. It may be run again."""

    async def run(self, work: Callable[[Connection], T]) -> T: ...

    async def glance(self, work: Callable[[Connection], T]) -> T:
        """A read that is usually short. It need not wait for work whose caller is still waiting too."""

    async def view(self, work: Callable[[Connection], T], *, once: bool = False) -> T:
        """All its reads are of one moment. With `once`, it fails rather than start over."""

    async def transact(
        self,
        work: Callable[[Connection], T],
        *,
        synced: bool = True,
        brief: bool = False,
        once: bool = False,
        alone: bool = False,
        about: Callable[[], Collection[Hashable]] = tuple,
    ) -> T:
        """With `alone`, nobody else writes meanwhile. Work `about` one thing keeps the order given."""

    async def close(self) -> None: ...


class MessageIndex(Protocol):
    """A module that keeps the tables `messages` and `message_text`, given its own kind of connection."""

    MATCHES: str  # the condition that a row of `message_text` matches an expression
    MATCHING: str  # the query for the `rowid` of each such message

    def match_word(self, word: str) -> str: ...

    def match_near(self, first: str, second: str) -> str: ...

    def backlog(self, db: Any) -> int: ...

    def advance(self, db: Any) -> int: ...

    def reindex(self, db: Any, seqs: Iterable[int]) -> None: ...

    def clear(self, db: Any) -> None: ...

    def is_damage(self, error: BaseException | None) -> bool: ...
