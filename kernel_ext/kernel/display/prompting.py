"""A card as a text prompt: in a terminal, and in a notebook where buttons cannot work."""

from collections.abc import Callable

from msgspec.structs import replace

from kernel_ext.values.cards import Answer, Card, arguments_from
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import count
from kernel_ext_widgets import terminal, wording
from kernel_ext_widgets.actions import Actions


class Prompt:
    """Owns the talk about one card. `read` asks for a line, and `say` shows one."""

    def __init__(
        self, card: Card, actions: Actions, read: Callable[[str], str], say: Callable[[str], None]
    ) -> None:
        self._card, self._actions = card, actions
        self._read, self._say = read, say

    def run(self) -> None:
        self._say(terminal.card(self._card, self._actions))
        try:
            answer = self._reply() if self._card.kind == "question" else self._decide()
            self._actions.answer(self._card.id, answer)
            if said := wording.granted(self._card, answer.decision):
                self._say(said)
        except EOFError:
            self._actions.cancel(self._card.root)
            raise AgentError(
                "Nobody can answer a card here. "
                "To go ahead without asking, run `%consent mode allow` first.",
                "consent",
            ) from None
        except AgentError as error:
            self._say(str(error))

    def _reply(self) -> Answer:
        options = dict(enumerate(wording.card_options(self._card), 1))
        typed = self._read("Your answer: ").strip()
        return Answer("answer", options.get(int(typed), typed) if typed.isdecimal() else typed)

    def _decide(self) -> Answer:
        grants = {"turn": f"[t]his {wording.scope(self._card)}", "always": "[a]lways"}
        offered = () if self._card.guarded else wording.covers(self._card)
        can_edit = self._card.kind in ("code", "tool")
        choices = ["[y]es", *(grants[each] for each in offered), *["[e]dit"] * can_edit, "[n]o"]
        while True:
            typed, card = self._read(f"Allow? {', '.join(choices)} and a reason: "), self._card
            word, _, reason = typed.strip().partition(" ")
            match word.lower().rstrip(",:"):
                case "y" | "yes" | "allow" if not reason:
                    return Answer("allow", arguments=arguments_from(card, card.edit))
                case "t" | "turn" if not reason and not card.guarded:
                    return Answer("turn", arguments=arguments_from(card, card.edit))
                case "a" | "always" if not reason and not card.guarded:
                    return Answer("always", arguments=arguments_from(card, card.edit))
                case "e" | "edit" if not reason and can_edit:
                    self._edit()
                case "n" | "no" | "deny":
                    return Answer("deny", reason)

    def _edit(self) -> None:
        """A prompt takes one line, so an edit replaces one piece of the text."""
        text = wording.card_listing(self._card).text
        old = self._read("Replace which text? (Enter for all of it): ") or text
        if (found := text.count(old)) != 1:
            self._say(f"That is there {count(found, 'time')}. Give a piece that is there once.")
            return
        edited = replace(self._card, edit=text.replace(old, self._read("With: ")))
        arguments_from(edited, edited.edit)  # it raises if that is not what the tool takes
        self._actions.edit(edited.id, edited.edit)
        self._card = edited
        self._say(terminal.card(edited, self._actions))
