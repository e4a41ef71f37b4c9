"""Letting go of idle conversations, and of the host itself once it holds none."""

import time
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from kernel_ext.host.conversations.index import Conversations
from kernel_ext.settings.core import Host
from kernel_ext.values.errors import AgentError


class Sweep:
    """A service that retires idle conversations, erases expired ones, and runs the upkeep."""

    def __init__(
        self,
        conversations: Conversations,
        settings: Host,
        on_empty: Callable[[], None],  # called after each round that leaves none in memory
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings = settings
        self._conversations = conversations
        self._on_empty = on_empty
        self._clock = clock
        self._rest = anyio.CancelScope()

    async def start(self, group: TaskGroup) -> None:
        group.start_soon(self._repeat)
        group.start_soon(self._conversations.upkeep.run)

    async def stop(self) -> None:
        pass

    def configure(self, settings: Host) -> None:
        if settings.sweep_seconds != self.settings.sweep_seconds:
            self._rest.deadline = anyio.current_time() + settings.sweep_seconds
        self.settings = settings

    def round(self) -> None:
        now, live = self._clock(), self._conversations.live
        self._conversations.retry_deferred()
        for conversation in list(live.values()):
            if conversation.peers or conversation.jobs or conversation.state.cards:
                conversation.idle_since = None
                continue
            if conversation.idle_since is None:
                conversation.idle_since = now
            if now - conversation.idle_since >= self.settings.idle_seconds:
                self._conversations.retire(conversation)
        with suppress(AgentError):  # a journal that cannot be written is no reason to stay
            self._expire()
        if not live:
            self._on_empty()

    def _expire(self) -> None:
        for row in self._conversations.journal.expired(time.time() - self.settings.expire_seconds):
            if row.id not in self._conversations.live:
                self._conversations.erase(row)

    async def _repeat(self) -> None:
        while True:
            with anyio.move_on_after(self.settings.sweep_seconds) as self._rest:
                await anyio.sleep_forever()
            self.round()
