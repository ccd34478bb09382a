"""Tells at once whether a lease's holder on this machine has died.

Each holder keeps a file locked, and the kernel frees the lock however the process ends. Unlike a
process id, that is never reused, and it holds across containers that share the folder.
"""

import contextlib
import fcntl
import os
from pathlib import Path

from angelia.core.text import digest, random_id


class Presence:
    def __init__(self, folder: Path | None) -> None:
        self.host = os.uname().nodename
        self.id = random_id()
        self._folder = folder / digest(os.fsencode(self.host)) if folder else None
        self._descriptor: int | None = None

    def announce(self) -> None:
        if self._folder is None or self._descriptor is not None:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        for marker in self._folder.glob("*.alive"):
            if not _is_locked(marker):
                marker.unlink(missing_ok=True)
        # Locked under another name first, so that nobody ever finds it unlocked.
        draft = self._folder / f"{self.id}.new"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            draft.rename(draft.with_suffix(".alive"))
        except OSError:
            os.close(descriptor)
            raise
        self._descriptor = descriptor

    def has_died(self, holder: str) -> bool:
        """Only for a holder on this machine."""
        if self._folder is None or holder == self.id:
            return False
        return not _is_locked(self._folder / f"{holder}.alive")

    def withdraw(self) -> None:
        if self._folder and self._descriptor is not None:
            with contextlib.suppress(OSError):
                (self._folder / f"{self.id}.alive").unlink()
            os.close(self._descriptor)
            self._descriptor = None


def _is_locked(marker: Path) -> bool:
    try:
        with marker.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
