"""Passing on to the journal and the clients how a request to a provider goes."""

from contextlib import suppress

from msgspec.structs import replace

from kernel_ext.agent.job import Job
from kernel_ext.providers.provider import Listener
from kernel_ext.values import sizes
from kernel_ext.values.errors import DiskFull
from kernel_ext.values.events import AnyEvent, Attempted, Noted, Replied, Requested
from kernel_ext.values.messages import Answerer, Attempt, Reply, Request
from kernel_ext.values.task import Delta


class Reporter(Listener):
    """Journals each attempt and streams its text, holding back what may be part of a secret."""

    def __init__(self, job: Job) -> None:
        self._job, self._task = job, job.task
        self._text = self._reasoning = ""
        self._unwritten: list[AnyEvent] = []

    def record(self, *events: AnyEvent) -> None:
        """Journal these events, after any that a full disk has held back."""
        if events := (*self._unwritten, *events):
            self._job.record(*events)
        self._unwritten = []

    def replied(self, reply: Reply, *following: AnyEvent) -> None:
        self.record(Replied(self._task.id, reply), *following)
        self._text = self._reasoning = ""

    def requested(self, to: Answerer, request: Request) -> None:
        self.record(Requested(self._task.id, to, sizes.of_request(request)))

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        text, self._text = self._job.mask.split(self._text + text)
        reasoning, self._reasoning = self._job.mask.split(self._reasoning + reasoning)
        if text or reasoning:
            self._job.stream(Delta(self._task.id, text, reasoning))

    def attempted(self, attempt: Attempt) -> None:
        self._text = self._reasoning = ""
        draft = self._task.draft
        # Providers count tokens at the end of a stream, and some never do.
        uncounted = (draft.text or draft.reasoning) if attempt.error else not attempt.usage.tokens
        if uncounted:
            attempt = replace(attempt, usage=self._task.estimate(attempt.usage))
        self._record_soon(Attempted(self._task.id, attempt))

    def waiting(self, status: str) -> None:
        self._job.stream(Delta(self._task.id, status=self._job.mask.text(status)))

    def noted(self, text: str, kind: str = "fallback") -> None:
        # A note that only adds to an earlier one, as for a later step, is not worth another.
        if not any(text.startswith(note.text) for note in self._task.notes):
            self._record_soon(Noted(self._task.id, text, kind))

    def _record_soon(self, event: AnyEvent) -> None:
        """Keep the event for later if the disk is full. Raising would lose the coming reply."""
        self._unwritten.append(event)
        with suppress(DiskFull):
            self.record()
