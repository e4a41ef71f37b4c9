"""A notebook's cells, the changes that a model asks for, and what is on its way to a cell."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from kernel_ext.values.base import STORED_NAMES, Free, Json, Value
from kernel_ext.values.errors import AgentError

T = TypeVar("T")

TOP = "start"  # as a change's `after`: above every cell

_PROMPT_CELL = re.compile(r"(?:\s*+#.*+\n)*+\s*+%%(?:agent|delegate)\b")
_ASKING_LINE = re.compile(
    r"^[ \t]*+(?:\w++ *+= *+)?%agent\b|\bkernel_ext\.(?:ask|delegate)\(",
    re.M,
)


def is_prompt(source: str) -> bool:
    """Whether this is a `%%agent` or a `%%delegate` cell."""
    return bool(_PROMPT_CELL.match(source))


def asks(source: str) -> bool:
    """Whether running this cell would begin a task."""
    return is_prompt(source) or bool(_ASKING_LINE.search(source))


def listing_of(sources: Mapping[int, str]) -> str:
    """Give the sources of cells, by their numbers, as one text for a card."""
    return "\n\n".join(f"# Cell {number}\n{source}" for number, source in sources.items())


def cells_in(listing: str) -> list[str]:
    return re.split(r"(?:^|\n\n)# Cell \d+\n", listing)[1:]


class NotebookCell(Value, frozen=True):
    """A cell as a page or the saved file holds it. An outline leaves out the last three fields."""

    id: str
    kind: str  # "code", "markdown" or "raw"
    source: str
    count: int | None = None
    shows: tuple[str, ...] = ()  # the MIME types of its outputs and attachments, and "stream"
    error: str = ""  # the name of the exception that it shows
    tickets: tuple[str, ...] = ()  # of the tasks whose answers it holds
    views: tuple[str, ...] = ()  # the model ids of the live views that it holds
    edited: bool = False  # since it last ran; only a page knows
    busy: bool = False  # running or queued; only a page knows
    locked: bool = False  # its metadata forbids editing or deleting it
    outputs: tuple[Json, ...] = ()
    attachments: dict[str, Json] = {}
    metadata: Json = {}


class Change(Value, frozen=True):
    action: Literal["replace", "insert", "delete", "move"]
    cell: Annotated[str, Meta(description="The cell's id. An insert needs none.")] = ""
    after: Annotated[
        str, Meta(description=f'For insert and move: the id of the cell above, or "{TOP}".')
    ] = ""
    source: Annotated[str, Meta(description="The cell's whole text.")] | UnsetType = UNSET
    kind: Literal["code", "markdown"] | UnsetType = UNSET


class ReadArguments(Value, frozen=True):
    cells: list[str] = []
    start: Annotated[int, Meta(description="Where to read on, if a result says so.")] = 1


class EditArguments(Value, frozen=True):
    changes: Annotated[list[Change], Meta(min_length=1, max_length=100)]


class RunArguments(Value, frozen=True):
    cells: Annotated[list[str], Meta(min_length=1, max_length=100)]


def parse(arguments: Json, shape: type[T]) -> T:
    """Check a call's arguments. Some models give null for each field that they do not need."""

    def without_nulls(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: without_nulls(value) for key, value in part.items() if value is not None}
        return [without_nulls(each) for each in part] if isinstance(part, list) else part

    try:
        return msgspec.convert(without_nulls(arguments), shape, strict=False)
    except msgspec.ValidationError as error:
        raise AgentError(f"Wrong arguments: {error}. Correct them and call again.") from None


class Owed(Value, frozen=True, rename=STORED_NAMES):
    """A task's ending that no saved notebook is known to hold."""

    task: int
    ticket: str  # the ending's outputs carry this in their metadata
    cell: str
    prompt: Free[str]  # its start, by which to find the cell in a notebook that saves no ids
    unconfirmed: bool = False  # it is an answer, and no page has said that it holds it


class Execution(Value, frozen=True):
    """One execution of a cell, for a page that did not see it."""

    request: str
    cell: str
    source: Free[str]
    count: int | None = None
    outputs: Free[tuple[Json, ...]] = ()
