"""Remembers the real windows that servers have named when they refused a request."""

import time

import msgspec
from msgspec.structs import replace

from angelia.core.owners import Owner
from angelia.core.text import digest
from angelia.models.base import Endpoint
from angelia.store.base import Store
from angelia.store.changes import Put, Shelf

KEPT_SECONDS = 7 * 86_400  # a server may be given a larger one
SMALLEST = 1024

_SHELF = Shelf("angelia/windows")


class LearnedWindows:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[str, str, int], tuple[int, float]] = {}  # the window, and until when

    async def applied(self, endpoint: Endpoint) -> Endpoint:
        """Keyed by the stated window too, so that setting another one starts afresh."""
        key = (endpoint.base_url, endpoint.model, endpoint.window)
        if key not in self._known:
            stored = await self._store.record(_SHELF, digest(repr(key)))
            self._known[key] = msgspec.json.decode(stored, type=tuple[int, float]) if stored else (0, 0)
        window, until = self._known[key]
        return replace(endpoint, window=window) if until > time.time() else endpoint

    async def learn(self, endpoint: Endpoint, window: int) -> None:
        for key in self._known:
            if key[:2] == (endpoint.base_url, endpoint.model) and SMALLEST <= window < key[2]:
                self._known[key] = learned = (window, time.time() + KEPT_SECONDS)
                await self._store.commit(
                    Put(_SHELF, digest(repr(key)), msgspec.json.encode(learned), Owner())
                )
                return
