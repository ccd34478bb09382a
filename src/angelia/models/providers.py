"""Providers are rows of data. This picks the one that the user set up."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from angelia.core.errors import ConfigError
from angelia.core.settings import ModelSettings
from angelia.core.text import suggestion

LOCAL = "local"


class Provider(Struct, frozen=True):
    name: str
    base_url: str = ""
    variable: str = ""  # the stem of NAME_API_KEY and NAME_BASE_URL
    default_model: str = ""
    output_limit_field: str = "max_tokens"
    ollama_api: bool = False


PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER", "openrouter/auto"),
        Provider("openai", "https://api.openai.com/v1", "OPENAI", "gpt-5-mini", "max_completion_tokens"),
        Provider("ollama", "http://localhost:11434/v1", ollama_api=True),
        Provider("custom"),
    )
}


class Choice(Struct, frozen=True):
    """A served model. Its window is not known yet."""

    provider: Provider
    model: str
    base_url: str
    api_key: str


def choose(settings: ModelSettings, variables: Mapping[str, str]) -> Choice | None:
    """None means the embedded model. A configured server comes first, then a key that is set."""
    provider = _provider(settings, variables)
    if provider is None:
        return None
    own_url = variables.get(f"{provider.variable}_BASE_URL") or provider.base_url
    base_url = _checked_url(settings.base_url or own_url)
    # A key from the environment is for its provider's address, and goes to no other.
    at_home = urlsplit(base_url)[:2] == urlsplit(own_url)[:2]
    api_key = (
        settings.api_key or (variables.get(f"{provider.variable}_API_KEY", "") if at_home else "")
    ).strip()
    if provider.variable and not api_key and base_url == provider.base_url:
        raise ConfigError(f"{provider.name} needs a key. Set {provider.variable}_API_KEY, or model.api_key.")
    if api_key.startswith("${"):
        raise ConfigError(f"model.api_key is {api_key}, but that variable is not set. Set it in .env.")
    if not api_key.isascii() or not api_key.isprintable():
        raise ConfigError("The API key holds a line break or a character that no key has. Paste it again.")
    model = settings.default or (provider.default_model if base_url == provider.base_url else "")
    if "${" in model:
        raise ConfigError(f"model.default is {model}, but that variable is not set. Set it in .env.")
    if not model:
        raise ConfigError("No model is named. Set model.default in config.yaml, or pass --model.")
    return Choice(provider, model, base_url, api_key)


def is_nearby(base_url: str) -> bool:
    """Whether an address is on this machine or the user's own network."""
    host = urlsplit(base_url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".local", ".lan", ".internal", ".localhost"))


def _provider(settings: ModelSettings, variables: Mapping[str, str]) -> Provider | None:
    name = settings.provider.strip().lower()
    if name == LOCAL or (name == "auto" and not settings.base_url and settings.default.endswith(".gguf")):
        return None
    if name in PROVIDERS and name != "custom":
        return PROVIDERS[name]
    if name not in ("auto", "", "custom"):
        known = [*PROVIDERS, LOCAL]
        raise ConfigError(
            f"There is no provider {settings.provider!r}.{suggestion(name, known)}"
            f" Use one of {', '.join(known)}; custom reaches any OpenAI-compatible server."
        )
    if settings.base_url or name == "custom":
        return _by_address(_checked_url(settings.base_url))
    for provider in PROVIDERS.values():
        if provider.variable and any(
            variables.get(f"{provider.variable}_{end}") for end in ("API_KEY", "BASE_URL")
        ):
            return provider
    return None


def _by_address(base_url: str) -> Provider:
    address = urlsplit(base_url)
    for provider in PROVIDERS.values():
        own = urlsplit(provider.base_url)
        if own.netloc == address.netloc or (own.port and own.port == address.port):
            return provider
    return PROVIDERS["custom"]


def _checked_url(base_url: str) -> str:
    url = base_url.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")  # refuses empty and overlong labels, as a look-up would
        if (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and url.isprintable()
            and parts.netloc.isascii()
        ):
            return url
    except ValueError:
        pass
    raise ConfigError(
        f"model.base_url must be an address such as http://localhost:8080/v1, not {base_url!r}."
    )
