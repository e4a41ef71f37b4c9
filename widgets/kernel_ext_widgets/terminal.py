"""Cards and steps as text for a terminal, with no control characters that it would act on."""

from kernel_ext.values.cards import Card
from kernel_ext.values.task import Step
from kernel_ext.values.text import printable, visible
from kernel_ext_widgets import undoing, wording
from kernel_ext_widgets.actions import Actions


def card(card: Card, actions: Actions | None = None) -> str:
    """Give all that is asked. A bar marks the model's lines, so none can pass for ours."""
    title = " · ".join(filter(None, (card.label, wording.card_title(card), f"card {card.id}")))
    lines = [_line(title), _barred(wording.card_listing(card).text)]
    if card.kind == "question":
        options = enumerate(wording.card_options(card), 1)
        lines += [f"  {number}. {_line(option)}" for number, option in options]
    if actions:
        warnings, caveat = undoing.foresee(card, wording.card_listing(card).text, actions)
        lines += map(_line, filter(None, [*warnings, caveat]))
    if card.edit is not None:
        lines.append("This is the text as it was edited in the notebook.")
    if card.guarded:
        lines.append("This path is hidden or outside the notebook's folder.")
    return "\n".join(lines)


def card_for_another_cell(asked: Card, actions: Actions | None = None) -> str:
    ways = " or ".join(f"`%consent {verb}`" for verb in wording.card_verbs(asked))
    return f"{card(asked, actions)}\nIn another cell, run {ways}."


def step(step: Step, *, with_outputs: bool = True) -> str:
    code = step.code
    lines = [_line(wording.step_summary(step)) if code is None else _barred(code)]
    if listing := wording.step_listing(step):
        lines.append(_barred(listing.text))
    lines.append(_line(wording.decision(step)))
    outputs = wording.step_outputs(step) if with_outputs else ()
    lines += [printable(wording.output_text(output)) for output in outputs]
    lines += map(_line, wording.changes(step))
    return "\n".join(filter(None, lines))


def _line(text: str) -> str:
    return visible(text).replace("\n", " ")


def _barred(text: str) -> str:
    return "\n".join(f"│ {line}" for line in visible(text).removesuffix("\n").split("\n"))
