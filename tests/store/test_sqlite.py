import contextlib
import sqlite3
import subprocess
import sys
import threading

import pytest

from angelia.core.entries import Unknown, UserMessage
from angelia.core.errors import StorageError
from angelia.core.owners import Owner
from angelia.store import changes as c
from angelia.store.base import writer_lease
from angelia.store.leases import claim
from angelia.store.sqlite import SqliteStore, database, filesystem
from angelia.store.sqlite.connection import Connection
from tests.store.test_contract import NOTES, begin

WRITER = """
import asyncio, itertools, pathlib, sys
from angelia.core.entries import UserMessage
from angelia.core.owners import ConversationInfo
from angelia.store import changes as c
from angelia.store.base import writer_lease
from angelia.store.sqlite import SqliteStore

async def main(path, name):
    store = SqliteStore(pathlib.Path(path))
    await store.commit(c.Create(ConversationInfo(id=name)))
    lease = await store.acquire(writer_lease(name), 3600)
    for number in itertools.count():
        await store.commit(lease, c.Append(name, UserMessage(f"{number} " + "x" * (number % 3 * 2000))))
        print(number, flush=True)
        await asyncio.sleep(0.002)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
async def store(path):
    opened = SqliteStore(path)
    yield opened
    await opened.close()


def query(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


async def test_writers_killed_together_lose_nothing_acknowledged_and_free_their_leases(store, path):
    command = [sys.executable, "-c", WRITER, str(path)]
    writers = {name: subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in "abc"}
    try:
        for writer in writers.values():
            for _ in range(30):
                assert writer.stdout.readline()
        assert await store.acquire(writer_lease("a"), 60) is None
    finally:
        for writer in writers.values():
            writer.kill()

    for name, writer in writers.items():
        with writer:
            acknowledged = 30 + len(writer.stdout.readlines())
        numbers = [int(entry.text.split()[0]) for entry in await store.branch(name)]
        assert numbers in (list(range(acknowledged)), list(range(acknowledged + 1)))
        assert await store.acquire(writer_lease(name), 60)
    assert query(path, "PRAGMA integrity_check") == [("ok",)]


async def test_the_file_tools_never_open_the_live_database(use, home, workdir):
    (workdir / "link").symlink_to(home / "angelia.db")

    for target in (home / "angelia.db", home / "angelia.db-shm", workdir / "link"):
        assert (await use("read_file", path=str(target))).status == "denied"
    (workdir / "second name").hardlink_to(home / "angelia.db")
    assert "live database" in (await use("read_file", path="second name")).text


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("nfs4", "delete"), ("virtiofs", "delete"), ("9p", "delete"), ("fuse.sshfs", "delete"), ("ext4", "wal")],
)
async def test_a_shared_file_system_gets_a_rollback_journal(store, path, monkeypatch, kind, mode):
    table = f"/dev/a / ext4 rw 0 0\nserver:/x {path.parent.resolve()} {kind} rw 0 0\n"
    monkeypatch.setattr(filesystem, "_mounts", lambda: filesystem.parse_linux_mounts(table))

    await begin(store, "a", "one")

    assert query(path, "PRAGMA journal_mode") == [(mode,)]


def test_mount_tables_are_read_as_each_system_prints_them():
    linux = filesystem.parse_linux_mounts("a / ext4 rw 0 0\nb /mnt/my\\040nas nfs rw 0 0\n")
    macos = filesystem.parse_macos_mounts("a on / (apfs, local)\n//b/c on /Volumes/my nas (smbfs, nodev)\n")

    assert filesystem.filesystem_of("/mnt/my nas/home", linux) == "nfs"
    assert filesystem.filesystem_of("/mnt/my nasty", linux) == "ext4"
    assert filesystem.filesystem_of("/Volumes/my nas", macos) == "smbfs"


@pytest.mark.parametrize("name", ["a\xa0b", "a\u3000b", "a\rb", "a\u2028b"])
@pytest.mark.parametrize("source", ["b", ""])
def test_linux_escapes_no_other_white_space_in_a_mount(source, name):
    assert filesystem.parse_linux_mounts(f"{source} /{name} nfs rw 0 0\n") == [(f"/{name}", "nfs")]


async def test_erased_text_is_in_no_file(store, path):
    _, (entry, _) = await begin(store, "a", "zanzibar", "zanzibar " * 5000)
    await begin(store, "b", "kept")
    await store.commit(c.Put(NOTES, "k", b'"zanzibar"', Owner(), "zanzibar", entry.seq))

    await store.erase_conversation("a")
    await store.scrub()

    files = sorted(str(file) for file in path.parent.glob("store.db*"))
    assert subprocess.run(["grep", "-l", "kept", *files], capture_output=True).stdout
    assert subprocess.run(["grep", "-l", "zanzibar", *files], capture_output=True).stdout == b""


@pytest.mark.parametrize(
    ("count", "size", "on_the_loop"), [(1, 100, True), (1, 100_000, False), (100, 1, False)]
)
async def test_a_large_commit_does_not_hold_up_the_loop(store, monkeypatch, count, size, on_the_loop):
    monkeypatch.setattr(database, "MOMENT", 60)
    await begin(store, "a")
    threads, put = set(), Connection.put_record
    monkeypatch.setattr(
        Connection, "put_record", lambda *given: (threads.add(threading.current_thread()), put(*given))
    )

    await store.commit(*(c.Put(NOTES, str(key), b"1", Owner(), "x" * size) for key in range(count)))

    assert [each is threading.main_thread() for each in threads] == [on_the_loop]


async def test_a_large_entry_is_stored_once(store, path):
    await begin(store, "a", "x" * 9000, "x" * 9000)
    await begin(store, "b", "x" * 9000)

    assert query(path, "SELECT count(*) FROM blobs") == [(1,)]


async def test_entries_from_a_later_version_load_and_stay_untouched(store, path):
    lease, _ = await begin(store, "a", "one", "two", "three")
    query(path, "UPDATE entries SET kind = 'hologram' WHERE seq = 1")
    query(path, "UPDATE entries SET version = 99 WHERE seq = 2")
    query(path, "UPDATE entries SET body = ? WHERE seq = 3", b'{"type":"user","text":"three","new":1}')

    await store.commit(lease, c.Append("a", UserMessage("four")))

    first, second, third, _ = await store.branch("a")
    assert (type(first), first.kind, type(second), third.text) == (Unknown, "hologram", Unknown, "three")
    assert '"one"' in first.body


def test_migrations_run_in_order_once_and_all_or_nothing(tmp_path):
    scripts = [tmp_path / f"{number}.sql" for number in (1, 2, 3)]
    scripts[0].write_text("CREATE TABLE t (a);\nINSERT INTO t VALUES (1);\n")
    scripts[1].write_text("ALTER TABLE t ADD b DEFAULT 2;\n")
    scripts[2].write_text("DELETE FROM t;\nNOT SQL;\n")
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        database.migrate(db, scripts[:1])
        with pytest.raises(sqlite3.OperationalError):
            database.migrate(db, scripts)
        assert db.execute("SELECT * FROM t").fetchall() == [(1,)]

        database.migrate(db, scripts[:2])
        database.migrate(db, scripts[:2])
        assert db.execute("SELECT * FROM t").fetchall() == [(1, 2)]


def test_migrations_are_numbered_without_gaps():
    numbers = [int(script.name[:4]) for script in sorted(database.MIGRATIONS.glob("*.sql"))]

    assert numbers == list(range(1, len(numbers) + 1))


async def test_a_later_format_is_refused(store, path):
    query(path, "PRAGMA user_version = 999")

    with pytest.raises(StorageError, match="later Angelia"):
        await store.conversations()


async def test_a_damaged_file_is_named_and_left_as_it_is(store, path):
    path.write_bytes(b"not a database " * 500)

    with pytest.raises(StorageError, match=r"store\.db is damaged"):
        await store.conversations()
    assert path.read_bytes() == b"not a database " * 500


async def test_a_lease_that_could_not_be_deleted_does_not_hold_up_its_own_process(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "CHECKPOINT_EVERY", 0)  # all writes use the connection that is to refuse
    store = SqliteStore(tmp_path / "store.db")
    async with claim(store, "work"):
        await store._db.run(lambda db: db.execute("PRAGMA query_only = ON"))
    await store._db.run(lambda db: db.execute("PRAGMA query_only = OFF"))
    assert query(tmp_path / "store.db", "SELECT name FROM leases") == [("work",)]

    held, lease = await store.held("work"), await store.acquire("work", 60)
    held_again = await store.held("work")
    await store.close()

    assert (held, bool(lease), held_again) == ([], True, ["work"])
