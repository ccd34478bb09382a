"""A home's settings and plugins, read and checked: all that comes before a model or a store."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from angelia.app import config as configuration
from angelia.app import plugins as loading
from angelia.app.home import DATABASE, cache_folder, open_store, opened_store
from angelia.app.plugin_sources import Register
from angelia.core.dates import time_zone
from angelia.core.errors import ConfigError
from angelia.core.profiles import root_of
from angelia.core.settings import Config, ModelSettings, Rule, Settings, read_section
from angelia.models.credentials.vault import Vault
from angelia.models.embedded import Consent
from angelia.models.roster import Roster
from angelia.models.served import Surroundings
from angelia.network.base import Network
from angelia.runtime.audit import Notary
from angelia.runtime.feed import Feed
from angelia.runtime.machines import Fleet
from angelia.runtime.message_search import MessageSearch
from angelia.runtime.notebook import StoredNotebook
from angelia.runtime.parts import RootStore, Runtime
from angelia.runtime.registry import Registry
from angelia.runtime.secrets import Secrets
from angelia.runtime.sites import Sites
from angelia.sdk.plugin import Plugin
from angelia.store.base import Store
from angelia.store.sqlite import SqliteStore


class Setup(Struct, frozen=True):
    home: Path
    variables: dict[str, str]
    config: Config
    settings: Settings
    registry: Registry
    warnings: list[str]

    def roster(self, store: Store, secrets: Secrets, consent: Consent | None = None) -> Roster:
        vault = Vault(self.home)
        secrets.add_configured(self.config)
        for each in vault.read():
            for secret in (each.secret, each.refresh_token):
                secrets.add(f"{each.provider} {each.label}", secret)
        around = Surroundings(
            variables=self.variables,
            vault=vault,
            notebook=StoredNotebook(store),
            blobs=store.blob,
            reveal=secrets.add,
            hosts=self.settings.provider_routing,
        )
        return Roster(self.settings, self.registry.providers, around, cache_folder(self.variables), consent)

    def sites(self) -> Sites:
        database = [str(self.home / DATABASE) + side for side in ("", "-wal", "-shm")]
        section = self.config.get("terminal") or {}
        return Sites(self.home, self.settings, section, self.variables, self.registry.backends, database)

    def runtime(
        self,
        store: Store,
        models: Roster,
        secrets: Secrets,
        clock: Callable[[], datetime] | None = None,
        *,
        safe_mode: bool = False,
    ) -> Runtime:
        zone, cache = time_zone(self.settings.timezone), cache_folder(self.variables)
        root, feed = root_of(self.home), Feed(store)
        denied = [rule for rule in self.settings.approvals.deny if isinstance(rule, Rule)]
        return Runtime(
            home=self.home,
            settings=self.settings,
            store=store,
            feed=feed,
            fleet=self._fleet(store, feed) if self.settings.fleet.enabled else None,
            models=models,
            sites=self.sites(),
            network=Network(
                self.settings.security.allow_private_urls, [rule.site for rule in denied if rule.site]
            ),
            notary=Notary(self.home, store),
            registry=self.registry,
            secrets=secrets,
            clock=clock or (lambda: datetime.now(UTC).astimezone(zone)),
            notebook=StoredNotebook(store),
            message_search=MessageSearch(store, self.settings.recall, cache, self.variables),
            root_store=RootStore(store, None if root == self.home else functools.partial(open_store, root)),
            safe_mode=safe_mode,
        )

    def _fleet(self, store: Store, feed: Feed) -> Fleet:
        if isinstance(store, SqliteStore):
            raise ConfigError(
                "A fleet needs PostgreSQL. Run `angelia store migrate`, or set fleet.enabled to false."
            )
        from angelia.store.postgres import PostgresStore
        from angelia.store.postgres.channel import Channel

        assert isinstance(store, PostgresStore)
        news, calls = (Channel(store.url, f"{store.schema} {name}") for name in ("news", "calls"))
        return Fleet(store, feed, self.variables, [str(self.home), *self.settings.fleet.shared], news, calls)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[Roster, StoredNotebook]]:
        """For commands about models, which must work while no model does."""
        async with opened_store(self.home) as store, contextlib.AsyncExitStack() as closing:
            roster = self.roster(store, Secrets(self.variables))
            closing.push_async_callback(roster.close)
            yield roster, StoredNotebook(store)


def load(home: Path, overrides: Config, plugins: Mapping[str, Register], *, safe_mode: bool = False) -> Setup:
    config, variables = _read(home, overrides)
    return assemble(home, variables, config, plugins, safe_mode=safe_mode, overrides=overrides)


def assemble(
    home: Path,
    variables: dict[str, str],
    config: Config,
    plugins: Mapping[str, Register],
    *,
    safe_mode: bool = False,
    overrides: Config | None = None,
) -> Setup:
    settings = _with_subagents_server(read_section(config, Settings), config.get("delegation"))
    loader = new_loader(home, variables, config, settings, safe_mode=safe_mode, overrides=overrides)
    if not safe_mode:
        loader.load_enabled()
        loader.load_given(plugins)
    registry, warnings = loader.registry(), list(loader.problems.values())
    warnings += [text for added in loader.loaded.values() for text in added.warnings]
    if not safe_mode:
        off = (*loading.OFF_BY_DEFAULT, *settings.plugins.disabled)
        # A plugin that is off may keep its section, and the gateway checks a platform's.
        resting = dict.fromkeys((*off, *registry.platforms), object)
        declared = loading.without_sections(config, loader.foreign)
        warnings += configuration.unknown_keys(declared, resting | registry.settings)
        warnings += loading.unknown_names(registry, settings, home)
    return Setup(home, variables, config, settings, registry, warnings)


def new_loader(
    home: Path,
    variables: dict[str, str],
    config: Config,
    settings: Settings,
    *,
    safe_mode: bool = False,
    overrides: Config | None = None,
) -> loading.Loader:
    """With the bundled plugins loaded."""
    save, read = functools.partial(_save_setting, home), functools.partial(_read, home, overrides or {})
    make = functools.partial(
        Plugin, config=config, home=home, variables=variables, safe_mode=safe_mode, save=save, read=read
    )
    loader = loading.Loader(make, settings.plugins, home)
    loader.load_bundled(safe_mode=safe_mode)
    return loader


def _read(home: Path, overrides: Config) -> tuple[Config, dict[str, str]]:
    variables = configuration.read_variables(home, os.environ)
    return configuration.merged(configuration.read_config(home, variables), overrides), variables


def _save_setting(home: Path, key: Sequence[str], value: object) -> bool:
    from angelia.app import config_edits

    return config_edits.change(home, key, value)


def _with_subagents_server(settings: Settings, section: object) -> Settings:
    """A server or key under `delegation` makes a model of its own, as it does under `auxiliary`."""
    if not (isinstance(section, dict) and (section.get("base_url") or section.get("api_key"))):
        return settings
    named = {key: section[key] for key in ("provider", "model", "base_url", "api_key") if section.get(key)}
    own = read_section(named, ModelSettings, "delegation")
    return replace(settings, auxiliary={"delegation": own, **settings.auxiliary})
