"""Waiting for work that may not heed a cancellation, such as a call stuck in a thread."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

import anyio

T = TypeVar("T")

_TIDYING_SECONDS = 1  # how long cancelled work may go on before it is left behind


async def abandonable(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` in a plain asyncio task, since a task group would wait for it for ever."""
    scope = anyio.CancelScope()  # unlike `Task.cancel()`, a worker thread can see this

    async def run() -> T | None:
        with scope:
            return await work()
        return None

    task = asyncio.create_task(run())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task], timeout=_TIDYING_SECONDS)
        raise
    return cast(T, task.result())
