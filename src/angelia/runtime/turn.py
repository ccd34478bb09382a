"""A conversation while this process holds its lease: the only way to write to its journal."""

import asyncio

from angelia.core.entries import Entry
from angelia.runtime.context import run_hook
from angelia.runtime.history import TurnState
from angelia.runtime.parts import Scene
from angelia.store.changes import Append, Change, Lease


class Turn:
    def __init__(self, scene: Scene, lease: Lease) -> None:
        self.scene = scene
        self.runtime = scene.runtime
        self.history = scene.history
        self._lease = lease
        self._writing = asyncio.Lock()

    @property
    def state(self) -> TurnState:
        assert self.history.turn is not None
        return self.history.turn

    async def commit(self, *writes: Entry | Change, synced: bool = True) -> None:
        """Append the entries and make the other changes, all in one transaction.

        The disk need not be waited for if a synced commit follows before anything depends on this one.
        """
        if not writes:
            return
        changes = [Append(self.scene.info.id, each) if isinstance(each, Entry) else each for each in writes]
        async with self._writing:
            try:
                appended = await self.runtime.store.commit(self._lease, *changes, synced=synced)
            except asyncio.CancelledError:
                await self.scene.catch_up()  # the commit may have gone through all the same
                raise
            self.scene.learn(appended)
        for entry in appended:
            for observer in self.runtime.registry.hooks.get(type(entry), ()):
                await self.commit(*(await run_hook(self.scene, observer, entry)).writes)
