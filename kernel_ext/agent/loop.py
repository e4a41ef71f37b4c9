"""The turn loop.

It keeps no state of its own: what to do next is read from the work. So starting a turn, and
picking one up after a crash, are the same call.
"""

from collections.abc import Callable, Iterable, Sequence

from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from kernel_ext.agent import compaction
from kernel_ext.agent.calls import advance
from kernel_ext.agent.model import Reporter
from kernel_ext.agent.prompts import system_prompt
from kernel_ext.agent.recorder import Recorder, retry_while_disk_full, write_when_possible
from kernel_ext.agent.tools.base import Tool
from kernel_ext.agent.tools.builtin import GiveUp
from kernel_ext.settings import Settings
from kernel_ext.settings.core import Agent
from kernel_ext.values.base import encode
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Replied, Told
from kernel_ext.values.messages import Message, Request, Usage
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Task

KERNEL_IS_NEW = "[The kernel was restarted. Earlier variables and imports are gone.]"


async def run_turn(recorder: Recorder) -> None:
    """Return when the model has answered. Raise `AgentError` when the turn fails."""
    task = recorder.task
    while not task.has_answer or task.awaits_judgement:
        await checkpoint_if_cancelled()  # an ending wakes a waiting stage before it cancels it
        await retry_while_disk_full(recorder, lambda: _next_stage(recorder))


async def _next_stage(recorder: Recorder) -> None:
    task = recorder.task
    _check_last_words(task)
    if step := task.open_step:
        await advance(recorder, step)
    elif task.awaits_judgement:
        await recorder.judged()
    else:
        _check_limits(task, recorder.settings)
        check_budget(recorder.spent(), recorder.settings.agent)
        await _ask_model(recorder)


def _check_last_words(task: Task) -> None:
    match [reply.stop for reply in task.replies[-1:]]:
        case ["length"]:
            raise AgentError(
                "The answer was cut off at the model's output limit. "
                "Ask it to go on, or ask for less.",
                "length",
            )
        case ["refusal"]:
            raise AgentError("The model declined to answer. Try other words.", "refusal")
    for step in task.steps if task.started.kind == "child" else ():
        if step.call.name == GiveUp.spec.name and step.result and not step.result.is_error:
            raise AgentError(f"It gave up: {step.result.text}", "gave_up")


def _check_limits(task: Task, settings: Settings) -> None:
    steps, tokens = settings.agent.max_steps, settings.delegation.child_tokens
    if task.started.kind == "child" and 0 < tokens <= task.usage.tokens:
        message = f"Stopped after {task.usage.tokens:,} tokens. Raise `Delegation.child_tokens`."
        raise AgentError(message, "token_limit")
    if len(task.replies) >= steps:
        raise AgentError(
            f"Stopped at the step limit: {steps} steps brought no answer. "
            "Ask it to go on, or raise `Agent.max_steps`.",
            "step_limit",
        )


def check_budget(spent: Usage, limits: Agent) -> None:
    if limits.token_budget and spent.tokens >= limits.token_budget:
        used, setting = f"{spent.tokens:,} tokens", "token_budget"
    elif limits.cost_budget and (spent.cost or 0) >= limits.cost_budget:
        used, setting = f"${spent.cost:.2f}", "cost_budget"
    else:
        return
    raise AgentError(f"Stopped at the budget, after {used}. Raise `Agent.{setting}`.", "budget")


async def _ask_model(recorder: Recorder) -> None:
    task = recorder.task
    tools = await recorder.tools()
    if task.move_untold:
        recorder.record(Told(task.id, KERNEL_IS_NEW, about_move=True))

    def within(tokens: int) -> Request:
        request = compose(
            task,
            recorder.past(),
            recorder.messages_of,
            tools.values(),
            recorder.environment,
            tokens,
        )
        # The messages come from the journal, and were masked on their way there.
        return replace(
            recorder.mask.value(replace(request, messages=())), messages=request.messages
        )

    reporter = Reporter(recorder)
    try:
        reply = await recorder.provider().complete(within, reporter)
    except AgentError:
        await write_when_possible(recorder, reporter.record)
        raise
    await write_when_possible(recorder, lambda: reporter.record(Replied(task.id, reply)))


def compose(
    task: Task,
    past: Sequence[Entry],
    messages_of: Callable[[int], Sequence[Message]],
    tools: Iterable[Tool],
    environment: Environment,
    tokens: int,
) -> Request:
    """Make the next request of `task`, in at most about `tokens`."""
    system = system_prompt(environment, child=task.started.kind == "child")
    specs = tuple(tool.spec for tool in tools)
    room = tokens * compaction.CHARACTERS_PER_TOKEN - len(system) - len(encode(specs))
    most = Settings.of(environment).context.max_exchanges
    return Request(system, compaction.fit(task, past, messages_of, max(room, 0), most), specs)
