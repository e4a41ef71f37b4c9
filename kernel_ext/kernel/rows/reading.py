"""Reading a map's rows from the host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import Requester
from kernel_ext.kernel.rows.layout import decoding, index_of
from kernel_ext.values.errors import Failure
from kernel_ext.values.rows import Part, Verdict
from kernel_ext.values.task import Task


@dataclass(frozen=True, slots=True)
class Row:
    """What came of one row. `status` is `completed`, `failed`, `missing` or `not started`."""

    item: str | None = None  # as the model was sent it
    status: str = "missing"
    value: Any = None
    text: str | None = None
    error: Failure | None = None
    answered_by: str | None = None
    model: str | None = None
    cached: bool = False  # the journal had its answer already
    tokens: int = 0  # equal rows share a request, which counts for the first of them


def read_rows(task: Task, host: Requester) -> list[Row]:
    assert task.started.map
    rows = [Row()] * task.started.map.rows
    with decoding(task, host) as decode:
        for part in _parts(task, host):
            for item, verdict in part.paired():
                for row in item.rows:  # each gets a value of its own, which may be mutable
                    rows[row] = _row(item.text, row, verdict, decode)
    return rows


def _row(item: str, row: int, verdict: Verdict | None, decode: Any) -> Row:
    if verdict is None:
        return Row(item, "not started")
    value, error = (None, verdict.error) if verdict.error else decode(verdict.text)
    who = verdict.provider or None, verdict.model or None
    status, tokens = "failed" if error else "completed", verdict.tokens * (row == verdict.row)
    return Row(item, status, value, verdict.text, error, *who, verdict.cached, tokens)


def rejected(task: Task, host: Requester) -> dict[int, Failure]:
    """Give the answers that fit the schema and yet are not of the type, by their first rows."""
    with decoding(task, host) as decode:
        return {
            verdict.row: error
            for part in _parts(task, host)
            for verdict in part.verdicts
            if verdict.text is not None and not verdict.error
            if (error := decode(verdict.text)[1])
        }


def frame_of(pandas: Any, rows: Sequence[Row], task: Task, host: Requester) -> Any:
    table = {field.name: [getattr(row, field.name) for row in rows] for field in fields(Row)}
    table["error"] = [row.error and row.error.message for row in rows]
    if {type(value) for value in table["value"]} == {int, type(None)}:
        table["value"] = pandas.array(table["value"])  # as floats, large ones would change
    return pandas.DataFrame(table, index=index_of(task, host))


def _parts(task: Task, host: Requester) -> Iterator[Part]:
    assert task.started.map
    return (host.request(p.ReadPart(task.id, key)) for key in task.started.map.parts)
