"""`Store`, on PostgreSQL."""

import contextlib
from pathlib import Path

from angelia.core.errors import StorageError
from angelia.store.changes import Lease, Shelf
from angelia.store.postgres import message_index, records, server
from angelia.store.postgres.connection import Connection
from angelia.store.postgres.database import Database
from angelia.store.presence import Presence
from angelia.store.sql.dialect import MessageIndex
from angelia.store.sql.store import SqlStore
from angelia.store.sql.writes import shelf_name

_LIVE = "SELECT name, fence, host, holder FROM leases WHERE expires > clock()"
_WITH_TEXT = (
    "conversations, entries, blobs, inbox, outbox, records, record_text, record_words, timers, messages,"
    " message_text"
)


class PostgresStore(SqlStore):
    _db: Database

    def __init__(self, url: str, schema: str, home: Path | None = None) -> None:
        self.url, self.schema = url, schema
        server.place(url)  # which refuses what is no URL
        self._db = Database(url, schema)
        super().__init__(home)
        self._host = _host(self._presence, home)

    async def search(self, shelf: Shelf, query: str, limit: int = 10) -> list[tuple[str, bytes]]:
        return await self._db.view(lambda db: records.search(db, shelf_name(shelf), query, limit))

    async def acquire(self, name: str, seconds: float) -> Lease | None:
        def take(db: Connection) -> Lease | None:
            # Of several that find it free, the unique name lets one in.
            live = db.ask(f"{_LIVE} AND name = ?", (name,))
            db.execute("DELETE FROM leases WHERE name = ? AND expires <= clock()", (name,))
            taken = db.execute(inserting, values).fetchone()
            for _, fence, *holder in () if taken else live:
                if self._has_died(*holder):
                    db.execute("DELETE FROM leases WHERE fence = ?", (fence,))
                    taken = db.execute(inserting, values).fetchone()
            return Lease(name, *taken) if taken else None

        inserting = (
            "INSERT INTO leases (name, host, holder, expires) VALUES (?, ?, ?, clock() + ?)"
            " ON CONFLICT DO NOTHING RETURNING fence"
        )
        values = (name, self._host, self._presence.id, float(seconds))
        try:
            self._presence.announce()
        except OSError as error:
            raise StorageError(
                f"{error.filename} cannot be written ({error.strerror}). Mend that."
            ) from error
        return await self._db.transact(take, about=lambda: [name])

    async def renew(self, lease: Lease, seconds: float) -> bool:
        query, values = "UPDATE leases SET expires = clock() + ? WHERE fence = ?", (seconds, lease.fence)
        return await self._db.run(lambda db: db.execute(query, values).rowcount > 0, about=[lease.name])

    async def release(self, lease: Lease) -> None:
        query = "DELETE FROM leases WHERE fence = ?"
        await self._db.run(lambda db: db.execute(query, (lease.fence,)), about=[lease.name])

    async def held(self, prefix: str) -> list[str]:
        query = f"{_LIVE} AND name >= ? AND name < ? ORDER BY name"
        rows = await self._rows(query, prefix, prefix + "\U0010ffff")
        return [name for name, _, *holder in rows if not self._has_died(*holder)]

    async def scrub(self) -> None:
        """Frees the dead rows. It cannot overwrite their bytes, nor reach the server's log of changes."""
        await self._db.run(lambda db: db.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE FALSE) {_WITH_TEXT}"))

    def _index(self) -> MessageIndex:
        return message_index


def _host(presence: Presence, home: Path | None) -> str:
    """The same only for those who see each other's files. Machines and containers may share a name."""
    marks: list[object] = [presence.host]
    with contextlib.suppress(OSError):
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    try:
        found = (home / "run").stat() if home else None
    except OSError:
        found = None
    return " ".join(map(str, marks + ([found.st_dev, found.st_ino] if found else [presence.id])))
