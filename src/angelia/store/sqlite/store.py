"""`Store`, on SQLite."""

import time
from pathlib import Path

from angelia.core.errors import StorageError
from angelia.store.changes import Lease, Shelf
from angelia.store.sql.dialect import MessageIndex
from angelia.store.sql.search import keywords
from angelia.store.sql.store import SqlStore
from angelia.store.sql.writes import shelf_name
from angelia.store.sqlite.connection import Connection
from angelia.store.sqlite.database import Database

_HOLDER = "fence, host, holder, expires"


class SqliteStore(SqlStore):
    """With no path, it lives in memory."""

    _db: Database

    def __init__(self, path: Path | None) -> None:
        self._db = Database(path)
        super().__init__(path.parent if path else None)
        self._given_up: set[int] = set()  # the fences of leases that a full disk kept from being deleted

    async def search(self, shelf: Shelf, query: str, limit: int = 10) -> list[tuple[str, bytes]]:
        if not (words := " OR ".join(map(self._index().match_word, keywords(query)))):
            return []
        return await self._rows(
            "SELECT key, value FROM record_text JOIN records ON id = record_text.rowid"
            " WHERE record_text MATCH ? AND shelf = ? ORDER BY rank LIMIT ?",
            words,
            shelf_name(shelf),
            limit,
        )

    async def acquire(self, name: str, seconds: float) -> Lease | None:
        def take(db: Connection) -> Lease | None:
            self._presence.announce()
            row = db.execute(f"SELECT {_HOLDER} FROM leases WHERE name = ?", (name,)).fetchone()
            if row and self._is_live(*row):
                return None
            fence = db.execute(
                "INSERT OR REPLACE INTO leases (name, host, holder, expires) VALUES (?, ?, ?, ?)",
                (name, self._host, self._presence.id, time.time() + seconds),
            ).lastrowid
            return Lease(name, fence or 0)

        # What loses it to a power cut ends its holder.
        return await self._db.transact(take, synced=False, brief=True)

    async def renew(self, lease: Lease, seconds: float) -> bool:
        query = "UPDATE leases SET expires = ? WHERE fence = ?"
        return await self._db.run(
            lambda db: db.execute(query, (time.time() + seconds, lease.fence)).rowcount > 0
        )

    async def release(self, lease: Lease) -> None:
        query = "DELETE FROM leases WHERE fence = ?"
        try:
            await self._db.transact(lambda db: db.execute(query, (lease.fence,)), synced=False, brief=True)
        except StorageError:
            self._given_up.add(lease.fence)
            raise

    async def held(self, prefix: str) -> list[str]:
        query = f"SELECT name, {_HOLDER} FROM leases WHERE name >= ?1 AND name < ?1 || char(1114111)"
        return await self._db.glance(
            lambda db: [
                name for name, *holder in db.execute(query, (prefix,)).fetchall() if self._is_live(*holder)
            ]
        )

    async def scrub(self) -> None:
        from angelia.store.sqlite import message_index

        await self._recall.mending(lambda: self._db.transact(message_index.scrub))
        await self._db.run(_scrub)

    def _is_live(self, fence: int, host: str, holder: str, expires: float) -> bool:
        is_held = expires > time.time() and fence not in self._given_up
        return is_held and not self._has_died(host, holder)

    def _index(self) -> MessageIndex:
        from angelia.store.sqlite import message_index

        return message_index


def _scrub(db: Connection) -> None:
    """`secure_delete` zeroes freed pages, but deleted words linger in the index and in the log."""
    db.execute("INSERT INTO record_text (record_text) VALUES ('rebuild')")
    busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    if busy:
        raise StorageError(
            "It is deleted, but a copy stays in the database's log while another program reads it."
            " Close that program; the log is removed when the last one exits."
        )
