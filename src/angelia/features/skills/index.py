"""Finds the skills below a folder. What it has parsed is kept on disk, so a launch only compares stamps."""

import contextlib
import itertools
import math
import os
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from angelia.features.skills.format import parse, read_text, slug
from angelia.features.skills.matching import terms_of
from angelia.features.skills.stock import Skill, Source, Stock, stock_of
from angelia.sdk import digest, scan

FORMAT = 4  # raise it when the cache's records change, or `parse` or `terms_of` would give something else
MAX_DEPTH = 6
MAX_GLANCE = 256  # marks; a skill usually has two
SUPPORT = {"references", "templates", "scripts", "assets"}
SETTLING_SECONDS = 2  # a file system's clock can be so coarse that two changes leave one stamp

_Marks = dict[str, int]  # by the path from the root


class _Reading(Struct, frozen=True, array_like=True):
    stock: Stock
    marks: _Marks = {}  # of the folders, links and files that it rests on; none if one had not settled
    further_marks: bytes = b""  # those past a glance, packed


class Index:
    """The skills below one folder."""

    def __init__(self, root: str, source: Source, cache: Path | None = None, within: str = "") -> None:
        """within: no link is followed out of this folder, and the text is scanned."""
        self._root = root.rstrip("/")
        self._source = source
        self._within = within
        self._cache = cache and cache / digest(os.fsencode(f"{source} {root} {within}"))
        self._last: _Reading | None = None
        self._is_whole = True  # the latest walk could read all that it met
        self._checked = 0.0  # when every mark was last compared

    def look_further(self, since: float) -> None:
        """Compare what a glance leaves out, unless that was done after `since`."""
        if self._last and self._last.further_marks and self._checked <= since:
            self.read(since)

    def read(self, since: float = math.inf) -> Stock:
        """The very same object, for as long as nothing has changed.

        If every mark has been compared after `since`, by the monotonic clock, a glance will do.
        """
        last = self._last = self._last or self._load()
        marks = last.marks
        if self._checked <= since and last.further_marks:
            self._checked = time.monotonic()
            marks = marks | msgspec.msgpack.decode(last.further_marks, type=_Marks)
        if not marks or any(_mark(status) != marks[path] for path, status in self._statuses(marks)):
            self._last = self._read_afresh(last.stock)
            if self._last != last:
                self._save(self._last)
        return self._last.stock

    def _read_afresh(self, old: Stock) -> _Reading:
        known = {each.path: each for each in map(old.skill, old.packed)}
        settled, found, met = time.time() - SETTLING_SECONDS, [], [f"{self._root}/."]
        self._is_whole, self._checked = True, time.monotonic()
        for entry in self._walk(self._root, 0, set(), met) if self._may_follow(self._root) else ():
            met.append(entry.path)
            try:
                found.append(self._skill(entry, known.get(entry.path)))
            except OSError:
                self._is_whole = False
        skills = self._named(found)
        stock = old if skills == list(known.values()) else stock_of(skills)
        if not self._is_whole:  # the cause may pass, and leave every stamp as it is
            return _Reading(stock)
        statuses = dict(self._statuses(map(self._from_root, met)))
        if any(each and each.st_ctime > settled for each in statuses.values()):
            return _Reading(stock)
        marks = [(path, _mark(statuses[path])) for path in self._likeliest_first(statuses, found)]
        if self._within or len(marks) <= MAX_GLANCE:  # a project's text is always scanned before its use
            return _Reading(stock, dict(marks))
        return _Reading(stock, dict(marks[:MAX_GLANCE]), msgspec.msgpack.encode(dict(marks[MAX_GLANCE:])))

    def _likeliest_first(self, statuses: dict[str, os.stat_result | None], found: list[Skill]) -> list[str]:
        """The categories, a few folders where a skill may be coming, and the skills that changed last."""
        files = {self._from_root(each.path) for each in found}
        own = files | {*map(os.path.dirname, files)}
        above = {*(each for path in files for each in itertools.accumulate(path.split("/"), "{}/{}".format))}
        newest = sorted(statuses, key=lambda path: -status.st_ctime if (status := statuses[path]) else 0)
        categories = [path for path in newest if path in above and path not in own]
        others = [path for path in newest if path not in above]
        skills = [path for path in newest if path in own]
        return list(dict.fromkeys([".", *categories, *others[: MAX_GLANCE // 8], *skills, *others]))

    def _statuses(self, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result | None]]:
        """Taking these is cheaper than a walk, since no folder is listed."""
        for path in paths:
            try:
                yield path, os.stat(f"{self._root}/{path}")
            except OSError:  # as for a link that leads nowhere yet
                yield path, None

    def _skill(self, entry: os.DirEntry[str], old: Skill | None) -> Skill:
        status = entry.stat()
        stamp = _mark(status)
        if old and old.stamp == stamp:
            return replace(old, name=old.front.name)
        text = read_text(entry.path)
        front = parse(text, os.path.basename(os.path.dirname(entry.path)))
        return Skill(
            front.name,
            os.fsencode(entry.path),
            os.path.dirname(os.path.dirname(self._from_root(entry.path))),
            self._source,
            front,
            terms_of(front),
            stamp,
            added=old.added if old else status.st_ctime,
            signs=tuple(scan(text)) if self._within else (),
        )

    def _named(self, found: list[Skill]) -> list[Skill]:
        """Of two with one name, the one whose folder has that name keeps it. The other goes by its folder."""
        skills: dict[str, Skill] = {}
        others: list[tuple[str, Skill]] = []
        for skill in found:
            folder = os.path.basename(os.path.dirname(self._from_root(skill.path)))
            if folder == skill.name:
                skills.setdefault(folder, skill)
            elif folder or self._source != "user":  # a stray file there would make all others its support
                others.append((slug(folder), skill))
        for folder, skill in others:
            name = folder if folder and skill.name in skills else skill.name
            skills.setdefault(name, replace(skill, name=name))
        return list(skills.values())

    def _walk(
        self, folder: str, depth: int, followed: set[int], met: list[str]
    ) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            self._is_whole = False
            return
        own, inner = None, []
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.name[0] == "." or entry.name == "node_modules" or not entry.name.isprintable():
                    continue
                if entry.is_symlink():
                    met.append(entry.path)
                    loops = f"{os.path.realpath(folder)}/".startswith(
                        os.path.join(os.path.realpath(entry), "")
                    )
                    if loops or entry.inode() in followed or not self._may_follow(entry.path):
                        continue
                    followed.add(entry.inode())
                if entry.is_dir():
                    inner.append(entry)
                elif own is None and entry.name.lower() == "skill.md" and entry.is_file():
                    own = entry
        if own:
            yield own
        for entry in inner if depth < MAX_DEPTH else ():
            if not (own and entry.name in SUPPORT):
                met.append(entry.path)
                yield from self._walk(entry.path, depth + 1, followed, met)

    def _may_follow(self, path: str) -> bool:
        """A cloned repository could link a skill to a private file, and so have it sent off."""
        return not self._within or os.path.realpath(path).startswith(self._within + "/")

    def _from_root(self, path: str) -> str:
        return path[len(self._root) + 1 :]

    def _load(self) -> _Reading:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            data = memoryview(self._cache.read_bytes() if self._cache else b"")
            if data[:4] == _checksum(data[4:]):
                return msgspec.msgpack.decode(data[4:], type=_Reading)
        return _Reading(stock_of([]))

    def _save(self, reading: _Reading) -> None:
        """In place: a reader that meets half of it parses the skills itself."""
        with contextlib.suppress(OSError):
            if self._cache:
                self._cache.parent.mkdir(parents=True, exist_ok=True)
                data = msgspec.msgpack.encode(reading)
                self._cache.write_bytes(_checksum(data) + data)
                for earlier in self._cache.parent.glob(
                    "[0-9a-f]*.json"
                ):  # it may hold an erased skill's words
                    earlier.unlink()


def _mark(status: os.stat_result | None) -> int:
    return hash((status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_size)) if status else 0


def _checksum(data: bytes | memoryview) -> bytes:
    """Damage must show at the load, though most of the cache is unpacked later or never."""
    return zlib.crc32(data, FORMAT).to_bytes(4)
