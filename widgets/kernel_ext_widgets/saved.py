"""What a cell keeps after a turn or a run: plain Markdown, code, outputs and figures.

The same task always gives the same data. What varies goes into metadata, which nbval ignores.
"""

import math
from collections.abc import Iterator, Sequence

import kernel_ext.system.upgrade  # noqa: F401  (a running 0.1.0 imports this module late)
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Reply
from kernel_ext.values.runs import short_labels
from kernel_ext.values.task import Note, Steer, Step, Task
from kernel_ext.values.text import printable, visible
from kernel_ext_widgets import rows, undoing, wording
from kernel_ext_widgets.markdown.document import Document

_MOST_CHILDREN = 200
_URGENCY = {"failed": 0, "cancelled": 2, "not started": 2}


def outputs(task: Task, children: Sequence[Task] = (), *, with_error: bool = False) -> list[Json]:
    """Give notebook outputs. The first is a display, as is the last of the answer, which has
    `marks`. The reports of any undos follow that.
    """
    kept: list[Json] = []
    page = Document()
    steps: list[Json] = []  # those that `page` describes, for the page extension
    page.quote(wording.plan(task))
    for item in (*task.items, *task.relayed):
        if isinstance(item, Reply):
            page.prose(item.text)
        elif isinstance(item, Note):
            page.note(item.text)
        elif isinstance(item, Steer):
            page.quote(wording.steer(item))
        elif task.is_shown_step(item):
            _describe(page, item, ended=task.ending is not None and not task.paused)
            if task.state == "cancelled" and _outlasted(item, task):
                page.aside("The stop came too late: this step ran to its end.")
            shown = list(_displays(item))
            steps.append(_mark(item, len(shown)))
            if shown:
                kept += [_display(page.bundle(), {"kernel_ext": {"steps": steps}}), *shown]
                page, steps = Document(), []
    if task.ending:
        page.prose(task.ending.partial)
    add_unheard(page, task)
    add_children(page, children)
    rows.add_tally(page, task)
    if with_error and task.ending and task.ending.error:
        page.quote(task.ending.error.message)
    page.aside(wording.footer(task))
    return [
        *kept,
        _display(page.bundle(), {"kernel_ext": marks(task, steps)}),
        *undoing.outputs(task),
    ]


def where_values_are(task: Task) -> Json:
    """Give an output for a Python function's task, whose caller did not live to get the outcome."""
    said = (
        "The kernel was restarted, so no variable has these results. "
        f"`kernel_ext.outcome({task.id}).value` gives them."
    )
    if task.started.map and not task.started.map.fresh:
        said += " Or run this cell again, which asks about no row that has an answer."
    page = Document()
    page.note(said)
    return _display(page.bundle(), {"kernel_ext": {}})


def add_unheard(page: Document, task: Task) -> None:
    for steer in task.unheard:
        page.quote(wording.steer(steer))
        page.aside(wording.unheard(task))


def add_children(page: Document, children: Sequence[Task]) -> None:
    """Add a table of children. Past the limit, failures are kept first."""
    if not children:
        return
    numbered = list(enumerate(children, 1))
    urgent = sorted(numbered, key=lambda pair: _URGENCY.get(pair[1].state, 1))
    listed = sorted(urgent[:_MOST_CHILDREN], key=lambda pair: pair[0])
    labels = short_labels([child.started.label for child in children])
    page.line(wording.tally(children))
    page.table(
        ("#", "Child", "Status", "Answer"),
        [(n, labels[n - 1], child.state, wording.child_result(child)) for n, child in listed],
    )
    if left_out := len(children) - len(listed):
        page.aside(f"{left_out:,} more are in the outcome's children.")


def _describe(page: Document, step: Step, *, ended: bool) -> None:
    if code := (step.code or "").strip("\n"):
        page.code(code, "python")
    else:
        page.quote(wording.step_summary(step))
    if listing := wording.step_listing(step):
        page.code(*listing)
    page.aside(wording.decision(step))
    page.quote(visible("\n".join(wording.changes(step))))
    if ended:
        page.aside(wording.unfinished(step))


def _mark(step: Step, outputs: int) -> Json:
    """Say how to find a step in its display, and how many of the next outputs are its own."""
    code = (step.code or "").strip("\n")
    found_by = {"code": code} if code else {"summary": wording.step_summary(step)}
    blocks = 2 if wording.step_listing(step) else 1
    return found_by | {"blocks": blocks, "outputs": outputs, "fold": wording.fold_label(step)}


def _outlasted(step: Step, task: Task) -> bool:
    succeeded = step.result is not None and not step.result.is_error
    return succeeded and (step.returned_at or 0) > (task.ended_at or math.inf)


def _displays(step: Step) -> Iterator[Json]:
    for output in wording.step_outputs(step):
        if "data" in output:
            yield _display(output["data"], output.get("metadata"))
        elif not (text := printable(wording.output_text(output))):
            continue
        elif output.get("name") == "stdout":
            yield _display({"text/plain": text})
        else:  # an `error` output would fail the whole cell in nbval, though the turn went on
            yield {"output_type": "stream", "name": "stderr", "text": f"{text}\n"}


def _display(data: Json, metadata: Json | None = None) -> Json:
    return {"output_type": "display_data", "data": data, "metadata": metadata or {}}


def marks(task: Task, steps: list[Json]) -> Json:
    usage = task.usage
    return {
        "id": task.id,
        "ticket": task.started.origin.ticket if task.ending and not task.paused else "",
        "steps": steps,
        "undo": bool(task.subjects),
        "status": task.state,
        "seconds": round((task.ended_at or task.began_at) - task.began_at, 3),
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
    }
