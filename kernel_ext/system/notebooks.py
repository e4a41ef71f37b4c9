"""Reading saved notebooks. Nothing here writes one, since a page may hold it."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from kernel_ext.values.base import Json, well_formed_value
from kernel_ext.values.cells import NotebookCell
from kernel_ext.values.errors import AgentError

_LARGEST = 500 * 2**20
_SAVING_SECONDS = 0.5


class Saved(NamedTuple):
    cells: tuple[NotebookCell, ...]
    has_ids: bool  # nbformat before 4.5 has none, and its cells are named by their place
    metadata: Json


def read(path: Path) -> Saved:
    """Read a whole notebook, or raise `AgentError`."""
    try:
        if not path.is_file():
            raise AgentError(f"There is no file {path.name}.", "not_found")
        if path.stat().st_size > _LARGEST:
            raise AgentError(f"{path.name} is over the limit of {_LARGEST >> 20} MB.")
        notebook = _load(path)
        cells = tuple(cell_of(cell, place) for place, cell in enumerate(notebook["cells"], 1))
        has_ids = all("id" in cell for cell in notebook["cells"])
        return Saved(cells, has_ids, dict(notebook.get("metadata", {})))
    except OSError as error:
        raise AgentError(f"{path.name} cannot be read: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise AgentError(f"{path.name} is not a notebook of format 4: {error!r}.") from None


def _load(path: Path) -> Any:
    """Jupyter saves in place, and keeps a hidden backup beside the file until it has finished."""
    backup, deadline = path.with_name(f".~{path.name}"), time.monotonic() + _SAVING_SECONDS
    while backup.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return json.loads(path.read_bytes())


def outline(path: Path) -> Saved:
    """Read a notebook without its outputs. An unchanged file is not read again."""
    try:
        status = path.stat()
    except OSError:
        return read(path)
    return _outline(path, (status.st_ino, status.st_mtime_ns, status.st_size))


def outline_if_any(path: Path | None) -> Saved | None:
    with suppress(AgentError):
        return outline(path) if path else None
    return None


@lru_cache(maxsize=8)
def _outline(path: Path, version: object) -> Saved:
    cells, has_ids, _ = read(path)
    bare = tuple(replace(cell, outputs=(), attachments={}, metadata={}) for cell in cells)
    return Saved(bare, has_ids, {})


def cell_of(cell: Json, place: int = 0) -> NotebookCell:
    """Give a cell that is written as in an .ipynb file."""
    outputs = [_with_lines_joined(output) for output in cell.get("outputs", ())]
    attachments = {name: _bundle(data) for name, data in (cell.get("attachments") or {}).items()}
    metadata = cell.get("metadata", {})
    bundles = [*attachments.values(), *(output.get("data", ["stream"]) for output in outputs)]
    marks = [output.get("metadata", {}).get("kernel_ext", {}) for output in outputs]
    fields = {
        "id": cell.get("id", f"cell-{place}"),
        "kind": cell["cell_type"],
        "source": _joined(cell["source"]).replace("\r\n", "\n"),
        "count": cell.get("execution_count"),
        "shows": list(dict.fromkeys(kind for bundle in bundles for kind in bundle)),
        "error": next((output["ename"] for output in outputs if "ename" in output), ""),
        "tickets": [mark["ticket"] for mark in marks if "ticket" in mark],
        "views": [mark["live"] for mark in marks if "live" in mark],
        "locked": False in (metadata.get("editable"), metadata.get("deletable")),
    }
    head = well_formed_value(msgspec.convert(fields, NotebookCell))
    return replace(head, outputs=tuple(outputs), attachments=attachments, metadata=metadata)


def _with_lines_joined(output: Json) -> Json:
    if "data" in output:
        return output | {"data": _bundle(output["data"])}
    return output | {"text": _joined(output["text"])} if "text" in output else output


def _bundle(data: Json) -> dict[str, Any]:
    return {kind: it if kind.endswith("json") else _joined(it) for kind, it in data.items()}


def _joined(text: Iterable[str]) -> str:
    return text if isinstance(text, str) else "".join(text)
