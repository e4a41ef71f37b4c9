"""Turning a prompt or a task into a request, for the magics and the Python functions alike."""

import hashlib
import math
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real

from msgspec.structs import replace

from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.following import Manner
from kernel_ext.kernel.notebook import Briefing, mentions
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.link import protocol as p
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.events import Origin
from kernel_ext.values.text import printable
from kernel_ext.values.work import Work

PROMPT_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Question:
    prompt: str
    provider: str | None = None
    source: str = ""  # a digest of the cell, if it is one that can be run again
    aside: bool = False
    tries: int = 0
    judge: Callable[[Work], p.Judge] | None = None  # of each of those tries


@dataclass(frozen=True)
class Task:
    text: str
    items: object = None
    mapped: bool = False
    shared: Mapping[str, object] | None = None
    parallel: int | None = None
    timeout: float | None = None
    kernel: str | None = None
    provider: str | None = None
    source: str = ""


def digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def ask(extension: Extension, question: Question, manner: Manner) -> Outcome:
    _check_text(question.prompt, "prompt")
    _check_names(provider=question.provider)
    notebook, briefing = describe_notebook(extension, question.prompt, aside=question.aside)
    origin = _origin(extension, question.source, manner)

    def on_begun(begun: p.Begun) -> None:
        if briefing and begun.fresh:
            extension.observer.commit(briefing)
            extension.briefed = begun.work

    follower, cell = extension.follower, Cell(extension.shell)
    # Python that calls `ask` is run again from its top, so it is asked again too.
    joins = () if manner.quiet else follower.joins(cell)
    for problem in notebook.problems if manner.quiet else ():
        _warn_once(cell.request_id, problem)
    request = p.Ask(
        question.prompt, origin, notebook, question.provider, question.aside, question.tries, joins
    )
    if question.judge:
        follower.executor.judges[origin.ticket] = question.judge
    outcome = follower.begin(request, manner, on_begun)
    if outcome.status != "paused":
        follower.executor.judges.pop(origin.ticket, None)
    return outcome


@lru_cache(maxsize=64)
def _warn_once(cell_request: str, problem: str) -> None:
    """A quiet question draws no notes, and a loop of them should not say this for each."""
    print(printable(problem), file=sys.stderr)


def describe_notebook(
    extension: Extension, prompt: str, *, aside: bool = False
) -> tuple[p.Notebook, Briefing | None]:
    """An aside is told only what it mentions. Its text may be data, so its reach is less too."""
    around = extension.surroundings
    settings = around.settings.context
    within = around.notebook_folder if aside else None
    added = mentions(prompt, extension.shell.user_ns, around.folder, settings, within=within)
    problems = (*around.instructions().problems, *added.problems)
    notebook = p.Notebook(mentions=added.text, images=added.images, problems=problems)
    if aside:
        return notebook, None
    briefing = extension.observer.brief(settings)
    since = extension.briefed
    return replace(notebook, changes=briefing.changes, since=since, whole=briefing.whole), briefing


def delegate(extension: Extension, task: Task, manner: Manner) -> Outcome:
    from kernel_ext.kernel import parcels

    _check_text(task.text, "task")
    _check_names(provider=task.provider, kernel=task.kernel)
    parallel = None if task.parallel is None else math.ceil(_positive("parallel", task.parallel))
    timeout = None if task.timeout is None else _positive("timeout", task.timeout)
    limits = extension.surroundings.settings.delegation
    items = parcels.pack_items(task.items, limits) if task.mapped else None
    shared = parcels.pack_shared(task.shared or {}, limits)
    request = p.Delegate(
        task.text,
        _origin(extension, task.source, manner),
        items,
        shared,
        parallel,
        timeout,
        task.kernel,
        task.provider,
        extension.surroundings.instructions().problems,
        extension.follower.joins(Cell(extension.shell)),
    )
    return extension.follower.begin(request, manner)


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
        error = AgentError("It was cancelled.", "cancelled")
    else:
        return
    error.outcome = outcome
    raise error


def _check_text(text: str, what: str) -> None:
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


def _check_names(**names: object) -> None:
    for what, name in names.items():
        if not isinstance(name, str | None):
            raise AgentError(f"`{what}` takes a name, and got {type(name).__name__}.")


def _positive(what: str, number: object) -> float:
    if not (isinstance(number, Real) and 0 < float(number) < math.inf):
        raise AgentError(f"`{what}` must be a number above 0, not {number!r}.")
    return float(number)


def _origin(extension: Extension, source: str, manner: Manner) -> Origin:
    cell = Cell(extension.shell)
    return Origin(
        extension.surroundings.identity.process,
        cell.page,
        cell.id if source else "",
        source,
        unattended=cell.is_batch and not manner.background,
        ticket=secrets.token_hex(8),
        variable=manner.variable or "",
        background=manner.background,
    )
