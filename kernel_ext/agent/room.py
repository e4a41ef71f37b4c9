"""Waiting out a full disk, so that it pauses work and costs none."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from kernel_ext.agent.desk import Desk
from kernel_ext.values.errors import NoRoom, innermost

T = TypeVar("T")


async def with_room(desk: Desk, stage: Callable[[], Awaitable[T]]) -> T:
    """Run a stage, and begin it again for as long as the journal cannot take its events."""
    while True:
        try:
            return await stage()
        except (NoRoom, ExceptionGroup) as error:
            if not isinstance(cause := innermost(error), NoRoom):
                raise
        await desk.stall(cause.failure)


async def keep(desk: Desk, write: Callable[[], T]) -> T:
    """Hold on to something that must not be done again, until `write` has journalled it."""

    async def stage() -> T:
        return write()

    return await with_room(desk, stage)
