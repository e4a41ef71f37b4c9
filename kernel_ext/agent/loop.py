"""The turn loop. It reads its next stage from the task, so one call starts or resumes a turn."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from anyio.lowlevel import checkpoint_if_cancelled

from kernel_ext.agent.job import Job, retry_while_disk_full
from kernel_ext.agent.tools.builtin import GiveUp
from kernel_ext.settings import Settings
from kernel_ext.settings.core import Agent
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Relayed
from kernel_ext.values.messages import Usage
from kernel_ext.values.task import Step, Task
from kernel_ext.values.text import dollars


class Stages(NamedTuple):
    """The three things that a turn can do next. Each journals what came of it."""

    ask_model: Callable[[], Awaitable[None]]
    advance_call: Callable[[Step], Awaitable[None]]
    await_judgement: Callable[[], Awaitable[None]]  # of a typed answer, by the kernel that asked


async def run_turn(job: Job, stages: Stages) -> None:
    """Return when the model has answered. Raise `AgentError` when the turn fails."""
    while not job.task.has_answer or job.task.awaits_judgement:
        await checkpoint_if_cancelled()  # ending a task wakes its stage before cancelling it
        await retry_while_disk_full(job, lambda: _next_stage(job, stages))


async def _next_stage(job: Job, stages: Stages) -> None:
    task = job.task
    check_last_reply(task)
    if step := task.open_step:
        await stages.advance_call(step)
    elif task.awaits_judgement:
        await stages.await_judgement()
    else:
        check_limits(job)
        if task.unheard:
            job.record(Relayed(task.id))
        await stages.ask_model()


def check_last_reply(task: Task) -> None:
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


def check_limits(job: Job) -> None:
    """Raise `AgentError` if the turn may have no further reply."""
    _check_size(job.task, job.settings)
    check_budget(job.spent(), job.settings.agent)


def _check_size(task: Task, settings: Settings) -> None:
    steps, tokens = settings.agent.max_steps, settings.delegation.child_tokens
    if task.started.kind == "child" and 0 < tokens <= task.usage.tokens:
        message = f"Stopped after {task.usage.tokens:,} tokens. Raise `Delegation.child_tokens`."
        raise AgentError(message, "token_limit")
    # A model that has answered did not run out of steps. It may always hear what the user added.
    follows_answer = (task.unheard or task.relayed) and task.replies and not task.replies[-1].calls
    if len(task.replies) >= steps and not follows_answer:
        raise AgentError(
            f"Stopped at the step limit: {steps} steps brought no answer. "
            "Ask it to go on, or raise `Agent.max_steps`.",
            "step_limit",
        )


def check_budget(spent: Usage, limits: Agent) -> None:
    if limits.token_budget and spent.tokens >= limits.token_budget:
        used, setting = f"{spent.tokens:,} tokens", "token_budget"
    elif limits.cost_budget and spent.least_cost >= limits.cost_budget:
        used, setting = dollars(spent.least_cost), "cost_budget"
    else:
        return
    raise AgentError(f"Stopped at the budget, after {used}. Raise `Agent.{setting}`.", "budget")
