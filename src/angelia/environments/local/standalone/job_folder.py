"""The files through which a job's supervisor and any agent process talk."""

import contextlib
import os

STATUS = "status"  # locked while the job runs; then it holds the exit code
INPUT = "input"  # a named pipe, passed on to the job
CONTROL = "control"  # a named pipe for the requests below
KILL = b"k"
CLOSE_INPUT = b"c"

# The log is a row of numbered parts of one size, so an offset keeps its meaning as old parts go.
_PART_SIZE = 1_000_000
_PARTS_KEPT = 10
_PREFIX = "log."


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class LogWriter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written = 0

    def write(self, data: bytes) -> None:
        # On a full disk the output is lost, and the job goes on.
        with contextlib.suppress(OSError):
            while data:
                number, used = divmod(self._written, _PART_SIZE)
                if not used and number >= _PARTS_KEPT:
                    with contextlib.suppress(FileNotFoundError):
                        os.remove(_part(self._folder, number - _PARTS_KEPT))
                with open(_part(self._folder, number), "ab", buffering=0, opener=private) as file:
                    count = file.write(data[: _PART_SIZE - used])
                self._written += count
                data = data[count:]


def log_size(folder: str) -> int:
    """The bytes written so far, those no longer kept included."""
    while numbers := _part_numbers(folder):
        with contextlib.suppress(FileNotFoundError):
            return numbers[-1] * _PART_SIZE + os.path.getsize(_part(folder, numbers[-1]))
    return 0


def read_log(folder: str, offset: int, size: int) -> tuple[int, bytes]:
    """Up to `size` bytes, and where they start."""
    while numbers := _part_numbers(folder):
        start = max(offset, numbers[0] * _PART_SIZE)
        data = b""
        while len(data) < size and (piece := _read_part(folder, start + len(data), size - len(data))):
            data += piece
        if data or os.path.exists(_part(folder, numbers[0])):  # else the writer overtook us
            return start, data
    return offset, b""


def _read_part(folder: str, offset: int, size: int) -> bytes:
    number, within = divmod(offset, _PART_SIZE)
    try:
        with open(_part(folder, number), "rb") as file:
            file.seek(within)
            return file.read(min(size, _PART_SIZE))
    except FileNotFoundError:
        return b""


def _part(folder: str, number: int) -> str:
    return os.path.join(folder, f"{_PREFIX}{number}")


def _part_numbers(folder: str) -> list[int]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.name.startswith(_PREFIX) and entry.is_file()]
    except FileNotFoundError:
        return []
    endings = [name.removeprefix(_PREFIX) for name in names]
    return sorted(int(ending) for ending in endings if ending.isdecimal())
