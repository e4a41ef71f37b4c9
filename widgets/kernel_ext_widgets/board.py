"""A run's progress. It has widgets for the active children only, so its size is bounded."""

from collections.abc import Callable, Sequence
from functools import partial

from kernel_ext.values.runs import Board, ChildRow
from kernel_ext.values.task import Task
from kernel_ext.values.text import count, headline
from kernel_ext_widgets import wording
from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.document import Document
from kernel_ext_widgets.parts import Box, Html, Press
from kernel_ext_widgets.progress import bar_html
from kernel_ext_widgets.saved import add_children

_MOST_ROWS = 32


class BoardView:
    def __init__(self, cancel: Callable[[int], None]) -> None:
        self._cancel = cancel
        self._summary = Html()
        self._failures = Html("kx-failures")
        self._rows: dict[int, Box] = {}
        self.widget = Box("kx-board", [self._summary, self._failures])

    def show(self, board: Board | None) -> None:
        self._summary.value = _summary(board) if board else ""
        active = board.active[:_MOST_ROWS] if board else ()
        self._rows = {child.id: self._row(child) for child in active}
        self._failures.value = _failures(board) if board else ""
        self.widget.hold([self._summary, self._failures, *self._rows.values()])

    def _row(self, child: ChildRow) -> Box:
        if row := self._rows.get(child.id):
            row.children[0].value = _cells(child)
            return row
        cancel = Press("Cancel", partial(self._cancel, child.id), "kx-quiet")
        return Box("kx-child", [Html(value=_cells(child)), cancel])


def results(children: Sequence[Task]) -> Html:
    """Give the table that a cell would keep."""
    page = Document()
    add_children(page, children)
    # The Markdown is escaped for MathJax too, which does not visit this widget.
    markdown = page.bundle()["text/markdown"].replace("\\\\$", "\\$")
    return Html("kx-prose jp-RenderedHTMLCommon", value=html.render(html.parse(markdown)))


def _summary(board: Board) -> str:
    shares = {
        "completed": board.completed,
        "failed": board.failed,
        "cancelled": board.cancelled,
        "active": len(board.active),
    }
    ended = board.completed + board.failed + board.cancelled
    counts = [f"{n:,} {name}" for name, n in (shares | {"queued": board.queued}).items() if n]
    if board.usage.tokens:
        counts.append(count(board.usage.tokens, "token"))
    if len(board.active) > _MOST_ROWS:
        counts.append(f"the first {_MOST_ROWS} are listed")
    return bar_html(ended, board.total, shares, counts)


def _failures(board: Board) -> str:
    lines = [
        f"<b>{html.text(row.label)}</b> failed. {html.text(row.cause)}" for row in board.failures
    ]
    if earlier := board.failed - len(lines):
        lines.insert(0, f"{count(earlier, 'earlier failure')}, and:")
    return "".join(f"<div>{line}</div>" for line in lines)


def _cells(child: ChildRow) -> str:
    cells = (
        child.label,
        child.state,
        headline(child.last_step),
        wording.clock(child.seconds),
        count(child.tokens, "token"),
    )
    return "".join(f"<div>{html.text(cell)}</div>" for cell in cells)
