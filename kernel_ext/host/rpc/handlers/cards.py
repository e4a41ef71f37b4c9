"""Listing, editing and answering cards, and listing and revoking grants."""

from typing import TypeVar

from msgspec.structs import replace

from kernel_ext.agent.consent import check_answer
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.base import encode
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError

T = TypeVar("T")


@serve.register
def list_cards(request: p.ListCards, peer: Peer) -> list[Card]:
    conversations = peer.attached if peer.identity else peer.host.conversations.live.values()
    return [card for conversation in conversations for card in conversation.state.cards.values()]


@serve.register
def respond(request: p.Respond, peer: Peer) -> Card:
    conversation, card = _find(peer, request.card)
    check_answer(card, request.answer)
    answer = _without_secrets(peer, conversation, card, request.answer)
    root = conversation.state.open[card.root]
    if peer.identity and root.id not in peer.following:
        # Follow first: that may move the turn to this kernel, which voids earlier approvals.
        peer.follow(conversation, root)
        _find(peer, card.id)
    events: list[e.AnyEvent] = [e.Decided(card.work, card.call, answer, "user", card.fingerprint)]
    if answer.decision == "always":
        events.append(e.Granted(root.id, card.tool, peer.kernel or root.kernel))
    elif answer.decision == "turn":
        run = conversation.state.open[card.work].started.parent
        events.append(e.GrantedForTask(run or card.work, card.tool))
    conversation.record(*events)
    return card


@serve.register
def edit(request: p.Edit, peer: Peer) -> None:
    conversation, card = _find(peer, request.card)
    conversation.record(
        masked_for(peer, conversation, card.root, e.Edited(card.work, card.call, request.text))
    )


def _find(peer: Peer, card: str) -> tuple[Conversation, Card]:
    for conversation in peer.host.conversations.live.values():
        if card in conversation.state.cards:
            return conversation, conversation.state.cards[card]
    raise AgentError(
        f"Card {card} is not open: it was already answered, its turn has ended, "
        "or the id is mistyped.",
        "card_closed",
    )


def _without_secrets(peer: Peer, conversation: Conversation, card: Card, answer: Answer) -> Answer:
    unchanged = card.kind != "question" and encode(answer.arguments) == encode(card.arguments)
    if answer.decision == "deny" or unchanged:
        answer = replace(answer, arguments=None)
    masked = masked_for(peer, conversation, card.root, answer)
    if card.kind != "question" and masked.arguments != answer.arguments:
        raise AgentError(
            "The edit holds the value of a secret variable, and those are never stored. "
            "Read it from `os.environ` instead."
        )
    return masked


def masked_for(peer: Peer, conversation: Conversation, root: int, value: T) -> T:
    """Mask with the job's secrets too: a terminal that answers may lack the asking kernel's."""
    job = conversation.jobs.get(root)
    return peer.masked(job.mask.value(value) if job else value)


@serve.register
def list_rules(request: p.ListRules, peer: Peer) -> list[str]:
    state = peer.conversation.state
    of_runs = (task.granted for task in state.roots if task.started.kind == "run")
    return sorted(state.grants.get(peer.kernel_identity.process, set()).union(*of_runs))


@serve.register
def list_task_grants(request: p.ListTaskGrants, peer: Peer) -> list[p.TaskGrant]:
    return [
        p.TaskGrant(task.id, task.started.kind, tool)
        for task in peer.conversation.state.open.values()
        for tool in sorted(task.granted_until_end)
    ]


@serve.register
def revoke(request: p.Revoke, peer: Peer) -> None:
    conversation = peer.conversation

    def take_back() -> None:
        conversation.record(e.Revoked(0, request.tool))
        conversation.withdraw_approvals()

    conversation.do_or_defer(take_back)
