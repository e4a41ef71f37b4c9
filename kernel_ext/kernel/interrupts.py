"""Taking an interrupt only where it is safe.

Python raises `KeyboardInterrupt` after any call: between taking a lock and entering its block, or
half-way through tidying up. So our own code holds interrupts back, and lets them in where it waits
and where it runs the user's code. None of this applies off the main thread.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import TypeVar

R = TypeVar("R")

# Once an interrupt has been held this long, as on a frozen host, the next is raised at once.
_PATIENCE_SECONDS = 1


@dataclass
class _Gate:
    handler: Callable[[int, FrameType | None], object]
    wake: Callable[[], None]
    is_open: bool = False
    waiting_since: float | None = None

    def take(self, number: int, frame: FrameType | None) -> None:
        if self.is_open:
            self.handler(number, frame)
        elif self.waiting_since is None:
            self.waiting_since = time.monotonic()
            self.wake()
        elif time.monotonic() - self.waiting_since > _PATIENCE_SECONDS:
            raise brief_interrupt()

    def check(self) -> None:
        if self.waiting_since is not None:
            self.waiting_since = None
            raise brief_interrupt()


_gate: _Gate | None = None


@contextmanager
def held(wake: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold an interrupt until `check`, `allowing` or the block's end. Its arrival calls `wake`."""
    global _gate
    outer, handler = _gate, signal.getsignal(signal.SIGINT)
    if not on_main_thread() or not callable(handler) or (outer and not outer.is_open):
        yield
        return
    gate = _Gate(handler, wake)
    try:
        signal.signal(signal.SIGINT, gate.take)
        _gate = gate
        yield
    finally:
        _gate = outer
        signal.signal(signal.SIGINT, handler)
    gate.check()


def check() -> None:
    """Raise the interrupt that is being held, if there is one."""
    if _gate and on_main_thread():
        _gate.check()


def allowing(action: Callable[[], R]) -> R:
    """Run `action` with interrupts let in. A `with` block's exit could itself be interrupted."""
    if not (gate := _gate) or not on_main_thread():
        return action()
    was_open, gate.is_open = gate.is_open, True
    try:
        gate.check()
        return action()
    finally:
        gate.is_open = was_open


def brief_interrupt(message: str = "Interrupted.") -> KeyboardInterrupt:
    """An interrupt that IPython shows as one line."""
    interrupt = KeyboardInterrupt(message)
    interrupt._render_traceback_ = lambda: [message]  # type: ignore[attr-defined]
    return interrupt


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
