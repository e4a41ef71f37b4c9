"""Watching the user's cells, to tell the model what has happened since it last heard."""

import re
import sys
from collections import deque
from collections.abc import Container, Iterable, Mapping
from itertools import islice
from types import ModuleType
from typing import TYPE_CHECKING

from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from msgspec import Struct

from kernel_ext.kernel.steps.objects import attributes, fitted, known_base, learn
from kernel_ext.kernel.steps.tracebacks import failing_line, short_traceback
from kernel_ext.redaction import Mask
from kernel_ext.settings.context import Context
from kernel_ext.values.cells import is_prompt
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import count, cut_middle

if TYPE_CHECKING:  # watching begins at `%load_ext`, but describing only with a prompt
    from kernel_ext.kernel.context.preview import Preview

_MOST_CELLS = 20
_KEPT_CHARACTERS = 20_000  # of one cell or traceback

# Every `%config` line is left out, not only ours: it may hold the keys of an MCP server.
_OUR_LINE = re.compile(
    r"^(?:[ \t]*+|\w++ *= *)"
    r"%(?:agent|provider|consent|outcome|session|config|(?:re|un)?load_ext +kernel_ext)\b.*\n?",
    re.M,
)
_MISSING = object()


class _Cell(Struct, frozen=True):
    place: int  # among the cells that the model hears of
    number: int  # as the notebook shows it
    source: str
    error: str = ""
    kind: str = ""  # the name of that error


class _Told(Struct, frozen=True):
    """What the model has heard. Objects are remembered by `id`, so that none is kept alive."""

    cells: int = 0
    identities: Mapping[str, int] = {}
    lines: Mapping[str, str] = {}
    imports: frozenset[str] = frozenset()
    facts: Mapping[str, str] = {}  # by subject
    values: Mapping[str, str] = {}  # of categories, by variable


class Briefing(Struct, frozen=True):
    changes: str = ""  # since the last briefing that was committed
    whole: str = ""  # for a model that has heard nothing yet
    told: _Told | None = None
    facts: str = ""  # these two are the same, for what only the full tier is told
    fact_changes: str = ""
    overview: str = ""  # the variables and imports alone


class Observer:
    """Owns the record of the user's latest cells, and of what the model has been told so far."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._cells: deque[_Cell] = deque(maxlen=_MOST_CELLS)
        self._count = 0
        self._told = _Told()

    def start(self) -> None:
        """Begin to watch, and catch up on the cells that have run already."""
        history = self._shell.history_manager
        sources = history.input_hist_raw[1:] if history else []
        self._count = max(0, len(sources) - _MOST_CELLS)
        # IPython keeps the latest error, but not which cell raised it.
        error = getattr(sys, "last_value", None)
        line = failing_line(error, self._shell.user_global_ns) if error else ""
        for number, source in enumerate(sources[-_MOST_CELLS:], self._count + 1):
            failed = line and line in map(str.strip, source.splitlines())
            self._record(number, source, error if failed else None)
        self._shell.events.register("post_run_cell", self._after_cell)

    def stop(self) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)

    def brief(self, settings: Context, max_steps: int) -> Briefing:
        """Describe the notebook as it is now. Nothing counts as told until `commit`."""
        from kernel_ext.kernel.context.categories import categories
        from kernel_ext.kernel.context.facts import facts
        from kernel_ext.kernel.context.preview import Preview

        if not settings.automatic:
            return Briefing()
        learn()
        told, room = self._told, settings.briefing_characters
        variables, imports = user_variables(self._shell)
        mask = Mask.of_kernel(variables)
        identities = {name: id(value) for name, value in variables.items()}
        rebound = {name for name in identities if told.identities.get(name) != identities[name]}
        news = [cell for cell in self._cells if cell.place > told.cells]
        # Among thousands of new names, those in the latest cell matter most.
        typed = variables.keys() & re.findall(r"\w+", news[-1].source if news else "")
        fresh = typed if len(rebound) == len(variables) else typed | rebound
        names = foremost(variables, fresh, settings.max_variables)
        listed, preview = {name: variables[name] for name in names}, Preview(mask)
        lines = _describe(listed, preview, room // 2)

        changed = [line for name, line in lines.items() if told.lines.get(name) != line]
        gone = [name for name in told.lines if name not in variables]
        changes = _join(
            _cells("Cells the user just ran", news, self._count - told.cells, mask, room // 3),
            _names("Imported", [line for line in imports if line not in told.imports]),
            _variables("New or changed variables", changed, len(rebound - lines.keys())),
            _names("Deleted", gone),
            _last_error(news, mask, room // 6, settings.cell_outputs),
        )
        cells, imported = list(self._cells), _names("Imported", list(imports))
        existing = _variables("Variables that exist", lines.values(), len(variables) - len(lines))
        whole = _join(
            _cells("Cells the user already ran", cells, self._count, mask, room // 3),
            imported,
            existing,
            _last_error(cells, mask, room // 6, settings.cell_outputs),
        )
        most = settings.category_values if settings.cell_outputs else 0
        now = _Told(
            self._count,
            identities,
            {name: line for name, line in told.lines.items() if name in variables} | lines,
            frozenset(imports),
            facts([*imports.values(), *listed.values()], max_steps),
            categories(listed, preview, most, room // 4),
        )
        return Briefing(
            whole if told == _Told() else changes,
            whole,
            now,
            _new_facts(now, _Told()),
            _new_facts(now, told),
            _join(existing, imported),
        )

    def commit(self, briefing: Briefing) -> None:
        """Note that the model has been sent this briefing."""
        if briefing.told:
            self._told = briefing.told

    def _after_cell(self, result: ExecutionResult | None) -> None:
        # Front ends and magics run code of their own, which they keep out of the history.
        if result and result.info and result.info.store_history:
            error = result.error_before_exec or result.error_in_exec
            self._record(result.execution_count or 0, result.info.raw_cell or "", error)

    def _record(self, number: int, source: str, error: BaseException | None) -> None:
        source = "" if is_prompt(source) else _OUR_LINE.sub("", source).strip()
        if not source:
            return
        trace = ""
        if error is not None and not isinstance(error, AgentError):
            trace = "\n".join(short_traceback(error, self._shell.user_global_ns))
        source = _kept(source)
        if self._cells and self._cells[-1].source == source and self._told.cells < self._count:
            self._cells.pop()  # run twice in a row, or seen by `start` while it was running
        else:
            self._count += 1
        self._cells.append(_Cell(self._count, number, source, _kept(trace), type(error).__name__))


def _new_facts(now: _Told, before: _Told) -> str:
    unlisted = sorted((before.values.keys() - now.values.keys()) & now.identities.keys())
    return _join(
        *(line for name, line in now.values.items() if before.values.get(name) != line),
        _names("The values that were listed may have changed in", unlisted),
        *(line for subject, line in now.facts.items() if before.facts.get(subject) != line),
    )


def _kept(text: str) -> str:
    """Shorten a long text. Mask it first, since half a secret would escape the later masking."""
    if len(text) <= _KEPT_CHARACTERS:
        return text
    return cut_middle(Mask.of_kernel().source(text), _KEPT_CHARACTERS)


def _describe(variables: Mapping[str, object], preview: "Preview", room: int) -> dict[str, str]:
    from kernel_ext.kernel.context.describe import summary

    lines: dict[str, str] = {}
    widest = room // 2
    for name, value in variables.items():
        lines[name] = summary(name, value, preview, widest)
        room -= len(lines[name]) + 1
        if room <= 0:
            break
    return lines


def _cells(title: str, cells: list[_Cell], total: int, mask: Mask, room: int) -> str:
    sources: list[str] = []
    for cell in reversed(cells):
        source = mask.source(cell.source)
        if sources and room < min(len(source), 200):
            break
        # No code fence, since a small model takes fenced text for code that it should run.
        shown = f"In [{cell.number}]: " + source.replace("\n", "\n   ...: ")
        sources.insert(0, cut_middle(shown, room) + ("\n(failed)" if cell.error else ""))
        room -= len(sources[0]) + 1
    if not sources:
        return ""
    note = (
        f" ({count(total - len(sources), 'earlier one')} left out)" if total > len(sources) else ""
    )
    return _join(f"{title}{note}:", *sources)


def _names(title: str, names: list[str]) -> str:
    return f"{title}: {fitted(names, len(names), 300)}" if names else ""


def _variables(title: str, lines: Iterable[str], left_out: int) -> str:
    listed = _join(*lines, f"({left_out:,} more left out)" if left_out else "")
    return f"{title}:\n{listed}" if listed else ""


def _last_error(cells: list[_Cell], mask: Mask, room: int, in_full: bool) -> str:
    """Give the latest traceback, unless its cell has since run without one."""
    for place, cell in reversed(list(enumerate(cells))):
        if cell.error:
            later = cells[place + 1 :]
            if any(other.source == cell.source for other in later):
                return ""
            title = (
                f"Error {count(len(later), 'cell')} before the last"
                if later
                else "The last cell failed"
            )
            return (
                f"{title}:\n{cut_middle(mask.source(cell.error), room) if in_full else cell.kind}"
            )
    return ""


def _join(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def user_variables(shell: InteractiveShell) -> tuple[dict[str, object], dict[str, object]]:
    """Give the user's variables, oldest first, and apart from them their imports, as `x as y`."""
    hidden = shell.user_ns_hidden
    variables, imports = {}, {}
    for name, value in shell.user_ns.copy().items():
        if type(name) is not str or name[:1] == "_" or hidden.get(name, _MISSING) is value:
            continue
        if not issubclass(type(value), ModuleType):
            variables[name] = value
        elif (module := attributes(value).get("__name__")) != "kernel_ext":
            imports[name if module in (name, None) else f"{module} as {name}"] = value
    return variables, imports


def foremost(variables: Mapping[str, object], fresh: Container[str], most: int) -> list[str]:
    """Pick `most` names: `fresh` ones first, then the newest. Data frames get up to half first."""
    ranked = sorted(variables, key=fresh.__contains__)[::-1]
    frames = (name for name in ranked if known_base(variables[name], ("frame", "lazy")))
    return list(dict.fromkeys([*islice(frames, (most + 1) // 2), *ranked[:most]]))[:most]
