"""Each kind of change, as SQL."""

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, assert_never

import msgspec
from msgspec.structs import astuple, replace

from angelia.core.chats import Address
from angelia.core.entries import FORMAT, Entry, encode_entry
from angelia.core.errors import LeaseLostError
from angelia.core.owners import APART
from angelia.core.receipts import Attest, entry_digest
from angelia.store import changes as c
from angelia.store.base import writer_lease
from angelia.store.sql import ledger, receipts
from angelia.store.sql.dialect import Connection
from angelia.store.sql.search import indexable

INLINE_BYTES = 2048  # a larger entry is stored once, by hash
BRIEF_CHANGES, BRIEF_BYTES = 32, 32_768

_IF_NEW = "ON CONFLICT DO NOTHING"


class _Appending(NamedTuple):
    change: c.Append
    time: float
    kind: str
    body: bytes
    salt: bytes | None
    place: Iterable[Any]  # one row, of its number and its parent


def apply(db: Connection, changes: Sequence[c.Change]) -> list[Entry]:
    """Leases are locked first and the receipts' chain last, and nothing is read until all is sent."""
    now = time.time()
    leases = sorted((change for change in changes if isinstance(change, c.Lease)), key=astuple)
    for lease in leases:
        db.hold(lease)
    held = {lease.name for lease in leases}
    begun: list[_Appending | Attest] = []
    for change in changes:
        if isinstance(change, c.Append):
            if writer_lease(change.conversation) not in held:
                raise LeaseLostError(f"Appending to {change.conversation} needs its lease.")
            begun.append(_append(db, change, change.time or now))
        elif isinstance(change, Attest):
            begun.append(change)
        elif not isinstance(change, c.Lease):
            _write(db, change, now)
    return _finish(db, begun, now)


def is_brief(changes: Sequence[c.Change]) -> bool:
    """Hashing a picture, or indexing a long text, cannot be cut short once it has begun."""
    size = 0
    for change in changes:
        if isinstance(change, c.Put):
            size += len(change.value) + len(change.text)
        elif isinstance(change, c.PutBlob):
            size += len(change.data)
    return len(changes) <= BRIEF_CHANGES and size <= BRIEF_BYTES


def subjects(changes: Sequence[c.Change]) -> set[object]:
    """What they are about. Two commits that have any of it in common must not overtake each other."""
    found: set[object] = set()
    for change in changes:
        if isinstance(change, c.Lease):
            found.add(change.name)
        elif isinstance(change, c.Put | c.Delete):
            found.add((change.shelf, change.key))
        elif isinstance(change, c.Create):
            found.add(writer_lease(change.info.id))
        elif conversation := getattr(change, "conversation", None):
            found.add(writer_lease(conversation))
        elif isinstance(change, c.Post | c.Delivered):
            found.add(change.chat)
    return found


def shelf_name(shelf: c.Shelf) -> str:
    return msgspec.json.encode(astuple(shelf)).decode()


def content(db: Connection, body: bytes) -> tuple[bytes | None, str | None]:
    """An entry's columns `body` and `blob`."""
    return (body, None) if len(body) <= INLINE_BYTES else (None, _blob(db, body))


def _write(db: Connection, change: c.PlainChange, now: float) -> None:
    match change:
        case c.SavePerson(person):
            db.execute(
                "INSERT INTO people VALUES (?, ?, ?)"
                " ON CONFLICT (id) DO UPDATE SET name = excluded.name, role = excluded.role",
                astuple(person),
            )
        case c.SaveChat(chat):
            db.execute(
                "INSERT INTO chats VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id)"
                " DO UPDATE SET platform = ?2, address = ?3, name = ?4, is_group = ?5, person = ?6",
                astuple(chat),
            )
        case c.Create():
            _create(db, change, now)
        case c.Update(conversation, state, title, instead_of):
            db.execute(
                "UPDATE conversations SET state = coalesce(?, state),"
                " title = CASE title WHEN coalesce(?, title) THEN coalesce(?, title) ELSE title END"
                " WHERE id = ?",
                (state, instead_of, title, conversation),
            )
        case c.Enqueue(conversation, key, command):
            db.execute(
                f"INSERT INTO inbox (conversation, key, time, command) VALUES (?, ?, ?, ?) {_IF_NEW}",
                (conversation, key, now, msgspec.json.encode(command)),
            )
        case c.Consume():
            db.execute("UPDATE inbox SET command = NULL WHERE conversation = ? AND key = ?", astuple(change))
        case c.Post():
            _post(db, change, now)
        case c.Delivered():
            db.execute(
                "UPDATE outbox SET text = NULL, form = NULL WHERE chat = ? AND key = ?", astuple(change)
            )
        case c.ForgetPosts(before):
            db.execute(
                "DELETE FROM outbox WHERE (text IS NULL OR chat = 'local') AND time < ?"
                " AND conversation IN (SELECT id FROM conversations WHERE door = ?)",
                (before, APART),
            )
        case c.PutBlob(conversation, data):
            db.execute(
                f"INSERT INTO conversation_blobs VALUES (?, ?) {_IF_NEW}", (conversation, _blob(db, data))
            )
        case c.Put():
            _put(db, change)
        case c.Delete(shelf, key):
            db.execute("DELETE FROM records WHERE shelf = ? AND key = ?", (shelf_name(shelf), key))
        case c.Timer():
            db.execute(
                "INSERT INTO timers VALUES (?1, ?2, ?3, ?4, ?5)"
                " ON CONFLICT (conversation, name, key) DO UPDATE SET due = ?3, value = ?5",
                astuple(change),
            )
        case c.ClearTimer():
            db.execute(
                "DELETE FROM timers WHERE conversation = ? AND name = ? AND key = ?"
                " AND due = coalesce(?, due)",
                astuple(change),
            )
        case c.Postpone():
            db.execute(
                "UPDATE timers SET due = ?4 WHERE conversation = ?1 AND name = ?2 AND key = ?3"
                " AND due = coalesce(?5, due)",
                astuple(change),
            )
        case c.Spend():
            ledger.enter(db, change)
        case c.Priced(line, usd):
            db.execute("UPDATE ledger SET usd = ?, looked_up = TRUE WHERE id = ?", (usd, line))
        case _:
            assert_never(change)


def _append(db: Connection, change: c.Append, now: float) -> _Appending:
    kind, body = encode_entry(change.entry)
    salt = os.urandom(16) if change.attest else None
    db.execute(
        "INSERT INTO entries (conversation, parent, time, kind, version, body, blob, salt)"
        " VALUES (?, coalesce(?, (SELECT head FROM conversations WHERE id = ?)), ?, ?, ?, ?, ?, ?)",
        (change.conversation, change.after, change.conversation, now, kind, FORMAT, *content(db, body), salt),
    )
    db.execute(
        "UPDATE conversations SET head = (SELECT max(seq) FROM entries WHERE conversation = ?1), updated = ?2"
        " WHERE id = ?1",
        (change.conversation, now),
    )
    # Not RETURNING, for which SQLite sets up a temporary table each time.
    place = db.ask(
        "SELECT seq, parent FROM entries WHERE seq = (SELECT head FROM conversations WHERE id = ?)",
        (change.conversation,),
    )
    return _Appending(change, now, kind, body, salt, place)


def _finish(db: Connection, begun: list[_Appending | Attest], now: float) -> list[Entry]:
    is_attested = any(isinstance(each, Attest) or each.salt for each in begun)
    chain = receipts.Chain(db) if is_attested else None
    appended = []
    for each in begun:
        if isinstance(each, _Appending):
            ((seq, parent),) = each.place
            appended.append(replace(each.change.entry, seq=seq, time=each.time))
            if chain and each.change.attest and each.salt:
                digest = entry_digest(each.salt, each.body, parent, each.time, each.kind)
                chain.add(each.change.attest, each.time, seq, digest)
        elif chain:
            chain.add(each, now)
    return appended


def _blob(db: Connection, data: bytes) -> str:
    sha256 = hashlib.sha256(data).hexdigest()
    db.execute(f"INSERT INTO blobs VALUES (?, ?) {_IF_NEW}", (sha256, data))
    return sha256


def _create(db: Connection, change: c.Create, now: float) -> None:
    info = change.info
    place = (info.door, info.folder, info.workspace, info.parent)
    times = (info.created or now, info.updated or now)
    created = db.execute(
        f"INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) {_IF_NEW}",
        (
            info.id,
            *astuple(info.owner),
            *place,
            info.title,
            info.state,
            *times,
            change.fork_at,
            change.fork_at,
            info.group,
        ),
    )
    if change.fork_at and created.rowcount:
        db.execute(
            "INSERT INTO conversation_blobs SELECT ?, hash FROM conversation_blobs"
            " WHERE conversation = (SELECT conversation FROM entries WHERE seq = ?)",
            (info.id, change.fork_at),
        )


def _post(db: Connection, post: c.Post, now: float) -> None:
    address = Address.of(post.chat)
    db.execute(
        f"INSERT INTO chats (id, platform, address) VALUES (?, ?, ?) {_IF_NEW}",
        (post.chat, address.platform, address.chat),
    )
    db.execute(
        f"INSERT INTO outbox (chat, key, text, conversation, form, time) VALUES (?, ?, ?, ?, ?, ?) {_IF_NEW}",
        (post.chat, post.key, post.text, post.conversation, msgspec.json.encode(post.form), now),
    )


def _put(db: Connection, put: c.Put) -> None:
    shelf, owner = put.shelf, astuple(put.owner)
    row = (shelf_name(shelf), put.key, put.value, shelf.collection, *owner, shelf.conversation, put.source)
    db.put_record(row, indexable(put.text))
