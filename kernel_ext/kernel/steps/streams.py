"""The three standard streams during a step, both as Python's objects and as descriptors."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TextIO

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.compat.shell import kernel_relays
from kernel_ext.kernel.steps.relay import Relay, drain_all, wait_until_read

_DESCRIPTORS = {"stdout": 1, "stderr": 2}
_KERNEL_RELAY_SECONDS = 0.25  # a process that was left running may never pause

# What steps have put in place of sys.stdout. Freeing one might close the real stream under it.
_displaced: list[object] = []


class Streams:
    """Owns the standard streams during a step: output goes to `write`, and stdin is empty.

    Methods are replaced on the streams themselves, so that a logging handler from an earlier
    cell is captured, and one that the code makes works afterwards.
    """

    def __init__(self, write: Callable[[str, str], None], note: Callable[[str], None]) -> None:
        self._write, self._note = write, note
        self._process = os.getpid()
        self._for_forks: dict[str, TextIO] = {}

    @property
    def in_fork(self) -> bool:
        """Whether this is a worker that was forked from the step, and shares no memory with it."""
        return os.getpid() != self._process

    def capture(self, patches: Patches) -> None:
        # Only a step on the main thread takes the descriptors and stdin, which all threads share.
        is_main = threading.current_thread() is threading.main_thread()
        for name in _DESCRIPTORS:
            stream, around = getattr(sys, name), None
            if is_main:
                around = self._take_descriptor(name, patches) if os.name == "posix" else None
                patches.callback(self._put_back, name, stream, stream.write)
            patches.divert(stream, "write", partial(self.write, name), around)
            for method, ours in (("flush", self._flush), ("close", self._refuse_close)):
                if hasattr(stream, method):  # the stream may be of the user's own making
                    patches.divert(stream, method, partial(ours, name))
        if is_main:
            _empty_stdin(patches)
        patches.callback(self._finish)

    def write(self, name: str, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if self.in_fork:
            return self._for_fork(name).write(text)
        self._write(name, text)
        return len(text)

    def drain(self) -> None:
        """Pass on what has been written to the descriptors, so that outputs stay in order."""
        if os.name == "posix" and not self.in_fork:
            _flush_buffers()
            drain_all()

    def _take_descriptor(self, name: str, patches: Patches) -> Callable[[str], int] | None:
        """Point a descriptor at a relay. If the stream uses it, give a `write` to the old file."""
        number, stream = _DESCRIPTORS[name], getattr(sys, name)
        _flush_buffers()
        outside = patches.enter_context(_text_file(os.dup(number)))
        relay = Relay(partial(self._write, name))
        patches.callback(setattr, relay, "write", partial(_write_later, stream, number))
        patches.callback(relay.close)
        patches.callback(os.dup2, outside.fileno(), number)
        os.dup2(relay.descriptor, number)
        with suppress(AttributeError, OSError, ValueError):
            if stream.fileno() == number:  # as in a terminal
                return outside.write
        return None

    def _for_fork(self, name: str) -> TextIO:
        if name not in self._for_forks:
            self._for_forks[name] = _text_file(os.dup(_DESCRIPTORS[name]))
        return self._for_forks[name]

    def _flush(self, name: str) -> None:
        if self.in_fork:
            self._for_fork(name).flush()

    def _refuse_close(self, name: str) -> None:
        self._note(f"sys.{name} stays open, since the notebook prints through it.")

    def _put_back(self, name: str, stream: Any, write: object) -> None:
        if (other := getattr(sys, name, None)) is not stream:
            setattr(sys, name, stream)
            _displaced.append(other)
            with suppress(Exception):  # it may be any object
                other.flush()  # type: ignore[union-attr]
            self._note(f"sys.{name} was put back, since the notebook prints through it.")
        if stream.write != write:
            stream.write = write

    def _finish(self) -> None:
        self.drain()
        # Workers that an earlier cell started still write to ipykernel's own pipes.
        if pipes := list(kernel_relays().values()):
            wait_until_read(pipes, _KERNEL_RELAY_SECONDS)


def _text_file(descriptor: int) -> TextIO:
    """Lines are written whole, so that those of several processes do not mix."""
    return open(descriptor, "w", buffering=1, encoding="utf-8", errors="replace")


def _write_later(stream: TextIO, descriptor: int, text: str) -> None:
    """Pass on what a process writes after the step that started it.

    ipykernel shows a descriptor's output under the cell that is running, and a thread's perhaps
    under the one that started the thread.
    """
    if kernel_relays():
        with open(descriptor, "wb", closefd=False) as file:
            file.write(text.encode())
    else:
        stream.write(text)
        stream.flush()


def _empty_stdin(patches: Patches) -> None:
    nothing = patches.enter_context(open(os.devnull))  # noqa: PTH123, SIM115
    patches.replace(sys, "stdin", nothing)
    with suppress(OSError):  # the process may have no descriptor 0
        saved = os.dup(0)
        patches.callback(os.close, saved)
        patches.callback(os.dup2, saved, 0)
        os.dup2(nothing.fileno(), 0)


def _flush_buffers() -> None:
    """Flush what Python and C hold back for descriptors 1 and 2."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with suppress(AttributeError, OSError, ValueError):
            type(stream).flush(stream)  # in a terminal, `stream.flush` is our own patch
    with suppress(ImportError, OSError, ValueError):
        import ctypes

        libc, name = ctypes.CDLL(None), "__stdoutp" if sys.platform == "darwin" else "stdout"
        libc.fflush(ctypes.c_void_p.in_dll(libc, name))
