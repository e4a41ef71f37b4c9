"""Passing on what a provider is doing, to the journal and to those who watch."""

from contextlib import suppress

from msgspec.structs import replace

from kernel_ext.agent.desk import Desk
from kernel_ext.values import dialogue
from kernel_ext.values.base import encode
from kernel_ext.values.errors import NoRoom
from kernel_ext.values.events import AnyEvent, Attempted, Noted, Requested
from kernel_ext.values.messages import Answerer, Attempt, Request
from kernel_ext.values.work import Delta


class Reporter:
    """A provider's `Observer`. It holds back streaming text that may turn out to be a secret."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._work = desk, desk.work
        self._text = self._reasoning = ""
        self._unwritten: list[AnyEvent] = []

    def record(self, *events: AnyEvent) -> None:
        """Journal these events, after any for which there was no room."""
        if events := (*self._unwritten, *events):
            self._desk.record(*events)
        self._unwritten = []

    def requested(self, to: Answerer, request: Request) -> None:
        size = len(request.system) + len(encode(request.tools)) + dialogue.size(request.messages)
        self.record(Requested(self._work.id, to, size))

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        text, self._text = self._desk.mask.split(self._text + text)
        reasoning, self._reasoning = self._desk.mask.split(self._reasoning + reasoning)
        if text or reasoning:
            self._desk.stream(Delta(self._work.id, text, reasoning))

    def attempted(self, attempt: Attempt) -> None:
        self._text = self._reasoning = ""
        draft = self._work.draft
        # Providers count tokens at the end of a stream, and some never do.
        uncounted = (draft.text or draft.reasoning) if attempt.error else not attempt.usage.tokens
        if uncounted:
            attempt = replace(attempt, usage=self._work.estimate(attempt.usage))
        self._record_soon(Attempted(self._work.id, attempt))

    def waiting(self, status: str) -> None:
        self._desk.stream(Delta(self._work.id, status=self._desk.mask.text(status)))

    def noted(self, text: str) -> None:
        if all(note.text != text for note in self._work.notes):
            self._record_soon(Noted(self._work.id, text, "fallback"))

    def _record_soon(self, event: AnyEvent) -> None:
        """Raising here would lose the reply that the provider is about to hand over."""
        self._unwritten.append(event)
        with suppress(NoRoom):
            self.record()
