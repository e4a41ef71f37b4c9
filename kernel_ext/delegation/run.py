"""A run: admitting its children through the queue, and keeping its board."""

from collections import Counter, deque

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from kernel_ext.agent import proposals
from kernel_ext.agent.job import finish, write_when_possible
from kernel_ext.agent.loop import check_budget
from kernel_ext.delegation.child import Child
from kernel_ext.delegation.kernels.launcher import Launcher
from kernel_ext.delegation.kernels.service import ChildKernels
from kernel_ext.delegation.queue import Queue
from kernel_ext.delegation.results import plan_of, run_failure
from kernel_ext.delegation.reuse import FOR_REUSE, Reused, Search
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.values.environment import RUN_VARIABLE
from kernel_ext.values.errors import AgentError
from kernel_ext.values.runs import Assignment, Board, FailedRow, Plan, short_labels
from kernel_ext.values.task import Delta, Task
from kernel_ext.values.text import headline

_BOARD_SECONDS = 0.5
_MOST_FAILURES = 10
_LARGEST_WAVE = 16


class Run:
    """Owns a run's children and board. It reads what is left from the task, so it can resume."""

    def __init__(self, tree: TaskTree, kernels: ChildKernels, queue: Queue) -> None:
        self._tree, self._job = tree, tree.job
        self._kernels, self._queue = kernels, queue
        task = tree.job.task
        self._plan = plan_of(task)
        self._left = deque(sorted(set(range(len(self._plan.assignments))) - set(task.children)))
        labels = short_labels([part.label for part in self._plan.assignments])
        self._labels = [f"#{number} {label}" for number, label in enumerate(labels, 1)]
        self._ended: Counter[str] = Counter()
        self._failures: deque[FailedRow] = deque(maxlen=_MOST_FAILURES)
        for index, child in task.children.items():
            self._count(index, tree.read(child))
        self._active: dict[int, Child] = {}  # by index
        self._reused: Reused | None = None
        self._over_budget: AgentError | None = None

    async def drive(self) -> None:
        job = self._job
        variables = job.environment.variables | {RUN_VARIABLE: str(job.task.id)}
        environment = replace(job.environment, variables=variables)
        with self._queue.waiting(job.task.id):
            launcher = await self._kernels.launcher(environment, self._plan.kernelspec)
        slots = anyio.Semaphore(self._plan.parallel or job.settings.delegation.parallel)
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_board)
            async with anyio.create_task_group() as children:
                if self._plan.reuse:
                    await self._find_code(slots, launcher)
                while self._left:
                    await children.start(self._admit_next, slots, launcher)
            group.cancel_scope.cancel()
        self._show_board()
        if self._over_budget:
            raise self._over_budget
        await finish(job, run_failure(self._tree, job.task))

    async def _find_code(self, slots: anyio.Semaphore, launcher: Launcher) -> None:
        """Give items to agents, a few more each time, until one has code that the rest can try."""
        job, search, wave = self._job, Search(self._tree, self._labels), 1
        while self._left and not job.task.steps and not await search.propose(len(self._left)):
            async with anyio.create_task_group() as children:
                for _ in range(wave):
                    if self._left:
                        await children.start(self._admit_next, slots, launcher)
            wave = min(2 * wave, _LARGEST_WAVE)
        with self._queue.waiting(job.task.id):
            if job.task.steps and await proposals.is_approved(job):
                self._reused = Reused.of(job.task)

    async def _admit_next(
        self, slots: anyio.Semaphore, launcher: Launcher, *, task_status: TaskStatus[None]
    ) -> None:
        job = self._job
        async with slots, self._queue.place(job.task.id, job.settings.delegation.max_kernels):
            index = self._left.popleft()
            admitted = self._within_budget()
            task_status.started()
            if admitted:
                await self._run_child(index, launcher)

    def _within_budget(self) -> bool:
        try:
            check_budget(self._job.spent(), self._job.settings.agent)
        except AgentError as error:
            self._over_budget = error
            self._left.clear()
        return self._over_budget is None

    async def _run_child(self, index: int, launcher: Launcher) -> None:
        assignment = self._plan.assignments[index]
        prompt = assignment.prompt or self._job.task.started.prompt
        briefing = _briefing(
            self._plan, assignment, is_reused=self._plan.reuse and not self._job.task.steps
        )
        tree = await write_when_possible(
            self._job, lambda: self._tree.add_child(index, assignment.label, briefing, prompt)
        )
        child = self._active[index] = Child(tree, self._plan, assignment, self._reused)
        try:
            await tree.drive(lambda: child.run(launcher))
        finally:
            del self._active[index]
        self._count(index, tree.job.task)

    def _count(self, index: int, child: Task) -> None:
        self._ended[child.state] += 1
        if child.ending and (error := child.ending.error):
            self._failures.append(FailedRow(self._labels[index], headline(error.message, 200)))

    async def _keep_board(self) -> None:
        while True:
            self._show_board()
            await anyio.sleep(_BOARD_SECONDS)

    def _show_board(self) -> None:
        ended, root = self._ended, self._job.root
        board = Board(
            len(self._plan.assignments),
            ended["completed"],
            ended["failed"],
            ended["cancelled"],
            tuple(child.row(self._labels[index]) for index, child in self._active.items()),
            self._job.spent(),
            tuple(self._failures),
            self._tree.answerers(),
        )
        if board != root.board:
            self._job.stream(Delta(root.id, board=board))


def _briefing(plan: Plan, assignment: Assignment, is_reused: bool) -> str:
    item = f"item = {assignment.label}" if assignment.item else ""
    shared = f"Shared variables: {plan.shared_label}" if plan.shared_label else ""
    return "\n".join(filter(None, (item, shared, FOR_REUSE * is_reused)))
