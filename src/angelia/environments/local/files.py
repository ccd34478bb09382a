"""Files on this machine."""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import Collection
from typing import Literal

from angelia.core.text import random_id
from angelia.environments.base import FileInfo

_INLINE_BYTES = 65_536


class LocalFiles:
    """The file half of `Environment`. Look-ups and small reads run inline: a thread costs more."""

    def __init__(self, never_open: Collection[str] = ()) -> None:
        # Closing a file drops every POSIX lock that the process has on it, SQLite's included.
        self._never_open = never_open

    async def resolve(self, path: str, folder: str) -> str:
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character")
        return os.path.realpath(os.path.join(folder, os.path.expanduser(path)))

    async def stat(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        kinds: dict[int, Literal["file", "folder"]] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
        kind = kinds.get(stat.S_IFMT(found.st_mode)) or "other"
        version = f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"
        return FileInfo(kind, found.st_size, version, stat.S_IMODE(found.st_mode))

    async def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        self._refuse_live_database(path)
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode) and 0 < found.st_size < _INLINE_BYTES:
            data = _read(path, offset, _INLINE_BYTES if size < 0 else min(size, _INLINE_BYTES))
            if len(data) < _INLINE_BYTES:  # else it grew just now
                return data
        return await asyncio.to_thread(_read, path, offset, size)

    async def write(self, path: str, data: bytes, *, mode: int | None = None) -> None:
        self._refuse_live_database(path)
        await asyncio.to_thread(_write, os.path.realpath(path), data, mode)

    async def remove(self, path: str) -> None:
        self._refuse_live_database(path)
        await asyncio.to_thread(os.remove, path)

    async def listing(self, path: str) -> list[str]:
        return await asyncio.to_thread(_listing, path)

    def _refuse_live_database(self, path: str) -> None:
        for database in self._never_open:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if os.path.samefile(path, database):
                    break
        else:
            return
        raise OSError(errno.EBUSY, "This is Angelia's live database, which only SQLite may open", path)


def _read(path: str, offset: int, size: int) -> bytes:
    # Without O_NONBLOCK, opening a named pipe would wait for a writer.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        file.seek(offset)
        return file.read(size)


def _write(path: str, data: bytes, mode: int | None) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    old = _replaceable(path)
    draft = os.path.join(folder, f".angelia-{random_id()}.tmp")
    try:
        # A private file's new content must not be readable while it is being written.
        with open(
            os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb"
        ) as file:
            file.write(data)
            file.flush()
            if old:
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise


def _replaceable(path: str) -> os.stat_result | None:
    """The present file, if any. A rename would replace even a device or a read-only file."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", path)
    return old


def _listing(path: str) -> list[str]:
    with os.scandir(path) as entries:
        return sorted(entry.name + ("/" if _is_folder(entry) else "") for entry in entries)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that loops, or leads where we may not look
        return False
