"""Journalling an outside agent's stream as replies, each with at most one step.

That is the form of any other turn, so another provider can take over from the journal.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from kernel_ext.acp.inbox import Question
from kernel_ext.agent.calls import returned
from kernel_ext.agent.job import Job, write_when_possible
from kernel_ext.agent.reporter import Reporter
from kernel_ext.settings.agents import ACP
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import AnyEvent
from kernel_ext.values.messages import Answerer, Call, Reply, Result, Stop
from kernel_ext.values.task import WITHDRAWN, Step


class Steps:
    """Owns the text that is not yet in a reply, and the queue for the one open card."""

    def __init__(self, job: Job, reporter: Reporter, author: Answerer) -> None:
        self.job, self.reporter, self.author = job, reporter, author
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._message: str | None = None
        self._size = 0
        self.card_queue = anyio.Lock()

    def say(self, text: str, message: str | None) -> None:
        text = f"\n\n{text}" if self._text and message != self._message else text
        self._message = message
        self._text.append(self._counted(text))
        self.reporter.streamed(text)

    def think(self, text: str) -> None:
        self._reasoning.append(self._counted(text))
        self.reporter.streamed(reasoning=text)

    def reply(self, stop: Stop, *calls: Call) -> Reply:
        """Give a reply with all the text so far."""
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        self._text, self._reasoning = [], []
        return Reply(text, calls, stop, reasoning, self.author.provider, self.author.model, ACP)

    async def add(self, call: Call, *following: AnyEvent) -> Step:
        reply = self.reply("tool_calls", call)
        await write_when_possible(self.job, partial(self.reporter.replied, reply, *following))
        return self.job.task.step(call.id)

    async def record(self, *events: AnyEvent) -> None:
        await write_when_possible(self.job, partial(self.reporter.record, *events))

    async def unless_dropped(
        self, question: Question, step: Step, work: Callable[[Step], Awaitable[None]]
    ) -> None:
        """Work on the step, but withdraw it if the agent stops waiting before it has begun."""

        def withdraw() -> None:
            if not (step.claim or step.result):
                self.reporter.record(returned(self.job, step, Result(WITHDRAWN, is_error=True)))
                group.cancel_scope.cancel()

        async def watch() -> None:
            await question.dropped.wait()
            await write_when_possible(self.job, withdraw)

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await work(step)
            group.cancel_scope.cancel()

    def _counted(self, text: str) -> str:
        self._size += len(text)
        if self._size > self.job.settings.providers.max_response_bytes:
            raise AgentError("The agent wrote more than `Providers.max_response_bytes`.", "length")
        return text
