"""What a delegation run is asked to do, and how far it has come."""

from kernel_ext.values.base import Free, Value
from kernel_ext.values.messages import Answerer, Usage


class Parcel(Value, frozen=True):
    """A value on its way to a child. Only kernels ever unpickle it."""

    label: str  # how the child's prompt shows it
    data: bytes
    fingerprint: str = ""  # the same for equal values, which their pickles are not
    exact: bool = False  # another fingerprint is sure to mean another value


class Assignment(Value, frozen=True):
    """One child's part of a run."""

    label: Free[str]
    task: Free[str] = ""  # where it differs from the run's prompt
    item: str | None = None  # the key of the pickled `item` among the journal's blobs
    done_by: int | None = None  # a child of an earlier run that has completed this already
    fingerprint: str = ""  # this and `exact` are those of the item's parcel
    exact: bool = False


class Plan(Value, frozen=True):
    assignments: tuple[Assignment, ...]
    shared: str | None = None  # the key of the pickled `--share` values
    parallel: int | None = None
    timeout: float | None = None
    kernelspec: str | None = None
    shared_label: Free[str] = ""
    shared_fingerprint: str = ""
    shared_exact: bool = False


class ChildRow(Value, frozen=True):
    """An active child, as the board shows it."""

    id: int
    label: str
    state: str
    last_step: str
    seconds: float
    tokens: int


class FailedRow(Value, frozen=True):
    """A child that has failed, as the board shows it."""

    label: str
    cause: str


class Board(Value, frozen=True):
    """A run's progress. Its size depends on the active children only."""

    total: int
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    active: tuple[ChildRow, ...] = ()
    usage: Usage = Usage()
    failures: tuple[FailedRow, ...] = ()  # the latest few
    answerers: tuple[Answerer, ...] = ()

    @property
    def queued(self) -> int:
        return self.total - self.completed - self.failed - self.cancelled - len(self.active)
