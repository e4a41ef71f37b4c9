"""The turn loop.

It keeps no state of its own: what to do next is read from the work. So starting a turn, and
picking one up after a crash, are the same call.
"""

from collections.abc import Callable, Iterable, Sequence

from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import replace

from kernel_ext.agent import history
from kernel_ext.agent.builtin import GiveUp
from kernel_ext.agent.calls import advance
from kernel_ext.agent.desk import Desk
from kernel_ext.agent.instructions import system_prompt
from kernel_ext.agent.reporter import Reporter
from kernel_ext.agent.room import keep, with_room
from kernel_ext.agent.tool import Tool
from kernel_ext.settings import Settings
from kernel_ext.settings.core import Agent
from kernel_ext.values.base import encode
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Replied, Told
from kernel_ext.values.ledger import Entry
from kernel_ext.values.messages import Message, Request, Usage
from kernel_ext.values.work import Work

KERNEL_IS_NEW = "[The kernel was restarted. Earlier variables and imports are gone.]"


async def run_turn(desk: Desk) -> None:
    """Return when the model has answered. Raise `AgentError` when the turn fails."""
    work = desk.work
    while not work.has_answer or work.awaits_judgement:
        await checkpoint_if_cancelled()  # an ending wakes a waiting stage before it cancels it
        await with_room(desk, lambda: _next_stage(desk))


async def _next_stage(desk: Desk) -> None:
    work = desk.work
    _check_last_words(work)
    if step := work.open_step:
        await advance(desk, step)
    elif work.awaits_judgement:
        await desk.judged()
    else:
        _check_limits(work, desk.settings)
        check_budget(desk.spent(), desk.settings.agent)
        await _ask_model(desk)


def _check_last_words(work: Work) -> None:
    match [reply.stop for reply in work.replies[-1:]]:
        case ["length"]:
            raise AgentError(
                "The answer was cut off at the model's output limit. "
                "Ask it to go on, or ask for less.",
                "length",
            )
        case ["refusal"]:
            raise AgentError("The model declined to answer. Try other words.", "refusal")
    for step in work.steps if work.started.kind == "child" else ():
        if step.call.name == GiveUp.spec.name and step.result and not step.result.is_error:
            raise AgentError(f"It gave up: {step.result.text}", "gave_up")


def _check_limits(work: Work, settings: Settings) -> None:
    steps, tokens = settings.agent.max_steps, settings.delegation.child_tokens
    if work.started.kind == "child" and 0 < tokens <= work.usage.tokens:
        message = f"Stopped after {work.usage.tokens:,} tokens. Raise `Delegation.child_tokens`."
        raise AgentError(message, "token_limit")
    if len(work.replies) >= steps:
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


async def _ask_model(desk: Desk) -> None:
    work = desk.work
    tools = await desk.tools()
    if work.move_untold:
        desk.record(Told(work.id, KERNEL_IS_NEW, about_move=True))

    def within(tokens: int) -> Request:
        request = compose(work, desk.past(), desk.retell, tools.values(), desk.environment, tokens)
        # The messages come from the journal, and were masked on their way there.
        return replace(desk.mask.value(replace(request, messages=())), messages=request.messages)

    reporter = Reporter(desk)
    try:
        reply = await desk.provider().complete(within, reporter)
    except AgentError:
        await keep(desk, reporter.record)
        raise
    await keep(desk, lambda: reporter.record(Replied(work.id, reply)))


def compose(
    work: Work,
    past: Sequence[Entry],
    retell: Callable[[int], Sequence[Message]],
    tools: Iterable[Tool],
    environment: Environment,
    tokens: int,
) -> Request:
    """Make the next request of `work`, in at most about `tokens`."""
    system = system_prompt(environment, child=work.started.kind == "child")
    specs = tuple(tool.spec for tool in tools)
    room = tokens * history.CHARACTERS_PER_TOKEN - len(system) - len(encode(specs))
    most = Settings.of(environment).context.max_exchanges
    return Request(system, history.fit(work, past, retell, max(room, 0), most), specs)
