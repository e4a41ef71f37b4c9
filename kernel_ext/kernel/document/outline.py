"""One line for each cell: what it is, what it shows, and whether that is still true."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from IPython.core.interactiveshell import InteractiveShell
from msgspec import Struct

from kernel_ext.kernel.document.notebook import Contents
from kernel_ext.redaction import Mask
from kernel_ext.redaction.mask import marker
from kernel_ext.values.cells import NotebookCell, is_prompt
from kernel_ext.values.text import LONGEST_SECRET, count, headline

_MOST_FAILURES = 5  # that are listed however far they are from the asking cell
_CONFIG = re.compile(r"^[ \t]*%config\b(?:.*\\\n)*.*", re.M)
_ASSIGNED = re.compile(
    r"^(?:(?:def|class) ++(\w++)|(\w++(?:, *+\w++)*+)(?:\[.*?\]|\.\w++)* *+[-+*/]?=(?!=))", re.M
)
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*+")
_HOW = "read_cells gives a cell's whole source and its outputs. To fix one, use edit_cells."


def masked(source: str, mask: Mask) -> str:
    """A cell's source as it may be sent or journalled. `%config` may hold an MCP server's keys."""
    return mask.source(_CONFIG.sub(marker("%config"), source))


def has_config(source: str) -> bool:
    return bool(_CONFIG.search(source))


class Outline:
    """Owns the state of each cell of one reading of the notebook, and words it."""

    def __init__(self, contents: Contents, shell: InteractiveShell, mask: Mask) -> None:
        self.contents, self._mask = contents, mask
        history = shell.history_manager.input_hist_raw if shell.history_manager else []
        self._states = dict(_states(contents.cells, history))

    def title(self) -> str:
        size = count(len(self.contents.cells), "cell")
        return f"The notebook is {self.contents.name}, with {size}. {self.contents.caveat}".rstrip()

    def head(self, cell: NotebookCell) -> str:
        """Give "Cell 7, id abc (code, In [3], failed with KeyError)"."""
        return f"Cell {self.contents.numbers[cell.id]}, id {cell.id} ({self._facts(cell)})"

    def line(self, cell: NotebookCell) -> str:
        return f"{self.head(cell)}: {self.gist(cell)}"

    def gist(self, cell: NotebookCell) -> str:
        start = headline(
            masked(cell.source[: LONGEST_SECRET + 400], self._mask).replace("\n", " ⏎ ")
        )
        lines = cell.source.strip().count("\n") + 1
        return f"{start} ({lines:,} lines)" if start.endswith("…") and lines > 1 else start

    def _facts(self, cell: NotebookCell) -> str:
        if is_prompt(cell.source) and cell.kind == "code":
            return "a prompt to you"
        facts = [cell.kind, cell.count and f"In [{cell.count}]", self._states.get(cell.id)]
        if cell.error:
            facts.append(f"failed with {headline(cell.error, 60)}")
        elif any(kind.startswith("image/") or "plotly" in kind for kind in cell.shows):
            facts.append("shows a figure" if cell.kind == "code" else "has an image")
        elif cell.shows:
            facts.append("has output")
        return ", ".join(fact for fact in facts if fact)

    def state(self, cell: NotebookCell) -> tuple[str, str]:
        return cell.source, self._facts(cell)


def _states(cells: Iterable[NotebookCell], history: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Say of each code cell why its outputs may not be those of the present kernel and code."""
    last_run = {source.strip(): number for number, source in enumerate(history)}
    assigned: dict[str, int] = {}  # when each name was last set by a cell further up
    for cell in cells:
        source = cell.source.strip()
        if cell.kind != "code" or not source:
            continue
        is_own = cell.count and cell.count < len(history) and history[cell.count].strip() == source
        ran = cell.count if is_own else last_run.get(source)
        if cell.busy:
            yield cell.id, "running or queued"
        elif not ran and cell.edited:
            yield cell.id, "stale: edited since it ran"
        elif not ran:
            yield cell.id, "stale: this kernel has not run this text" if cell.count else "not run"
        elif newer := [name for name in _NAME.findall(source) if assigned.get(name, 0) > ran]:
            yield cell.id, f"stale: a cell above has set {newer[0]} since it ran"
        for match in _ASSIGNED.finditer(source) if ran else ():
            assigned |= dict.fromkeys(_NAME.findall(match[1] or match[2]), ran or 0)


class Told(Struct, frozen=True):
    """What a prompt says of the notebook, and what the model knows once it has had that."""

    whole: str = ""
    changes: str = ""
    numbers: Mapping[str, int] = {}
    states: Mapping[str, tuple[str, str]] = {}
    sources: Mapping[str, str] = {}


def for_prompt(outline: Outline, asking: str, room: int, before: Told) -> Told:
    """Outline the cells around the asking one, in about `room` characters."""
    contents = outline.contents
    here = contents.numbers.get(asking)
    where = f"The user asks from cell {here}, id {asking}." if here else ""
    title = f"{outline.title()} {where}".rstrip()
    shown = _nearest(outline, here or len(contents.cells), asking, room - len(title) - len(_HOW))
    states = {cell.id: outline.state(cell) for cell in shown}
    whole = "\n".join([title, *_with_gaps(outline, shown, here), _HOW])

    news = [outline.line(cell) for cell in shown if before.states.get(cell.id) != states[cell.id]]
    changes = [title, *(["New or changed cells:", *news] if news else [])]
    if gone := [id for id in before.states if id not in contents.numbers]:
        changes.append(f"Deleted cells: {', '.join(gone)}")
    if any(contents.numbers.get(id, number) != number for id, number in before.numbers.items()):
        changes.append("Other cells have new numbers, and the same ids. read_cells lists them.")
    known = {id: state for id, state in before.states.items() if id in contents.numbers} | states
    sources = {cell.id: cell.source for cell in contents.cells}
    return Told(
        whole, "\n".join(changes) if before.whole else whole, contents.numbers, known, sources
    )


def _nearest(outline: Outline, here: int, asking: str, room: int) -> list[NotebookCell]:
    numbers = outline.contents.numbers
    others = [cell for cell in outline.contents.cells if cell.id != asking]
    ranked = sorted(others, key=lambda cell: abs(numbers[cell.id] - here + 0.1))
    failed = [cell for cell in ranked if cell.error][:_MOST_FAILURES]
    shown: dict[str, NotebookCell] = {}
    for cell in (*failed, *ranked):
        if cell.id not in shown and (room := room - len(outline.line(cell)) - 1) < 0:
            break
        shown[cell.id] = cell
    return sorted(shown.values(), key=lambda cell: numbers[cell.id])


def _with_gaps(outline: Outline, shown: Sequence[NotebookCell], here: int | None) -> Iterator[str]:
    lines = {outline.contents.numbers[cell.id]: outline.line(cell) for cell in shown}
    if here:
        lines[here] = f"Cell {here}: the user asks here."
    lines[len(outline.contents.cells) + 1] = ""
    last = 0
    for number, line in sorted(lines.items()):
        if number > last + 1:
            yield f"(Cells {last + 1} to {number - 1} are left out: read_cells(start={last + 1}).)"
        yield from filter(None, [line])
        last = number
