"""Every skill that a conversation can reach. Of two with one name, the nearer wins."""

import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from angelia.features.skills import lenient_yaml
from angelia.features.skills.format import parse, read_text, slug, strings, text_of
from angelia.features.skills.index import Index
from angelia.features.skills.matching import ENOUGH, terms_of
from angelia.features.skills.settings import SkillSettings
from angelia.features.skills.stock import Selection, Skill, Source, Stock, stock_of
from angelia.sdk import Context, SkillFolder, ToolError, one_line, suggestion

BUNDLED = Path(__file__).parent / "bundled"
OPTIONAL = Path(__file__).parent / "optional"
PROJECT_FOLDERS = (".agents/skills", ".angelia/skills", ".claude/skills")
LEARNED = "learned"
FRESH_SECONDS = 1.0  # so that the start of a turn goes through the folders only once
FURTHER_SECONDS = 5.0  # so that turns in quick succession do not each go through a large library


class Bundle(Struct, frozen=True):
    name: str
    description: str
    skills: tuple[str, ...]
    instruction: str
    problems: list[str]


class Library:
    def __init__(self, home: Path, settings: SkillSettings, *, projects: bool = True) -> None:
        self.home = home
        self.settings = settings
        self.folder = home / "skills"
        self._projects = projects
        self._indexes: dict[tuple[str, Source, str], Index] = {}
        self._latest: dict[str, tuple[float, Selection]] = {}  # by workspace
        self._doubted = -math.inf  # what was compared before this is to be compared again

    def refresh(self) -> None:
        """Have the next use look at every skill again."""
        self._doubted = time.monotonic()
        self.glance()

    def glance(self) -> None:
        """Have the next use look where a change is likely, which in most homes is everywhere."""
        self._latest.clear()

    def look_further(self) -> None:
        """At what a glance leaves out. This is for when nobody waits."""
        for index in self._indexes.values():
            index.look_further(time.monotonic() - FURTHER_SECONDS)

    async def all(self, ctx: Context) -> Selection:
        workspace = (self._projects and ctx.conversation.workspace) or ""
        if workspace not in self._latest or time.monotonic() - self._latest[workspace][0] > FRESH_SECONDS:
            found = Selection.of(*self._stocks(workspace, ctx.services(SkillFolder)))
            self._latest[workspace] = (time.monotonic(), found)
        skills = self._latest[workspace][1]
        for key, text in ctx.wording.items():
            if (name := key.removeprefix("skill.")) != key:
                old, skills = skills.get(name), skills.without([name])
                if text:
                    skills = skills.under(stock_of([self._reworded(name, text, old)]))
        return skills

    async def visible(self, ctx: Context) -> Selection:
        """Conditions aside, but without what was learned in private, unless the owner is alone here."""
        skills = await self.all(ctx)
        if ctx.is_owner and not (ctx.conversation.group or ctx.is_isolated):
            return skills
        return skills.without_kinds(lambda each: (each.source, each.top_group) == ("user", LEARNED))

    async def available(self, ctx: Context) -> Selection:
        return (await self.visible(ctx)).without(self._disabled(ctx)).without_kinds(_unmet_in(ctx))

    def obstacles(self, ctx: Context, skills: Iterable[Skill]) -> dict[str, str]:
        """Why each of those that cannot be used here cannot."""
        unmet, found = _unmet_in(ctx), dict.fromkeys(self._disabled(ctx), "is disabled in config.yaml")
        return found | {each.name: why for each in skills if (why := unmet(each))}

    async def find(self, ctx: Context, name: str) -> Skill:
        wanted = slug(name.strip("/ ").rpartition("/")[2])  # models put the category in front
        known = (await self.all(ctx)).get(wanted)
        if not (known and (known.stand_in or os.path.exists(known.path))):
            self.refresh()  # it may have been written or removed since
        skills = await self.visible(ctx)
        if wanted not in skills and name in ctx.tools:  # small models mix the two up
            raise ToolError(f"{name} is a tool, not a skill. Call {name} itself.")
        if wanted not in skills:
            advice = (
                suggestion(wanted, list(await self.available(ctx))) or " List the skills for their names."
            )
            raise ToolError(f"There is no skill {one_line(name)!r}.{advice}")
        if obstacle := self.obstacles(ctx, [skills[wanted]]).get(wanted):
            raise ToolError(f"The skill {wanted} {obstacle}, so it cannot be used here.")
        return skills[wanted]

    async def scored(self, ctx: Context, text: str, files: Sequence[str] = ()) -> list[tuple[Skill, float]]:
        """Those that the text, or the files in use, clearly call for. The best is first."""
        skills = (await self.available(ctx)).without_kinds(lambda each: each.front.manual)
        return [
            (skills[name], score) for name, score in skills.ranked(text, files).items() if score >= ENOUGH
        ]

    def bundles(self) -> dict[str, Bundle]:
        found = []
        for path in sorted((self.home / "skill-bundles").glob("*.y*ml")):
            with contextlib.suppress(OSError):
                found += [_bundle(path)] if path.is_file() else []
        return {each.name: each for each in found if each.name}

    def _disabled(self, ctx: Context) -> Iterable[str]:
        door, by_door = ctx.conversation.door, self.settings.platform_disabled
        here = [*by_door.get(door, ()), *(by_door.get("cli", ()) if door == "terminal" else ())]
        return map(slug, [*self.settings.disabled, *here])

    def _stocks(self, workspace: str, of_plugins: list[SkillFolder]) -> Iterator[Stock]:
        """The nearest is first."""
        roots: dict[Source, list[str]] = {
            "project": [f"{workspace}/{each}" for each in PROJECT_FOLDERS if workspace],
            "user": [str(self.folder)],
            "external": [str(self.home / os.path.expanduser(each)) for each in self.settings.external_dirs],
            "plugin": [each.path for each in of_plugins],
        }
        names = {each.path: slug(each.name) for each in of_plugins if each.name}
        for source, folders in roots.items():
            for root in filter(os.path.isdir, folders):
                key = (root, source, workspace if source == "project" else "")
                if key not in self._indexes:
                    self._indexes[key] = Index(root, source, self.home / "cache/skills", key[2])
                stock = self._indexes[key].read(self._doubted)
                if source == "plugin" and (name := names.get(root)):
                    own = (each for each in Selection.of(stock).values() if each.folder == Path(root))
                    stock = stock_of(replace(each, name=name) for each in own)
                yield stock
        yield self._bundled

    @functools.cached_property
    def _bundled(self) -> Stock:
        """They are a part of the program, so they are read once."""
        return Index(str(BUNDLED), "bundled", self.home / "cache/skills").read()

    def _reworded(self, name: str, text: str, old: Skill | None) -> Skill:
        front = replace(parse(text, name), name=name)
        terms = terms_of(front)
        old = old or Skill(name, os.fsencode(self.folder / name / "SKILL.md"), "", "user", front, terms)
        return replace(old, front=front, terms=terms, stand_in=text)


def _unmet_in(ctx: Context) -> Callable[[Skill], str]:
    """Gives the condition of a skill that this conversation does not meet, if there is one."""
    tools, toolsets = set(ctx.tools), set(ctx.toolsets)

    def unmet(skill: Skill) -> str:
        front = skill.front
        if front.platforms and sys.platform not in front.platforms:
            return "is for another system"
        if not (tools.issuperset(front.requires_tools) and toolsets.issuperset(front.requires_toolsets)):
            return f"needs the tools {', '.join(front.requires_tools + front.requires_toolsets)}"
        if not (
            tools.isdisjoint(front.fallback_for_tools) and toolsets.isdisjoint(front.fallback_for_toolsets)
        ):
            return "stands in for tools that are here"
        return ""

    return unmet


def _bundle(path: Path) -> Bundle:
    values, problems = lenient_yaml.read(read_text(path))
    skills, instruction = tuple(map(slug, strings(values.get("skills")))), values.get("instruction")
    return Bundle(
        slug(text_of(values.get("name"))) or slug(path.stem),
        text_of(values.get("description")),
        skills,
        instruction.strip() if isinstance(instruction, str) else "",
        problems + ([] if skills else ["It names no skills. Add `skills: [one, another]`."]),
    )
