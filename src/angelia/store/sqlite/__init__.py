"""The default store: one SQLite file that any number of processes on a machine can share."""

from angelia.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
