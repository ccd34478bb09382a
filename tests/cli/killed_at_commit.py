"""The real command, which sends itself SIGKILL at the Nth boundary: just before or just after a commit."""

import itertools
import os
import signal
import sys

from angelia.doors.cli.main import main
from angelia.store.sqlite import SqliteStore

fatal, boundaries, commit = int(sys.argv[1]), itertools.count(1), SqliteStore.commit


def pass_boundary():
    if next(boundaries) == fatal:
        os.kill(os.getpid(), signal.SIGKILL)


async def commit_between_boundaries(store, *changes, **options):
    pass_boundary()
    entries = await commit(store, *changes, **options)
    pass_boundary()
    return entries


SqliteStore.commit = commit_between_boundaries
sys.exit(main(sys.argv[2:]))
