"""Asking the model for one reply: making the request, and journalling what comes back."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial

from msgspec.structs import replace

from kernel_ext.agent import compaction, prompts
from kernel_ext.agent.history import History
from kernel_ext.agent.job import Job, write_when_possible
from kernel_ext.agent.reporter import Reporter
from kernel_ext.agent.summary import summary_request
from kernel_ext.agent.tools.base import Tool
from kernel_ext.agent.tools.offer import offer
from kernel_ext.providers.outside import AgentClient
from kernel_ext.providers.provider import Provider, Room
from kernel_ext.settings import Settings
from kernel_ext.values import sizes
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, DiskFull
from kernel_ext.values.events import Noted, Summarized, Told
from kernel_ext.values.messages import Answerer, Reply, Request
from kernel_ext.values.task import Task
from kernel_ext.values.text import count, headline

Converse = Callable[[Reporter, AgentClient], Awaitable[Reply]]


async def ask_model(
    job: Job, provider: Provider, tools: Collection[Tool], history: History, converse: Converse
) -> None:
    task, reporter = job.task, _TurnReporter(job, converse)
    await provider.prepare(reporter)
    room = provider.room
    is_ours_to_manage = room.tier == "full" and not room.outside
    if is_ours_to_manage:
        _remind_of_limit(job)
    if task.move_untold:
        job.record(Told(task.id, prompts.KERNEL_IS_NEW, about_move=True))
    if is_ours_to_manage and history.past and job.settings.context.summaries:
        _, left = _head(task, tools, job.environment, room)
        dropped, _ = compaction.cut(task, history, left, job.settings.context.max_exchanges)
        if history.lacks_summary(dropped):
            await _summarize(job, provider, history, dropped)

    def within(room: Room) -> Request:
        request = compose(task, history, tools, job.environment, room)
        # The messages come from the journal, and were masked on their way there.
        return replace(job.mask.value(replace(request, messages=())), messages=request.messages)

    try:
        reply = await provider.complete(within, reporter)
    except AgentError:
        await write_when_possible(job, reporter.record)
        raise
    await write_when_possible(job, lambda: reporter.replied(reply))


def compose(
    task: Task, history: History, tools: Collection[Tool], environment: Environment, room: Room
) -> Request:
    """Make the next request of `task`."""
    request, left = _head(task, tools, environment, room)
    most = Settings.of(environment).context.max_exchanges
    messages = compaction.fit(task, history, left, most)
    return replace(request, messages=messages, schema=task.started.schema, corrects=_corrects(task))


def _corrects(task: Task) -> bool:
    """Whether the model's first typed answer has just been sent back. A later one may need code."""
    answers = [reply for reply in task.replies if not reply.calls]
    is_typed = task.started.schema is not None
    return is_typed and len(answers) == 1 and task.replies[-1] is answers[0] and not task.steers


def _head(
    task: Task, tools: Collection[Tool], environment: Environment, room: Room
) -> tuple[Request, int]:
    """Give a request with no messages yet, and the characters that are left for those."""
    child, limits = task.started.kind == "child", Settings.of(environment).context
    room = room._replace(tools=False) if task.is_tool_free else room
    system = prompts.system_prompt(environment, room, child=child)
    request = Request(system, (), tuple(offer(tools, room, limits, child=child)))
    return request, max(room.tokens * sizes.CHARACTERS_PER_TOKEN - sizes.of_request(request), 0)


def _remind_of_limit(job: Job) -> None:
    """Say once after each round of tool results how many replies are left, if those are few."""
    task = job.task
    reminded = (item for item in task.items if isinstance(item, Told) and item.after_result)
    left = job.settings.agent.max_steps - len(task.replies)
    text = prompts.replies_left(left, child=task.started.kind == "child")
    if text and task.replies and task.replies[-1].calls and all(t.text != text for t in reminded):
        job.record(Told(task.id, text, after_result=True))


async def _summarize(job: Job, provider: Provider, history: History, dropped: int) -> None:
    """Journal a summary of the first exchanges, or that none could be had, so it is asked once."""
    task, reporter, text = job.task, _SummaryReporter(job), ""
    earlier = count(dropped, "earlier exchange")
    note = f"The model gave no summary of {earlier}, so it has only a digest."
    try:
        reply = await provider.complete(partial(summary_request, history, dropped), reporter)
    except DiskFull:
        raise
    except AgentError as error:
        note += f" {headline(str(error), 200)}"
    else:
        if text := _notes_in(reply):
            note = f"The model now has a summary in place of {earlier}."
    events = Summarized(task.id, history.past[dropped - 1].id, text), Noted(task.id, note)
    await write_when_possible(job, lambda: reporter.record(*events))
    reporter.waiting("")


def _notes_in(reply: Reply) -> str:
    return "" if reply.calls or reply.stop == "refusal" else reply.text.strip()


class _TurnReporter(Reporter):
    def __init__(self, job: Job, converse: Converse) -> None:
        super().__init__(job)
        self._converse = converse

    async def converse(self, agent: AgentClient) -> Reply:
        return await self._converse(self, agent)


class _SummaryReporter(Reporter):
    """Journals each attempt, so that it is paid for, but shows none of its text."""

    def requested(self, to: Answerer, request: Request) -> None:
        super().requested(to, request)
        self.waiting("Summarizing earlier exchanges")

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        pass
