"""Following, executing and cancelling open work."""

from functools import partial

from msgspec.structs import replace

from kernel_ext.host.conversation import Conversation
from kernel_ext.host.handlers.dispatch import serve
from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.values import events as e
from kernel_ext.values.cards import Mode
from kernel_ext.values.environment import OWNER_VARIABLE
from kernel_ext.values.errors import AgentError
from kernel_ext.values.work import Work


@serve.register
def refresh(request: p.Refresh, window: Window) -> None:
    host, given = window.host, request.environment
    variables = given.variables | {OWNER_VARIABLE: str(host.registry.home)}
    window.environment = environment = replace(given, variables=variables)
    settings = Settings.of(environment)
    host.sweep.configure(settings.host)
    host.runner.seconds = settings.host.service_seconds
    for conversation in window.attached:
        for work in conversation.ledger.roots:
            is_own_turn = work.kernel == window.kernel and work.started.kind == "turn"
            if is_own_turn and (job := conversation.jobs.get(work.id)):
                job.use(environment)
        conversation.insist(partial(_set_mode, window, conversation, settings.consent.mode))


def _set_mode(window: Window, conversation: Conversation, mode: Mode) -> None:
    for work in conversation.ledger.roots:
        if _takes_mode(window, conversation, work, mode):
            conversation.record(e.ModeSet(work.id, mode))
    conversation.reconsider()


def _takes_mode(window: Window, conversation: Conversation, work: Work, mode: Mode) -> bool:
    """A run keeps what it was granted, short of an outright `deny`."""
    if mode == work.mode:
        return False
    if work.kernel == window.kernel:
        return work.started.kind == "turn" or (work.mode, mode) != ("allow", "ask")
    # Work whose kernel has died is this one's to steer, though not by the default mode.
    wanted = mode == "deny" or (mode == "allow" and work.started.kind == "run")
    return wanted and not conversation.is_alive(work.kernel)


@serve.register
def follow(request: p.Follow, window: Window) -> None:
    conversation = window.host.conversations.holding(request.work)
    window.follow(conversation, conversation.work(request.work))


@serve.register
def claim(request: p.Claim, window: Window) -> bool:
    """Grant the one claim to a call. Its holder may ask again, in case it never heard."""
    conversation = window.host.conversations.holding(request.work)
    work = conversation.work(request.work)
    step = work.step(request.call)
    wanted = e.Claimed(work.id, request.call, window.kernel, request.ticket)
    if step.claimable and work.kernel == window.kernel:
        conversation.record(wanted)
    return step.claim == wanted and not step.result and not work.ending


@serve.register
def hand_in(request: p.HandIn, window: Window) -> None:
    conversation = window.host.conversations.holding(request.work)
    work = conversation.work(request.work)
    step = work.step(request.result.call)
    try:
        if step.claim and step.claim.kernel == window.kernel and not step.result:
            conversation.record(e.Returned(work.id, window.masked(request.result)))
            if work.ending:
                conversation.retell.cache_clear()
    finally:
        if request.cancel:
            _stop(conversation, work)


def _stop(conversation: Conversation, work: Work) -> None:
    conversation.insist(partial(conversation.end, work, "cancelled"))


@serve.register
def judge(request: p.Judge, window: Window) -> None:
    conversation = window.host.conversations.holding(request.work)
    work = conversation.work(request.work)
    if not work.awaits_judgement or len(work.replies) != request.replies:
        return
    verdict = window.masked(request.error)
    if verdict and request.correction:
        conversation.record(window.masked(e.Told(work.id, request.correction)))
    elif verdict:
        conversation.end(work, "failed", verdict)
    else:
        conversation.end(work, "completed", value=request.value)


@serve.register
def withdraw(request: p.Withdraw, window: Window) -> None:
    for conversation in window.attached:
        for work in conversation.ledger.roots:
            if work.started.origin.ticket == request.ticket:
                _stop(conversation, work)


@serve.register
def cancel(request: p.Cancel, window: Window) -> list[int]:
    conversations = window.host.conversations
    if request.work is not None:
        conversation = conversations.holding(request.work)
        work = conversation.ledger.open.get(request.work)
        if work:
            _stop(conversation, work)
        return [work.id] if work else []
    if window.identity:
        return window.conversation.insist(window.conversation.cancel_all)
    busy = [each for each in conversations.live.values() if each.ledger.open]
    if len(busy) > 1:
        ids = ", ".join(str(work.id) for each in busy for work in each.ledger.roots)
        raise AgentError(f"Several conversations have open work. Name one of: {ids}.")
    return busy[0].insist(busy[0].cancel_all) if busy else []
