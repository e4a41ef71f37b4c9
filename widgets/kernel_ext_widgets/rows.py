"""A map's tally, as the live view shows it and as a cell keeps it."""

from collections.abc import Sequence

from kernel_ext.values.rows import Sample, Tally
from kernel_ext.values.task import Task
from kernel_ext.values.text import count, headline
from kernel_ext_widgets import wording
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.document import Document

_LIVE_FAILURES = 3


def add_tally(page: Document, task: Task) -> None:
    """Add nothing unless the task is a map."""
    if task.started.map is None:
        return
    tally = task.tally or Tally()
    page.line(summary(task))
    if values := _commonest(tally):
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
    parts = ", ".join(f"{rows:,} {state}" for state, rows in _shares(task).items() if rows)
    return f"{count(task.started.map.rows, 'row')}: {parts}".removesuffix(": ")


def live(task: Task) -> str:
    assert task.started.map
    tally, total, shares = task.tally or Tally(), task.started.map.rows, _shares(task)
    left = shares.pop("not started" if task.ending else "to go")
    facts = [f"{rows:,} {state}" for state, rows in shares.items() if rows]
    facts += [f"{tally.cached:,} from the journal"] * bool(tally.cached)
    facts += [count(tally.usage.tokens, "token")] * bool(tally.usage.tokens)
    if not task.ending:
        facts += _speed(task, left)
    colours = {"answered": "completed", "failed": "failed", "missing": "cancelled"}
    bar = "".join(
        f'<span class="kx-{colours[state]}" style="width:{rows / total:.1%}"></span>'
        for state, rows in shares.items()
        if rows
    )
    return (
        f'<div class="kx-counts"><b>{total - left:,} of {total:,}</b> {" · ".join(facts)}</div>'
        f'<div class="kx-bar" role="progressbar" aria-valuenow="{total - left}"'
        f' aria-valuemax="{total}">{bar}</div>{_values(tally)}{_failures(tally)}'
    )


def _shares(task: Task) -> dict[str, int]:
    assert task.started.map
    tally, plan = task.tally or Tally(), task.started.map
    shares = {"answered": tally.answered, "failed": tally.failed, "missing": plan.missing}
    return shares | {"not started" if task.ending else "to go": plan.rows - sum(shares.values())}


def _speed(task: Task, left: int) -> list[str]:
    pulse = task.pulse
    if not (pulse.in_flight and (rate := pulse.rows_a_second)):
        return []
    speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"
    to_go = f"about {wording.clock(left / rate + 1)} to go"
    return [f"{speed} rows/s", f"{pulse.in_flight} in flight", to_go]


def _commonest(tally: Tally) -> Sequence[tuple[str, int]]:
    """Give none where values hardly repeat, as with summaries."""
    values = tally.commonest
    if not values or values[0][1] < max(2, tally.answered / 100):
        return ()
    others = tally.answered - sum(rows for _, rows in values)
    return [*values, ("(others)", others)] if others else values


def _values(tally: Tally) -> str:
    if values := _commonest(tally):
        cells = "".join(
            f"<div>{html.text(headline(value, 60))}</div><div>{rows:,}</div>"
            f'<div><div class="kx-share" style="width:{rows / tally.answered:.1%}"></div></div>'
            for value, rows in values
        )
        return f'<div class="kx-values">{cells}</div>'
    cells = "".join(
        f"<div>{html.text(each.item)}</div><div>→</div><div>{html.text(each.said)}</div>"
        for each in tally.samples
    )
    return f'<div class="kx-values">{cells}</div>'


def _failures(tally: Tally) -> str:
    lines = (
        f"<div><b>Row {each.row:,}</b> failed. {html.text(each.said)}</div>"
        for each in tally.failures[:_LIVE_FAILURES]
    )
    return f'<div class="kx-failures">{"".join(lines)}</div>'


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
