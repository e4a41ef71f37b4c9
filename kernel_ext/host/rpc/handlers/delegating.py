"""Beginning a run, and comparing inputs to rejoin or redo it when its cell runs again."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kernel_ext.host.rpc.handlers.beginning import launch, rejoin, repeated, started_by
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.protocol import Delegate
from kernel_ext.values import events as e
from kernel_ext.values.errors import AgentError
from kernel_ext.values.runs import Assignment, Parcel, Plan
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Task
from kernel_ext.values.text import count, headline

_OTHER_INPUTS = (
    "The inputs differ from those of this cell's last run, so none of its children is kept. "
    "`%outcome list` has that run."
)
_OTHER_FLAGS = (
    "This run was still open, so it goes on with the flags that it began with. "
    "To change them, cancel it and run the cell again: finished children are kept."
)


@serve.register
def delegate(request: p.Delegate, peer: Peer) -> p.Begun:
    conversation = peer.conversation
    if begun := repeated(peer, request.origin):
        return begun
    runs = _runs_of_cell(peer, request)
    blob_key = partial(conversation.journal.blob_key, conversation.id)
    comparisons = [Comparison(run, request, blob_key) for run in runs]
    for run, comparison in zip(runs, comparisons, strict=True):
        if (order := comparison.order()) is not None:
            return _again(peer, request, run, order)
    for run, comparison in zip(runs, comparisons, strict=True):
        if not run.ending and not comparison.surely_differ():
            raise AgentError(
                f"Run {run.id} of this cell is still open, and there is no telling whether its "
                "inputs have changed, so no second one was started. `%session attach` follows it. "
                f"To start afresh, `%session cancel {run.id}` and run this cell again.",
                "busy",
            )
    unfinished = any(run.state != "completed" for run in runs)
    return _begin(peer, request, {}, _OTHER_INPUTS if unfinished else "")


def _runs_of_cell(peer: Peer, request: p.Delegate) -> list[Task]:
    """The runs that this very cell has made of this prompt: the open ones, and the latest."""
    conversation, cell = peer.conversation, request.origin.cell
    latest = conversation.state.earlier(request.origin)
    ids = sorted(conversation.state.entries.keys() & request.joins)
    if latest:
        ids += [task.id for task in conversation.state.roots if task.started.origin.cell == cell]
        ids.append(latest.id)
    tasks = [conversation.task(task) for task in dict.fromkeys(ids)]
    prompt = peer.masked(request.prompt)
    return [task for task in tasks if task.started.plan and task.started.prompt == prompt]


def _again(peer: Peer, request: p.Delegate, run: Task, order: tuple[int, ...]) -> p.Begun:
    """The cell repeats the request of `run`: follow that run, or begin one for what is left."""
    conversation, plan = peer.conversation, run.started.plan
    assert plan
    flags = run.started.override, plan.kernelspec, plan.reuse
    same_flags = flags == (request.provider, request.kernelspec, request.reuse)
    uncollected = _is_uncollected(conversation.state.entries[run.id], request.origin)
    if not run.ending or run.id in request.joins or (same_flags and uncollected):
        if order != (run.order or tuple(range(len(order)))):
            conversation.record(e.Reordered(run.id, order))
        return rejoin(peer, run.id, request.joins, "" if same_flags else _OTHER_FLAGS)
    if run.state == "completed":
        return _begin(peer, request, {}, "")
    done = {
        place: run.children[index]
        for place, index in enumerate(order)
        if index in run.children and conversation.task(run.children[index]).state == "completed"
    }
    kept = f"Kept {count(len(done), 'child', 'children')} that completed in the last run."
    return _begin(peer, request, done, kept if done else "", run.reused_code if done else None)


def _is_uncollected(run: Entry, origin: e.Origin) -> bool:
    """Whether the ending went unseen, or a background run's values went to another kernel."""
    in_background = run.origin.background or origin.background
    lost = run.follower is None or run.follower.kernel != origin.kernel
    return run.unseen_by(origin) or (in_background and lost and run.status == "completed")


def _begin(
    peer: Peer, request: p.Delegate, done: dict[int, int], note: str, code: str | None = None
) -> p.Begun:
    started = started_by(peer, "run", request.prompt, request.origin, request.provider)
    planned, blobs = _plan(peer, request, done)
    planned = replace(planned, code=code or "")
    notes = [e.Noted(started.task, note)] if note else []
    return launch(peer, replace(started, plan=planned), request.problems, *notes, blobs=blobs)


def _plan(peer: Peer, request: p.Delegate, done: dict[int, int]) -> tuple[Plan, dict[str, bytes]]:
    """Give a run's plan, and the blobs that it names. `done` has the children that it keeps."""
    conversation, mask, blobs = peer.conversation, peer.mask, {}

    def store(parcel: Parcel) -> str:
        mask.refuse(parcel.data, "A value for the children")
        blobs[key := conversation.journal.blob_key(conversation.id, parcel.data)] = parcel.data
        return key

    parts = [
        Assignment(item.label, "", store(item), done.get(index), item.fingerprint, item.exact)
        for index, item in enumerate(request.items or ())
    ]
    only = Assignment(headline(mask.text(request.prompt), 60), done_by=done.get(0))
    plan = Plan(
        tuple(parts or [only]),
        parallel=request.parallel,
        timeout=request.timeout,
        kernelspec=request.kernelspec,
        shared_names=request.shared_names,
        checked=request.checked,
        reuse=request.reuse,
    )
    if shared := request.shared:
        plan = replace(
            plan,
            shared=store(shared),
            shared_label=shared.label,
            shared_fingerprint=shared.fingerprint,
            shared_exact=shared.exact,
        )
    return plan, blobs


class _Mark(NamedTuple):
    """What an input value is compared by. It is empty where there is no value."""

    key: str = ""
    exact: bool = True
    label: str = ""


class Comparison:
    """Owns the marks of an earlier run's inputs and of a new request's, and compares them."""

    def __init__(self, run: Task, request: Delegate, blob_key: Callable[[bytes], str]) -> None:
        plan = run.started.plan
        assert plan
        self._same_kernel = run.kernel == request.origin.kernel
        # A plan of release 0.1.0 has no fingerprints, so its values are compared by `blob_key`.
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
            # In another kernel, a list made from a set comes in another order, at any depth.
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
    """Count the labels by their sorted characters, so that order within one does not matter."""
    return Counter("".join(sorted(mark.label)) for mark in marks)
