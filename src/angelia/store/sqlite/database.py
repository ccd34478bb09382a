"""A connection on a thread, so that the event loop never waits for the disk, a lock or long work.

A turn does scores of small things, and the way to the thread and back costs more than any of them.
So those are first tried on a connection of the event loop's own. Of a small synced write, the thread
gets only the COMMIT, which waits for the disk.
"""

import asyncio
import contextlib
import errno
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from angelia.core.errors import StorageError
from angelia.core.resuming import RESUME
from angelia.store.sql.dialect import NO_OWNER
from angelia.store.sqlite.connection import Connection
from angelia.store.sqlite.filesystem import supports_wal
from angelia.store.worker import Worker

T = TypeVar("T")

MIGRATIONS = Path(__file__).parent / "migrations"
BUSY_SECONDS = 30
MOMENT = 0.003  # seconds, after which work is taken back and given to the thread
YIELD_EVERY = 16  # glances, so that a run of them does not keep the event loop
CHECKPOINT_EVERY = 64  # writes on the loop, one goes to the thread, as only that empties the log
LARGEST_NEAR = 2**18  # bytes in a row; SQLite cannot be interrupted within one

_SETTINGS = ("foreign_keys = ON", "fullfsync = ON", "secure_delete = ON", "synchronous = FULL")


class Database:
    """Connects on first use. The file is never opened outside SQLite, as that would drop its locks."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._thread = Worker()
        self._connection: Connection | None = None
        self._loops_own: list[Connection] = []  # a second is opened while the thread commits the first
        self._glances = 0
        self._near_writes_left = 0  # none at first, or short processes would never empty the log
        self._has_log = self._is_closing = False

    async def run(self, work: Callable[[Connection], T]) -> T:
        """Work runs in the order given, and to its end even if the caller is cancelled."""
        return await self._thread.do(lambda: self._run(work))

    async def glance(self, work: Callable[[Connection], T]) -> T:
        self._glances += 1
        if not self._glances % YIELD_EVERY:
            await asyncio.sleep(0)
        with contextlib.suppress(sqlite3.Error):  # the thread takes its time, waits for a lock, or explains
            if not self._thread.is_behind and (db := self._near()):
                return _within_a_moment(db, work)
        return await self.run(work)

    async def view(self, work: Callable[[Connection], T], *, once: bool = False) -> T:
        def at_one_moment(db: Connection) -> T:
            db.execute("BEGIN")  # it holds up no writer
            try:
                return work(db)
            finally:
                db.rollback()

        return await self.run(at_one_moment)

    async def transact(
        self, work: Callable[[Connection], T], *, synced: bool = True, brief: bool = False, **_: object
    ) -> T:
        """Each takes effect once, alone and in order, without being asked to."""
        if brief and self._thread.is_idle and self._near_writes_left:
            self._near_writes_left -= 1
            with contextlib.suppress(sqlite3.Error, OSError):
                if near := self._near():
                    return await self._transact_near(near, work, synced=synced)

        def atomically(db: Connection) -> T:
            # With a rollback journal, a commit that is not synced could damage the file.
            db.set_synced(synced or not self._has_log)
            before = db.total_changes
            value = _atomically(db, lambda: work(db))
            if db.total_changes != before:  # else SQLite has not looked at the log's size
                self._near_writes_left = CHECKPOINT_EVERY
            return value

        return await self.run(atomically)

    async def close(self) -> None:
        self._is_closing = True
        await self._thread.do(self._disconnect)
        self._thread.stop()

    def _near(self) -> Connection | None:
        if self._is_closing or not (self._has_log and self._path):
            return None
        if not self._loops_own:
            self._loops_own.append(_connect_for_the_loop(self._path))
        return self._loops_own[-1]

    async def _transact_near(self, near: Connection, work: Callable[[Connection], T], *, synced: bool) -> T:
        def commit(_: Connection) -> None:
            try:
                _commit(near)
            finally:
                self._loops_own.append(near)

        near.set_synced(synced)
        value = _begin(near, lambda: _within_a_moment(near, work))
        if synced:
            self._loops_own.remove(near)
            await self.run(commit)
        else:
            _commit(near)
        return value

    def _run(self, work: Callable[[Connection], T]) -> T:
        try:
            if self._connection is None:
                self._connection = connect(self._path)
                self._has_log = self._connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            return work(self._connection)
        except (sqlite3.DatabaseError, OSError) as error:
            raise StorageError(explain(error, self._path or Path("memory"))) from error

    def _disconnect(self) -> None:
        while self._loops_own:  # first, as the last connection tidies the log away
            self._loops_own.pop().close()
        if self._connection:
            self._connection.close()
            self._connection = None
        self._has_log = self._is_closing = False


def explain(error: Exception, path: Path) -> str:
    """The cause of a failure to use a file in the home, and the fix."""
    name = getattr(error, "sqlite_errorname", "") or errno.errorcode.get(getattr(error, "errno", 0), "")
    intact = f"What was saved before is intact; {RESUME} finishes an interrupted turn."
    if name in ("SQLITE_FULL", "ENOSPC", "EDQUOT", "SQLITE_IOERR_SHMSIZE"):
        return f"The disk that holds {path} is full. Free some space. {intact}"
    if name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM", "EROFS", "EACCES", "EPERM")):
        return f"{path} cannot be written. Make it and its folder writable, or set ANGELIA_HOME. {intact}"
    if name.startswith("SQLITE_BUSY"):
        return f"Another program has kept {path} locked for {BUSY_SECONDS} s. Close it and try again."
    if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return f"{path} is damaged ({error}). Restore a copy of it, or move it away to start afresh."
    if name.startswith("SQLITE_CONSTRAINT_FOREIGNKEY"):
        return NO_OWNER
    return f"{path} could not be used ({error}). Check the disk, its free space and your quota. {intact}"


def _within_a_moment(db: Connection, work: Callable[[Connection], T]) -> T:
    """Never around a COMMIT, which SQLite could report as interrupted after it has taken effect."""
    deadline = time.monotonic() + MOMENT
    db.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    try:
        return work(db)
    finally:
        db.set_progress_handler(None, 0)


def _atomically(db: sqlite3.Connection, work: Callable[[], T]) -> T:
    value = _begin(db, work)
    _commit(db)
    return value


def _begin(db: sqlite3.Connection, work: Callable[[], T]) -> T:
    """Do the work in a transaction, and leave that open unless it fails."""
    db.execute("BEGIN IMMEDIATE")
    return _or_roll_back(db, work)


def _commit(db: sqlite3.Connection) -> None:
    _or_roll_back(db, lambda: db.execute("COMMIT"))


def _or_roll_back(db: sqlite3.Connection, work: Callable[[], T]) -> T:
    try:
        return work()
    except BaseException:
        db.rollback()
        raise


def connect(path: Path | None) -> Connection:
    db = sqlite3.connect(path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None, factory=Connection)
    try:
        if path:
            if path.stat().st_mode & 0o077:
                os.chmod(path, 0o600)  # the side files take their mode from this one
            _set_journal_mode(db, "WAL" if supports_wal(path.parent) else "DELETE")
        for setting in _SETTINGS:
            db.execute(f"PRAGMA {setting}")
        migrate(db, sorted(MIGRATIONS.glob("*.sql")))
    except BaseException:
        db.close()
        raise
    return db


def _connect_for_the_loop(path: Path) -> Connection:
    """Its cache is small, as each write by another connection empties it."""
    place = f"{path.absolute().as_uri()}?mode=rw"
    db = sqlite3.connect(
        place, uri=True, timeout=0, isolation_level=None, check_same_thread=False, factory=Connection
    )
    for setting in (*_SETTINGS, "wal_autocheckpoint = 0", "cache_size = 100"):
        db.execute(f"PRAGMA {setting}")
    db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LARGEST_NEAR)
    return db


def _set_journal_mode(db: sqlite3.Connection, mode: str) -> None:
    # While two processes change the mode at once, SQLite fails one without waiting.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute(f"PRAGMA journal_mode = {mode}")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def migrate(db: sqlite3.Connection, scripts: list[Path]) -> None:
    """Bring the schema up to date, all or nothing. Script N makes version N."""

    def upgrade() -> None:
        version = _version(db)  # again, now that no other process can be migrating
        if version > len(scripts):
            raise StorageError(
                f"This home was written by a later Angelia (format {version}; this one knows {len(scripts)})."
                " Nothing was changed. Upgrade Angelia to open it."
            )
        for script in scripts[version:]:
            for statement in _statements(script.read_text(encoding="utf-8")):
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(scripts)}")

    if _version(db) != len(scripts):
        _atomically(db, upgrade)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _statements(script: str) -> Iterator[str]:
    # `executescript` would commit the transaction that it is part of.
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
