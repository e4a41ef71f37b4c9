"""One prompt to an outside agent, from its sending to the agent's last word."""

import asyncio
import time
from functools import partial
from typing import cast

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from kernel_ext.acp import failures, inbox
from kernel_ext.acp.session import Session
from kernel_ext.acp.usage import usage_of
from kernel_ext.agent import prompts
from kernel_ext.agent.calls import CallRunner
from kernel_ext.agent.job import write_when_possible
from kernel_ext.agent.loop import check_last_reply, check_limits
from kernel_ext.agent.outside.own_calls import OwnCalls
from kernel_ext.agent.outside.steps import Steps
from kernel_ext.agent.reporter import Reporter
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.outside import AgentClient
from kernel_ext.settings.agents import AGENTS
from kernel_ext.values import dialogue
from kernel_ext.values import events as e
from kernel_ext.values.base import dig
from kernel_ext.values.messages import (
    Answerer,
    Call,
    Prompt,
    Reply,
    Result,
    Stop,
    Usage,
    new_call_id,
)
from kernel_ext.values.task import WITHDRAWN

_NO_TOOLS = "did not start our MCP server, so it could not use the kernel. Check its settings."
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "max_turn_requests": "length",
    "refusal": "refusal",
}


class Exchange:
    """Deals with each thing that the agent says or asks, and owns the prompt's usage."""

    def __init__(
        self, agent: AgentClient, session: Session, calls: CallRunner, reporter: Reporter
    ) -> None:
        self.usage = Usage()
        self._agent, self._session, self._calls, self._reporter = agent, session, calls, reporter
        self._job, self._task = calls.job, calls.job.task
        self._steps = Steps(self._job, reporter, Answerer(agent.name, session.models.current))
        self._own = OwnCalls(self._steps, calls, session.wanted.tools)
        self._cost_before, self._steps_before = session.cost, len(self._task.steps)
        self._has_failed = False  # Codex says so apart, and then ends as if all were well

    async def run(self, prompt: Prompt) -> Reply:
        """Give the last reply, which is not yet journalled, or raise `Fault`."""
        name, session = self._agent.name, self._session
        images = prompt.images if session.takes_images else ()
        if len(images) < len(prompt.images):
            self._reporter.noted(f"{name} takes no images, so it was sent none.")
        async with session.prompt(prompt.text, images) as news:
            end = await self._follow(news)
        await self._own.close()
        cost = session.cost - (self._cost_before if session.cost >= self._cost_before else 0)
        self.usage = usage_of(name, end.usage, cost, len(self._task.steps) - self._steps_before)
        reply = self._steps.reply(_STOPS.get(end.stop_reason, "end"))
        if end.error:
            raise self._agent.fault(end.error)
        if self._has_failed:
            raise self._agent.fault(failures.classified(reply.text or "It failed."))
        if end.stop_reason == "cancelled" and not self._own.was_refused:
            raise Fault("server", "It cancelled the turn by itself.")
        # The presets start their servers at once. Another agent may wait until it needs one.
        if name in AGENTS and not session.has_our_tools:
            session.is_spoilt = True
            self._reporter.noted(f"{name} {_NO_TOOLS}", "note")
        return reply

    async def follow_up(self, reply: Reply) -> Reply | None:
        """Give the reply if it ends the turn. Some agents just stop when they are refused."""
        is_empty = not reply.text.strip()
        if reply.stop == "end" and self._own.refusals and (is_empty or self._own.has_reason):
            told = e.Told(self._task.id, "\n".join([*self._own.refusals, "[Go on without it.]"]))
            await write_when_possible(self._job, partial(self._reporter.replied, reply, told))
            return None
        if reply.stop == "end" and is_empty:
            self._reporter.noted(f"{self._agent.name} ended without an answer.")
        return reply

    async def _follow(self, news: asyncio.Queue[inbox.News]) -> inbox.Finished:
        """A call that is running when the agent finishes is seen to its end."""
        async with anyio.create_task_group() as questions:
            while not isinstance(item := await self._next(news), inbox.Finished):
                await self._take(item, questions)
        return cast(inbox.Finished, item)

    async def _next(self, news: asyncio.Queue[inbox.News]) -> inbox.News:
        seconds = self._job.settings.providers.agent_silence_seconds
        while True:
            began = time.time()
            with anyio.move_on_after(seconds):
                return await news.get()
            was_answered = any((step.returned_at or 0) > began for step in self._task.steps)
            if not (was_answered or self._steps.card_queue.locked() or self._own.is_any_running):
                self._session.is_spoilt = True
                return inbox.Finished(error=failures.silent(seconds))

    async def _take(self, item: inbox.News, questions: TaskGroup) -> None:
        match item:
            case inbox.Said():
                self._steps.say(item.content.text, item.message_id)
            case inbox.Thought():
                self._steps.think(item.content.text)
            case inbox.Plan():
                goals = tuple(e.Goal(entry.content, entry.status) for entry in item.entries)
                await self._steps.record(e.Planned(self._task.id, goals))
            case inbox.Spent(cost=inbox.Cost(amount, "USD")):
                self._session.cost = amount
            case inbox.Info():
                self._has_failed |= dig(item.meta, "codex", "threadStatus", "type") == "systemError"
            case inbox.ToolUpdate():
                await self._own.report(item.fields)
            case inbox.Permission():
                self._own.ask(item, questions)
            case inbox.KernelCall():
                questions.start_soon(self._serve, item)

    async def _serve(self, question: inbox.KernelCall) -> None:
        async with self._steps.card_queue:
            if question.dropped.is_set():
                question.settle(Result(WITHDRAWN, is_error=True))
                return
            check_limits(self._job)
            step = await self._steps.add(Call(new_call_id(), question.tool, question.arguments))
            await self._steps.unless_dropped(question, step, self._calls.finish)
            check_last_reply(self._task)
            result = dialogue.result_of(step, self._task)
            added = [] if question.dropped.is_set() else await self._news_for_agent()
            question.ran = step.claim is not None
            question.settle(replace(result, text="\n".join([result.text, *added]), outputs=()))

    async def _news_for_agent(self) -> list[str]:
        """A result is the one way to reach an agent in mid-prompt."""
        task, added = self._task, self._own.take_refusals()
        if task.move_untold:
            await self._steps.record(e.Told(task.id, prompts.KERNEL_IS_NEW, about_move=True))
            added.append(prompts.KERNEL_IS_NEW)
        if task.unheard:
            known = len(task.relayed)
            await self._steps.record(e.Relayed(task.id))
            added += (f"{dialogue.WHILE_WORKING} {steer.text}" for steer in task.relayed[known:])
        return added
