"""The private names of asyncio, IPython and ipykernel that running code needs."""

from __future__ import annotations

import asyncio
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from IPython.core import interactiveshell

from kernel_ext.running.patches import Patches

# Where a worker waits for its next job, by module and function. The first two wait in C.
_WAITING_FOR_WORK = {
    ("concurrent.futures.thread", "_worker"),
    ("multiprocessing.pool", "worker"),
    ("queue", "get"),
}


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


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
        # The pass below us on the stack has counted its callbacks, and will pop that many.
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
    return frame is not None and _module(frame).startswith("ipykernel.")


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
    """asyncio refuses to run a task while it takes another to be running."""
    with ExitStack() as stack:
        if task := asyncio.current_task(loop):
            asyncio.tasks._leave_task(loop, task)
            stack.callback(asyncio.tasks._enter_task, loop, task)
        yield


def idle_workers() -> set[int]:
    """The ids of the threads that are waiting for a job from a pool or a queue."""
    idle = set()
    for ident, innermost in sys._current_frames().items():
        frame = innermost
        while _module(frame) == "threading" and frame.f_back:
            frame = frame.f_back
        if (_module(frame), frame.f_code.co_name) in _WAITING_FOR_WORK:
            idle.add(ident)
    return idle


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def kernel_relays() -> dict[threading.Thread, int]:
    """ipykernel's threads that pass descriptors 1 and 2 on, each with the pipe that it reads."""
    streams: list[Any] = [sys.stdout, sys.stderr]
    return {each.watch_fd_thread: each._fid for each in streams if getattr(each, "_fid", None)}


def refuse_kernel_input(shell: Any, patches: Patches) -> None:
    """An earlier `from getpass import getpass` holds the kernel's own method, which asks this."""
    if hasattr(getattr(shell, "kernel", None), "_allow_stdin"):
        patches.replace(shell.kernel, "_allow_stdin", False)


def drop_advice_to_exit(patches: Patches) -> None:
    """After a `SystemExit` IPython says how to end the kernel, and a model would try that."""

    def warn(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
        if not str(message).startswith("To exit: "):
            warnings.warn(message, category, stacklevel + 2, **options)

    if hasattr(interactiveshell, "warn"):
        patches.divert(interactiveshell, "warn", warn)


def forget_cell_number(shell: Any, file: str) -> None:
    """A later traceback would give a step's lines the number of a cell that does not hold them."""
    getattr(shell.compile, "_filename_map", {}).pop(file, None)
