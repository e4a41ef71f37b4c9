"""What is said about undo: on a card, under an answer, and once it has been done."""

from collections.abc import Sequence

from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.events import Undone
from kernel_ext.values.task import Task
from kernel_ext.values.text import headline
from kernel_ext.values.undo import Forecast
from kernel_ext_widgets import wording
from kernel_ext_widgets.actions import Actions
from kernel_ext_widgets.markdown.document import Document

_CAVEAT = (
    "Code can do more than its text shows. "
    "Undo restores variables, and not files, databases or the network."
)
_NEVER = (
    "Undo never takes back what code did to files, databases, the network or a library's state."
)
_MOST_LISTED = 20


def listed(names: Sequence[str], separator: str = ", ") -> str:
    more = len(names) - _MOST_LISTED
    return separator.join([*names[:_MOST_LISTED], *[f"and {more:,} more"] * (more > 0)])


def foresee(card: Card, text: str, actions: Actions) -> tuple[list[str], str]:
    """Give the warnings for a card that shows `text`, and the caveat that goes with them."""
    forecast = None if wording.is_of_child(card) else actions.forecast(card, text)
    if forecast is not None:
        return _warnings(forecast), _CAVEAT
    return [], "Undo cannot take back what this does." * (card.kind in ("code", "tool", "own"))


def _warnings(forecast: Forecast) -> list[str]:
    problems = [f"{name} ({why})" for name, why in forecast.unrestorable.items()]
    said = {
        "Rebinds {}.": listed(forecast.rebinds),
        "May change {} in place.": listed(forecast.in_place),
        "Undo cannot restore {}.": "" if forecast.is_off else listed(problems),
        "Undo cannot take back {}.": "" if forecast.is_off else listed(forecast.outside, "; "),
        "Undo is {}.": "off (Undo.turns is 0)" * forecast.is_off,
    }
    return [sentence.format(part) for sentence, part in said.items() if part]


def hint(task: Task) -> str:
    """For a page that draws no Undo button. A turn that only made new variables needs no hint."""
    changed = any(step.result and step.result.effect.changes for step in task.steps)
    is_worth_it = (changed or task.writes or task.cell_edits) and not task.undos
    return f"%outcome undo {task.id} takes these changes back." if is_worth_it else ""


def outputs(task: Task) -> list[Json]:
    """Give a notebook output for each undo of the task, with a mark for the page extension."""
    return [
        {
            "output_type": "display_data",
            "data": bundle(task, number),
            "metadata": {"kernel_ext": _mark(task, undone)},
        }
        for number, undone in enumerate(task.undos)
    ]


def _mark(task: Task, undone: Undone) -> Json:
    ticket = task.started.origin.ticket
    return {"undone": undone.ticket, "of": ticket, "left": bool(undone.report.left)}


def bundle(task: Task, number: int, *, was_repeated: bool = False) -> Json:
    page = Document()
    if was_repeated:
        page.line("This was undone earlier, so nothing has changed now.")
    add_report(page, task, number)
    return page.bundle()


def add_report(page: Document, task: Task, number: int) -> None:
    report, name = task.undos[number].report, f"{task.started.kind} {task.id}"
    page.heading(f"{report.verdict.capitalize()}: {name}, “{headline(task.started.prompt, 60)}”")
    for title, names in (("Restored", report.restored), ("Removed", report.removed)):
        page.line(f"{title}: {listed(names)}." if names else "")
    if not (report.restored or report.removed or report.left or report.lost):
        page.line("All that it changed was as before already.")
    if report.lost:
        page.line("Cannot be taken back:")
        page.quote(listed(report.lost, "\n"))
    if report.left:
        page.line("Left as it is:")
        page.quote(listed(report.left, "\n"))
        page.line(
            f"%outcome undo {task.id} --force goes ahead, and your later changes are lost. "
            "To leave it so and undo an earlier turn, give that turn's number."
        )
    page.aside(_NEVER if any(step.claim and step.claim.kernel for step in task.steps) else "")
