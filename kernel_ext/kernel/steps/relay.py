"""A pipe whose other end is read as text, for what processes and C code write. POSIX only."""

from __future__ import annotations

import codecs
import os
import select
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

_PIPE_BYTES = 2**20  # one read of this size empties a pipe
_PATIENCE_SECONDS = 1  # the relay's thread may be waiting for a lock that the caller holds

_relays: weakref.WeakKeyDictionary[Relay, None] = weakref.WeakKeyDictionary()  # oldest first


class Relay:
    """Passes what is written to `descriptor` on to `write`.

    Its thread ends when every copy of the descriptor is closed. That may be long after the step,
    which may have left a process running.
    """

    def __init__(self, write: Callable[[str], object]) -> None:
        self.write = write
        self._source, self.descriptor = os.pipe()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._lock = threading.RLock()
        self._is_open = True
        os.set_blocking(self._source, False)
        _enlarge(self._source)
        _relays[self] = None
        threading.Thread(target=self._run, name="kernel-ext relay", daemon=True).start()

    def drain(self) -> None:
        """Pass on all that has been written so far."""
        try:  # an interrupt may come just after the lock is taken
            if self._lock.acquire(timeout=_PATIENCE_SECONDS):
                self._read()
        finally:
            with suppress(RuntimeError):  # it was not taken
                self._lock.release()

    def close(self) -> None:
        os.close(self.descriptor)
        self.drain()

    def _read(self) -> None:
        # Either nothing has been written, or the stream that it was meant for is closed.
        with suppress(OSError, ValueError):
            if self._is_open:
                data = os.read(self._source, _PIPE_BYTES)
                self._is_open = bool(data)
                if text := self._decoder.decode(data, final=not data):
                    self.write(text)

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._source, select.POLLIN)
        while self._is_open:
            poller.poll()
            with self._lock:
                self._read()
        os.close(self._source)


def drain_all() -> None:
    """Drain every relay: this step may have used workers that write to an earlier step's pipe."""
    for relay in list(_relays):
        relay.drain()


def wait_until_read(pipes: list[int], seconds: float) -> None:
    """Give another thread time to empty these pipes, and to pass on what it has read."""
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        is_empty = not poller.poll(0)
        time.sleep(0.001)
        if is_empty:
            return


def _enlarge(pipe: int) -> None:
    """C code that holds the GIL keeps us from reading, and would wait for good on a full pipe."""
    import fcntl

    with suppress(AttributeError, OSError):  # only Linux can
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
