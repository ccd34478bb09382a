"""Finds out how many tokens a server really takes."""

from typing import Any

from angelia.models.http import Http
from angelia.models.providers import Choice

OLLAMA_DEFAULT = 4096
LOAD_SECONDS = 600


async def loaded_by_ollama(http: Http, choice: Choice) -> int | None:
    """The size that the model is loaded with. Its metadata names a far larger one, which `/v1` never uses."""
    root = choice.base_url.removesuffix("/v1")

    async def loaded() -> int | None:
        running = await http.fetch(f"{root}/api/ps", choice.api_key)
        for model in _rows(running, "models"):
            if model.get("name") in (choice.model, f"{choice.model}:latest"):
                return _size(model.get("context_length")) or OLLAMA_DEFAULT
        return None

    if window := await loaded():
        return window
    # A request with no prompt only loads the model.
    await http.fetch(
        f"{root}/api/generate", choice.api_key, post={"model": choice.model}, seconds=LOAD_SECONDS
    )
    return await loaded()


async def served(http: Http, choice: Choice) -> int | None:
    """From the list of models, where most servers state it; else from llama.cpp's own page."""
    for model in _rows(await http.fetch(f"{choice.base_url}/models", choice.api_key), "data"):
        if model.get("id") == choice.model:
            for key in ("max_model_len", "context_length", "context_window"):
                if window := _size(model.get(key)):
                    return window
    match await http.fetch(f"{choice.base_url.removesuffix('/v1')}/props", choice.api_key):
        case {"default_generation_settings": {"n_ctx": window}}:
            return _size(window)
    return None


def _rows(body: Any, key: str) -> list[dict[str, Any]]:
    rows = body.get(key) if isinstance(body, dict) else None
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []


def _size(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None
