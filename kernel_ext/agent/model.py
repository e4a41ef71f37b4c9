"""Asking the model for one reply: making the request, and journalling what comes back."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from kernel_ext.agent.compaction import History, fit
from kernel_ext.agent.job import Job, write_when_possible
from kernel_ext.agent.prompts import system_prompt
from kernel_ext.agent.tools.base import Tool
from kernel_ext.providers.provider import Listener, Provider, Room
from kernel_ext.settings import Settings
from kernel_ext.values import sizes
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, DiskFull
from kernel_ext.values.events import AnyEvent, Attempted, Noted, Replied, Requested, Told
from kernel_ext.values.messages import Answerer, Attempt, Request
from kernel_ext.values.task import Delta, Task
from kernel_ext.values.tools import BUILT_IN

KERNEL_IS_NEW = "[The kernel was restarted. Earlier variables and imports are gone.]"


async def ask_model(job: Job, provider: Provider, tools: Iterable[Tool], history: History) -> None:
    task, reporter = job.task, _Reporter(job)
    if task.move_untold:
        job.record(Told(task.id, KERNEL_IS_NEW, about_move=True))

    def within(room: Room) -> Request:
        request = compose(task, history, tools, job.environment, room)
        # The messages come from the journal, and were masked on their way there.
        return replace(job.mask.value(replace(request, messages=())), messages=request.messages)

    try:
        reply = await provider.complete(within, reporter)
    except AgentError:
        await write_when_possible(job, reporter.record)
        raise
    await write_when_possible(job, lambda: reporter.record(Replied(task.id, reply)))


def compose(
    task: Task, history: History, tools: Iterable[Tool], environment: Environment, room: Room
) -> Request:
    """Make the next request of `task`."""
    system = system_prompt(environment, child=task.started.kind == "child")
    beyond = {tool.name for tool in BUILT_IN.values() if not tool.for_tiny_model}
    specs = (tool.spec for tool in tools if room.tier == "full" or tool.spec.name not in beyond)
    request = Request(system, (), tuple(specs))
    left = max(room.tokens * sizes.CHARACTERS_PER_TOKEN - sizes.of_request(request), 0)
    most = Settings.of(environment).context.max_exchanges
    return replace(request, messages=fit(task, *history, left, most))


class _Reporter(Listener):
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

    def noted(self, text: str) -> None:
        if all(note.text != text for note in self._task.notes):
            self._record_soon(Noted(self._task.id, text, "fallback"))

    def _record_soon(self, event: AnyEvent) -> None:
        """Keep the event for later if the disk is full. Raising would lose the coming reply."""
        self._unwritten.append(event)
        with suppress(DiskFull):
            self.record()
