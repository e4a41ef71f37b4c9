"""Turning a prompt or a task into a request, for the magics and the Python functions alike."""

import hashlib
import math
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.following.follower import FollowOptions
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.events import Origin
from kernel_ext.values.rows import what_is_kept
from kernel_ext.values.task import Task
from kernel_ext.values.text import printable

if TYPE_CHECKING:
    from kernel_ext.kernel.document.outline import Told

PROMPT_CHARACTERS = 4_000_000


class NewTurn(Struct, frozen=True):
    prompt: str
    provider: str | None = None
    source: str = ""  # a digest of the cell, if it is one that can be run again
    is_line: bool = False  # running a `%agent` line again follows up, and rewinds nothing
    aside: bool = False
    tries: int = 0
    schema: Json | None = None
    judge: Callable[[Task], p.Judge] | None = None  # checks the answer of each try


class NewRun(Struct, frozen=True):
    text: str
    items: object = None
    mapped: bool = False
    shared: Mapping[str, object] | None = None
    parallel: int | None = None
    timeout: float | None = None
    kernel: str | None = None
    provider: str | None = None
    source: str = ""
    reuse: bool = False
    check: object = None


def digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def ask(extension: Extension, turn: NewTurn, options: FollowOptions) -> Outcome:
    check_text(turn.prompt, "prompt")
    check_names(provider=turn.provider)
    notebook, commit = describe_notebook(extension, turn.prompt, aside=turn.aside)
    origin = origin_of(extension, turn.source, options, is_line=turn.is_line)

    def on_begun(begun: p.Begun) -> None:
        if begun.fresh:
            commit(begun.task)

    follower, cell = extension.follower, Cell(extension.shell)
    # A rerun of Python code starts from its top, so `kernel_ext.ask` never joins an earlier task.
    joins = () if options.quiet else follower.joins(cell)
    for problem in notebook.problems if options.quiet else ():
        _warn_once(cell.request_id, problem)
    request = p.Ask(
        turn.prompt, origin, notebook, turn.provider, turn.aside, turn.tries, joins, turn.schema
    )
    if turn.judge:
        extension.executor.judges[origin.ticket] = turn.judge
    outcome = follower.begin(request, options, on_begun)
    if outcome.status != "paused":
        extension.executor.judges.pop(origin.ticket, None)
    return outcome


@lru_cache(maxsize=64)
def _warn_once(cell_request: str, problem: str) -> None:
    """Warn once for each run of a cell. `kernel_ext.ask` draws no notes, and may be in a loop."""
    print(printable(problem), file=sys.stderr)


def describe_notebook(
    extension: Extension, prompt: str, *, aside: bool = False
) -> tuple[p.Notebook, Callable[[int], None]]:
    """Also give a function to call with the turn that is told this, so that it is not told again.

    An aside gets only its mentions, and only files that need no card: its text may be data.
    """
    from kernel_ext.kernel.context.mentions import mentions

    info = extension.info
    settings = info.settings.context
    within = info.notebook_folder if aside else None
    added = mentions(prompt, extension.shell.user_ns, info.folder, settings, within=within)
    problems = (*info.instructions().problems, *added.problems)
    notebook = p.Notebook(mentions=added.text, images=added.images, problems=problems)
    if aside:
        return notebook, lambda turn: None
    briefing = extension.observer.brief(settings, info.settings.agent.max_steps)
    outlined, unread = _outline(extension)

    def commit(turn: int) -> None:
        extension.observer.commit(briefing)
        extension.briefed, extension.outlined = turn, outlined
        extension.notebook.seen = dict(outlined.sources)
        extension.pages.mismatch_was_told = bool(extension.pages.mismatch)

    mismatch = "" if extension.pages.mismatch_was_told else extension.pages.mismatch
    return replace(
        notebook,
        changes=briefing.changes,
        since=extension.briefed,
        whole=briefing.whole,
        problems=(*problems, *filter(None, (mismatch, unread))),
        outline=outlined.whole,
        outline_changes=outlined.changes,
        facts=briefing.facts,
        fact_changes=briefing.fact_changes,
        overview=briefing.overview,
    ), commit


def _outline(extension: Extension) -> tuple["Told", str]:
    """Give what the model is to be told about the cells, and any word on why that is nothing."""
    from kernel_ext.kernel.document import outline

    shell, settings, cell = extension.shell, extension.info.settings.context, Cell(extension.shell)
    if not (settings.automatic and settings.outline_characters):
        return outline.Told(), ""
    try:
        contents = extension.notebook.contents(cell.page)
    except AgentError as error:
        unread = f"The model was not told about the cells. {error}"
        return outline.Told(), "" if error.kind == "not_found" else unread
    cells = outline.Outline(contents, shell, Mask.of_kernel(shell.user_ns))
    asking, before = contents.asking(cell.id, cell.source), extension.outlined or outline.Told()
    return outline.for_prompt(cells, asking, settings.outline_characters, before), ""


def delegate(extension: Extension, run: NewRun, options: FollowOptions) -> Outcome:
    from kernel_ext.kernel.serialize import parcels

    check_text(run.text, "task")
    check_names(provider=run.provider, kernel=run.kernel)
    parallel = how_many(run.parallel)
    timeout = None if run.timeout is None else _positive("timeout", run.timeout)
    if run.reuse and not run.mapped:
        raise AgentError("`--reuse` tries one item's code on the others, so it needs `--map`.")
    limits = extension.info.settings.delegation
    items = parcels.pack_items(run.items, limits) if run.mapped else None
    shared = parcels.pack_shared(run.shared or {}, limits, run.check)
    request = p.Delegate(
        run.text,
        origin_of(extension, run.source, options),
        items,
        shared,
        parallel,
        timeout,
        run.kernel,
        run.provider,
        extension.info.instructions().problems,
        extension.follower.joins(Cell(extension.shell)),
        bool(run.reuse),
        run.check is not None,
        tuple(sorted(run.shared or ())),
    )
    return extension.follower.begin(request, options)


def variables(extension: Extension, names: Iterable[str]) -> dict[str, object]:
    namespace, found = extension.shell.user_ns, {}
    for name in names:
        if name not in namespace:
            hint = suggestion(name, map(str, namespace))
            if not name.isidentifier():
                hint = " Assign the expression to a name, and give that."
            raise AgentError(f"There is no variable `{name}`.{hint}", "not_found")
        found[name] = namespace[name]
    return found


def raise_unless_completed(outcome: Outcome) -> None:
    """A cell that did not get its answer is an error, so that Run All stops there."""
    if outcome.error:
        error = AgentError(outcome.error.message, outcome.error.kind)
    elif outcome.status == "cancelled":
        hint = what_is_kept(outcome.id) if outcome._task.started.map else ""
        error = AgentError(f"It was cancelled. {hint}".rstrip(), "cancelled")
    else:
        return
    error.outcome = outcome
    raise error


def check_text(text: str, what: str) -> None:
    if not isinstance(text, str):
        raise AgentError(f"The {what} must be a string, not a {type(text).__name__}.")
    if not text.strip():
        magic = "%%agent" if what == "prompt" else "%%delegate"
        raise AgentError(f"The {what} is empty. With `{magic}`, it goes on the lines below.")
    if len(text) > PROMPT_CHARACTERS:
        raise AgentError(
            f"The {what} has {len(text):,} characters, and the limit is {PROMPT_CHARACTERS:,}. "
            "Keep the data in a variable or a file, and name that."
        )


def check_names(**names: object) -> None:
    for what, name in names.items():
        if not isinstance(name, str | None):
            raise AgentError(f"`{what}` takes a name, and got {type(name).__name__}.")


def how_many(parallel: object) -> int | None:
    return None if parallel is None else math.ceil(_positive("parallel", parallel))


def _positive(what: str, number: object) -> float:
    if not (isinstance(number, Real) and 0 < float(number) < math.inf):
        raise AgentError(f"`{what}` must be a number above 0, not {number!r}.")
    return float(number)


def origin_of(
    extension: Extension, source: str, options: FollowOptions, *, is_line: bool = False
) -> Origin:
    """Say where a task is asked for, once the host knows what the notebook holds already."""
    cell = Cell(extension.shell)
    nested = extension.executor.is_called_by_step
    place = cell.id if cell.has_widgets and not (options.quiet or nested) else ""
    if place:
        if not extension.pages.has_extension(cell.page):
            extension.evidence.read_file()
        extension.evidence.report()
    return Origin(
        extension.info.identity.process,
        cell.page,
        cell.id if source and not is_line else "",
        source,
        unattended=cell.is_batch and not options.background,
        ticket=secrets.token_hex(8),
        variable=options.variable or "",
        background=options.background,
        place=place,
        passing_id=bool(place) and not extension.notebook.saves_id(cell),
        nested=nested,
    )
