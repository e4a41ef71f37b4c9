"""An outside agent's calls to tools of its own: asking the user for it, and journalling them."""

from dataclasses import dataclass, field
from functools import partial

from anyio.abc import TaskGroup

from kernel_ext.acp.inbox import Permission
from kernel_ext.acp.tool_uses import ToolUse
from kernel_ext.agent.calls import CallRunner, returned
from kernel_ext.agent.loop import check_limits
from kernel_ext.agent.outside.own_tool import OwnToolReview, call_of, result_of
from kernel_ext.agent.outside.steps import Steps
from kernel_ext.values.base import Json
from kernel_ext.values.events import Claimed
from kernel_ext.values.messages import ToolSpec
from kernel_ext.values.task import Step
from kernel_ext.values.text import headline


@dataclass
class _Followed:
    """One call. An agent may ask more than once for it, and each time makes a step."""

    use: ToolUse
    questions: list[Permission] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    @property
    def is_unasked(self) -> bool:
        return not (self.questions or self.steps or self.use.seems_ours)

    @property
    def runs_unasked(self) -> bool:
        return self.is_unasked and self.use.status == "in_progress"

    @property
    def open_steps(self) -> list[Step]:
        return [step for step in self.steps if step.claim and not step.result]


class OwnCalls:
    """Owns what the agent has reported of its calls in one prompt."""

    def __init__(self, steps: Steps, runner: CallRunner, ours: tuple[ToolSpec, ...]) -> None:
        self.refusals: list[str] = []  # not yet told, since the protocol has no place for reasons
        self.has_reason = False
        self.was_refused = False
        self._steps, self._runner, self._ours, self._job = steps, runner, ours, runner.job
        self._calls: dict[str, _Followed] = {}

    @property
    def is_any_running(self) -> bool:
        return any(call.runs_unasked or call.open_steps for call in self._calls.values())

    def take_refusals(self) -> list[str]:
        refusals, self.refusals, self.has_reason = self.refusals, [], False
        return refusals

    async def report(self, fields: Json) -> None:
        """A call that runs unasked is journalled at its end, since the agent may yet ask."""
        call = self._update(fields, begins=fields.get("sessionUpdate") == "tool_call")
        if call.runs_unasked:
            self._steps.reporter.waiting(headline(call.use.title))
        if not call.use.has_ended:
            return
        for question in call.questions:
            question.dropped.set()
        if was_unasked := call.is_unasked:
            await self._add_unasked(call)
        results = [returned(self._job, step, result_of(call.use)) for step in call.open_steps]
        await self._steps.record(*results)
        self._steps.reporter.waiting("")
        if was_unasked:
            check_limits(self._job)

    def ask(self, question: Permission, group: TaskGroup) -> None:
        call = self._update(question.call, begins=True)
        call.questions.append(question)
        if call.use.is_surely_ours:
            question.settle(allow=True)
        else:
            self._steps.reporter.waiting("")
            group.start_soon(self._decide, question, call)

    async def close(self) -> None:
        """The prompt is over, so nothing more will be said of any call."""
        for call in self._calls.values():
            if call.runs_unasked:
                await self._add_unasked(call)
        await self._steps.record(*self._job.task.left_by_agent())

    def _update(self, fields: Json, *, begins: bool) -> _Followed:
        """Some models give every call the same id."""
        id = str(fields.get("toolCallId"))
        if id not in self._calls or (begins and self._calls[id].use.has_ended):
            self._calls[id] = _Followed(ToolUse(self._ours))
        self._calls[id].use.update(self._job.mask.value(fields))  # before any of it is cut
        return self._calls[id]

    async def _add_unasked(self, call: _Followed) -> None:
        made = call_of(call.use, self._steps.author.provider)
        call.steps.append(await self._steps.add(made, Claimed(self._job.task.id, made.id)))

    async def _decide(self, question: Permission, call: _Followed) -> None:
        agent = self._steps.author.provider
        async with self._steps.card_queue:
            if question.dropped.is_set():
                question.settle(allow=None)
                return
            check_limits(self._job)
            call.steps.append(step := await self._steps.add(call_of(call.use, agent)))
            tool = OwnToolReview(agent, step.call, call.use.paths, question.can_allow_once)
            await self._steps.unless_dropped(question, step, partial(self._runner.permit, tool))
        if step.result and not (step.claim or question.dropped.is_set()):
            self.refusals.append(f"[{headline(call.use.title, 200)}: {step.result.text}]")
            self.has_reason |= not step.answer or bool(step.answer.text)
            self.was_refused = True
        question.settle(allow=step.claim is not None)
