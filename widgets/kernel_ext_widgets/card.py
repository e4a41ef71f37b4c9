"""One card: what is asked, and the controls that answer it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import ipywidgets
from msgspec.structs import replace

from kernel_ext.system import installation
from kernel_ext.values.cards import Answer, Card, Decision, arguments_from
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import count, visible
from kernel_ext_widgets import undoing, wording
from kernel_ext_widgets.actions import Actions
from kernel_ext_widgets.fields import Editor, Line
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Box, Html, Press

# A longer listing scrolls, so that the buttons stay in view. One that does always says so.
_SHOWN_LINES = 22
_WRAPS_AT = 100


class CardView:
    """Owns one card's widgets. An approval carries the text that they showed at the click."""

    def __init__(self, card: Card, actions: Actions) -> None:
        self._card = card
        self._actions = actions
        self._listing = wording.card_listing(card)
        self._original = wording.card_listing(replace(card, edit=None)).text
        self._shown = Html()
        self._problem = Html("kx-error")
        self._editor: Editor | None = None
        self._buttons: list[Press] = []
        asking = card.kind == "question"
        self._field = Line(placeholder="Your answer" if asking else "Reason, if you deny")
        body = self._question() if asking else self._request()
        command = html.exact(f"{installation.agent_command()} {wording.card_verbs(card)[0]}")
        self.widget = Box(
            f"kx-card kx-asks-{card.root} tex2jax_ignore",
            [
                Html("kx-title", value=_title(card)),
                *body,
                self._problem,
                Html("kx-command", value=f"In a terminal: <code>{command}</code>"),
            ],
        )

    def _question(self) -> list[ipywidgets.Widget]:
        self._shown.value = f'<div class="kx-question">{html.exact(self._listing.text)}</div>'
        options = [
            self._button(visible(option), partial(Answer, "answer", option), "kx-option")
            for option in wording.card_options(self._card)
        ]
        send = self._button("Send", self._reply, "mod-primary", self._field)
        deny = self._button("Deny", self._denial, field=self._field)
        return [self._shown, Box("kx-row", options), Box("kx-row", [self._field, send, deny])]

    def _request(self) -> list[ipywidgets.Widget]:
        listing: list[ipywidgets.Widget] = [self._shown]
        if self._card.kind in ("code", "tool"):
            self._editor = Editor(value=self._listing.text, rows=1)
            self._editor.observe(lambda _: self._edited(), "value")
            listing.append(self._editor)
        self._frame, self._remark = Box("kx-listing", listing), Html("kx-remark")
        self._draw_listing()
        allow, grants = partial(self._approval, "allow"), _grants(self._card)
        controls = [self._button("Allow", allow, "mod-primary", self._editor)]
        for decision, label in grants.items():
            controls.append(
                self._button(label, partial(self._approval, decision), "", self._editor)
            )
        controls += [self._button("Deny", self._denial, field=self._field), self._field]
        legend = [Html("kx-command", value=_legend(self._card))] if grants else []
        return [self._frame, self._remark, Box("kx-row", controls), *legend]

    @property
    def _text(self) -> str:
        return self._editor.text if self._editor else self._listing.text

    @property
    def _edit(self) -> str | None:
        return None if self._text == self._original else self._text

    def _edited(self) -> None:
        self._draw_listing()
        with suppress(AgentError):  # a click would meet the same error, and shows it then
            self._actions.edit(self._card.id, self._edit)

    def _draw_listing(self) -> None:
        text = self._text
        self._shown.value = html.code(text, self._listing.language)
        foreseen, caveat = undoing.foresee(self._card, text, self._actions)
        warnings = list(map(html.exact, foreseen))
        if visible(text) != text:
            warnings.append("Holds invisible characters, which are spelled out above.")
        if self._card.guarded:
            warnings.append("This path is hidden or outside the notebook's folder.")
        remarks = [f"<strong>{warning}</strong>" for warning in warnings] + [caveat]
        if self._editor:
            remarks.append("Click the text to edit it." if self._edit is None else "Edited.")
        lines = text.split("\n")
        is_long = sum(len(line) // _WRAPS_AT + 1 for line in lines) > _SHOWN_LINES
        (self._frame.add_class if is_long else self._frame.remove_class)("kx-long")
        if is_long:
            remarks.insert(
                0, f"<strong>{count(len(lines), 'line')}: scroll to read it all.</strong>"
            )
        self._remark.value = " ".join(filter(None, remarks))

    def _button(
        self,
        label: str,
        answer: Callable[[], Answer],
        classes: str = "",
        field: Line | Editor | None = None,
    ) -> Press:
        """`field` holds the text that the answer carries."""
        make = field.button if field else Press
        self._buttons.append(make(label, partial(self._send, answer), classes))
        return self._buttons[-1]

    def _send(self, answer: Callable[[], Answer]) -> None:
        try:
            self._actions.answer(self._card.id, answer())
        except AgentError as error:
            self._problem.value = html.text(str(error))
            for button in self._buttons:
                button.release()
        else:
            self._problem.value = ""
            for button in self._buttons:
                button.disabled = True

    def _approval(self, decision: Decision) -> Answer:
        return Answer(decision, arguments=arguments_from(self._card, self._edit))

    def _denial(self) -> Answer:
        return Answer("deny", self._field.text.strip())

    def _reply(self) -> Answer:
        if not self._field.text.strip():
            raise AgentError("Type an answer first.")
        return Answer("answer", self._field.text.strip())


def _grants(card: Card) -> dict[Decision, str]:
    """Give the labels of the buttons that cover later calls too."""
    if card.guarded:
        return {}
    always = "Always allow, in my kernel too" if wording.is_of_child(card) else "Always allow"
    labels: dict[Decision, str] = {
        "turn": f"Allow for this {wording.scope(card)}",
        "always": always,
    }
    return {decision: labels[decision] for decision in wording.covers(card)}


def _legend(card: Card) -> str:
    covers = wording.covers(card)
    if "turn" not in covers:
        return (
            f"“Always” covers <code>{html.exact(card.tool)}</code> {html.text(covers['always'])}. "
            "<code>%consent revoke</code> takes that back."
        )
    return (
        f"“This {wording.scope(card)}” covers <code>{html.exact(card.tool)}</code> "
        f"{html.text(covers['turn'])}. “Always” covers it {html.text(covers['always'])}. "
        "<code>%consent revoke</code> takes either back."
    )


def _title(card: Card) -> str:
    label = f'<span class="kx-label">{html.exact(card.label)}</span>' if card.label else ""
    return f"<b>{html.exact(wording.card_title(card))}</b>{label}"
