"""What came of a turn, a run, a child or a map, as users hold it."""

import linecache
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import Requester, gather, read
from kernel_ext.kernel.client.host import current_client
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Attempt, Usage, providers
from kernel_ext.values.runs import FUNCTION
from kernel_ext.values.task import Step, Task
from kernel_ext.values.text import count, headline

if TYPE_CHECKING:
    from kernel_ext.kernel.rows.reading import Row

_UNCHECKED = (
    "{} of outcome {} failed the checks of the type itself, which no kernel had made yet. "
    "Running it again asks about those."
)


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json  # as they ran, after any edit
    decision: str | None  # "allow", "turn", "always", "deny" or "answer"; None if there was none
    decided_by: str | None  # "user", "rule", "mode", or "policy" where no card is needed
    result: str | None  # as the model read it
    is_error: bool
    changes: list[str] = field(default_factory=list)  # what it did to existing variables

    def __setstate__(self, state: Json) -> None:
        """Release 0.1.0 had no `changes`."""
        vars(self).update({"changes": []} | state)

    @classmethod
    def of(cls, step: Step) -> "ToolCall":
        answer, result = step.answer, step.result
        return cls(
            step.call.name,
            step.arguments,
            answer.decision if answer else None,
            step.decided_by,
            result.text if result else None,
            result.is_error if result else False,
            list(result.effect.changes) if result else [],
        )


class Outcome:
    """`status` is `completed`, `failed` or `cancelled`; before the end, `running`, `waiting` or
    `paused`; and for a child that never began, `not started`. `provider` is the name that was
    chosen, and `answered_by` the one that answered, or for a run all those that did. `steering` is
    what you told the turn and the model heard, and `unheard` the rest of what you told it.
    `plan` is an outside agent's list of goals, each a dict of `text` and `status`. `code` is the
    source of the function that a run has reused.
    """

    def __init__(self, task: Task, children: Sequence[Task] = ()) -> None:
        self._task, self._children = task, children
        self.id: int = task.id
        self.status = task.state
        self.prompt: str = task.started.prompt
        self.label: str = task.started.label
        self.text: str = task.text
        self.steering: list[str] = task.steering
        self.unheard: list[str] = [steer.text for steer in task.unheard]
        self.reasoning: str = "\n\n".join(filter(None, (each.reasoning for each in task.replies)))
        self.plan: list[Json] = _plain(task.goals)
        self.provider: str = task.started.provider
        self.answered_by: str | None = providers(task.answerers) or None
        self.attempts: list[Attempt] = list(task.attempts)
        self.tool_calls: list[ToolCall] = [ToolCall.of(step) for step in task.shown_steps]
        self.recoveries: list[str] = [note.text for note in task.notes if note.kind == "recovery"]
        self.usage: Usage = task.usage
        self.seconds: float | None = task.ended_at - task.began_at if task.ended_at else None
        self.error: Failure | None = task.ending.error if task.ending else None
        self.children: list[Outcome] = [Outcome(child) for child in children]

    @property
    def status(self) -> str:
        self._catch_up()
        return str(vars(self)["status"])

    @status.setter
    def status(self, status: str) -> None:
        vars(self)["status"] = status

    @property
    def value(self) -> Any:
        """What a child left in `result`, or the checked answer of `ask(returns=T)`.

        For a run it is the one child's value, or with `--map` the list of them all. For a map it
        is the list of answers, with None for each row that has none.
        """
        self._catch_up()
        if self._is_open_map:
            return self._read_value()
        if "value" not in vars(self):
            self.value = self._read_value()
        return vars(self)["value"]

    @value.setter
    def value(self, value: Any) -> None:
        vars(self)["value"] = value

    @property
    def rows(self) -> "list[Row]":
        """What came of each row of a map. While that is open, it is read anew each time."""
        self._catch_up()
        return self._read_rows() if self._is_open_map else self._rows

    @property
    def code(self) -> str | None:
        return self._task.reused_code

    @cached_property
    def function(self) -> Callable[..., Any] | None:
        """`code`, ready to call with an item and the shared values."""
        if self.code is None:
            return None
        names: Json = {"__name__": "__main__"}
        file = f"<code of run {self.id}>"  # tracebacks and `inspect` look its lines up in the cache
        linecache.cache[file] = len(self.code), None, f"{self.code}\n".splitlines(True), file
        exec(compile(self.code, file, "exec"), names)
        function: Callable[..., Any] = names[FUNCTION]
        return function

    def _catch_up(self) -> None:
        """A map's rows are always the latest, so what is said about them must keep up."""
        if self._is_open_map:
            with suppress(AgentError):  # reading its rows says what is wrong
                vars(self).update(vars(Outcome(read(current_client(), self.id))))

    @property
    def _is_open_map(self) -> bool:
        task = self._task
        return task.started.map is not None and (task.ending is None or task.paused)

    @cached_property
    def _rows(self) -> "list[Row]":
        rows, tally = self._read_rows(), self._task.tally
        if tally and (late := sum(row.status == "failed" for row in rows) - tally.failed) > 0:
            print(_UNCHECKED.format(count(late, "more row"), self.id), file=sys.stderr)
        return rows

    def _read_rows(self) -> "list[Row]":
        from kernel_ext.kernel.rows.reading import read_rows

        return read_rows(self._task, current_client()) if self._task.started.map else []

    def _read_value(self) -> Any:
        if self._task.started.map:
            return [row.value for row in self.rows]
        if plan := self._task.started.plan:
            values = [child.value for child in self.children]
            return values if plan.assignments[0].item or len(values) != 1 else values[0]
        if not self._task.ending or not self._task.ending.value:
            return None
        import pickle

        data = current_client().request(p.Fetch(self._task.ending.value))
        try:
            return pickle.loads(data)
        except Exception as error:
            raise AgentError(
                f"The value of outcome {self.id} cannot be rebuilt in this kernel: {error!r}. "
                "Install what the child had, or have it leave plainer data in `result`.",
                "pickle",
            ) from None

    def to_dict(self) -> Json:
        """Everything but `value`, as plain data that `json.dumps` takes."""
        self._catch_up()
        attempts = [
            {"error_kind": attempt.error_kind, **_plain(attempt)} for attempt in self.attempts
        ]
        fields = {name: value for name, value in vars(self).items() if name[0] != "_"}
        fields = {name: fields[name] for name in fields if name not in ("value", "function")}
        if self._task.started.map:
            fields["rows"] = [
                {name: getattr(row, name) for name in row.__slots__ if name != "value"}
                for row in self.rows
            ]
        children = [child.to_dict() for child in self.children]
        plain: Json = _plain(fields | {"attempts": attempts, "children": children})
        return plain

    def to_frame(self) -> Any:
        """A pandas table with a row for each child, or for each row of a map, in input order."""
        try:
            import pandas  # type: ignore[import-untyped, unused-ignore]
        except ImportError:
            raise AgentError("This needs pandas. Without it, use `.to_dict()`.") from None
        if self._task.started.map:
            from kernel_ext.kernel.rows.reading import frame_of

            return frame_of(pandas, self.rows, self._task, current_client())
        return pandas.DataFrame([row._row() for row in self.children or [self]])

    def _row(self) -> Json:
        return {
            "label": self.label,
            "status": self.status,
            "value": self.value,
            "text": self.text,
            "error": self.error.message if self.error else None,
            "tokens": self.usage.tokens,
            "seconds": self.seconds,
        }

    def __setstate__(self, state: Json) -> None:
        """Release 0.1.0 pickled `_task` as `_work`, and had none of these."""
        self.steering, self.unheard, self.reasoning, self.plan = [], [], "", []
        vars(self).update({"_task" if name == "_work" else name: state[name] for name in state})

    def __repr__(self) -> str:
        self._catch_up()
        said = self.error.message if self.error else self.text
        if self._task.started.map:
            from kernel_ext_widgets import rows

            said = rows.summary(self._task)
        return f"<Outcome {self.id} {self.status}: {headline(said, 60)!r}>"

    def _repr_mimebundle_(self, **_: object) -> Json:
        from kernel_ext_widgets import reports

        self._catch_up()
        return reports.outcome(self._task, self._children)


class Undone:
    """What an undo did. Each list has a few words on each variable, cell or file.

    `restored` are as they were before the turn, and `removed` were made by it. `left` have changed
    since, or could not be reached, and another undo tries them again. `lost` cannot be taken back.
    """

    def __init__(self, task: Task, *, was_repeated: bool = False) -> None:
        self._task, self._was_repeated, report = task, was_repeated, task.undos[-1].report
        self.id: int = task.id
        self.restored: list[str] = [] if was_repeated else list(report.restored)
        self.removed: list[str] = [] if was_repeated else list(report.removed)
        self.left: list[str] = list(report.left)
        self.lost: list[str] = list(report.lost)

    def __repr__(self) -> str:
        return str(self._repr_mimebundle_()["text/plain"])

    def _repr_mimebundle_(self, **_: object) -> Json:
        from kernel_ext_widgets import undoing

        last = len(self._task.undos) - 1
        return undoing.bundle(self._task, last, was_repeated=self._was_repeated)


def _plain(value: Any) -> Any:
    """Unlike msgspec's own conversion, this keeps the fields that have their default."""
    match value:
        case msgspec.Struct():
            return _plain(msgspec.structs.asdict(value))
        case ToolCall():
            return _plain(vars(value))
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return value


def read_outcome(host: Requester, task: int) -> Outcome:
    found = read(host, task)
    return Outcome(found, gather(found, host))
