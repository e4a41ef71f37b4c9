"""Driving an outside agent to its answer, through restarts of its process."""

import time
from functools import partial

from kernel_ext.agent.calls import CallRunner
from kernel_ext.agent.history import History
from kernel_ext.agent.job import write_when_possible
from kernel_ext.agent.loop import check_limits
from kernel_ext.agent.outside.exchange import Exchange
from kernel_ext.agent.outside.handover import Handover
from kernel_ext.agent.reporter import Reporter
from kernel_ext.agent.tools.offer import in_full
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.outside import AgentClient
from kernel_ext.values.errors import Failure
from kernel_ext.values.events import Noted
from kernel_ext.values.messages import Answerer, Attempt, Reply, Request, Usage

_RESTARTS = 2
_STARTED_AGAIN = "was cut off in mid-turn, and has been started again."
_NOT_LOADED = "could not load its conversation, so it was handed the history."


async def converse(
    agent: AgentClient, calls: CallRunner, history: History, reporter: Reporter
) -> Reply:
    """Give its last reply, which the caller journals. Raise `Fault` if it gives none."""
    job, restarts = calls.job, 0
    if agent.caveat and agent.name not in history.prompted:
        reporter.noted(agent.caveat, "note")
    while True:
        prompted = job.task.heard_by.get(agent.name)
        try:
            if reply := await _prompt_once(agent, calls, history, reporter):
                return reply
        except Fault as fault:
            had_begun = job.task.heard_by.get(agent.name) is not prompted
            if fault.kind != "interrupted" or not had_begun or restarts == _RESTARTS:
                raise
            restarts += 1
        check_limits(job)


async def _prompt_once(
    agent: AgentClient, calls: CallRunner, history: History, reporter: Reporter
) -> Reply | None:
    """None means that the agent has yet to hear something, and so needs another prompt."""
    job, task = calls.job, calls.job.task
    child = task.started.kind == "child"
    specs = in_full((await calls.tools()).values(), job.settings.context, child=child)
    handover = Handover(task, history, agent.name, agent.room, job.environment)
    began, model, exchange = time.time(), agent.model, None

    def attempted(error: Failure | None) -> None:
        usage = exchange.usage if exchange else Usage()
        reporter.attempted(Attempt(agent.name, model, time.time() - began, usage, error, began))

    reporter.waiting(f"Starting {agent.name}")
    alone = task.id if child or task.started.aside else None
    try:
        async with agent.session(job.mask.value(specs), handover.earlier, alone) as session:
            reporter.waiting("")
            is_new = not handover.earlier or session.id != handover.earlier.id
            if handover.was_cut_off:
                again = Noted(task.id, f"{agent.name} {_STARTED_AGAIN}", "recovery")
                await write_when_possible(job, partial(reporter.record, again))
            if is_new and handover.earlier:
                reporter.noted(f"{agent.name} {_NOT_LOADED}", "recovery")
            if session.warning:
                reporter.noted(session.warning, "note")
            prompt = job.mask.value(handover.prompt(is_new=is_new))
            to = Answerer(agent.name, model := session.models.current)
            await write_when_possible(job, partial(reporter.requested, to, Request("", (prompt,))))
            sending = handover.sending(prompt, session)
            await write_when_possible(job, partial(reporter.record, sending))
            exchange = Exchange(agent, session, calls, reporter)
            reply = await exchange.run(prompt)
    except Fault as fault:
        reporter.waiting("")
        attempted(Failure(fault.kind, str(fault)))
        raise
    attempted(None)
    return await exchange.follow_up(reply)
