"""What one turn did to the variables, over steps between which the user ran nothing."""

import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernel_ext.kernel.steps.objects import kind_of
from kernel_ext.kernel.undo.graph import Graph, Node, bases_of
from kernel_ext.kernel.undo.views import bases
from kernel_ext.kernel.undo.watch import Change, NoValue

HEAVY_BYTES = 10_000_000  # keeping less than this alive is not worth a word


@dataclass
class _Variable:
    before: object  # or `NoValue.MISSING`
    changed: set[int] = field(default_factory=set)  # the ids of objects that were changed in place
    weights: dict[int, int] = field(default_factory=dict)
    bases: dict[int, int] = field(default_factory=dict)
    after: int = 0  # the id of its value when the ledger was sealed
    was_named: bool = False  # by a cell of the user's since then
    was_bound: bool = False
    was_exposed: bool = False  # to code that can write to a frame past its copy-on-write


class Ledger:
    """Owns the first saved state of each object that the turn changed.

    Once it is sealed it also owns marks of how the turn left them, which show any later change.
    """

    def __init__(self, task: int, namespace: dict[str, Any]) -> None:
        self.task = task
        self.lost: dict[str, str] = {}  # the variables that cannot be restored, with the reason
        self.heavy: dict[int, int] = {}  # the sizes of the large objects that it keeps alive, by id
        self._namespace = namespace
        self._variables: dict[str, _Variable] = {}
        self._unsaved: dict[str, None] = {}  # the variables that were changed with no undo
        self._bound_since: set[str] = set()  # by the user's cells
        self._saved: dict[int, Node] = {}  # oldest first
        self._marks: Graph | None = None
        self._growing: list[Node] = []  # marks of large frames, which hold what the user replaces
        self._size = 0  # of all but those

    @property
    def names(self) -> list[str]:
        return list(self._variables)

    @property
    def needs_seal(self) -> bool:
        return bool(self._variables) and not self._marks

    @property
    def size(self) -> int:
        return self._size + sum(node.held() for node in self._growing)

    def weight(self, name: str) -> int:
        return sum(self._variables[name].weights.values()) if name in self._variables else 0

    def has_made(self, name: str) -> bool:
        return name in self._variables and self._variables[name].before is NoValue.MISSING

    def add(self, changes: Mapping[str, Change]) -> None:
        self._marks = None
        for name, change in changes.items():
            if not change.is_kept and name not in self._variables:
                self._unsaved[name] = None
            if name in self.lost or not change.is_kept:
                continue
            variable = self._variables.setdefault(name, _Variable(change.before))
            if change.before is variable.before or change.nodes:  # else it came and went
                variable.weights = change.weights | variable.weights
                variable.bases |= change.bases
            for node in change.nodes:
                variable.changed.add(id(node.value))
                self._saved.setdefault(id(node.value), node)
        self._tidy()

    def seal(self, limit: int) -> None:
        self._marks = marks = Graph(self._namespace, limit)
        for name, variable in self._variables.items():
            variable.after = id(value := self._namespace.get(name, NoValue.MISSING))
            marks.add(value)
        for node in self._saved.values():
            marks.add(node.value)
        for node in marks.nodes.values():
            node.capture(as_mark=True)
            if node.problem:
                node.value = None
        self._tidy()

    def notice_cell(
        self, named: Iterable[str], bound: Collection[str], *, has_back_door: bool
    ) -> None:
        self._bound_since.update(bound)
        for name in self._variables.keys() & named:
            self._variables[name].was_named = True
            self._variables[name].was_exposed |= has_back_door
        for name in self._variables.keys() & bound:
            self._variables[name].was_bound = True

    def drop(self, names: Iterable[str], why: str) -> None:
        for name in self._variables.keys() & names:
            is_new = self._variables.pop(name).before is NoValue.MISSING
            if not is_new or name in self._namespace:
                self.lost[name] = why
        self._tidy()

    def conflicts(self) -> dict[str, str]:
        """Give the variables that have changed since the seal, or may have, with the reason."""
        if not (marks := self._marks):
            return {}
        nodes = marks.nodes.items()
        changed = marks.above(id for id, node in nodes if not node.is_same(as_mark=True))
        unseen = marks.above(id for id, node in nodes if node.problem)
        is_exposed = any(variable.was_exposed for variable in self._variables.values())
        frames = marks.above(id for id, node in nodes if is_exposed and node.follows_parts)
        found = {}
        for name, variable in self._variables.items():
            ids = {variable.after, *variable.changed}
            if self._is_rebound(name) or ids & changed:
                found[name] = "it has changed since"
            elif (variable.was_exposed and ids & frames) or (variable.was_named and ids & unseen):
                found[name] = "you have used it since, and it may have changed"
        return found

    def needed_with(self, left: Collection[str]) -> dict[str, str]:
        """Give the new variables that must stay with those that are `left`, or have no undo.

        One may hold the only copy of what the turn took out of those, or be what they call.
        """
        others = [name for name in left if not (self.has_made(name) and self._is_rebound(name))]
        if not (others := [*others, *self._unsaved, *self.lost]):
            return {}
        made = (name for name in self._variables if self.has_made(name) and name not in left)
        why = f"{others[0]} is not restored, and may need it"
        return {name: why for name in made if name in self._namespace}

    def sharers(self, names: Iterable[str]) -> list[str]:
        """Give the user's later variables that hold an object which restoring `names` changes."""
        if not (changed := self._changed_in(names)):
            return []
        later = (self._bound_since & self._namespace.keys()) - self._variables.keys()
        values = {name: self._namespace[name] for name in sorted(later)}
        graph = Graph(self._namespace, sys.maxsize)
        for value in values.values():
            graph.add(value)
        nodes = graph.nodes.items()
        holders = graph.above(id for id, node in nodes if id in changed or _views(node, changed))
        return [name for name, value in values.items() if id(value) in holders]

    def restore(self, names: Iterable[str]) -> dict[str, bool]:
        """Restore these variables. Give those that this has changed, with whether each exists."""
        variables = {name: self._variables[name] for name in names}
        wanted = self._changed_in(variables)
        # Arrays may overlap, so the oldest state of their memory must be written last.
        nodes = [(id, node) for id, node in reversed(self._saved.items()) if id in wanted]
        failed = {id for id, node in nodes if not node.restore()}
        done: dict[str, bool] = {}
        for name, variable in variables.items():
            del self._variables[name]
            if variable.before is NoValue.MISSING:
                existed = self._namespace.pop(name, NoValue.MISSING) is not NoValue.MISSING
                done |= {name: False} if existed else {}
                continue
            self._namespace[name] = variable.before
            if variable.changed & failed:
                self.lost[name] = "a part of it did not take its old state back"
            else:
                done[name] = True
        self._tidy()
        return done

    def _changed_in(self, names: Iterable[str]) -> set[int]:
        return set().union(*(self._variables[name].changed for name in names))

    def _is_rebound(self, name: str) -> bool:
        variable, value = self._variables[name], self._namespace.get(name, NoValue.MISSING)
        return variable.was_bound or id(value) != variable.after

    def _tidy(self) -> None:
        """Let go of what no variable needs any more, and count the rest."""
        variables = self._variables.values()
        needed = self._changed_in(self._variables)
        self._saved = {id: node for id, node in self._saved.items() if id in needed}
        weights = {id: size for variable in variables for id, size in variable.weights.items()}
        self._size, self._growing = sum(weights.values()), []
        if self._marks:
            self._marks.keep([*(variable.after for variable in variables), *needed])
            marks = self._marks.nodes.values()
            frames = [node for node in marks if node.follows_parts]
            self._growing = [node for node in frames if node.size >= HEAVY_BYTES]
            self._size += sum(node.held() for node in marks if not node.follows_parts)
            self._size += sum(node.size for node in frames if node.size < HEAVY_BYTES)
            weights |= {id(node.value): node.size for node in marks if not node.problem}
            weights |= bases_of(marks)
            for node in frames:  # the arrays of a frame may be parts of it
                weights[id(node.value)] += sum(weights.get(part, 0) for part in node.parts)
        for variable in variables:
            weights.setdefault(id(variable.before), sum(variable.weights.values()))
            weights |= variable.bases
        self.heavy = {id: size for id, size in weights.items() if size >= HEAVY_BYTES}


def _views(node: Node, arrays: set[int]) -> bool:
    return kind_of(node.value) == "array" and bases(node.value) <= arrays
