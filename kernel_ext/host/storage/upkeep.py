"""Keeping the journal small, in short steps between which the host goes on serving."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

from kernel_ext.host.storage import backlog, figures
from kernel_ext.host.storage.journal import Journal
from kernel_ext.values.errors import AgentError, DiskFull

log = logging.getLogger(__name__)

# Rewriting the whole file is one step, of some seconds at this size. Above it, the user asks.
_REWRITTEN_UNASKED = 250_000_000
_HEAD_START_SECONDS = 0.5  # for the turn that has started the host
_SHIFT_SECONDS = 0.02  # of work, and then of rest: a turn needs many rounds of the event loop


class Upkeep:
    """Owns the work on the journal that no task waits for. It removes only what nothing uses."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._database = journal, journal.database
        self._released = anyio.Event()
        journal.on_release = lambda: self._released.set()

    async def run(self) -> None:
        """Finish what an earlier host has left, and then collect whenever a blob is let go."""
        await anyio.sleep(_HEAD_START_SECONDS)
        await self.catch_up()
        with _put_off():
            await self._work(self._collect())
            if self._database.size() - self._database.slack() < _REWRITTEN_UNASKED:
                self._database.make_shrinkable()
        while True:
            await self._released.wait()
            self._released = anyio.Event()
            with _put_off():
                await self._work(self._collect())

    async def catch_up(self) -> None:
        """Store what earlier releases wrote in the present way, as far as that can be done."""
        for conversation in backlog.waiting(self._journal):
            with _put_off():
                await self._work(backlog.work_off(self._journal, conversation))

    async def give_back(self) -> None:
        """Leave no unused byte in the file or its log, however long that takes."""
        await self._work(self._collect())
        with _put_off():
            self._database.make_shrinkable()

    async def remove_figures(self, conversation: int) -> None:
        try:
            await self._work(figures.remove(self._journal, conversation))
        finally:
            self._released.set()

    def _collect(self) -> Iterator[None]:
        for batch in self._journal.blobs.unused():
            self._database.empty_log()
            self._journal.blobs.remove(batch)
            yield
        self._database.empty_log()

    async def _work(self, steps: Iterator[None]) -> None:
        rested_at = time.monotonic()
        try:
            for _ in steps:
                if time.monotonic() - rested_at > _SHIFT_SECONDS:
                    await anyio.sleep(_SHIFT_SECONDS)
                    rested_at = time.monotonic()
        except DiskFull:
            with suppress(DiskFull):  # the step that failed has taken the last room for its log
                self._database.empty_log()
            raise


@contextmanager
def _put_off() -> Iterator[None]:
    """A full disk or a damaged conversation stops this work alone. The next host tries again."""
    try:
        yield
    except AgentError as error:
        log.warning("Upkeep was put off: %s", error)
