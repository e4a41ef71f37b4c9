"""Reading work and its children from the host."""

from typing import Protocol, TypeVar

from kernel_ext.link import protocol as p
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Ended, Started
from kernel_ext.values.work import Work

R = TypeVar("R")


class Link(Protocol):
    def request(self, request: p.Request[R]) -> R: ...


def work_id(typed: int | str) -> int:
    text = str(typed).removeprefix("#")
    if not text.isdecimal() or len(text) > 18:
        raise AgentError(f"`{typed}` is not the id of a turn or a run. `%outcome list` shows them.")
    return int(text)


def read(link: Link, work: int) -> Work:
    found = link.request(p.Read(work))
    assert found
    return found


def gather(work: Work, link: Link) -> list[Work]:
    """The children of a run, or of all the runs that a turn made, in input order."""
    if work.started.plan is None:
        runs = (read(link, run) for _, run in sorted(work.children.items()))
        return [child for run in runs for child in gather(run, link)]
    parts = work.started.plan.assignments
    return [
        read(link, work.children[at]) if at in work.children else _unborn(work, parts[at].label)
        for at in work.order or range(len(parts))
    ]


def _unborn(run: Work, label: str) -> Work:
    """A child that has not left the queue, so that the journal has nothing on it."""
    started = Started(0, "child", run.started.prompt, run.started.origin, label=label)
    child = Work.begin(started, run.began_at)
    if run.state == "cancelled":
        child.ending = Ended(0, "cancelled")
    else:
        child.unborn = True
    return child
