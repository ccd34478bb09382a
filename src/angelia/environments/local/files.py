"""Files on this machine."""

import asyncio
import contextlib
import errno
import os
import stat
from collections.abc import Collection, Iterator
from typing import Literal

from angelia.core.text import random_id
from angelia.environments.base import FileInfo
from angelia.environments.sandbox.limits import Limits

_INLINE_BYTES = 65_536
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_KINDS: dict[int, Literal["file", "folder"]] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}


class LocalFiles:
    """The file half of `Environment`. Look-ups and small reads run inline: a thread costs more."""

    def __init__(self, never_open: Collection[str] = ()) -> None:
        # Closing a file drops every POSIX lock that the process has on it, SQLite's included.
        self._never_open = never_open
        self._limits: Limits | None = None

    async def resolve(self, path: str, folder: str) -> str:
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character")
        return os.path.realpath(os.path.join(folder, os.path.expanduser(path)))

    async def stat(self, path: str) -> FileInfo | None:
        try:
            with _inside(self._to_read(path)) as (folder, name):
                found = os.stat(name, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(found.st_mode):  # what resolving leaves of a loop
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        version = f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}"
        return file_info(found.st_mode, found.st_size, version)

    async def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        self._refuse_live_database(path)
        path = self._to_read(path)
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode) and 0 < found.st_size < _INLINE_BYTES:
            data = _read(path, offset, _INLINE_BYTES if size < 0 else min(size, _INLINE_BYTES))
            if len(data) < _INLINE_BYTES:  # else it grew just now
                return data
        return await asyncio.to_thread(_read, path, offset, size)

    async def write(self, path: str, data: bytes, *, mode: int | None = None) -> None:
        self._refuse_live_database(path)
        await asyncio.to_thread(_write, self._to_write(os.path.realpath(path)), data, mode)

    async def remove(self, path: str) -> None:
        self._refuse_live_database(path)
        folder, name = os.path.split(path)
        link = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        await asyncio.to_thread(_remove, self._to_write(link))

    async def listing(self, path: str) -> list[str]:
        return await asyncio.to_thread(_listing, self._to_read(path))

    def check_writable(self, path: str) -> None:
        """Raises what `write` would refuse it with, for a caller that has another program write it."""
        self._refuse_live_database(path)
        with _inside(self._to_write(os.path.realpath(path))) as (folder, name):
            _replaceable(folder, name)

    def _to_read(self, path: str) -> str:
        resolved = os.path.realpath(path)
        if self._limits and not self._limits.may_read(resolved):
            raise PermissionError(errno.EACCES, "The sandbox hides this path", path)
        return resolved

    def _to_write(self, resolved: str) -> str:
        if self._limits and not self._limits.may_write(resolved):
            raise PermissionError(errno.EACCES, "The sandbox does not allow writing here", resolved)
        return resolved

    def _refuse_live_database(self, path: str) -> None:
        if (found := _identity(path)) and found in map(_identity, self._never_open):
            raise OSError(errno.EBUSY, "This is Angelia's live database, which only SQLite may open", path)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def file_info(mode: int, size: int, version: str) -> FileInfo:
    return FileInfo(_KINDS.get(stat.S_IFMT(mode)) or "other", size, version, stat.S_IMODE(mode))


@contextlib.contextmanager
def _inside(resolved: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder of a path, and its name there.

    No link is followed, so one that a running command slips in after the check leads nowhere.
    """
    *steps, name = resolved[1:].split("/")
    folder = os.open("/", _PASS_THROUGH)
    try:
        for step in steps:
            if make and not os.access(step, os.F_OK, dir_fd=folder):
                with contextlib.suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            outer, folder = folder, os.open(step, _PASS_THROUGH, dir_fd=folder)
            os.close(outer)
        yield folder, name or "."
    except OSError as error:
        error.filename = resolved
        raise
    finally:
        os.close(folder)


def _open(resolved: str, flags: int) -> int:
    with _inside(resolved) as (folder, name):
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        return os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)


def _read(path: str, offset: int, size: int) -> bytes:
    with open(path, "rb", opener=_open) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        file.seek(offset)
        return file.read(size)


def _write(path: str, data: bytes, mode: int | None) -> None:
    with _inside(path, make=True) as (folder, name):
        old = _replaceable(folder, name)
        draft = f".angelia-{random_id()}.tmp"
        try:
            # A private file's new content must not be readable while it is being written.
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(draft, flags, 0o600 if old else 0o666, dir_fd=folder), "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    with contextlib.suppress(PermissionError):
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                if mode is not None:
                    os.fchmod(file.fileno(), mode)
                os.fsync(file.fileno())
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.remove(draft, dir_fd=folder)
            raise


def _replaceable(folder: int, name: str) -> os.stat_result | None:
    """The present file, if any. A rename would replace even a device or a read-only file."""
    try:
        old = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise PermissionError(errno.EACCES, "The file is read-only")
    return old


def _remove(path: str) -> None:
    with _inside(path) as (folder, name):
        os.remove(name, dir_fd=folder)


def _listing(path: str) -> list[str]:
    folder = _open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name + ("/" if _is_folder(entry) else "") for entry in entries)
    finally:
        os.close(folder)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that loops, or leads where we may not look
        return False
