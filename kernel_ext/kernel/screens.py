"""Where work is drawn: in widgets, in a batch run's file, or in a terminal."""

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kernel_ext.kernel.cell import Cell
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.work import Work
from kernel_ext_widgets.actions import Actions

if TYPE_CHECKING:
    from kernel_ext_widgets.live import WorkView


class Screen:
    """Draws nothing until the end, and then what a notebook keeps. This is a batch run's screen.

    A `quiet` screen is that of `kernel_ext.ask`: it shows work only if it used a tool.
    """

    def __init__(self, cell: Cell, *, blocking: bool, quiet: bool = False) -> None:
        self.cell = cell
        self.blocking = blocking
        self.quiet = quiet

    def open(self) -> None:
        """Take a place under the cell now, before it ends."""

    def release(self) -> None:
        """The cell is ending before the work does."""
        self.blocking = False
        self.open()

    def paint(self, work: Work, cards: Sequence[Card], running: Sequence[Json]) -> float:
        """Give the seconds to let pass before painting mere streaming again."""
        return 1.0

    def attend(self, cards: Sequence[Card]) -> None:
        """Called in the blocking cell while cards are open."""

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        """Another page has attached. If it runs `cell` while a card is open, show it there."""

    def finish(self, work: Work, children: Sequence[Work]) -> bool:
        """Leave the lasting form. False means that nobody has been shown the ending."""
        if self.blocking and (not self.quiet or work.steps):
            for output in self._saved(work, children):
                self.cell.show(output["data"], output["metadata"])
        return self.blocking

    def close(self) -> None:
        """Stop drawing work that goes on."""

    def _saved(self, work: Work, children: Sequence[Work]) -> list[Json]:
        from kernel_ext_widgets import saved

        return saved.outputs(work, children, with_error=not self.blocking)


class WidgetScreen(Screen):
    def __init__(
        self, cell: Cell, actions: Actions, *, blocking: bool, quiet: bool = False
    ) -> None:
        super().__init__(cell, blocking=blocking, quiet=quiet)
        self._actions = actions
        self._view: WorkView | None = None
        self._display_id = secrets.token_hex(8)
        self._owns_cell = cell.source.lstrip().startswith(("%%agent", "%%delegate"))
        self._other_pages: set[str] = set()
        self._shown_on = {cell.page}

    def open(self) -> None:
        if self._view is None:
            from kernel_ext_widgets.live import WorkView

            self._view = WorkView(self._actions)
            self.cell.show_widget(self._view.model_id, self._display_id)

    def paint(self, work: Work, cards: Sequence[Card], running: Sequence[Json]) -> float:
        if not self.quiet or work.steps or work.draft.status:
            self.open()
        return self._view.show(work, cards, running) if self._view else 1.0

    def notice_page(self, page: str, cell: Cell | None = None) -> None:
        if page != self.cell.page:
            self._other_pages.add(page)
        if cell and self._view and page not in self._shown_on:
            self._shown_on.add(page)
            cell.show_widget(self._view.model_id)

    def finish(self, work: Work, children: Sequence[Work]) -> bool:
        if self._view is None:
            return super().finish(work, children)
        outputs = self._saved(work, children)
        if self._owns_cell and self.blocking:
            self.cell.clear()
        else:
            first = outputs.pop(0)
            self.cell.update(self._display_id, first["data"], first["metadata"])
        for output in outputs:
            self.cell.show(output["data"], output["metadata"])
        if self._other_pages:  # such a page gets no output of this cell, only widget state
            self._view.settle(work, children)
        else:
            self._view.close()
        return True

    def close(self) -> None:
        if self._view:
            said = "No longer followed here. `%session attach` follows it again."
            self.cell.update(self._display_id, {"text/plain": said})
            self._view.close()
