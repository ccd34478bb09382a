"""Runs one command, and turns whatever stops it into a message and an exit code."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Sequence

from angelia.core.errors import AngeliaError, ConfigError
from angelia.doors.cli import exits
from angelia.doors.cli.arguments import Options, parse
from angelia.doors.cli.screen import tell, tolerate_any_text


def main(arguments: Sequence[str] | None = None) -> int:
    tolerate_any_text()
    exits.exit_on_signals()
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        return _load(options.command)(options)
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except AngeliaError as error:
        tell(str(error))
        return exits.USAGE if isinstance(error, ConfigError) else exits.FAILED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            tell(f"Stopped by an error of the system: {error}.")
        with contextlib.suppress(OSError):  # or the interpreter would fail to flush it again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exits.FAILED


def _load(command: str | None) -> Callable[[Options], int]:
    gc.disable()  # imports make many objects and no garbage
    try:
        if command == "sessions":
            from angelia.doors.cli.sessions import list_sessions

            return list_sessions
        if command == "insights":
            from angelia.doors.cli.insights import insights

            return insights
        from angelia.doors.cli.chat import chat

        return chat
    finally:
        gc.freeze()
        gc.enable()
