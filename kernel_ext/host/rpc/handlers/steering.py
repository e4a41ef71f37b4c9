"""Steering open tasks: new environments, following, claims, results, verdicts and cancelling."""

from functools import partial

from msgspec.structs import replace

from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.host.runner.job import HostJob
from kernel_ext.ipc import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.values import events as e
from kernel_ext.values.cards import Mode
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import OWNER_VARIABLE, Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Task


@serve.register
def refresh(request: p.Refresh, peer: Peer) -> None:
    host, given = peer.host, request.environment
    variables = given.variables | {OWNER_VARIABLE: str(host.registry.home)}
    environment = replace(given, variables=variables)
    if run := host.jobs.run_behind(environment):
        environment = _inherit(peer, run, environment)
    peer.environment = environment
    settings = Settings.of(environment)
    host.sweep.configure(settings.host)
    host.services.seconds = settings.host.service_seconds
    for conversation in peer.attached:
        for task in conversation.state.roots:
            runs_there = task.kernel == peer.kernel and task.started.kind != "run"
            if runs_there and (job := conversation.jobs.get(task.id)):
                job.use(environment)
        conversation.do_or_defer(partial(_set_mode, peer, conversation, settings.consent.mode))


def _inherit(peer: Peer, run: HostJob, environment: Environment) -> Environment:
    """Give a child's kernel the providers and settings of its run, but not the consent mode."""
    choice = run.conversation.state.choice
    choice = replace(choice, primary=run.root.started.override or choice.primary)
    if peer.conversation.state.choice == Choice() != choice:
        peer.conversation.record(e.Chosen(0, choice))
    inherited = {name: it for name, it in run.environment.settings.items() if name != "Consent"}
    return replace(environment, settings=environment.settings | inherited)


def _set_mode(peer: Peer, conversation: Conversation, mode: Mode) -> None:
    for task in conversation.state.roots:
        if _takes_mode(peer, conversation, task, mode):
            conversation.record(e.ModeSet(task.id, mode))
    conversation.withdraw_approvals()


def _takes_mode(peer: Peer, conversation: Conversation, task: Task, mode: Mode) -> bool:
    """Whether a task takes the peer's mode. A run in `allow` never drops back to `ask`."""
    if mode == task.mode:
        return False
    if task.kernel == peer.kernel:
        return task.started.kind != "run" or (task.mode, mode) != ("allow", "ask")
    # This kernel may steer a task whose own has died, but not to `ask`, which is just the default.
    wanted = mode == "deny" or (mode == "allow" and task.started.kind in ("run", "map"))
    return wanted and not conversation.is_alive(task.kernel)


@serve.register
def follow(request: p.Follow, peer: Peer) -> None:
    conversation = peer.host.conversations.holding(request.task)
    peer.follow(conversation, conversation.task(request.task))


@serve.register
def review(request: p.Review, peer: Peer) -> None:
    given = request.review
    conversation = peer.host.conversations.holding(given.task)
    task = conversation.task(given.task)
    if task.step(given.call).wants_review and task.kernel == peer.kernel and not task.ending:
        conversation.record(peer.masked(given))


@serve.register
def claim(request: p.Claim, peer: Peer) -> bool:
    """Grant the one claim to a call. Its holder may ask again, in case the response was lost."""
    conversation = peer.host.conversations.holding(request.task)
    task = conversation.task(request.task)
    step = task.step(request.call)
    wanted = e.Claimed(task.id, request.call, peer.kernel, request.ticket)
    if step.claimable and task.kernel == peer.kernel:
        conversation.record(wanted)
    return step.claim == wanted and not step.result and not task.ending


@serve.register
def hand_in(request: p.HandIn, peer: Peer) -> None:
    conversation = peer.host.conversations.holding(request.task)
    task = conversation.task(request.task)
    step = task.step(request.result.call)
    try:
        if step.claim and step.claim.kernel == peer.kernel and not step.result:
            conversation.record(e.Returned(task.id, peer.masked(request.result)))
            if task.ending:
                conversation.messages_of.cache_clear()
    finally:
        if request.cancel:
            _stop(conversation, task)


def _stop(conversation: Conversation, task: Task) -> None:
    conversation.do_or_defer(partial(conversation.end, task, "cancelled"))


@serve.register
def judge(request: p.Judge, peer: Peer) -> None:
    conversation = peer.host.conversations.holding(request.task)
    task = conversation.task(request.task)
    if not task.awaits_judgement or len(task.replies) != request.replies:
        return
    verdict = peer.masked(request.error)
    if verdict and request.correction:
        conversation.record(peer.masked(e.Told(task.id, request.correction)))
    elif verdict:
        conversation.end(task, "failed", verdict)
    else:
        conversation.end(task, "completed", value=request.value)


@serve.register
def withdraw(request: p.Withdraw, peer: Peer) -> None:
    for conversation in peer.attached:
        for task in conversation.state.roots:
            if task.started.origin.ticket == request.ticket:
                _stop(conversation, task)


@serve.register
def cancel(request: p.Cancel, peer: Peer) -> list[int]:
    conversations = peer.host.conversations
    if request.task is not None:
        conversation = conversations.holding(request.task)
        task = conversation.state.open.get(request.task)
        if task:
            _stop(conversation, task)
        return [task.id] if task else []
    if peer.identity:
        return peer.conversation.do_or_defer(peer.conversation.cancel_all)
    busy = [each for each in conversations.live.values() if each.state.open]
    if len(busy) > 1:
        ids = ", ".join(str(task.id) for each in busy for task in each.state.roots)
        raise AgentError(f"Several conversations have open work. Name one of: {ids}.")
    return busy[0].do_or_defer(busy[0].cancel_all) if busy else []
