"""A map's tally, as a cell keeps it."""

from collections.abc import Sequence

from kernel_ext.values.rows import Sample, Tally
from kernel_ext.values.task import Task
from kernel_ext.values.text import count
from kernel_ext_widgets.markdown.document import Document


def add_tally(page: Document, task: Task) -> None:
    """Add nothing unless the task is a map."""
    if task.started.map is None:
        return
    tally = task.tally or Tally()
    page.line(summary(task))
    if values := commonest(tally):
        page.table(("Value", "Rows"), [(value, f"{rows:,}") for value, rows in values])
    elif tally.samples:
        page.table(("Row", "Item", "Answer"), _cells(tally.samples))
    if tally.failures:
        page.table(("Row", "Item", "Failed because"), _cells(tally.failures))
    if more := tally.failed - len(tally.failures):
        page.aside(f"{count(more, 'more failed row')}: see the outcome's rows.")
    page.aside(" ".join(filter(None, (_authors(tally), _requests(tally)))))


def summary(task: Task) -> str:
    """Give "500 rows: 480 answered, 5 failed, 15 missing"."""
    assert task.started.map
    parts = ", ".join(f"{rows:,} {state}" for state, rows in shares_of(task).items() if rows)
    return f"{count(task.started.map.rows, 'row')}: {parts}".removesuffix(": ")


def shares_of(task: Task) -> dict[str, int]:
    assert task.started.map
    tally, plan = task.tally or Tally(), task.started.map
    shares = {"answered": tally.answered, "failed": tally.failed, "missing": plan.missing}
    return shares | {"not started" if task.ending else "to go": plan.rows - sum(shares.values())}


def commonest(tally: Tally) -> Sequence[tuple[str, int]]:
    """Give none where values hardly repeat, as with summaries."""
    values = tally.commonest
    if not values or values[0][1] < max(2, tally.answered / 100):
        return ()
    others = tally.answered - sum(rows for _, rows in values)
    return [*values, ("(others)", others)] if others else values


def _cells(samples: Sequence[Sample]) -> list[tuple[object, ...]]:
    return [(each.row, each.item, each.said) for each in samples]


def _authors(tally: Tally) -> str:
    if len(tally.answerers) < 2:
        return ""
    shares = (f"{rows:,} by {who.provider}:{who.model}" for who, rows in tally.answerers)
    return f"Answered: {', '.join(shares)}."


def _requests(tally: Tally) -> str:
    cached = f" {count(tally.cached, 'row')} came from the journal." if tally.cached else ""
    return f"{count(tally.requests, 'request')}.{cached}"
