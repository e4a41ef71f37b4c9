"""The queue in which the children of all runs wait for a place."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio


class Queue:
    """The host-wide limit on children. It knows which runs are waiting their turn."""

    def __init__(self) -> None:
        self._places = anyio.CapacityLimiter(1)
        self._waiting: Counter[int] = Counter()

    def holds(self, run: int) -> bool:
        return run in self._waiting

    @contextmanager
    def waiting(self, run: int) -> Iterator[None]:
        self._waiting[run] += 1
        try:
            yield
        finally:
            self._waiting -= Counter([run])

    @asynccontextmanager
    async def place(self, run: int, limit: int) -> AsyncIterator[None]:
        self._places.total_tokens = limit
        with self.waiting(run):
            await self._places.acquire()
        try:
            yield
        finally:
            self._places.release()
