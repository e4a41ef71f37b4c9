"""`%consent`."""

import re
import secrets
from collections.abc import Sequence

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.display.obstacles import obstacle_for
from kernel_ext.kernel.magics.base import Subcommands
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext_widgets.actions import Actions

_MODES = ("ask", "allow", "deny")
_NO_CARD = "No card is open."


class ConsentMagic(Subcommands):
    """See and answer the agent's cards. Alone in a cell, it works while another cell blocks.

        %consent                            Show the open cards.
        %consent allow [ID]                 The id may be left out when one card is open.
        %consent turn [ID]                  Allow that tool until this turn, or a child's run, ends.
        %consent always [ID]                Allow that tool from now on, until this kernel ends.
        %consent deny [ID] [--reason TEXT]  The reason goes to the model.
        %consent answer [ID] TEXT           Reply to a question.
        %consent mode ask|allow|deny        Answer every card unasked, until this kernel ends.
        %consent rules                      The mode, and the tools that need no card.
        %consent revoke [TOOL]              Take back "turn" and "always" for one tool, or for all.

    This is consent, not a sandbox: code that you approve has your rights.

    Example:

        %consent deny --reason Keep the rows with missing values.
    """

    name = "consent"

    def default(self, line: str) -> None:
        self.refuse(line)
        cards, cell = self.client.request(p.ListCards()), self.cell
        if not cards:
            self.say(_NO_CARD)
        elif cell.has_widgets and not obstacle_for(cell):
            actions = self.extension.follower.actions(cell)
            self.extension.painter.add_card_list(_OpenCards(cell, actions, cards))
        else:
            from kernel_ext_widgets import reports

            self.show(reports.cards(cards))

    def repeats(self, line: str) -> bool:
        """`mode` runs again, since a cell ahead of it in the queue may have set another mode."""
        return bool(re.fullmatch(rf"mode +({'|'.join(_MODES)})( +#.*)?", line.strip()))

    def do_allow(self, rest: str) -> None:
        self._answer(self.argument("allow", "[ID]", rest), Answer("allow"), "Allowed.")

    def do_turn(self, rest: str) -> None:
        self._answer(self.argument("turn", "[ID]", rest), Answer("turn"), "Allowed.")

    def do_always(self, rest: str) -> None:
        self._answer(self.argument("always", "[ID]", rest), Answer("always"), "Allowed.")

    def do_deny(self, rest: str) -> None:
        card, *reason = re.split(r"(?:^|\s)--reason(?:[=\s]|$)", rest, maxsplit=1)
        flags = self.flags("deny", "[ID]")
        flags.add_argument("--reason", metavar="TEXT")
        found = flags.read(self.expand(card), "A reason goes after --reason.")
        self._answer(found.id or "", Answer("deny", _unquoted("".join(reason))), "Denied.")

    def do_answer(self, rest: str) -> None:
        word, _, text = rest.partition(" ")
        card, cards = self.expand(word), self.client.request(p.ListCards())
        is_number = card.isdigit() and not text.strip()  # 20240101 has the shape of an id
        is_id = re.fullmatch(r"[0-9a-f]{8}", card) and not is_number
        if len(cards) == 1 and not is_id and card != cards[0].id:
            card, text = cards[0].id, rest
        if not text.strip():
            raise AgentError("The answer is missing.\nUsage: %consent answer [ID] TEXT")
        self._answer(card, Answer("answer", _unquoted(text)), "Answered.")

    def do_mode(self, rest: str) -> None:
        consent = self.extension.info.settings.consent
        if not (mode := self.argument("mode", "[MODE]", rest)):
            self.say(f"Consent mode is `{consent.mode}`.")
        elif mode in _MODES:
            consent.assign("mode", mode)
            if not self.client.is_connected and mode != "ask" and self.extension.waiting():
                self.client.request(p.Describe())  # connect, so a dead kernel's run gets the mode
            self.client.refresh()
            if self._queued:  # confirm it, since the page still shows this cell as waiting
                self.say(f"Consent mode is `{mode}` from now on.")
            edited = [card.id for card in self.client.cards.copy().values() if card.edit]
            if edited and mode == "allow":
                self.say(f"Edited cards still wait for your click: {', '.join(edited)}.")
        else:
            raise AgentError(f"The modes are ask, allow and deny.{suggestion(mode, _MODES)}")

    def do_rules(self, rest: str) -> None:
        self.no_arguments("rules", rest)
        tools = self.client.request(p.ListRules())
        self.do_mode("")
        self.say(f"Always allowed: {', '.join(tools) or 'nothing'}.")
        for grant in self.client.request(p.ListTaskGrants()):
            self.say(f"Allowed until {grant.kind} {grant.task} ends: {grant.tool}.")

    def do_revoke(self, rest: str) -> None:
        tool, tools = self.argument("revoke", "[TOOL]", rest), self._granted()
        if tool and tool not in tools:
            raise AgentError(
                f"`{tool}` is not always allowed, nor for now.{suggestion(tool, tools)}"
            )
        self.client.request(p.Revoke(tool or None))
        self.say(f"Revoked: {tool or ', '.join(tools) or 'nothing'}.")

    def complete_after(self, word: str) -> Sequence[str]:
        if word == "mode":
            return _MODES
        if word == "revoke":
            return self._granted() if self.client.is_connected else ()
        return [*self.client.cards, *(["--reason"] if word == "deny" else [])]

    def _granted(self) -> list[str]:
        for_now = (grant.tool for grant in self.client.request(p.ListTaskGrants()))
        return sorted({*self.client.request(p.ListRules()), *for_now})

    def _answer(self, card: str, answer: Answer, said: str) -> None:
        if not card:
            ids = [each.id for each in self.client.request(p.ListCards())]
            if len(ids) != 1:
                several = f"{len(ids)} cards are open. Name one: {', '.join(ids[:10])}."
                raise AgentError(several if ids else _NO_CARD)
            card = ids[0]
        from kernel_ext_widgets import wording

        answered = self.extension.follower.answer(card, answer, self.cell)
        self.say(wording.granted(answered, answer.decision) or said)


class _OpenCards:
    """The open cards under a `%consent` cell."""

    def __init__(self, cell: Cell, actions: Actions, cards: Sequence[Card]) -> None:
        from kernel_ext_widgets.cards import CardsView

        self._cell, self._display_id = cell, secrets.token_hex(8)
        self._view = CardsView(actions)
        self.show(cards)
        cell.show_widget(self._view.model_id, self._display_id)

    def show(self, cards: Sequence[Card]) -> None:
        self._view.show(cards)

    def close(self) -> None:
        self._cell.update(self._display_id, {"text/plain": _NO_CARD})
        self._view.close()


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = (
        len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    )
    return text[1:-1] if quoted else text
