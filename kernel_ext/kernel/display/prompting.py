"""A card as a text prompt: in a terminal, and in a kernel where buttons cannot work."""

from kernel_ext.kernel import interrupts
from kernel_ext.values.cards import Answer, Card, arguments_from
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import printable
from kernel_ext_widgets import terminal, wording
from kernel_ext_widgets.actions import Actions


def prompt(card: Card, actions: Actions) -> None:
    print(terminal.card(card, actions), flush=True)
    try:
        answer = interrupts.allowing(lambda: _ask(card))
        actions.answer(card.id, answer)
        if said := wording.granted(card, answer.decision):
            print(printable(said))
    except EOFError:
        actions.cancel(card.root)
        raise AgentError(
            "Nobody can answer a card here. "
            "To go ahead without asking, run `%consent mode allow` first.",
            "consent",
        ) from None
    except AgentError as error:
        print(printable(str(error)))


def _ask(card: Card) -> Answer:
    if card.kind == "question":
        options = dict(enumerate(wording.card_options(card), 1))
        typed = input("Your answer: ").strip()
        return Answer("answer", options.get(int(typed), typed) if typed.isdecimal() else typed)
    grants = {"turn": f"[t]his {wording.scope(card)}", "always": "[a]lways"}
    offered = () if card.guarded else wording.covers(card)
    choices = ", ".join(["[y]es", *(grants[decision] for decision in offered), "[n]o"])
    while True:
        word, _, reason = input(f"Allow? {choices} and a reason: ").strip().partition(" ")
        match word.lower().rstrip(",:"):
            case "y" | "yes" | "allow" if not reason:
                return Answer("allow", arguments=arguments_from(card, card.edit))
            case "t" | "turn" if not reason and not card.guarded:
                return Answer("turn", arguments=arguments_from(card, card.edit))
            case "a" | "always" if not reason and not card.guarded:
                return Answer("always", arguments=arguments_from(card, card.edit))
            case "n" | "no" | "deny":
                return Answer("deny", reason)
