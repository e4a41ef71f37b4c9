"""A run: admitting its children through the queue, and keeping its board."""

from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
from anyio.abc import TaskStatus

from kernel_ext.agent.room import keep
from kernel_ext.agent.turn import check_budget
from kernel_ext.delegation.child import Child
from kernel_ext.delegation.family import Family
from kernel_ext.delegation.kernels.service import ChildKernels, Launcher
from kernel_ext.delegation.tally import plan_of, verdict
from kernel_ext.values.errors import AgentError
from kernel_ext.values.labels import short_labels
from kernel_ext.values.runs import Assignment, Board, FailedRow, Plan
from kernel_ext.values.text import headline
from kernel_ext.values.work import Delta, Work

_BOARD_SECONDS = 0.5
_MOST_FAILURES = 10


class Queue:
    """The host-wide limit on children. It knows which runs are waiting their turn."""

    def __init__(self) -> None:
        self._places = anyio.CapacityLimiter(1)
        self._waiting: Counter[int] = Counter()

    def holds(self, run: int) -> bool:
        return run in self._waiting

    @contextmanager
    def waiting(self, run: int) -> Iterator[None]:
        self._waiting[run] += 1
        try:
            yield
        finally:
            self._waiting -= Counter([run])

    @asynccontextmanager
    async def place(self, run: int, limit: int) -> AsyncIterator[None]:
        self._places.total_tokens = limit
        with self.waiting(run):
            await self._places.acquire()
        try:
            yield
        finally:
            self._places.release()


class Run:
    """What is left to do is read from the journal, so a run resumes as it begins."""

    def __init__(self, family: Family, kernels: ChildKernels, queue: Queue) -> None:
        self._family, self._desk = family, family.desk
        self._kernels, self._queue = kernels, queue
        work = family.desk.work
        self._plan = plan_of(work)
        self._left = deque(sorted(set(range(len(self._plan.assignments))) - set(work.children)))
        labels = short_labels([part.label for part in self._plan.assignments])
        self._labels = [f"#{number} {label}" for number, label in enumerate(labels, 1)]
        self._ended: Counter[str] = Counter()
        self._failures: deque[FailedRow] = deque(maxlen=_MOST_FAILURES)
        for index, child in work.children.items():
            self._count(index, family.read(child))
        self._active: dict[int, Child] = {}  # by index
        self._over_budget: AgentError | None = None

    async def go(self) -> None:
        desk = self._desk
        with self._queue.waiting(desk.work.id):
            launcher = await self._kernels.launcher(desk.environment, self._plan.kernelspec)
        lanes = anyio.Semaphore(self._plan.parallel or desk.settings.delegation.parallel)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_board)
            async with anyio.create_task_group() as children:
                while self._left:
                    await children.start(self._admit_next, lanes, launcher)
            tasks.cancel_scope.cancel()
        self._show_board()
        if self._over_budget:
            raise self._over_budget
        failure = verdict(self._family, desk.work)
        await keep(desk, lambda: self._family.end(desk.work, failure))

    async def _admit_next(
        self, lanes: anyio.Semaphore, launcher: Launcher, *, task_status: TaskStatus[None]
    ) -> None:
        desk = self._desk
        async with lanes, self._queue.place(desk.work.id, desk.settings.delegation.max_kernels):
            index = self._left.popleft()
            admitted = self._within_budget()
            task_status.started()
            if admitted:
                await self._raise_child(index, launcher)

    def _within_budget(self) -> bool:
        try:
            check_budget(self._desk.spent(), self._desk.settings.agent)
        except AgentError as error:
            self._over_budget = error
            self._left.clear()
        return self._over_budget is None

    async def _raise_child(self, index: int, launcher: Launcher) -> None:
        assignment = self._plan.assignments[index]
        task = assignment.task or self._desk.work.started.prompt
        briefing = _briefing(self._plan, assignment)
        family = await keep(
            self._desk, lambda: self._family.bear(index, assignment.label, briefing, task)
        )
        child = self._active[index] = Child(family, self._plan, assignment)
        try:
            await family.drive(lambda: child.live(launcher))
        finally:
            del self._active[index]
        self._count(index, family.desk.work)

    def _count(self, index: int, child: Work) -> None:
        self._ended[child.state] += 1
        if child.ending and (error := child.ending.error):
            self._failures.append(FailedRow(self._labels[index], headline(error.message, 200)))

    async def _keep_board(self) -> None:
        while True:
            self._show_board()
            await anyio.sleep(_BOARD_SECONDS)

    def _show_board(self) -> None:
        ended, root = self._ended, self._desk.root
        board = Board(
            len(self._plan.assignments),
            ended["completed"],
            ended["failed"],
            ended["cancelled"],
            tuple(child.row(self._labels[index]) for index, child in self._active.items()),
            self._desk.spent(),
            tuple(self._failures),
            self._family.answerers(),
        )
        if board != root.board:
            self._desk.stream(Delta(root.id, board=board))


def _briefing(plan: Plan, assignment: Assignment) -> str:
    item = f"item = {assignment.label}" if assignment.item else ""
    shared = f"Shared variables: {plan.shared_label}" if plan.shared else ""
    return "\n".join(filter(None, (item, shared)))
