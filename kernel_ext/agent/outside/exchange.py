"""One prompt to an outside agent: what it says and does, as the events of an ordinary turn."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace as with_fields
from functools import partial
from typing import cast

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from kernel_ext.acp import failures, inbox
from kernel_ext.acp.session import Session
from kernel_ext.acp.tool_uses import ToolUse, dig
from kernel_ext.acp.usage import usage_of
from kernel_ext.agent import prompts
from kernel_ext.agent.calls import CallRunner, returned
from kernel_ext.agent.job import retry_while_disk_full, write_when_possible
from kernel_ext.agent.loop import check_last_reply, check_limits
from kernel_ext.agent.outside.own_tool import AgentsOwnTool
from kernel_ext.agent.reporter import Reporter
from kernel_ext.agent.tools.base import Tool
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.outside import AgentClient
from kernel_ext.settings.agents import ACP
from kernel_ext.values import dialogue
from kernel_ext.values import events as e
from kernel_ext.values.base import Json
from kernel_ext.values.cards import APPROVALS
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Call, Prompt, Reply, Result, Stop, Usage, new_call_id
from kernel_ext.values.task import WITHDRAWN, Step
from kernel_ext.values.text import headline

_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "max_turn_requests": "length",
    "refusal": "refusal",
}


class Exchange:
    """Owns the text that is not yet in a reply, and the agent's tool calls, until it finishes.

    Each call becomes a reply with one step, so that any provider can take over from the journal.
    """

    def __init__(
        self,
        agent: AgentClient,
        session: Session,
        calls: CallRunner,
        reporter: Reporter,
        cost: float,
    ) -> None:
        """`cost` is that of the session before this prompt."""
        self.usage = Usage()
        self._agent, self._session, self._calls, self._reporter = agent, session, calls, reporter
        self._job, self._task = calls.job, calls.job.task
        self._cost_before = self._cost = cost
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._message: str | None = None
        self._uses: dict[str, ToolUse] = {}
        self._one_card_at_a_time = anyio.Lock()
        self._denials: list[Step] = []  # the protocol has no place for their reasons
        self._has_failed = False  # Codex says so apart, and then ends as if all were well
        self._waiting = 0  # the questions that are being dealt with

    async def run(self, prompt: Prompt) -> Reply:
        images = prompt.images if self._session.takes_images else ()
        if len(images) < len(prompt.images):
            self._reporter.noted(f"{self._agent.name} takes no images, so it was sent none.")
        async with self._session.prompt(prompt.text, images) as news:
            end = await self._follow(news)
        for use in self._uses.values():
            if use.status == "in_progress" and not (use.call or use.seems_ours):
                await self._add_unasked(use)
        await self._record(*self._task.left_by_agent())
        return self._last_reply(end)

    async def follow_up(self, reply: Reply) -> Reply | None:
        """Give the reply if it ends the turn. Some agents just stop when they are denied."""
        has_reason = any(step.answer and step.answer.text for step in self._denials)
        if reply.stop != "end" or not self._denials or (reply.text.strip() and not has_reason):
            if reply.stop == "end" and not reply.text.strip():
                self._reporter.noted(f"{self._agent.name} ended without an answer.")
            return reply
        if reply.text.strip():
            await write_when_possible(self._job, partial(self._reporter.replied, reply))
        told = "\n".join([*self._denied(), "[Go on without it.]"])
        await self._record(e.Told(self._task.id, told))
        return None

    async def _follow(self, news: asyncio.Queue[inbox.News]) -> inbox.Finished:
        """A call that is running when the agent finishes is seen to its end."""
        async with anyio.create_task_group() as questions:
            while not isinstance(item := await self._next(news), inbox.Finished):
                await self._take(item, questions)
        return cast(inbox.Finished, item)

    async def _next(self, news: asyncio.Queue[inbox.News]) -> inbox.News:
        seconds = self._job.settings.providers.agent_silence_seconds
        while True:
            was_waiting = self._waiting
            with anyio.move_on_after(seconds):
                return await news.get()
            runs = any(use.call and not use.has_ended for use in self._uses.values())
            if not (was_waiting or self._waiting or runs):
                self._session.is_spoilt = True
                said = f"It said nothing for {seconds:g} s (Providers.agent_silence_seconds)."
                return inbox.Finished(error=AgentError(said, "server"))

    async def _take(self, item: inbox.News, questions: TaskGroup) -> None:
        match item:
            case inbox.Said(content=inbox.Content(text=text)):
                if self._text and item.message_id != self._message:
                    text = f"\n\n{text}"
                self._message = item.message_id
                self._text.append(text)
                self._reporter.streamed(text)
            case inbox.Thought(content=inbox.Content(text=text)):
                self._reasoning.append(text)
                self._reporter.streamed(reasoning=text)
            case inbox.Plan():
                goals = tuple(e.Goal(entry.content, entry.status) for entry in item.entries)
                if goals != self._task.goals:
                    await self._record(e.Planned(self._task.id, goals))
            case inbox.Spent(cost=inbox.Cost(amount, "USD")):
                self._cost = amount
            case inbox.Info():
                self._has_failed |= dig(item.meta, "codex", "threadStatus", "type") == "systemError"
            case inbox.ToolUpdate():
                await self._report(self._use(item.fields))
            case inbox.KernelCall():
                questions.start_soon(self._in_turn, partial(self._serve, item))
            case inbox.Permission():
                use = self._use(item.call)
                if use.is_surely_ours:
                    item.settle(allow=True)
                else:
                    questions.start_soon(self._in_turn, partial(self._decide, item, use))

    def _use(self, fields: Json) -> ToolUse:
        id = str(fields.get("toolCallId"))
        if id not in self._uses or (self._uses[id].has_ended and fields.get("title")):
            self._uses[id] = ToolUse(self._session.tools)
        self._uses[id].update(fields)
        return self._uses[id]

    async def _in_turn(self, deal: Callable[[], Awaitable[None]]) -> None:
        self._waiting += 1
        async with self._one_card_at_a_time:
            await deal()
        self._waiting -= 1

    async def _serve(self, question: inbox.KernelCall) -> None:
        if question.dropped.is_set():
            question.settle(Result(WITHDRAWN, is_error=True))
            return
        check_limits(self._job)
        step = await self._add_step(Call(new_call_id(), question.tool, question.arguments))
        await self._unless_dropped(question, step, partial(self._calls.finish, step))
        check_last_reply(self._task)
        result = dialogue.result_of(step, self._task)
        added = [] if question.dropped.is_set() else await self._news_for_agent()
        question.ran = step.claim is not None
        question.settle(replace(result, text="\n".join([result.text, *added]), outputs=()))

    async def _decide(self, question: inbox.Permission, use: ToolUse) -> None:
        if question.dropped.is_set():
            return
        check_limits(self._job)
        use.call = call = use.as_call(self._agent.name)
        step = await self._add_step(call)
        tool = AgentsOwnTool(self._agent.name, step.call, use.paths, question.can_allow_once)

        async def tools() -> Mapping[str, Tool]:
            return {step.call.name: tool}

        async def get_answer() -> None:
            calls = with_fields(self._calls, tools=tools)
            while not (step.result or step.claim):
                await retry_while_disk_full(self._job, partial(stage, calls))

        async def stage(calls: CallRunner) -> None:
            if step.answer and step.answer.decision in APPROVALS:
                self._reporter.record(e.Claimed(self._task.id, call.id))
            else:
                await calls.advance(step)

        await self._unless_dropped(question, step, get_answer)
        if step.answer and step.answer.decision == "deny":
            self._denials.append(step)
        question.settle(allow=step.claim is not None)

    async def _unless_dropped(
        self, question: inbox.Question, step: Step, work: Callable[[], Awaitable[None]]
    ) -> None:
        """Withdraw the step if the agent stops waiting for it before it has begun."""

        def withdraw() -> None:
            if not (step.claim or step.result):
                self._reporter.record(returned(self._job, step, Result(WITHDRAWN, is_error=True)))
                group.cancel_scope.cancel()

        async def watch() -> None:
            await question.dropped.wait()
            await write_when_possible(self._job, withdraw)

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await work()
            group.cancel_scope.cancel()

    async def _report(self, use: ToolUse) -> None:
        """A tool that it runs unasked is journalled at its end, since it may yet ask."""
        if use.call:
            step = self._task.step(use.call.id)
            if use.has_ended and step.claim and not step.result:
                await self._record(returned(self._job, step, use.result()))
                self._reporter.waiting("")
        elif use.has_ended and not use.seems_ours:
            await self._add_unasked(use)
        elif use.status == "in_progress" and not use.seems_ours:
            self._reporter.waiting(headline(use.title))

    async def _add_unasked(self, use: ToolUse) -> None:
        use.call = use.as_call(self._agent.name)
        await self._add_step(use.call, e.Claimed(self._task.id, use.call.id))
        await self._report(use)

    async def _add_step(self, call: Call, *following: e.AnyEvent) -> Step:
        reply = self._reply("tool_calls", call)
        await write_when_possible(self._job, partial(self._reporter.replied, reply, *following))
        return self._task.step(call.id)

    async def _news_for_agent(self) -> list[str]:
        """A result is the one way to reach an agent in mid-prompt."""
        task, added = self._task, self._denied()
        if task.move_untold:
            await self._record(e.Told(task.id, prompts.KERNEL_IS_NEW, about_move=True))
            added.append(prompts.KERNEL_IS_NEW)
        if task.unheard:
            known = len(task.relayed)
            await self._record(e.Relayed(task.id))
            added += (f"{dialogue.WHILE_WORKING} {steer.text}" for steer in task.relayed[known:])
        return added

    def _denied(self) -> list[str]:
        steps, self._denials = self._denials, []
        return [
            f"[{step.call.own.title}: {step.result.text}]"
            for step in steps
            if step.call.own and step.result
        ]

    def _reply(self, stop: Stop, *calls: Call) -> Reply:
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        self._text, self._reasoning = [], []
        return Reply(
            text, calls, stop, reasoning, self._agent.name, self._session.models.current, ACP
        )

    def _last_reply(self, end: inbox.Finished) -> Reply:
        cost = self._cost - (self._cost_before if self._cost >= self._cost_before else 0)
        self.usage = usage_of(self._agent.name, end.usage, cost, len(self._uses))
        if end.error:
            raise self._agent.fault(end.error)
        if self._has_failed:
            raise self._agent.fault(failures.classified("".join(self._text) or "It failed."))
        if end.stop_reason == "cancelled" and not self._denials:
            raise Fault("server", "It cancelled the turn by itself.")
        return self._reply(_STOPS.get(end.stop_reason, "end"))

    async def _record(self, *events: e.AnyEvent) -> None:
        await write_when_possible(self._job, partial(self._reporter.record, *events))
