"""The live form of a turn's replies and steps."""

from collections.abc import Sequence
from html import escape

import ipywidgets

from kernel_ext.values.base import Json
from kernel_ext.values.task import Steer, Step
from kernel_ext.values.text import cut_middle
from kernel_ext_widgets import wording
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.parts import Box, Column, Html, Toggle, rich_output
from kernel_ext_widgets.prose import Prose

_LONGEST_RUNNING_OUTPUT = 4000


class ReplyView:
    """A reply's text, under its collapsed reasoning."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._text = Prose(column)
        self._reasoning: Prose | None = None
        self._fold: Box | None = None

    @property
    def has_begun(self) -> bool:
        return bool(self._text.length or self._reasoning)

    def show(self, text: Sequence[str], reasoning: Sequence[str]) -> None:
        if any(reasoning):
            (self._reasoning or self._add_fold()).show(reasoning)
        elif self._fold:
            self._column.remove(self._fold)
            self._fold = self._reasoning = None
        self._text.show(text)

    def finish(self, text: str, reasoning: str = "") -> None:
        self.show([text], [reasoning])
        for prose in filter(None, (self._reasoning, self._text)):
            prose.finish()

    def _add_fold(self) -> Prose:
        # The toggle opens the fold through the style sheet, so it works while the kernel is busy.
        inside = Column("kx-reasoning")
        self._fold = Box("kx-fold", [Toggle("kx-quiet", description="Reasoning"), inside.widget])
        self._column.append(self._fold)
        self._reasoning = Prose(inside)
        return self._reasoning


class StepView:
    """A call's code or summary, what was decided, and its outputs."""

    def __init__(self, column: Column) -> None:
        self._column = Column("kx-step")
        self._head = Html()
        self._said: tuple[object, ...] = ()
        self._outputs: list[tuple[Json, ipywidgets.Widget]] = []
        self._column.append(self._head)
        column.append(self._column.widget)

    def show(self, step: Step, running: Sequence[Json], *, ended: bool) -> None:
        remarks = [wording.decision(step), wording.unfinished(step) if ended else ""]
        said = (step.arguments, step.card is not None, remarks, step.result is not None)
        if said != self._said:
            self._said = said
            # While its card is up, the card shows the call.
            self._head.value = "" if step.card else _head(step, remarks)
        if step.result:
            self._show_outputs([_shown(output) for output in wording.step_outputs(step)])
        else:
            self._show_outputs([_shown(output, running=True) for output in running])

    def _show_outputs(self, outputs: Sequence[Json]) -> None:
        kept = 0
        for (old, widget), new in zip(self._outputs, outputs, strict=False):
            if old != new and ("data" in old or "data" in new):
                break
            if old != new:
                widget.value = _stream(new)
                self._outputs[kept] = new, widget
            kept += 1
        for _, widget in self._outputs[kept:]:
            self._column.remove(widget)
        self._outputs[kept:] = [(output, _widget(output)) for output in outputs[kept:]]
        for _, widget in self._outputs[kept:]:
            self._column.append(widget)


def note(text: str, classes: str = "kx-note") -> Html:
    return Html(classes, value=html.text(text))


def steer_html(steer: Steer, remark: str = "") -> str:
    """Give a message of the user's, with a remark if the model has not heard it."""
    said = f'<div class="kx-said tex2jax_ignore">{html.text(wording.steer(steer))}</div>'
    return (
        f'<div class="kx-unheard">{said}<div class="kx-note">{remark}</div></div>'
        if remark
        else said
    )


def _head(step: Step, remarks: Sequence[str]) -> str:
    if (code := step.code) is not None:
        call = html.code(code, "python")
    else:
        call = f'<div class="kx-call">{html.exact(wording.step_summary(step))}</div>'
    if listing := wording.step_listing(step):
        call += html.code(*listing)
    # The page extension adds buttons to code, and folds a step that has a label.
    marks = {"code": "" if code is None else "python", "fold": wording.fold_label(step)}
    data = "".join(f' data-{name}="{escape(mark)}"' for name, mark in marks.items() if mark)
    notes = "".join(f'<div class="kx-note">{html.text(r)}</div>' for r in remarks if r)
    changes = "".join(
        f'<div class="kx-change">{html.exact(line)}</div>' for line in wording.changes(step)
    )
    return f'<div class="kx-head"{data}>{call}{notes}{changes}</div>'


def _shown(output: Json, *, running: bool = False) -> Json:
    """Reduce an output to what is drawn. It is a copy, since a running one may still grow."""
    if "data" in output:
        metadata = output.get("metadata", {})
        return {"output_type": "display_data", "data": output["data"], "metadata": metadata}
    text = wording.output_text(output)
    return {
        "text": cut_middle(text, _LONGEST_RUNNING_OUTPUT) if running else text,
        "error": output.get("name") != "stdout",
    }


def _widget(shown: Json) -> ipywidgets.Widget:
    return rich_output(shown) if "data" in shown else Html(value=_stream(shown))


def _stream(shown: Json) -> str:
    classes = "kx-stream kx-stderr" if shown["error"] else "kx-stream"
    return f'<pre class="{classes}">\n{html.text(shown["text"])}</pre>'
