"""The one interface through which tools reach processes and files."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

Sink = Callable[[bytes], None]


class FileInfo(Struct, frozen=True):
    kind: Literal["file", "folder", "other"]
    size: int
    version: str  # differs whenever the file may have changed
    mode: int  # permission bits


class Exit(Struct, frozen=True):
    code: int  # 128 + N after signal N
    timed_out: bool = False
    left_running: bool = False  # it started processes that are still there; they end with the agent
    report: bytes = b""  # what it wrote to the descriptor named by $ANGELIA_REPORT_FD


class JobState(Struct, frozen=True):
    running: bool
    code: int | None = None  # None while it runs, and if it vanished, as in a restart of the machine
    written: int = 0  # bytes of output so far, those no longer kept included


class Job(Protocol):
    """A background process. It outlives the agent, and any later process can find it by its folder."""

    async def state(self) -> JobState: ...

    async def output(self, offset: int, size: int) -> tuple[int, bytes]:
        """Up to `size` bytes, and where they start: later than `offset` if those are no longer kept."""

    async def send(self, data: bytes) -> None: ...

    async def close_input(self) -> None: ...

    async def kill(self) -> None:
        """End it and all that it started."""


class Environment(Protocol):
    """Paths are absolute, in the environment's own file system. Failures are `OSError`s."""

    async def resolve(self, path: str, folder: str) -> str:
        """The absolute form of `path` as seen from `folder`, with `~` and links resolved."""

    async def stat(self, path: str) -> FileInfo | None: ...

    async def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        """Bytes of a regular file."""

    async def write(self, path: str, data: bytes, *, mode: int | None = None) -> None:
        """Replace or create a file atomically, making its folders. It keeps its mode by default."""

    async def remove(self, path: str) -> None:
        """Delete a file. A link is deleted itself, not its target."""

    async def listing(self, path: str) -> list[str]:
        """The sorted names in a folder. Those of folders end in a slash."""

    async def run(
        self,
        argv: Sequence[str],
        *,
        folder: str,
        output: Sink,
        errors: Sink | None = None,
        variables: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
        pty: bool = False,
    ) -> Exit:
        """Run a program with no input, and return when it exits.

        Standard error joins `output` unless `errors` is given. `variables` are laid over the
        environment's own, and `None` unsets one. A timeout, a cancellation or the death of this
        process ends the program and all that it started.
        """

    async def start_job(
        self,
        argv: Sequence[str],
        *,
        folder: str,
        job_folder: str,
        variables: Mapping[str, str | None] | None = None,
        pty: bool = False,
    ) -> Job:
        """Start a background process that keeps its state and capped output in `job_folder`."""

    def job(self, job_folder: str) -> Job: ...

    async def close(self) -> None:
        """End whatever `run` left behind."""
