"""Pipes and pseudo-terminals, as commands and jobs both use them."""

import os
import shlex
import termios
from collections.abc import Callable

CHUNK = 65_536
END_OF_INPUT = b"\x04"  # Ctrl-D
_MOST_BUFFERED = 1 << 20  # the largest pipe that an ordinary process can ask for


def open_terminal(*, echo: bool) -> tuple[int, int]:
    """Our end of a new pseudo-terminal, and the program's."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 160))
    if not echo:
        modes = termios.tcgetattr(theirs)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
    return ours, theirs


def input_from_terminal(theirs: int) -> str:
    """A shell redirection. Opening it by name makes it the controlling terminal of a new session."""
    return f"<>{shlex.quote(os.ttyname(theirs))}"


def read(descriptor: int) -> bytes | None:
    """What is there now: None if nothing yet, and no bytes at the end."""
    try:
        return os.read(descriptor, CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # how a terminal or a socket tells that the other end is closed
        return b""


def drain(descriptor: int, sink: Callable[[bytes], None]) -> None:
    """Pass on what was written so far, without following a writer that never stops."""
    left = _MOST_BUFFERED
    while left > 0 and (data := read(descriptor)):
        sink(data)
        left -= len(data)
