"""Telling a step's output from that of the user's own threads and asyncio tasks."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.compat.shell import kernel_relays

# Where an idle worker waits, by module and function. The first two wait inside C code.
_WAITING_FOR_WORK = {
    ("concurrent.futures.thread", "_worker"),
    ("multiprocessing.pool", "worker"),
    ("queue", "get"),
}
_USER = object()
# `_USER`, or the `Authors` of the step that the present code runs for. Asyncio tasks inherit it.
_author: ContextVar[object] = ContextVar("kernel_ext_author", default=None)
_started_by_agent: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class Authors:
    """Owns the set of threads that do not belong to a step, and tells whether a caller does.

    An asyncio task or a pool's job is the step's if the step made or submitted it. A thread is the
    step's if agent code started it, or if it was waiting for a job when the step began.
    """

    def __init__(self) -> None:
        idle = _idle_workers()
        ours = {threading.current_thread(), *_started_by_agent, *kernel_relays()}
        self._bystanders = {
            thread
            for thread in threading.enumerate()
            if thread not in ours and thread.ident not in idle
        }
        self._ended = False
        self.was_interrupted = False

    def watch(self, patches: Patches) -> None:
        """Follow the step into the threads and pools that it uses, until `patches` is closed."""
        patches.callback(setattr, self, "_ended", True)
        patches.callback(_author.reset, _author.set(self))
        start, submit = threading.Thread.start, ThreadPoolExecutor.submit

        def start_ours(thread: threading.Thread) -> None:
            _started_by_agent.add(thread)
            start(thread)

        def start_theirs(thread: threading.Thread) -> None:
            self._bystanders.add(thread)
            start(thread)

        def submit_as(
            author: object, pool: ThreadPoolExecutor, job: Any, /, *args: Any, **kwargs: Any
        ) -> Future[object]:
            return submit(pool, partial(_call_as, author, job), *args, **kwargs)

        patches.divert(threading.Thread, "start", start_ours, start_theirs)
        ours, theirs = partial(submit_as, self), partial(submit_as, _USER)
        patches.divert(ThreadPoolExecutor, "submit", ours, theirs)

    def is_ours(self) -> bool:
        """Whether the code that calls this runs for the step, or for an earlier one."""
        author = _author.get()
        if author is None:
            return threading.current_thread() not in self._bystanders
        return author is self or (isinstance(author, Authors) and author._ended)

    @contextmanager
    def sharing_thread(self) -> Iterator[None]:
        """Stop counting this thread as the step's, while the user's asyncio tasks run on it too."""
        thread = threading.current_thread()
        was_shared = thread in self._bystanders
        self._bystanders.add(thread)
        try:
            yield
        finally:
            if not was_shared:
                self._bystanders.discard(thread)


def is_inside_step() -> bool:
    """Whether a step made the present asyncio task, or led to the present call."""
    return _author.get() is not None


def is_agents_code() -> bool:
    """Whether a step led to the present call, also by way of a thread that it started."""
    author = _author.get()
    if author is None:
        return threading.current_thread() in _started_by_agent
    return isinstance(author, Authors)


def outlives_stopped_step() -> bool:
    """Whether the present job or asyncio task is that of a step which was interrupted."""
    author = _author.get()
    return isinstance(author, Authors) and author.was_interrupted


def as_user(action: Callable[[], None]) -> None:
    """Call something whose output belongs to no step."""
    _call_as(_USER, action)


def _call_as(author: object, job: Callable[..., object], /, *args: Any, **kwargs: Any) -> object:
    token = _author.set(author)
    try:
        return job(*args, **kwargs)
    finally:
        _author.reset(token)


def _idle_workers() -> set[int]:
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
