"""`dialect.Connection`, on SQLite, where a transaction has the whole file to itself."""

import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from angelia.core.errors import LeaseLostError
from angelia.store.changes import Lease
from angelia.store.sql.dialect import LEASE_LOST


class Connection(sqlite3.Connection):
    _is_synced = True

    def set_synced(self, synced: bool) -> None:
        """Whether commits wait for the disk."""
        if synced != self._is_synced:
            self.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._is_synced = synced

    def ask(self, query: str, values: Sequence[Any]) -> list[Any]:
        return self.execute(query, values).fetchall()

    def stream(self, query: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        return self.execute(query, values)

    def numbers(self, query: str, values: Sequence[Any]) -> set[int]:
        """As one array, which is several times faster than a row for each."""
        (listed,) = self.execute(f"SELECT json_group_array(rowid) FROM ({query})", values).fetchone()
        return set(msgspec.json.decode(listed))

    def lock(self, name: str) -> None:
        pass

    def hold(self, lease: Lease) -> None:
        if not self.ask("SELECT 1 FROM leases WHERE fence = ? AND name = ?", (lease.fence, lease.name)):
            raise LeaseLostError(LEASE_LOST)

    def entry_numbers(self) -> Iterator[int]:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'entries'"
        return itertools.count(self.execute(query).fetchone()[0] + 1)

    def put_record(self, row: Sequence[Any], text: str) -> None:
        # Not REPLACE, which would skip the trigger that takes the old text out of the index.
        self.execute("DELETE FROM records WHERE shelf = ? AND key = ?", row[:2])
        record = self.execute(
            "INSERT INTO records (shelf, key, value, collection, person, chat, conversation, source)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            row,
        ).lastrowid
        if text and record:
            self.add_record_text(record, text)

    def add_record_text(self, record: int, text: str) -> None:
        self.execute("INSERT INTO record_text (rowid, text) VALUES (?, ?)", (record, text))
