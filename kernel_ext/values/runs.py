"""What a run is asked to do, its progress (the board), and short labels for its children."""

import re
from collections.abc import Sequence
from itertools import takewhile

from kernel_ext.values.base import Free, Value
from kernel_ext.values.messages import Answerer, Usage

FUNCTION = "process"  # the name of a run's reused code
CHECK = "the check"  # its key among the shared values, which no variable can have

_ROOM = 40
_END = 30
_WORD_START = re.compile(r"(?<=[/\\ ])")


class Parcel(Value, frozen=True):
    """A value on its way to a child. Only kernels ever unpickle it."""

    label: str  # how the child's prompt shows it
    data: bytes
    fingerprint: str = ""  # the same for equal values, whose pickles may differ
    exact: bool = False  # whether a different fingerprint proves a different value


class Assignment(Value, frozen=True, rename={"prompt": "task"}):
    """One child's part of a run."""

    label: Free[str]
    prompt: Free[str] = ""  # where it differs from the run's prompt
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
    shared_names: tuple[str, ...] = ()
    checked: bool = False  # the shared values hold the user's test of each `result`
    reuse: bool = False
    code: Free[str] = ""  # what the run that this one completes has reused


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


def short_labels(labels: Sequence[str]) -> list[str]:
    """Where labels are long, leave out what they all begin or end with."""
    if max(map(len, labels)) > _ROOM and len(set(labels)) > 1:
        labels = _without_common_ends([_WORD_START.split(label) for label in labels])
    return [_fitted(label) for label in labels]


def _without_common_ends(labels: Sequence[list[str]]) -> list[str]:
    head = _shared(labels)
    rests = [words[head:] for words in labels]
    still_long = any(len("".join(words)) > _ROOM for words in rests)
    tail = _shared([words[::-1] for words in rests]) if still_long else 0
    return [
        f"{'…' * bool(head)}{''.join(words[: len(words) - tail])}{'…' * bool(tail)}"
        for words in rests
    ]


def _shared(labels: Sequence[list[str]]) -> int:
    """Count the words that all the labels begin with."""
    columns = zip(*labels, strict=False)
    return len(list(takewhile(lambda words: len(set(words)) == 1, columns)))


def _fitted(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= 2 * _END else f"{label[:_END]}…{label[-_END:]}"
