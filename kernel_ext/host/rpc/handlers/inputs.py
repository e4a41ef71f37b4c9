"""Comparing a run's inputs with those that its cell gives when it is run again."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from kernel_ext.ipc.protocol import Delegate
from kernel_ext.values.runs import Parcel
from kernel_ext.values.task import Task


class _Mark(NamedTuple):
    """What a value is known by. It is empty where there is no value."""

    key: str = ""
    exact: bool = True
    label: str = ""


class Comparison:
    """`blob_key` is for a plan of release 0.1.0, which knows its values by their pickles alone."""

    def __init__(self, run: Task, request: Delegate, blob_key: Callable[[bytes], str]) -> None:
        plan = run.started.plan
        assert plan
        self._same_kernel = run.kernel == request.origin.kernel
        self._by_pickle = not (plan.shared_fingerprint or plan.assignments[0].fingerprint)
        self._blob_key = blob_key
        self._shared_then = self._kept(plan.shared, plan.shared_fingerprint, plan.shared_exact)
        self._shared_now = self._given(request.shared)
        self._then = [
            self._kept(part.item, part.fingerprint, part.exact, part.label)
            for part in plan.assignments
        ]
        self._now = [self._given(item) for item in request.items or (None,)]

    def order(self) -> tuple[int, ...] | None:
        """If the inputs are the same, give each item's index in the plan.

        The items may have moved, as those of `list(set(…))` do from one kernel to the next.
        """
        if self._shared_then.key != self._shared_now.key or _keys(self._then) != _keys(self._now):
            return None
        places: defaultdict[str, deque[int]] = defaultdict(deque)
        for index, mark in enumerate(self._then):
            places[mark.key].append(index)
        return tuple(places[mark.key].popleft() for mark in self._now)

    def surely_differ(self) -> bool:
        shared = self._shared_then, self._shared_now
        if len(self._then) != len(self._now) or bool(shared[0].key) != bool(shared[1].key):
            return True
        then, now = ([mark for mark in marks if mark.exact] for marks in (self._then, self._now))
        if self._by_pickle:
            return False
        if not self._same_kernel:
            # A list that was made from a set comes in another order there, at any depth.
            return _keys(then) != _keys(now) and _letters(then) != _letters(now)
        both_exact = shared[0].exact and shared[1].exact
        return _keys(then) != _keys(now) or (both_exact and shared[0].key != shared[1].key)

    @staticmethod
    def _kept(blob: str | None, fingerprint: str, exact: bool, label: str = "") -> _Mark:
        return _Mark(fingerprint or blob, exact, label) if blob else _Mark()

    def _given(self, parcel: Parcel | None) -> _Mark:
        if parcel is None:
            return _Mark()
        if self._by_pickle:
            return _Mark(self._blob_key(parcel.data), exact=False)
        return _Mark(parcel.fingerprint, parcel.exact, parcel.label)


def _keys(marks: list[_Mark]) -> Counter[str]:
    return Counter(mark.key for mark in marks)


def _letters(marks: list[_Mark]) -> Counter[str]:
    """What the labels show, in whatever order each shows it."""
    return Counter("".join(sorted(mark.label)) for mark in marks)
