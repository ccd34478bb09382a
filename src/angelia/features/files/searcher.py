"""Lists and searches files in a child process: with ripgrep, or else with find and grep."""

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from angelia.features.files.globs import Glob
from angelia.sdk import Environment, ToolError

TIMEOUT = 30
MAX_LISTED = 200_000
SKIPPED = (
    *(".git", ".hg", ".svn"),
    *("node_modules", ".venv", "venv", "site-packages", "vendor"),
    *("__pycache__", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
)

_MAX_RECORD = 8192  # bytes: a path and the start of a line
_MAX_ARGUMENTS = 60_000  # characters
_NOT_INSTALLED = 127
_RIPGREP = (
    *("rg", "--no-config", "--no-messages", "--no-ignore-dot", "--hidden", "--sort=path", "--null"),
    *(f"--glob=!{name}/" for name in SKIPPED),
    "--glob=!.git",  # a file, in a worktree
)
_GREP_CLASSES = {r"\d": "0-9", r"\s": "[:space:]", r"\w": "[:alnum:]_"}
_GREP_SPELLINGS = {r"\d": "[0-9]", r"\D": "[^0-9]", r"\t": "\t", "(?:": "(", "*?": "*", "+?": "+"}


class BadPatternError(Exception):
    pass


class EnoughError(Exception):
    """Raised by a receiver to end the search, and with it the program."""


class Query(Struct, frozen=True):
    pattern: str
    literal: bool = False
    ignore_case: bool = False
    context: int = 0
    first_only: bool = False  # one match for each file is enough


class Line(Struct, frozen=True):
    path: str
    number: int
    text: str
    matched: bool  # or else it is context


class Searcher:
    """One search of a folder or a file. Paths are relative to `folder`, and come in sorted order."""

    def __init__(self, env: Environment, folder: str, only_file: str, file_glob: str) -> None:
        self._folder = folder
        self.incomplete = ""  # why, if it is
        self._env = env
        self._root = f"./{only_file}"
        self._file_glob = "" if only_file else file_glob
        self._glob = Glob(self._file_glob or "*")
        self._deadline = time.monotonic() + TIMEOUT
        self._listed = [only_file] if only_file else None
        self._has_ripgrep = True

    async def names(self, receive: Callable[[str], None]) -> None:
        def take(record: bytes) -> None:
            if self._glob.matches(path := _path(record)):
                receive(path)

        if not await self._ripgrep(["--files"], b"\0", take):
            for path in await self._files():
                receive(path)

    async def lines(self, query: Query, receive: Callable[[Line], None]) -> None:
        def take(record: bytes) -> None:
            found = re.match(rb"(?s)(\./[^\0]+)\0(\d+)([:-])(.*)", record)
            if found and self._glob.matches(path := _path(found[1])):
                receive(Line(path, int(found[2]), _text(found[4]), found[3] == b":"))

        options = ["-n", "-H", "--color=never"]
        options += ["-i"] if query.ignore_case else []
        options += ["-C", str(query.context)] if query.context else []
        options += ["-m", "1"] if query.first_only else []
        own = ["--no-heading", "--line-buffered", "--crlf", "--max-columns=1000", "--max-columns-preview"]
        own += ["-F"] if query.literal else []
        if await self._ripgrep([*own, *options, "-e", query.pattern], b"\n", take):
            return
        pattern = ["-F", "-e", query.pattern] if query.literal else ["-E", "-e", _for_grep(query.pattern)]
        # In a UTF-8 locale, grep takes a Latin-1 file for binary.
        locale = "C" if query.pattern.isascii() else "C.UTF-8"
        for batch in _batches(await self._files()):
            argv = ["grep", "-s", "-I", "--null", *options, *pattern, "--", *batch]
            if not await self._run(argv, b"\n", take, locale):
                raise ToolError("Searching needs ripgrep or grep, and neither is installed.")
            if time.monotonic() > self._deadline and self.incomplete:
                break

    async def _ripgrep(self, options: list[str], separator: bytes, take: Callable[[bytes], None]) -> bool:
        """Returns whether it is installed."""
        name = posixpath.basename(self._file_glob)
        if re.fullmatch(r"[\w.*-]+", name) and "**" not in name:
            # Only to save work. Unlike --glob, a type does not bring back ignored files.
            options = [f"--type-add=wanted:{name}", "--type=wanted", *options]
        if self._has_ripgrep:
            self._has_ripgrep = await self._run([*_RIPGREP, *options, "--", self._root], separator, take)
        return self._has_ripgrep

    async def _files(self) -> list[str]:
        """The files that ripgrep would search, in its order."""
        if self._listed is not None:
            return self._listed
        ignored: set[str] = set()
        listed: list[str] = []

        def take(record: bytes) -> None:
            path = _path(record)
            folders = (path[: slash.end()] for slash in re.finditer("/", path))
            if path not in ignored and ignored.isdisjoint(folders) and self._glob.matches(path):
                listed.append(path)
            if len(listed) >= MAX_LISTED:
                raise EnoughError

        # A repository's own settings may name a monitor program, which a search must not start.
        git = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zoi", "--exclude-standard", "--directory"]
        await self._run(git, b"\0", lambda record: ignored.add(os.fsdecode(record)))
        skipped = [word for name in SKIPPED for word in ("-o", "-path", f"*/{name}")][1:]
        find = ["find", ".", "-type", "d", "(", *skipped, ")", "-prune", "-o", "-type", "f"]
        try:
            if not await self._run([*find, "!", "-name", ".git", "-print0"], b"\0", take):
                raise ToolError("Searching needs ripgrep or find, and neither is installed.")
        except EnoughError:
            self.incomplete = f"Only {MAX_LISTED:,} files were searched."
        self._listed = sorted(listed, key=lambda path: os.fsencode(path).split(b"/"))
        return self._listed

    async def _run(
        self, argv: Sequence[str], separator: bytes, take: Callable[[bytes], None], locale: str = "C"
    ) -> bool:
        """Hand each record of the output to `take`. Returns whether the program is installed."""
        unfinished, errors = b"", b""

        def on_output(data: bytes) -> None:
            nonlocal unfinished
            *records, rest = (unfinished + data).split(separator)
            unfinished = rest[:_MAX_RECORD]
            for record in records:
                take(record[:_MAX_RECORD])

        def on_errors(data: bytes) -> None:
            nonlocal errors
            errors = (errors + data)[:_MAX_RECORD]

        ended = await self._env.run(
            argv,
            folder=self._folder,
            output=on_output,
            errors=on_errors,
            variables={"LC_ALL": locale, "GREP_OPTIONS": None},
            timeout=max(self._deadline - time.monotonic(), 0.001),
        )
        if ended.timed_out:
            self.incomplete = f"The search was stopped after {TIMEOUT} seconds."
        elif ended.code > 128:
            self.incomplete = f"{argv[0]} was killed before it finished."
        elif ended.code == 2 and errors and "-e" in argv:
            raise BadPatternError(_text(errors).strip())
        return ended.code != _NOT_INSTALLED


def _path(record: bytes) -> str:
    return os.fsdecode(record).removeprefix("./")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").removesuffix("\r")


def _batches(paths: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for path in paths:
        batch.append(f"./{path}")
        size += len(batch[-1]) + 1
        if size > _MAX_ARGUMENTS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _for_grep(pattern: str) -> str:
    """The common parts of ripgrep's syntax, as both GNU and BSD grep spell them."""

    def respell(found: re.Match[str]) -> str:
        token = found[0]
        if token == "(?":
            raise BadPatternError("grep has no (?...) groups")
        if token == "$":
            return "\r?$"
        if not token.startswith("["):
            return _GREP_SPELLINGS.get(token, token)
        # Inside brackets grep has no escapes: "]" must come first, and "-" last.
        negation, members = found[1], re.findall(r"\\.|.", found[2])
        first, last = "]" if r"\]" in members else "", "-" if r"\-" in members else ""
        middle = [
            _GREP_CLASSES.get(each) or _GREP_SPELLINGS.get(each) or each[-1]
            for each in members
            if each not in (r"\]", r"\-")
        ]
        return f"[{negation}{first}{''.join(middle)}{last}]"

    return re.sub(r"\\.|\[(\^?)((?:\[:\w+:\]|\\.|[^\]\\])+)\]|\(\?:?|[*+]\?|\$", respell, pattern)
