"""Frames on their way to one window."""

import anyio
from anyio.abc import ByteSendStream


class Outbox:
    """Adding never waits, so a slow window holds up no turn. Too slow, and it is cut."""

    def __init__(self, limit: int, link: anyio.CancelScope) -> None:
        self._limit = limit
        self._link = link
        self._frames: list[bytes] = []
        self._size = 0
        self._closed = False
        self._filled = anyio.Event()

    def add(self, frame: bytes) -> None:
        if self._size > self._limit:
            self._link.cancel()
            return
        self._frames.append(frame)
        self._size += len(frame)
        self._filled.set()

    def close(self) -> None:
        """Hang up, once everything so far has been sent."""
        self._closed = True
        self._filled.set()

    async def drain(self, stream: ByteSendStream) -> None:
        while self._frames or not self._closed:
            await self._filled.wait()
            batch, self._frames, self._size = b"".join(self._frames), [], 0
            await stream.send(batch)
            if not self._frames and not self._closed:
                self._filled = anyio.Event()
        self._link.cancel()
