"""The private parts of asyncio that let a step await while the kernel's loop is running."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from IPython.core import async_helpers


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def ipython_loop() -> asyncio.AbstractEventLoop:
    """The loop on which a terminal's cells await. IPython 7 has no public name for it."""
    helpers: Any = async_helpers
    is_public = hasattr(helpers, "get_asyncio_loop")
    loop: asyncio.AbstractEventLoop = (
        helpers.get_asyncio_loop() if is_public else helpers._asyncio_runner.loop
    )
    return loop


def can_reenter(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether this loop has the parts that `reenter` uses. uvloop's has not."""
    return hasattr(loop, "_run_once") and hasattr(loop, "_ready")


def reenter(loop: Any, until: asyncio.Future[None]) -> None:
    """Run a loop from inside one of its own callbacks, which asyncio has no public way to do.

    The kernel's own tasks are kept waiting, so that no queued cell can start.
    """
    owed, waiting = len(loop._ready), []
    try:
        with _task_left(loop):
            while not until.done():
                waiting += _take_kernel_callbacks(loop)
                loop._run_once()
    finally:
        for callback, arguments, context in waiting + _take_kernel_callbacks(loop):
            loop.call_soon(callback, *arguments, context=context)
        # The outer `_run_once` has already counted its callbacks, and will pop that many.
        spent = asyncio.Handle(lambda: None, (), loop)
        spent.cancel()
        loop._ready.extendleft([spent] * owed)


def _take_kernel_callbacks(loop: Any) -> list[tuple[Any, Any, Any]]:
    taken = []
    for handle in loop._ready.copy():
        if is_kernel_task(getattr(handle._callback, "__self__", None)):
            taken.append((handle._callback, handle._args, handle._context))
            handle.cancel()
    return taken


def is_kernel_task(task: Any) -> bool:
    """Whether this is one of the tasks in which ipykernel handles its messages."""
    coroutine = task.get_coro() if asyncio.isfuture(task) and hasattr(task, "get_coro") else None
    frame = getattr(coroutine, "cr_frame", None)
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("ipykernel.")


@contextmanager
def loop_set_aside() -> Iterator[None]:
    """Let another loop run on this thread, although one is running further down its stack."""
    with ExitStack() as stack:
        if loop := running_loop():
            stack.enter_context(_task_left(loop))
            stack.callback(asyncio._set_running_loop, loop)
            asyncio._set_running_loop(None)
        yield


@contextmanager
def _task_left(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Unset asyncio's current task meanwhile, since it runs no other while one is set."""
    with ExitStack() as stack:
        if task := asyncio.current_task(loop):
            asyncio.tasks._leave_task(loop, task)
            stack.callback(asyncio.tasks._enter_task, loop, task)
        yield
