"""Writing a conversation to a file: a notebook, Markdown or JSON, one exchange at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kernel_ext.kernel.outcome import Outcome
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Task
from kernel_ext.values.text import printable
from kernel_ext_widgets import saved
from kernel_ext_widgets.markdown.document import Document

Exchanges = Iterable[tuple[Task, Sequence[Task]]]  # each with its children


def export(path: Path, name: str, exchanges: Exchanges) -> None:
    write = _FORMATS.get(path.suffix.lower())
    if write is None:
        raise AgentError(f"The file's suffix picks the format: {', '.join(_FORMATS)}.")
    create(path, write(name, exchanges))


def create(path: Path, pieces: Iterable[str]) -> None:
    try:
        _create(path, pieces)
    except FileExistsError:
        raise AgentError(f"{path} exists already. Remove it, or pick another name.") from None
    except OSError as error:
        raise AgentError(f"Cannot write {path}: {error.strerror}.") from None


def _create(path: Path, pieces: Iterable[str]) -> None:
    """Write a new file whole or not at all. Half would look complete, and block the next try."""
    if path.exists():
        raise FileExistsError
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(pieces)
        path.touch(exist_ok=False)  # it may have been made meanwhile
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _json_with_list(fields: Json, key: str, items: Iterable[Json]) -> Iterator[str]:
    """Give the JSON of `fields` with the items as a list under `key`, one item at a time."""
    dumps = partial(json.dumps, indent=1, ensure_ascii=False)
    before, _, after = dumps(fields | {key: [None]}).rpartition("\n  null")
    yield before
    for index, item in enumerate(items):
        yield "," * bool(index) + f"\n{dumps(item)}".replace("\n", "\n  ")
    yield after


def _as_json(name: str, exchanges: Exchanges) -> Iterator[str]:
    outcomes = (Outcome(task, children).to_dict() for task, children in exchanges)
    return _json_with_list({"conversation": name}, "outcomes", outcomes)


def _as_notebook(name: str, exchanges: Exchanges) -> Iterator[str]:
    def cells() -> Iterator[Json]:
        yield _code_cell("load", "%load_ext kernel_ext", [])
        for task, children in exchanges:
            outputs = saved.outputs(task, children, with_error=True)
            yield _code_cell(f"work-{task.id}", _source(task), outputs)

    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    metadata = {"title": name, "kernelspec": kernel}
    notebook = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return _json_with_list(notebook, "cells", cells())


def _source(task: Task) -> str:
    if task.started.kind == "call":  # its code is in the outputs, and may have been denied
        return f"# A call by {printable(task.started.provider)}, while the kernel was shared"
    if task.started.map:
        return f"# kernel_ext.ask_many({task.started.prompt!r}, …)"  # its rows have no name
    return f"{'%%delegate' if task.started.kind == 'run' else '%%agent'}\n{task.started.prompt}"


def _code_cell(cell: str, source: str, outputs: list[Json]) -> Json:
    fixed: Json = {"cell_type": "code", "execution_count": None, "metadata": {}}
    return fixed | {"id": cell, "source": source, "outputs": outputs}


def _as_markdown(name: str, exchanges: Exchanges) -> Iterator[str]:
    for index, (task, children) in enumerate(exchanges):
        asked = Document()
        asked.quote(task.started.prompt)
        parts = [f"## {task.started.kind.title()} {task.id}", _markdown(asked.bundle())]
        parts += [
            _markdown(each.get("data") or {"text/plain": each["text"]})
            for each in saved.outputs(task, children, with_error=True)
        ]
        yield "\n" * bool(index) + "\n\n".join(parts) + "\n"


def _markdown(data: Json) -> str:
    if "text/markdown" in data:
        return str(data["text/markdown"]).strip("\n")
    for media_type in ("image/png", "image/jpeg"):
        if media_type in data:
            return f"![figure](data:{media_type};base64,{''.join(data[media_type].split())})"
    page = Document()
    page.code(data.get("text/plain", ""), "text")
    return _markdown(page.bundle())


_FORMATS: dict[str, Callable[[str, Exchanges], Iterator[str]]] = {
    ".ipynb": _as_notebook,
    ".md": _as_markdown,
    ".json": _as_json,
}
