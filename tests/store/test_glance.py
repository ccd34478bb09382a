"""Short work is done on the event loop's own connection, and all other work on the thread."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from angelia.core.errors import StorageError
from angelia.store.sqlite import database

COUNT_TO = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) SELECT max(i) FROM n"
ADD_ONE = "INSERT INTO notes VALUES ('a')"


@pytest.fixture
async def db(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MOMENT", 60)
    opened = database.Database(tmp_path / "store.db")
    await opened.transact(lambda db: db.execute("CREATE TABLE notes (text)"))
    await opened.transact(lambda db: [db.execute(each) for each in (ADD_ONE, "DELETE FROM notes")])
    yield opened
    await opened.close()


def is_on_the_loop():
    return threading.current_thread() is threading.main_thread()


async def write(db, text, *, then_count_to=1, synced=False):
    def work(db):
        db.execute("INSERT INTO notes VALUES (?)", (text,))
        db.execute(COUNT_TO, (then_count_to,)).fetchall()
        return is_on_the_loop()

    return await db.transact(work, synced=synced, brief=True)


async def notes(db):
    return await db.glance(lambda db: [text for (text,) in db.execute("SELECT text FROM notes")])


def slow_write(db, text):
    """A synced one, whose COMMIT does not begin until the event is set."""
    go_on = threading.Event()

    def work(db):
        db.execute("INSERT INTO notes VALUES (?)", (text,))
        db.set_trace_callback(lambda statement: (go_on.wait(30), db.set_trace_callback(None)))

    return asyncio.create_task(db.transact(work, brief=True)), go_on


async def test_the_loop_commits_only_what_waits_for_no_disk(db):
    commits = []

    def work(db):
        db.execute(ADD_ONE)
        level = db.execute("PRAGMA synchronous").fetchone()[0]
        db.set_trace_callback(lambda text: text == "COMMIT" and commits.append((level, is_on_the_loop())))
        return is_on_the_loop()

    for synced in (False, True, True, False):
        assert await db.transact(work, synced=synced, brief=True)

    normal, full = 1, 2
    assert commits == [(normal, True), (full, False), (full, False), (normal, True)]
    assert await notes(db) == ["a"] * 4


async def test_while_the_disk_is_waited_for_reads_go_on_and_do_not_see_the_write(db):
    first, go_on = slow_write(db, "a")
    await asyncio.sleep(0)
    second = asyncio.create_task(write(db, "b"))

    assert await notes(db) == []
    assert await db.glance(lambda db: is_on_the_loop())
    assert not (first.done() or second.done())

    go_on.set()
    await asyncio.gather(first, second)
    assert await notes(db) == ["a", "b"]


async def test_a_commit_under_way_outlasts_its_caller_and_a_close(db, tmp_path):
    writing, go_on = slow_write(db, "a")
    await asyncio.sleep(0)
    await notes(db)
    writing.cancel()
    closing = asyncio.create_task(db.close())
    await asyncio.sleep(0)

    go_on.set()
    await closing

    assert not (tmp_path / "store.db-wal").exists()  # so every connection is closed
    assert await notes(db) == ["a"]


@pytest.mark.parametrize("synced", [False, True])
async def test_a_commit_that_fails_is_explained_and_frees_the_file(db, synced):
    schema = "CREATE TABLE owned (id INTEGER PRIMARY KEY, by REFERENCES owned DEFERRABLE INITIALLY DEFERRED)"
    await db.transact(lambda db: db.execute(schema))

    with pytest.raises(StorageError, match="Nothing was saved"):
        await db.transact(lambda db: db.execute("INSERT INTO owned VALUES (1, 2)"), synced=synced, brief=True)

    assert await write(db, "a", synced=synced)
    assert await db.glance(lambda db: db.execute("SELECT * FROM owned").fetchall()) == []


async def test_a_large_row_is_left_to_the_thread(db):
    text = "x" * (database.LARGEST_NEAR + 1)

    assert not await write(db, text, synced=True)
    assert await notes(db) == [text]


async def test_long_work_is_taken_back_and_done_once(db, monkeypatch):
    monkeypatch.setattr(database, "MOMENT", 0)

    assert not await write(db, "a", then_count_to=10_000)

    counted = await db.glance(lambda db: (db.execute(COUNT_TO, (10_000,)).fetchall(), is_on_the_loop()))
    assert counted == ([(10_000,)], False)
    assert await notes(db) == ["a"]


async def test_the_loop_goes_on_while_another_process_holds_the_lock_and_writes_keep_their_order(
    db, tmp_path
):
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        first = asyncio.create_task(write(db, "a"))
        await asyncio.sleep(0)
        assert await notes(db) == []
        other.execute("COMMIT")

    await write(db, "b")

    assert not await first
    assert await notes(db) == ["a", "b"]


@pytest.mark.parametrize("synced", [False, True])
async def test_a_run_of_writes_does_not_grow_the_log_without_end(db, tmp_path, synced):
    for _ in range(1500):
        await db.transact(lambda db: db.execute("DELETE FROM notes WHERE 0"), synced=synced, brief=True)
        await write(db, "x" * 10_000, synced=synced)

    assert (tmp_path / "store.db-wal").stat().st_size < 6_000_000
    assert len(await notes(db)) == 1500


async def test_nor_do_short_processes_beside_one_that_stays_idle(db, tmp_path):
    for _ in range(100):
        short = database.Database(tmp_path / "store.db")
        await notes(short)
        for _ in range(3):
            await write(short, "x" * 50_000, synced=True)
        await short.close()

    assert (tmp_path / "store.db-wal").stat().st_size < 6_000_000
