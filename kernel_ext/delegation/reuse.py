"""`--reuse`: finding code among a run's children that the other items can try with no model."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kernel_ext.agent import proposals
from kernel_ext.agent.job import record_when_possible
from kernel_ext.delegation import recipe
from kernel_ext.delegation.results import plan_of
from kernel_ext.delegation.tree import TaskTree
from kernel_ext.values.events import Noted
from kernel_ext.values.task import Task
from kernel_ext.values.text import count
from kernel_ext.values.tools import RUN_PYTHON

FOR_REUSE = (
    "Your code will be run again on other items like this one. So work from the variable `item`, "
    "and put neither its value nor any figure that you have read into the code."
)
_MOST_NOTES = 3


class Reused(NamedTuple):
    """The function that a run's children try first."""

    function: str
    call: str
    gives_result: bool
    is_approved: bool  # by the user. A rule or a mode is asked again for each child.

    @classmethod
    def of(cls, run: Task) -> "Reused":
        function = run.reused_code or ""
        call = recipe.signature(plan_of(run).shared_names)
        return cls(function, call, recipe.returns(function), run.steps[0].decided_by == "user")

    @property
    def step(self) -> str:
        return f"{self.function}\n\n{'result = ' * self.gives_result}{self.call}"

    def why_not(self, problem: str) -> str:
        return (
            f"[This code did the task for another item:\n```python\n{self.step}\n```\n"
            f"It has been run on your item, and {problem}\nFind out how your item differs.]"
        )


class Search:
    """Owns the record of which of a run's children have been looked at."""

    def __init__(self, tree: TaskTree, labels: Sequence[str]) -> None:
        self._tree, self._job, self._labels = tree, tree.job, labels
        self._plan = plan_of(tree.job.task)
        self._seen: set[int] = set()
        self._notes = 0

    async def propose(self, left: int) -> bool:
        """Put the first code that can be reused on a card. Say whether there was any."""
        if not (found := await self._find()):
            return False
        code, source = found
        title = f"Run this code on {count(left, 'more item')}, in place of an agent for each?"
        card = proposals.card_for(self._job, "code", RUN_PYTHON.name, {"code": code}, title)
        await proposals.propose(self._job, replace(card, label=f"from {source}"))
        return True

    async def _find(self) -> tuple[str, str] | None:
        if self._plan.code:
            return self._plan.code, "the last run"
        items = [part.label for part in self._plan.assignments]
        for index in sorted(self._job.task.children.keys() - self._seen):
            self._seen.add(index)
            child = self._tree.read(self._job.task.children[index])
            if child.state == "completed":
                try:
                    code = recipe.function_of(child, self._plan.shared_names, items, index)
                except recipe.NotReusable as why:
                    await self._note(f"The code of {self._labels[index]} is not reused: {why}.")
                else:
                    return code, self._labels[index]
        return None

    async def _note(self, text: str) -> None:
        job, self._notes = self._job, self._notes + 1
        if self._notes <= _MOST_NOTES and all(note.text != text for note in job.task.notes):
            await record_when_possible(job, Noted(job.task.id, text))
