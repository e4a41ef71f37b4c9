"""The turn loop.

It keeps no state of its own: what to do next is read from the work. So starting a turn, and
picking one up after a crash, are the same call.
"""

from collections.abc import Callable, Iterable, Sequence

from anyio.lowlevel import checkpoint_if_cancelled

from kernel_ext.agent import history
from kernel_ext.agent.calls import advance
from kernel_ext.agent.desk import Desk
from kernel_ext.agent.instructions import system_prompt
from kernel_ext.agent.tool import Tool
from kernel_ext.settings import Settings
from kernel_ext.settings.core import Agent
from kernel_ext.values.base import encode
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Attempted, Noted, Replied, Told
from kernel_ext.values.ledger import Entry
from kernel_ext.values.messages import Attempt, Message, Request, Usage
from kernel_ext.values.work import Delta, Work

KERNEL_IS_NEW = "[The kernel was restarted. Earlier variables and imports are gone.]"


async def run_turn(desk: Desk) -> None:
    """Return when the model has answered. Raise `AgentError` when the turn fails."""
    work = desk.work
    while not _is_answered(work):
        await checkpoint_if_cancelled()  # an ending wakes a waiting stage before it cancels it
        if step := work.open_step:
            await advance(desk, step)
        else:
            _check_limits(work, desk.settings)
            check_budget(desk.spent(), desk.settings.agent)
            await _ask_model(desk)


def _is_answered(work: Work) -> bool:
    if not (replies := work.replies):
        return False
    match replies[-1].stop:
        case "length":
            raise AgentError(
                "The answer was cut off at the model's output limit. "
                "Ask it to go on, or ask for less.",
                "length",
            )
        case "refusal":
            raise AgentError("The model declined to answer. Try other words.", "refusal")
    return not replies[-1].calls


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
        return compose(work, desk.past(), desk.retell, tools.values(), desk.environment, tokens)

    reply = await desk.provider().complete(within, _Reporter(desk))
    desk.record(Replied(work.id, reply))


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


class _Reporter:
    """Passes on what a provider is doing, holding back text that may turn out to be a secret."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._work = desk, desk.work.id
        self._text = self._reasoning = ""

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        text, self._text = self._desk.mask.split(self._text + text)
        reasoning, self._reasoning = self._desk.mask.split(self._reasoning + reasoning)
        if text or reasoning:
            self._desk.stream(Delta(self._work, text, reasoning))

    def attempted(self, attempt: Attempt) -> None:
        self._text = self._reasoning = ""
        self._desk.record(Attempted(self._work, attempt))

    def waiting(self, status: str) -> None:
        self._desk.stream(Delta(self._work, status=self._desk.mask.text(status)))

    def noted(self, text: str) -> None:
        if all(note.text != text for note in self._desk.work.notes):
            self._desk.record(Noted(self._work, text, "fallback"))
