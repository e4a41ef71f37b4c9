"""Passing on what a provider is doing, to the journal and to those who watch."""

from contextlib import suppress

from msgspec.structs import replace

from kernel_ext.agent.recorder import Recorder
from kernel_ext.values import dialogue
from kernel_ext.values.base import encode
from kernel_ext.values.errors import DiskFull
from kernel_ext.values.events import AnyEvent, Attempted, Noted, Requested
from kernel_ext.values.messages import Answerer, Attempt, Request
from kernel_ext.values.task import Delta


class Reporter:
    """A provider's `Listener`. It holds back streaming text that may turn out to be a secret."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._task = recorder, recorder.task
        self._text = self._reasoning = ""
        self._unwritten: list[AnyEvent] = []

    def record(self, *events: AnyEvent) -> None:
        """Journal these events, after any for which there was no room."""
        if events := (*self._unwritten, *events):
            self._recorder.record(*events)
        self._unwritten = []

    def requested(self, to: Answerer, request: Request) -> None:
        size = len(request.system) + len(encode(request.tools)) + dialogue.size(request.messages)
        self.record(Requested(self._task.id, to, size))

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        text, self._text = self._recorder.mask.split(self._text + text)
        reasoning, self._reasoning = self._recorder.mask.split(self._reasoning + reasoning)
        if text or reasoning:
            self._recorder.stream(Delta(self._task.id, text, reasoning))

    def attempted(self, attempt: Attempt) -> None:
        self._text = self._reasoning = ""
        draft = self._task.draft
        # Providers count tokens at the end of a stream, and some never do.
        uncounted = (draft.text or draft.reasoning) if attempt.error else not attempt.usage.tokens
        if uncounted:
            attempt = replace(attempt, usage=self._task.estimate(attempt.usage))
        self._record_soon(Attempted(self._task.id, attempt))

    def waiting(self, status: str) -> None:
        self._recorder.stream(Delta(self._task.id, status=self._recorder.mask.text(status)))

    def noted(self, text: str) -> None:
        if all(note.text != text for note in self._task.notes):
            self._record_soon(Noted(self._task.id, text, "fallback"))

    def _record_soon(self, event: AnyEvent) -> None:
        """Raising here would lose the reply that the provider is about to hand over."""
        self._unwritten.append(event)
        with suppress(DiskFull):
            self.record()
