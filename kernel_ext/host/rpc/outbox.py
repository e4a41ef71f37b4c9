"""Frames on their way to one window."""

import anyio
from anyio.abc import ByteSendStream


class Outbox:
    """Adding never waits, so a slow window holds up no turn. Too far behind, and it is cut.

    What the window asked for does not count toward that, since one answer can be larger than the
    limit. Its next request waits for `room` instead.
    """

    def __init__(self, limit: int, scope: anyio.CancelScope) -> None:
        self._limit = limit
        self._serve_connection = scope
        self._frames: list[bytes] = []
        self._size = self._unasked = 0
        self._closed = False
        self._filled = anyio.Event()
        self._taken = anyio.Event()

    def add(self, frame: bytes, *, asked: bool) -> None:
        if self._unasked > self._limit:
            self._serve_connection.cancel()
            return
        self._frames.append(frame)
        self._size += len(frame)
        self._unasked += 0 if asked else len(frame)
        self._filled.set()

    async def room(self) -> None:
        while self._size > self._limit:
            self._taken = anyio.Event()
            await self._taken.wait()

    def close(self) -> None:
        """Hang up, once everything so far has been sent."""
        self._closed = True
        self._filled.set()

    async def drain(self, stream: ByteSendStream) -> None:
        while self._frames or not self._closed:
            await self._filled.wait()
            batch, self._frames = b"".join(self._frames), []
            self._size = self._unasked = 0
            self._taken.set()
            await stream.send(batch)
            if not self._frames and not self._closed:
                self._filled = anyio.Event()
        self._serve_connection.cancel()
