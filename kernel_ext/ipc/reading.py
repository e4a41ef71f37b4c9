"""Reading a task and its children from the host."""

from typing import Protocol, TypeVar

from kernel_ext.ipc import protocol as p
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Ended, Started
from kernel_ext.values.task import Task

R = TypeVar("R")


class Requester(Protocol):
    def request(self, request: p.Request[R]) -> R: ...


def task_id(typed: int | str) -> int:
    text = str(typed).removeprefix("#")
    if not text.isdecimal() or len(text) > 18:
        raise AgentError(f"`{typed}` is not the id of a turn or a run. `%outcome list` shows them.")
    return int(text)


def read(host: Requester, task: int) -> Task:
    found = host.request(p.Read(task))
    assert found
    return found


def gather(task: Task, host: Requester) -> list[Task]:
    """The children of a run, or of all the runs that a turn made, in input order."""
    if task.started.plan is None:
        runs = (read(host, run) for _, run in sorted(task.children.items()))
        return [child for run in runs for child in gather(run, host)]
    parts = task.started.plan.assignments
    return [
        read(host, task.children[at]) if at in task.children else _unstarted(task, parts[at].label)
        for at in task.order or range(len(parts))
    ]


def _unstarted(run: Task, label: str) -> Task:
    """Make a stand-in for a child that never started, and so is not in the journal."""
    started = Started(0, "child", run.started.prompt, run.started.origin, label=label)
    child = Task.begin(started, run.began_at)
    if run.state == "cancelled":
        child.ending = Ended(0, "cancelled")
    else:
        child.unstarted = True
    return child
