"""Answering cards, and the standing rules."""

from typing import TypeVar

from msgspec.structs import replace

from kernel_ext.agent.consent import check_answer
from kernel_ext.host.conversation import Conversation
from kernel_ext.host.handlers.dispatch import serve
from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.base import encode
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError

T = TypeVar("T")


@serve.register
def list_cards(request: p.ListCards, window: Window) -> list[Card]:
    conversations = window.attached if window.identity else window.host.conversations.live.values()
    return [card for conversation in conversations for card in conversation.ledger.cards.values()]


@serve.register
def respond(request: p.Respond, window: Window) -> Card:
    conversation, card = _find(window, request.card)
    check_answer(card, request.answer)
    answer = _without_secrets(window, conversation, card, request.answer)
    root = conversation.ledger.open[card.root]
    if window.identity and root.id not in window.following:
        # First, so that the answer counts for the kernel that gave it.
        window.follow(conversation, root)
        _find(window, card.id)
    events: list[e.AnyEvent] = [e.Decided(card.work, card.call, answer, "user", card.fingerprint)]
    if answer.decision == "always":
        events.append(e.Granted(root.id, card.tool, window.kernel or root.kernel))
    conversation.record(*events)
    return card


@serve.register
def edit(request: p.Edit, window: Window) -> None:
    conversation, card = _find(window, request.card)
    conversation.record(
        _masked(window, conversation, card, e.Edited(card.work, card.call, request.text))
    )


def _find(window: Window, card: str) -> tuple[Conversation, Card]:
    for conversation in window.host.conversations.live.values():
        if card in conversation.ledger.cards:
            return conversation, conversation.ledger.cards[card]
    raise AgentError(
        f"Card {card} is not open: it was already answered, its turn has ended, "
        "or the id is mistyped.",
        "card_closed",
    )


def _without_secrets(
    window: Window, conversation: Conversation, card: Card, answer: Answer
) -> Answer:
    unchanged = card.kind != "question" and encode(answer.arguments) == encode(card.arguments)
    if answer.decision == "deny" or unchanged:
        answer = replace(answer, arguments=None)
    masked = _masked(window, conversation, card, answer)
    if card.kind != "question" and masked.arguments != answer.arguments:
        raise AgentError(
            "The edit holds the value of a secret variable, and those are never stored. "
            "Read it from `os.environ` instead."
        )
    return masked


def _masked(window: Window, conversation: Conversation, card: Card, value: T) -> T:
    """A terminal that answers need not have the secrets of the kernel that asked."""
    job = conversation.jobs.get(card.root)
    return window.masked(job.mask.value(value) if job else value)


@serve.register
def list_rules(request: p.ListRules, window: Window) -> list[str]:
    ledger = window.conversation.ledger
    of_runs = (work.granted for work in ledger.roots if work.started.kind == "run")
    return sorted(ledger.grants.get(window.me.process, set()).union(*of_runs))


@serve.register
def revoke(request: p.Revoke, window: Window) -> None:
    conversation = window.conversation

    def take_back() -> None:
        conversation.record(e.Revoked(0, request.tool))
        conversation.reconsider()

    conversation.insist(take_back)
