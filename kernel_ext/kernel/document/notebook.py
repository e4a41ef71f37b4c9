"""The notebook's cells as they are now: from an open page, or else from the saved file."""

from collections.abc import Collection
from functools import cached_property
from pathlib import PurePath

import msgspec
from msgspec.structs import replace

from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.kernel.document.pages import Pages
from kernel_ext.system import notebooks
from kernel_ext.values.base import Json, Value, well_formed_value
from kernel_ext.values.cells import NotebookCell
from kernel_ext.values.errors import AgentError, suggestion


class _Outline(Value, frozen=True):
    """As a page gives it. A number stands for the cell that had this place in its last outline."""

    id: str
    cells: tuple[NotebookCell | int, ...]


class Contents(msgspec.Struct, frozen=True, dict=True):
    """The cells of a notebook, without their outputs."""

    name: str
    cells: tuple[NotebookCell, ...]
    page: str = ""  # the one that gave them
    caveat: str = ""  # if they come from the saved file: a sentence that says so

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each cell's place, counted from 1."""
        return {cell.id: number for number, cell in enumerate(self.cells, 1)}

    def cell(self, id: str) -> NotebookCell:
        if id in self.numbers:
            return self.cells[self.numbers[id] - 1]
        hint = suggestion(id, self.numbers) or " read_cells lists the ids."
        if id.isdecimal() and len(id) < 9 and 0 < int(id) <= len(self.cells):
            hint = f" Cell number {id} has the id {self.cells[int(id) - 1].id}."
        raise AgentError(f"No cell has the id `{id}`.{hint} {self.caveat}".rstrip(), "not_found")

    def asking(self, id: str, source: str = "") -> str:
        """The id here of a cell that asks. VS Code, for one, sends another id than it saves."""
        if id in self.numbers:
            return id
        alike = [cell.id for cell in self.cells if source and cell.source.strip() == source.strip()]
        return alike[0] if len(alike) == 1 else ""


class Notebook:
    """Reads the notebook, and owns the record of which text of each cell the model has had."""

    def __init__(self, pages: Pages, info: KernelInfo) -> None:
        self.pages = pages
        self.seen: dict[str, str] = {}
        self._info = info
        self._last: tuple[str, tuple[NotebookCell, ...]] = "", ()

    def contents(self, preferred_page: str) -> Contents:
        while page := self.pages.best(preferred_page):
            try:
                return self._of_page(page)
            except (AgentError, KeyError):
                if page in self.pages.present:  # else it was closed, and another may be open
                    break
        if (path := self._info.notebook()) is None:
            raise AgentError("This kernel does not know of any notebook.", "not_found")
        why = "no page has it open" if self.pages.is_expected else "there is no page extension"
        caveat = f"This is the saved file, which may lack the latest changes, since {why}."
        return Contents(path.name, notebooks.outline(path).cells, caveat=caveat)

    def _of_page(self, page: str) -> Contents:
        name, (since, earlier) = PurePath(self.pages.path_of(page)).name, self._last
        reply = self.pages.ask(page, "outline", since=since)
        given = well_formed_value(msgspec.convert(reply, _Outline))
        cells = tuple(earlier[cell] if isinstance(cell, int) else cell for cell in given.cells)
        self._last = given.id, cells
        return Contents(name, cells, page)

    def saves_id(self, cell: Cell) -> bool:
        """Whether a cell will have the same id when the notebook is next opened."""
        if self.pages.has_extension(cell.page):
            return bool(cell.tag.get("saves_ids"))
        saved = notebooks.outline_if_any(self._info.notebook())
        return not cell.id.startswith("vscode-notebook-cell:") and (not saved or saved.has_ids)

    def with_outputs(self, contents: Contents, ids: Collection[str]) -> list[NotebookCell]:
        """Give these cells with their outputs. A page shortens what a model could not take."""
        if contents.page:
            given = self.pages.ask(contents.page, "read", cells=list(ids))
            found = {cell["id"]: notebooks.cell_of(cell) for cell in given}
        else:
            found = {cell.id: cell for cell in self.whole(contents)[0]}
        return [
            replace(found[id], edited=contents.cell(id).edited, busy=contents.cell(id).busy)
            for id in ids
            if id in found
        ]

    def whole(self, contents: Contents) -> tuple[tuple[NotebookCell, ...], Json]:
        """Give every cell in full, and the notebook's metadata."""
        if contents.page:
            given = self.pages.ask(contents.page, "whole")
            return tuple(map(notebooks.cell_of, given["cells"])), given["metadata"]
        path = self._info.notebook()
        assert path
        cells, _, metadata = notebooks.read(path)
        return cells, metadata
