"""What a map tells its followers while it works."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import anyio

from kernel_ext.agent.job import Job
from kernel_ext.providers.provider import Listener
from kernel_ext.rows.paced import PacedClient
from kernel_ext.values.errors import DiskFull
from kernel_ext.values.events import Noted
from kernel_ext.values.messages import Answerer, Request
from kernel_ext.values.rows import Pulse, Tally
from kernel_ext.values.task import Delta

_TICK_SECONDS = 0.25
_RATE_TICKS = 40
_MOST_NOTES = 10
_SAME_NOTE = 50  # characters. What follows them may be a request's id, or a time.


class Progress(Listener):
    """Owns the status line and the recent rate. Every request of the map reports to it."""

    def __init__(self, job: Job, chain: Sequence[PacedClient]) -> None:
        self._job, self._chain = job, chain
        self._status = ""
        self._history: deque[tuple[float, int]] = deque(maxlen=_RATE_TICKS)
        self.rows_asked = 0

    def requested(self, to: Answerer, request: Request) -> None:
        self._job.task.open_requests += 1

    def waiting(self, status: str) -> None:
        self._status = status

    def noted(self, text: str) -> None:
        job, notes = self._job, self._job.task.notes
        is_new = all(note.text[:_SAME_NOTE] != text[:_SAME_NOTE] for note in notes)
        if is_new and len(notes) < _MOST_NOTES:
            with suppress(DiskFull):  # the next row brings it again
                job.record(Noted(job.task.id, text, "fallback"))

    async def keep_telling(self) -> None:
        job, told = self._job, None
        while True:
            status = self._status or next(filter(None, (c.status for c in self._chain)), "")
            pulse = Pulse(sum(client.in_flight for client in self._chain), self._rate())
            tally = job.task.tally or Tally()
            delta = Delta(job.task.id, status=job.mask.text(status), tally=tally, pulse=pulse)
            if delta != told:
                job.stream(told := delta)
            await anyio.sleep(_TICK_SECONDS)

    def _rate(self) -> float:
        if not any(client.in_flight or client.status for client in self._chain):
            self._history.clear()  # waiting for a person is no measure of speed
        self._history.append((now := time.monotonic(), self.rows_asked))
        then, before = self._history[0]
        return round((self.rows_asked - before) / (now - then), 1) if now > then else 0
