"""Awaiting on the event loop that cells use, since their asyncio objects are bound to that loop."""

from __future__ import annotations

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from kernel_ext.kernel.compat import event_loop
from kernel_ext.kernel.steps import authors

T = TypeVar("T")

_TIDYING_SECONDS = 1  # how long interrupted code may go on awaiting before it is left behind
_CATCH_UP_PASSES = 10
_CATCH_UP_SECONDS = 0.05


def wait_for(awaitable: Awaitable[T]) -> T:
    """Run the loop until `awaitable` is done. An interrupt cancels it, as in a cell that awaits."""
    with _loop_to_run() as (loop, run_until), _Wait(loop) as wait:
        task = wait.begin(awaitable)
        while not wait.over.done():
            try:
                run_until(wait.over)
            except KeyboardInterrupt:
                wait.interrupt()
            except SystemExit:  # asyncio also hands it to whoever awaits the task that raised it
                continue
    if wait.interrupted and (task.cancelled() or not task.done()):
        raise KeyboardInterrupt
    return task.result()


def is_loop_of_cells() -> bool:
    """Whether `wait_for`, called here, will use the loop that cells use."""
    loop = event_loop.running_loop()
    return threading.current_thread() is threading.main_thread() and (
        loop is None or event_loop.can_reenter(loop)
    )


def has_waiting_tasks() -> bool:
    """Whether the user or the agent has left asyncio tasks on the kernel's loop."""
    if not event_loop.running_loop() or not is_loop_of_cells():
        return False
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    return not all(map(event_loop.is_kernel_task, tasks))


async def catch_up() -> None:
    """Let ready asyncio tasks run for a few passes of the loop, as they do between two cells."""
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    for _ in range(_CATCH_UP_PASSES):
        if time.monotonic() < deadline:
            await asyncio.sleep(0)


@contextmanager
def _loop_to_run() -> Iterator[tuple[asyncio.AbstractEventLoop, Callable[[Any], None]]]:
    loop = event_loop.running_loop()
    if loop and event_loop.can_reenter(loop):
        yield loop, partial(event_loop.reenter, loop)
        return
    with event_loop.loop_set_aside(), ExitStack() as stack:
        spare = event_loop.ipython_loop()
        if spare.is_running():
            spare = stack.enter_context(closing(asyncio.new_event_loop()))
        yield spare, spare.run_until_complete


class _Wait(ExitStack):
    """One wait, during which an interrupt is raised in the step's own code and nowhere else.

    An interrupt raised in the event loop, or in one of the user's asyncio tasks, would break it.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop
        self.over: asyncio.Future[None] = loop.create_future()
        self.interrupted = False

    def begin(self, awaitable: Awaitable[T]) -> asyncio.Future[T]:
        self._task = task = asyncio.ensure_future(awaitable, loop=self._loop)
        self.callback(self._cancel_if_left)
        task.add_done_callback(self._end)
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self.callback(signal.signal, signal.SIGINT, handler)
            signal.signal(signal.SIGINT, partial(self._on_signal, handler))
        return task

    def interrupt(self) -> None:
        if not self.interrupted:
            self.interrupted = True
            self._task.cancel()
            self._loop.call_soon_threadsafe(self._loop.call_later, _TIDYING_SECONDS, self._end)

    def _on_signal(self, handler: Any, number: int, frame: FrameType | None) -> None:
        # A second interrupt may hit any asyncio task, since one that never awaits blocks the step.
        if asyncio.current_task(self._loop) and (authors.is_inside_step() or self.interrupted):
            self._loop.call_soon_threadsafe(self.interrupt)  # in case the code swallows it
            handler(number, frame)
        else:
            self.interrupt()
            with suppress(KeyboardInterrupt):
                handler(number, frame)

    def _cancel_if_left(self) -> None:
        """An interrupt may come before the loop has run, and the task must not start later."""
        if not self.over.done():
            self._task.cancel()

    def _end(self, *_: object) -> None:
        if not self.over.done():
            self.over.set_result(None)
