"""`Store`, but for leases, the search of records and scrubbing, which each database does its own way."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from angelia.core.chats import Form
from angelia.core.commands import Command
from angelia.core.entries import Entry, UserMessage, decode_entry
from angelia.core.messages import Spent
from angelia.core.owners import APART, REHEARSAL, Chat, ConversationInfo, Owner, Person, State
from angelia.core.recall import Message, MessageQuery, Reach
from angelia.core.receipts import Receipt
from angelia.core.redaction import Redaction
from angelia.store.base import E, Grouping, Queued
from angelia.store.changes import ERRANDS, Change, Post, Shelf, Spend, Timer, Whose
from angelia.store.copies import Piece
from angelia.store.occupancy import occupy
from angelia.store.presence import Presence
from angelia.store.sql import erasure, ledger, receipts
from angelia.store.sql.dialect import ENTRY, FORGOTTEN_AFTER, WITH_BODIES, Connection, Database, MessageIndex
from angelia.store.sql.writes import apply, is_brief, shelf_name, subjects

if TYPE_CHECKING:
    from angelia.store.sql.recall import Recall

_INFO = ("id", "door", "folder", "workspace", "parent", "title", "state", "created", "updated")
_CONVERSATIONS = f"SELECT person, chat, is_group, {', '.join(_INFO)} FROM conversations"
_CHATS = "SELECT id, platform, address, name, is_group, person FROM chats"
_ENTRIES = f"SELECT {ENTRY} FROM {WITH_BODIES}"
_BRANCH = (  # from the head back, for as long as a condition that follows holds
    "WITH RECURSIVE branch (seq) AS (SELECT head FROM conversations WHERE id = ?"
    " UNION ALL SELECT parent FROM entries JOIN branch USING (seq)"
)
_ON_BRANCH = "seq IN (SELECT seq FROM branch)"
_commands: msgspec.json.Decoder[Command] = msgspec.json.Decoder(Command)


class SqlStore(ABC):
    _db: Database

    def __init__(self, home: Path | None) -> None:
        """With a `home`, the lease of a process that dies is free at once to the others in that folder."""
        self._presence = Presence(home / "run" if home else None)
        self._host = self._presence.host  # those that share it can tell whether the other lives
        self._occupancy = occupy(home) if home else None

    async def commit(self, *changes: Change, synced: bool = True) -> list[Entry]:
        brief = is_brief(changes)
        return await self._db.transact(
            lambda db: apply(db, changes), synced=synced, brief=brief, about=lambda: subjects(changes)
        )

    async def person(self, person: str) -> Person | None:
        rows = await self._rows("SELECT id, name, role FROM people WHERE id = ?", person)
        return Person(*rows[0]) if rows else None

    async def chat(self, chat: str) -> Chat | None:
        rows = await self._rows(f"{_CHATS} WHERE id = ?", chat)
        return _chat(*rows[0]) if rows else None

    async def chats(self, *, person: str | None = None) -> list[Chat]:
        query = f"{_CHATS} WHERE name != '' AND (person = ?1 OR ?1 IS NULL) ORDER BY rowid"
        return [_chat(*row) for row in await self._rows(query, person)]

    async def conversation(self, conversation: str) -> ConversationInfo | None:
        rows = await self._rows(f"{_CONVERSATIONS} WHERE id = ?", conversation)
        return _info(*rows[0]) if rows else None

    async def conversations(
        self,
        *,
        person: str | None = None,
        folder: str | None = None,
        below: str | None = None,
        id_prefix: str | None = None,
        title: str | None = None,
        states: Sequence[State] | None = None,
        group: bool | None = None,
        rehearsals: bool = False,
        limit: int = 50,
    ) -> list[ConversationInfo]:
        filters = {
            "person = ?": person,
            "folder = ?": folder,
            "instr(folder, ?) = 1": below,
            "instr(id, ?) = 1": id_prefix,
            "title = ?": title,
            "is_group = ?": group,
            "instr(?, state) > 0": None if states is None else " ".join(states),
            "door = ?" if rehearsals else "door != ?": REHEARSAL,
        }
        used = {clause: value for clause, value in filters.items() if value is not None}
        where = " AND ".join(["parent IS NULL", f"door != '{APART}'", *used])
        query = f"{_CONVERSATIONS} WHERE {where} ORDER BY updated DESC LIMIT ?"
        return [_info(*row) for row in await self._rows(query, *used.values(), limit)]

    async def family(self, conversation: str) -> list[ConversationInfo]:
        return await self._db.view(lambda db: _family(db, conversation))

    async def entry_counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {}
        for door, kind, count in await self._rows(
            "SELECT door, kind, count(*) FROM entries JOIN conversations ON id = conversation"
            " WHERE conversations.parent IS NULL GROUP BY door, kind"
        ):
            counts.setdefault(door, {})[kind] = count
        return counts

    async def copy_out(self, conversation: str, take: Callable[[Piece], None]) -> None:
        from angelia.store.sql.copying import copy_out

        def read(db: Connection) -> None:
            if family := _family(db, conversation):
                copy_out(db, family, take)

        await self._db.view(read, once=True)

    async def copy_in(self, pieces: Iterable[Piece]) -> None:
        from angelia.store.sql.copying import copy_in

        await self._db.transact(lambda db: copy_in(db, pieces), once=True)

    async def branch(self, conversation: str, since: int = 0) -> list[Entry]:
        query = f"{_BRANCH} WHERE parent >= ?) {_ENTRIES} WHERE {_ON_BRANCH} ORDER BY seq"
        return await self._entries(query, conversation, since)

    async def tail(self, conversation: str, count: int, before: int = 0) -> list[Entry]:
        query = (
            "WITH RECURSIVE branch (seq, depth) AS (SELECT head, 1 FROM conversations WHERE id = ?1 UNION ALL"
            " SELECT parent, depth + 1 FROM entries JOIN branch USING (seq) WHERE ?2 > 0 OR depth < ?3)"
            f" {_ENTRIES} WHERE {_ON_BRANCH} AND (?2 = 0 OR seq < ?2) ORDER BY seq DESC LIMIT ?3"
        )
        return (await self._entries(query, conversation, before, count))[::-1]

    async def latest(self, conversation: str, kind: type[E]) -> E | None:
        query = f"{_BRANCH} WHERE kind != ?) {_ENTRIES} WHERE seq = (SELECT min(seq) FROM branch)"
        found = await self._entries(query, conversation, kind.__struct_config__.tag)
        return found[0] if found and isinstance(found[0], kind) else None

    async def entries(self, conversation: str, after: int) -> list[Entry]:
        query = f"{_ENTRIES} WHERE conversation = ? AND seq > ? ORDER BY seq"
        return await self._entries(query, conversation, after)

    async def said_by(self, person: str, door: str, limit: int) -> list[str]:
        latest = "SELECT id FROM conversations WHERE person = ? AND door = ? AND parent IS NULL"
        where = f"kind = 'user' AND conversation IN ({latest} ORDER BY updated DESC LIMIT ?)"
        query = f"{_ENTRIES} WHERE {where} ORDER BY seq DESC LIMIT ?"
        found = await self._entries(query, person, door, limit, limit)
        return [each.text for each in reversed(found) if isinstance(each, UserMessage) and each.is_persons]

    async def inbox(self, conversation: str) -> list[Queued]:
        query = "SELECT key, command FROM inbox WHERE conversation = ? AND command IS NOT NULL ORDER BY id"
        return [
            Queued(key, _commands.decode(command)) for key, command in await self._rows(query, conversation)
        ]

    async def backlog(self) -> list[str]:
        waiting = "inbox INDEXED BY inbox_waiting WHERE command IS NOT NULL"
        query = f"SELECT conversation FROM {waiting} GROUP BY conversation ORDER BY min(id)"
        return [row[0] for row in await self._rows(query)]

    async def outbox(self, chat: str | None = None, limit: int = 1000) -> list[Post]:
        rows = await self._rows(
            "SELECT chat, key, text, conversation, form FROM outbox INDEXED BY outbox_waiting"
            f" WHERE text IS NOT NULL AND {'chat = ?' if chat else 'TRUE'} ORDER BY id LIMIT ?",
            *([chat] if chat else []),
            limit,
        )
        return [
            Post(chat, key, text, conversation, msgspec.json.decode(form or b"{}", type=Form))
            for chat, key, text, conversation, form in rows
        ]

    async def undelivered(self) -> dict[str, int]:
        query = "SELECT chat, count(*) FROM outbox INDEXED BY outbox_waiting WHERE text IS NOT NULL"
        return dict(await self._rows(f"{query} GROUP BY chat ORDER BY min(id)"))

    async def unfinished(self) -> dict[str, State]:
        query = "SELECT id, state FROM conversations INDEXED BY conversations_unfinished"
        return dict(await self._rows(f"{query} WHERE state IN ('running', 'waiting') AND parent IS NULL"))

    async def blob(self, sha256: str) -> bytes | None:
        rows = await self._db.run(
            lambda db: db.execute("SELECT data FROM blobs WHERE hash = ?", (sha256,)).fetchall()
        )
        return bytes(rows[0][0]) if rows else None

    async def record(self, shelf: Shelf, key: str) -> bytes | None:
        rows = await self._rows(
            "SELECT value FROM records WHERE shelf = ? AND key = ?", shelf_name(shelf), key
        )
        return bytes(rows[0][0]) if rows else None

    async def records(
        self, shelf: Shelf, *, after: str | None = None, limit: int = 1000
    ) -> list[tuple[str, bytes]]:
        comparison = ">=" if after is None else ">"
        query = f"SELECT key, value FROM records WHERE shelf = ? AND key {comparison} ? ORDER BY key LIMIT ?"
        return await self._rows(query, shelf_name(shelf), after or "", limit)

    async def index_messages(self, *, afresh: bool = False) -> int:
        return await self._recall.index(afresh=afresh)

    async def find_messages(self, query: MessageQuery, reach: Reach, vector: bytes = b"") -> list[Message]:
        return await self._recall.find(query, reach, vector)

    async def messages_around(self, message: int, each_side: int, reach: Reach) -> list[Message]:
        return await self._recall.around(message, each_side, reach)

    async def without_vectors(self, model: str, limit: int) -> list[Message]:
        return await self._recall.without_vectors(model, limit)

    async def save_vectors(self, model: str, made: Mapping[Message, bytes]) -> None:
        await self._recall.save_vectors(model, made)

    async def timers(
        self,
        due_by: float,
        *,
        name: str | None = None,
        conversation: str | None = None,
        key: str | None = None,
    ) -> list[Timer]:
        filters = {"due <= ?": due_by, "name = ?": name, "conversation = ?": conversation, "key = ?": key}
        used = {clause: value for clause, value in filters.items() if value is not None}
        query = f"SELECT name, key, due, conversation, value FROM timers WHERE {' AND '.join(used)}"
        return [Timer(*row) for row in await self._rows(f"{query} ORDER BY due", *used.values())]

    async def finished_runs(self, before: float) -> list[ConversationInfo]:
        query = (
            f"{_CONVERSATIONS} WHERE parent IN (SELECT id FROM conversations WHERE door = ?) AND created < ?"
            " AND id NOT IN (SELECT conversation FROM timers WHERE name = ?)"
        )
        return [_info(*row) for row in await self._rows(query, APART, before, ERRANDS)]

    async def spent(
        self,
        by: Grouping | None = None,
        *,
        since: float = 0,
        until: float | None = None,
        conversation: str | None = None,
        turn: str | None = None,
        person: str | None = None,
    ) -> dict[str, Spent]:
        return await self._db.glance(lambda db: ledger.sums(db, by, since, until, conversation, turn, person))

    async def unpriced(self, limit: int = 500) -> dict[int, Spend]:
        return await self._db.run(lambda db: ledger.unpriced(db, limit))

    async def receipts(
        self, *, after: int = 0, last: int = 0, conversation: str | None = None, check_entries: bool = False
    ) -> list[Receipt]:
        return await self._db.run(lambda db: receipts.read(db, after, last, conversation, check_entries))

    async def drop_dead_leases(self) -> None:
        rows = await self._rows("SELECT fence, host, holder, expires FROM leases")
        long_ago = time.time() - FORGOTTEN_AFTER
        if dead := [
            (fence,)
            for fence, host, holder, end in rows
            if (self._has_died(host, holder) if host == self._host else end < long_ago)
        ]:
            await self._db.transact(lambda db: db.executemany("DELETE FROM leases WHERE fence = ?", dead))

    async def erase_conversation(self, *conversations: str) -> list[str]:
        return await self._db.transact(lambda db: erasure.erase_conversations(db, conversations), alone=True)

    async def drop_anchors(self, before: float, keep: Sequence[str] = ()) -> None:
        await self._db.transact(lambda db: erasure.drop_anchors(db, before, keep), alone=True)

    async def erase_person(self, person: str) -> list[str]:
        return await self._db.transact(lambda db: erasure.erase_person(db, person), alone=True)

    async def redact(self, redaction: Redaction, whose: Whose, *, keep: bool = False) -> None:
        from angelia.store.sql.redaction import beside_entries, in_entries

        after: int | None = 0
        while after is not None:
            batch = functools.partial(
                in_entries, index=self._index(), redaction=redaction, whose=whose, after=after, keep=keep
            )
            after = await self._db.transact(batch, alone=not keep)
        if not keep:
            await self._db.transact(lambda db: beside_entries(db, redaction, whose), alone=True)

    async def close(self) -> None:
        await self._db.close()
        self._presence.withdraw()
        if self._occupancy:
            self._occupancy.close()

    def _has_died(self, host: str, holder: str) -> bool:
        """False for a holder on another machine: only its lease's expiry can tell."""
        return host == self._host and self._presence.has_died(holder)

    @abstractmethod
    def _index(self) -> MessageIndex:
        """Imported on first use."""

    @cached_property
    def _recall(self) -> "Recall":
        from angelia.store.sql.recall import Recall

        return Recall(self._db, self._index())

    async def _rows(self, query: str, *values: object) -> list[Any]:
        return await self._db.glance(lambda db: db.execute(query, values).fetchall())

    async def _entries(self, query: str, *values: object) -> list[Entry]:
        return await self._db.glance(
            lambda db: [decode_entry(*row) for row in db.execute(query, values).fetchall()]
        )


def _family(db: Connection, root: str) -> list[ConversationInfo]:
    query = f"{_CONVERSATIONS} WHERE id = ?"
    asked = [db.ask(query, (each,)) for each in erasure.family(db, root)]
    return [_info(*row) for (row,) in asked]


def _chat(chat: str, platform: str, address: str, name: str, group: int, person: str | None) -> Chat:
    return Chat(chat, platform, address, name, bool(group), person)


def _info(person: str, chat: str, group: int, *values: Any) -> ConversationInfo:
    return ConversationInfo(
        owner=Owner(person, chat), group=bool(group), **dict(zip(_INFO, values, strict=True))
    )
