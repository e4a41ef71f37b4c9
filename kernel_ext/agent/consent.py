"""The rules that answer a card without asking, and checking the answers that a user gives."""

import secrets
from collections.abc import Set
from dataclasses import dataclass

from kernel_ext.values.cards import APPROVALS, GRANTS, Answer, Card, Mode
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Decider


@dataclass(frozen=True)
class Rules:
    mode: Mode = "ask"
    granted: Set[str] = frozenset()
    unattended: bool = False

    def rule(self, card: Card) -> tuple[Answer, Decider] | None:
        """Give the standing answer to a card, or None if it is for the user to answer."""
        if card.kind == "question":
            if self.unattended and self.mode != "ask":
                return Answer("deny", "Nobody is there to answer. Use your own judgement."), "mode"
        elif self.mode == "deny":
            return Answer("deny", "Consent mode is `deny`. Answer without this tool."), "mode"
        elif card.edit is not None:  # the user is editing it, and only the page has their text
            return None
        elif self.mode == "allow":
            return Answer("allow"), "mode"
        elif card.tool in self.granted and not card.guarded:
            return Answer("allow"), "rule"
        if self.unattended:
            raise AgentError(
                f"`{card.tool}` needs an answer on a card, and nobody can give one in a batch run. "
                "To go ahead without asking, run `%consent mode allow` first.",
                "consent",
            )
        return None


def new_card_id() -> str:
    """Random, so that an old command cannot answer a new card, and short enough to type."""
    return secrets.token_hex(4)


def check_answer(card: Card, answer: Answer) -> None:
    if card.kind == "question" and answer.decision in APPROVALS:
        raise AgentError(f"This card is a question. Use `answer {card.id} TEXT`, or deny it.")
    if card.kind != "question" and answer.decision == "answer":
        raise AgentError(f"This card asks for consent. Use `allow {card.id}`, or deny it.")
    if card.guarded and answer.decision in GRANTS:
        raise AgentError(
            f'"{answer.decision.title()}" never covers a hidden or outside path. '
            f"Use `allow {card.id}`."
        )
    if card.kind == "own" and answer.arguments not in (None, card.arguments):
        raise AgentError(
            "The agent runs this tool itself, so it cannot be edited. Allow or deny it."
        )
    if card.edit is not None and answer.decision != "deny" and answer.arguments is None:
        raise AgentError(
            f"Card {card.id} has been edited, and this answer does not say which text it approves. "
            "Click Allow on the card (`%consent` shows it), "
            f"or run `jupyter agent allow {card.id}`.",
            "card_edited",
        )
