"""Where tools work: the environment for each workspace, its sandbox, and the bounds that policy judges by."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from angelia.core.effects import Effect, Read, Write, is_within, may_be_within
from angelia.core.errors import ConfigError
from angelia.core.owners import LEARNED, ConversationInfo, Owner
from angelia.core.profiles import PROFILES, root_of
from angelia.core.settings import Config, Level, Settings
from angelia.core.text import digest, suggestion
from angelia.core.variables import is_withheld
from angelia.environments.backends import Backend, Site, image_settings
from angelia.environments.base import Environment
from angelia.environments.local import LocalEnvironment
from angelia.environments.sandbox import Sandbox, find
from angelia.environments.sandbox.limits import Limits, shared_folders
from angelia.policy import rules
from angelia.policy.bounds import Bounds, Containment
from angelia.runtime.git_folders import GitFolders, git_folders
from angelia.sdk.work import Isolation

# Below the user's home. Not `.npmrc`, without which npm cannot find its registry.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".pypirc", ".pgpass"),
    *(".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud", ".config/gh", ".modal.toml"),
    *(".cargo/credentials.toml", ".cache/huggingface/token", ".local/share/keyrings", "Library/Keychains"),
    *(".hermes", ".codex/auth.json", ".claude/.credentials.json"),
)
SHOWN = (
    "SOUL.md",
    "skills",
    "scripts",
    "workflows",
)  # in the home; they can be read, and changed with approval


class Sites:
    def __init__(
        self,
        home: Path,
        settings: Settings,
        section: Config,
        variables: Mapping[str, str],
        backends: Mapping[str, Backend],
        never_open: Sequence[str],
    ) -> None:
        """`section` is the config's `terminal`, which a backend reads its own keys from."""
        self.name = settings.terminal.backend
        if self.name not in ("local", *backends):
            known = ["local", *backends]
            advice = f"{suggestion(self.name, known)} Use one of {', '.join(known)}."
            raise ConfigError(f"config.yaml: terminal.backend is {self.name!r}.{advice}")
        self.backend = backends.get(self.name)
        self.home = home
        self.settings = settings
        self._section = section
        self._variables = variables
        self._passed = {
            name: variables[name] for name in settings.terminal.env_passthrough if name in variables
        }
        self._opened: dict[str, Environment] = {}
        withheld = [name for name, value in os.environ.items() if is_withheld(name, value)]
        self.local = LocalEnvironment(never_open, withheld, self._passed)
        rules.from_settings(settings.approvals, "/")  # so that a bad one is reported at the start
        for path in (*settings.sandbox.hidden, *settings.sandbox.writable):
            if "\0" in path or ({*"*?"} & {*path}):
                raise ConfigError(
                    f"config.yaml: sandbox names {path!r}, but a sandbox knows no patterns. Name files or"
                    " folders there. A rule under approvals.deny can hold a pattern."
                )

    @property
    def shares_files(self) -> bool:
        """Whether the workspace is this machine's folder."""
        return self.backend is None or self.backend.shares_workspace

    @property
    def is_local(self) -> bool:
        return self.backend is None

    def environment(self, workspace: str, isolation: Isolation | None = None) -> Environment:
        if self.backend is None:
            return self.local
        if workspace not in self._opened:
            name = digest(f"{self.home} {workspace}")[:10]
            site = Site(
                name,
                Path(workspace),
                self.home / "scratch",
                self.home / "sites" / name,
                self._variables,
                self._passed,
                self.settings.sandbox.network,
            )
            section = self._section
            if isolation:  # its files must outlast a crash, until `clear` deletes them
                section = section | {"container_persistent": True}
                section |= image_settings(isolation.image) if isolation.image else {}
            self._opened[workspace] = self.backend.open(site, section)
        return self._opened[workspace]

    async def clear(self, workspace: str, *, for_good: bool) -> None:
        await self.local.end_leftovers(workspace)
        if environment := self._opened.pop(workspace, None):
            await (getattr(environment, "discard", environment.close) if for_good else environment.close)()

    async def close(self) -> None:
        for environment in (self.local, *self._opened.values()):
            await environment.close()

    @functools.cached_property
    def shared(self) -> tuple[str, ...]:
        return shared_folders(os.environ)


class Place:
    """One conversation's site. Nothing is looked up until a tool needs it."""

    def __init__(
        self,
        sites: Sites,
        info: ConversationInfo,
        yolo: bool,
        settings: Settings | None = None,
        isolation: Isolation | None = None,
    ) -> None:
        self._sites = sites
        self.isolation = isolation
        self._is_fenced = info.owner.person != Owner().person or info.group
        self._settings = settings or sites.settings
        if self._is_fenced:
            self._settings = with_nothing_opened(self._settings)
        self._info = info
        self._yolo = yolo
        self.made: set[str] = set()
        self.written: set[str] = set()  # by this turn's calls, as far as they show it

    @property
    def level(self) -> Level:
        return self._settings.approvals.level

    @functools.cached_property
    def bounds(self) -> Bounds:
        """With a sandbox taken for granted, as only commands need to know."""
        sites, home, user = self._sites, self._sites.home, os.path.realpath(os.path.expanduser("~"))
        backend, settings = sites.backend, self._settings
        roots = {root_of(home), Path(os.path.realpath(f"{user}/.angelia"))}
        # Each by name, so that none is opened by being taken for a workspace.
        homes = {each for root in roots for each in (root, root / PROFILES, *root.glob(f"{PROFILES}/*"))}
        homes |= set(map(Path, self.isolation.hidden if self.isolation else ()))
        private = [
            os.path.realpath(f"{user}/{name}") for name in CREDENTIALS if os.path.exists(f"{user}/{name}")
        ]
        containment: Containment = "sandbox"
        if backend:
            containment = (
                ("container" if backend.shares_workspace else "cloud") if backend.isolated else "host"
            )
        remote_folder = settings.terminal.cwd.rstrip("/") if settings.terminal.cwd.startswith("/") else ""
        shared = sites.shared if backend is None else ("/tmp",)
        if self._is_fenced:
            remote_folder, shared = "", tuple(each for each in shared if not may_be_within(each, user))
        return Bounds(
            workspace=self._info.workspace if sites.shares_files else remote_folder or None,
            user_home="/~" if backend else user,
            containment=containment,
            level=settings.approvals.level,
            rules=rules.from_settings(settings.approvals, self._info.workspace or self._info.folder),
            network=settings.sandbox.network,
            own=tuple(
                sorted({os.path.realpath(each) for each in homes if os.path.exists(each) or each in roots})
            ),
            shown=(str(home / "scratch" / self._info.id), *self._shown()),
            private=(*private, *self._resolved(settings.sandbox.hidden)),
            shared=shared,
            is_fenced=self._is_fenced,
            granted=self._resolved(settings.sandbox.writable),
            made=self.made,
        )

    def _shown(self) -> list[str]:
        """What was learned in the owner's private chats is shown in those alone."""
        if not (self._is_fenced or self.isolation):
            return [str(self._sites.home / name) for name in SHOWN]
        return [str(each) for each in self._sites.home.glob("skills/[!.]*") if each.name != LEARNED]

    @functools.cached_property
    def sandbox(self) -> Sandbox | str:
        """Or why there is none."""
        settings, workspace = self._settings.sandbox, self._info.workspace or "/\0"
        if not settings.enabled or self.bounds.level == "full":
            return "The settings switch it off."
        # Landlock can hide a path only by forbidding new files in the folders above it.
        hides_inside = any(is_within(path, workspace) and os.path.exists(path) for path in self.limits.hidden)
        if settings.mechanism == "auto" and hides_inside and not isinstance(found := find("bubblewrap"), str):
            return found
        return find(settings.mechanism)

    def begin_turn(self) -> None:
        """The user may since have put something of their own into what an earlier turn made."""
        self.written.clear()
        self.made -= {path for path in self.made if is_within(path, self._info.workspace or "/\0")}

    def bounds_for_commands(self) -> Bounds:
        unconfined = self._sites.is_local and isinstance(self.sandbox, str)
        return replace(self.bounds, containment="none") if unconfined else self.bounds

    @functools.cached_property
    def limits(self) -> Limits:
        bounds = self.bounds
        if bounds.level == "full":
            return Limits(
                writable=_plain(("/", bounds.workspace or "")), hidden=bounds.own, readable=bounds.shown
            )
        opened = [path for rule in bounds.rules.allow for path in (rule.read, rule.write) if path]
        private = [path for path in bounds.private if path not in opened]
        private += [bounds.user_home] * (self._is_fenced and bounds.user_home != "/")
        # With no workspace every change asks, and under --yolo a yes does not lift the sandbox.
        workspace = bounds.workspace or (self._info.folder if self._yolo else "")
        granted = (*bounds.granted, *(rule.write for rule in bounds.rules.allow))
        git = git_folders(workspace or None) or GitFolders(*[f"{workspace}/.git"] * 2)
        is_linked = git.own != git.common  # then a commit writes outside the workspace
        changeable = (workspace, *_not_below(bounds.own, (*granted, *[git.common] * is_linked)))
        links = (f"{workspace}/.git", f"{git.own}/commondir", f"{git.own}/gitdir") if is_linked else ()
        return Limits(
            writable=_plain((*bounds.shared, *(() if bounds.level == "read-only" else changeable))),
            read_only=_plain(
                (
                    *(f"{git.common}/{name}" for name in ("hooks", "config") if workspace),
                    *links,
                    *(rule.write for rule in bounds.rules.deny),
                    self._info.workspace or self._info.folder if bounds.level == "read-only" else "",
                )
            ),
            hidden=_plain((*bounds.own, *private, *(rule.read for rule in bounds.rules.deny))),
            readable=_plain((*bounds.shown, *_not_below(bounds.own, opened))),
            network=self._settings.sandbox.network and bounds.level != "read-only",
        )

    def env(self, opened: Sequence[Effect] = (), *, outside: bool = False) -> Environment:
        """Within the limits, but for the paths that a person has opened to one call."""
        if not self._sites.is_local:
            return self._sites.environment(self._info.workspace or self._info.folder, self.isolation)
        return self._view(opened, outside) if opened or outside else self._usual_view

    @functools.cached_property
    def _usual_view(self) -> Environment:
        return self._view((), outside=False)

    def _view(self, opened: Sequence[Effect], outside: bool) -> Environment:
        limits = self.limits
        if opened:
            written = tuple(each.path for each in opened if isinstance(each, Write))
            named = {each.path for each in opened if isinstance(each, Read | Write)}
            limits = replace(
                limits,
                writable=(*limits.writable, *written),
                read_only=tuple(path for path in limits.read_only if path not in written),
                hidden=tuple(path for path in limits.hidden if path not in named or path in self.bounds.own),
                readable=(*limits.readable, *named),
            )
        owner = self._info.workspace if self.isolation else None
        return self._sites.local.confined(limits, None if outside else self._lazy_sandbox, owner)

    def _lazy_sandbox(self) -> Sandbox | None:
        return None if isinstance(self.sandbox, str) else self.sandbox

    def _resolved(self, paths: list[str]) -> tuple[str, ...]:
        folder = self._info.workspace or self._info.folder
        return tuple(os.path.realpath(os.path.join(folder, os.path.expanduser(path))) for path in paths)


def at_most(settings: Settings, level: Level | None) -> Settings:
    strictest = min(settings.approvals.level, level or "full", key=("read-only", "default", "full").index)
    return replace(settings, approvals=replace(settings.approvals, level=strictest))


def with_nothing_opened(settings: Settings) -> Settings:
    """What the owner has opened for their own work stays shut. What they have shut stays so."""
    approvals = settings.approvals
    level = "default" if approvals.level == "full" else approvals.level
    return replace(
        settings,
        approvals=replace(approvals, level=level, allow=[]),
        sandbox=replace(settings.sandbox, writable=[]),
    )


def _not_below(homes: Sequence[str], paths: Sequence[str]) -> list[str]:
    """No setting opens Angelia's own keys."""
    return [path for path in paths if not any(may_be_within(path, home) for home in homes)]


def _plain(paths: Sequence[str]) -> tuple[str, ...]:
    """A sandbox knows no patterns."""
    return tuple(
        dict.fromkeys(path for path in paths if path and (os.path.lexists(path) or not {*"*?["} & {*path}))
    )
