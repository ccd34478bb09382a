"""The `Environment` of this machine. The code for processes is loaded when the first one starts."""

import errno
import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from angelia.environments.base import Exit, Job, Sink
from angelia.environments.local.files import LocalFiles

if TYPE_CHECKING:
    from angelia.environments.local.commands import Commands


class LocalEnvironment(LocalFiles):
    """A missing folder is an `OSError`. A missing program is exit code 127, as in a shell."""

    def __init__(self, never_open: Collection[str] = ()) -> None:
        super().__init__(never_open)
        self._commands: Commands | None = None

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
        _check(argv, folder, variables or {})
        if self._commands is None:
            from angelia.environments.local.commands import Commands

            self._commands = Commands()
        return await self._commands.run(
            argv,
            folder=folder,
            variables=_laid_over(variables or {}),
            output=output,
            errors=errors,
            timeout=timeout,
            pty=pty,
        )

    async def start_job(
        self,
        argv: Sequence[str],
        *,
        folder: str,
        job_folder: str,
        variables: Mapping[str, str | None] | None = None,
        pty: bool = False,
    ) -> Job:
        from angelia.environments.local.jobs import LocalJob

        _check(argv, folder, variables or {})
        job = LocalJob(job_folder)
        await job.start(argv, folder, _laid_over({**(variables or {}), "ANGELIA_REPORT_FD": None}), pty)
        return job

    def job(self, job_folder: str) -> Job:
        from angelia.environments.local.jobs import LocalJob

        return LocalJob(job_folder)

    async def close(self) -> None:
        if self._commands:
            await self._commands.close()


def _check(argv: Sequence[str], folder: str, variables: Mapping[str, str | None]) -> None:
    texts = (*argv, folder, *variables, *filter(None, variables.values()))
    if any("\0" in text for text in texts):
        raise OSError(errno.EINVAL, "A command cannot hold a NUL character")
    if any("=" in name for name in variables):
        raise OSError(errno.EINVAL, "The name of a variable cannot hold an equals sign")


def _laid_over(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
