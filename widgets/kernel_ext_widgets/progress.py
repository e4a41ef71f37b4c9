"""A map's progress as the live view shows it, and the bar that a run's board has too."""

from collections.abc import Mapping, Sequence

from kernel_ext.values.rows import Tally
from kernel_ext.values.task import Task
from kernel_ext.values.text import count, headline
from kernel_ext_widgets import wording
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.rows import commonest, shares_of

_SHOWN_FAILURES = 3


def progress_html(task: Task) -> str:
    assert task.started.map
    tally, total, shares = task.tally or Tally(), task.started.map.rows, shares_of(task)
    left = shares.pop("not started" if task.ending else "to go")
    facts = [f"{rows:,} {state}" for state, rows in shares.items() if rows]
    facts += [f"{tally.cached:,} from the journal"] * bool(tally.cached)
    facts += [count(tally.usage.tokens, "token")] * bool(tally.usage.tokens)
    if not task.ending:
        facts += _speed(task, left)
    colours = {"answered": "completed", "failed": "failed", "missing": "cancelled"}
    coloured = {colours[state]: rows for state, rows in shares.items()}
    return bar_html(total - left, total, coloured, facts) + _values(tally) + _failures(tally)


def bar_html(ended: int, total: int, shares: Mapping[str, int], facts: Sequence[str]) -> str:
    """Give "3 of 8" with its facts, above a bar. The keys of `shares` name their colours."""
    bar = "".join(
        f'<span class="kx-{colour}" style="width:{number / total:.1%}"></span>'
        for colour, number in shares.items()
        if number
    )
    return (
        f'<div class="kx-counts"><b>{ended:,} of {total:,}</b> {" · ".join(facts)}</div>'
        f'<div class="kx-bar" role="progressbar" aria-valuenow="{ended}"'
        f' aria-valuemax="{total}">{bar}</div>'
    )


def _speed(task: Task, left: int) -> list[str]:
    pulse = task.pulse
    if not (pulse.in_flight and (rate := pulse.rows_a_second)):
        return []
    speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"
    to_go = f"about {wording.clock(left / rate + 1)} to go"
    return [f"{speed} rows/s", f"{pulse.in_flight} in flight", to_go]


def _values(tally: Tally) -> str:
    if values := commonest(tally):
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
        for each in tally.failures[:_SHOWN_FAILURES]
    )
    return f'<div class="kx-failures">{"".join(lines)}</div>'
