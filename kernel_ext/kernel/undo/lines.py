"""One line for each changed variable, such as `flights: 40,000 → 38,886 rows; delay removed`."""

from collections.abc import Container, Iterator, Sequence
from types import FunctionType
from typing import Any

from kernel_ext.kernel.steps.objects import Preview, known_base, library
from kernel_ext.kernel.undo.graph import Graph, Node
from kernel_ext.kernel.undo.keepers.base import Words, is_equal
from kernel_ext.kernel.undo.keepers.records import Batch
from kernel_ext.values.text import headline

_MOST_PARTS = 3
_LONGEST = 300


class Lines:
    """Owns how some variables looked before the step, and words what has become of any."""

    def __init__(self, graph: Graph, preview: Preview) -> None:
        self._graph, self._preview = graph, preview
        self._looks: dict[str, str] = {}

    def remember(self, name: str, value: object) -> None:
        self._looks[name] = self._look(name, value)

    def outwardly(self, name: str, value: object) -> str:
        """Give a line if the variable looks different at a glance."""
        before, now = self._looks.get(name), self._look(name, value)
        return f"{name}: {before} → {now}" if before not in (None, now) else ""

    def replaced(self, name: str, new: object) -> str:
        return self.outwardly(name, new) or f"{name}: replaced"

    def rebound(self, name: str, old: Any, new: Any) -> str:
        if is_equal(old, new):
            return ""
        if all(type(each) is FunctionType or issubclass(type(each), type) for each in (old, new)):
            return f"{name}: redefined"
        if type(old) is type(new) and known_base(old, ("frame", "series")):
            node = self._graph.nodes[id(old)]
            if not node.states:
                node.capture()
            if node.states:
                return _line(name, self._describe(node, new) or ["replaced by an equal one"])
        self._looks.setdefault(name, self._look(name, old))
        return self.replaced(name, new)

    def in_place(self, name: str, inside: Sequence[Node], changed: Container[int]) -> str:
        """`inside` has the variable's node, and those on the way from there to a changed one."""
        said: list[str] = []
        for path, node in self._paths(inside, changed):
            if len(said) == _MOST_PARTS:
                said.append("more")
                break
            if phrases := self._describe(node, node.value):
                said.append("; ".join(phrases))
                said[-1] = f"{name}{path} {said[-1]}" if path else said[-1]
        return _line(name, said) if said else ""

    def _paths(self, inside: Sequence[Node], changed: Container[int]) -> Iterator[tuple[str, Node]]:
        """Give each changed node with the code that leads to it, the nearest first."""
        ahead = {id(node.value): node for node in inside[1:]}
        holders: dict[Node, Node] = {}
        for node in (queue := list(inside[:1])):  # it grows meanwhile
            if id(node.value) in changed and not _is_of_frame(node, holders.get(node)):
                yield self._path(node, holders), node
            for part in node.parts:
                if found := ahead.pop(part, None):
                    holders[found] = node
                    queue.append(found)

    def _path(self, node: Node, holders: dict[Node, Node]) -> str:
        words, labels = self._words(), []
        while holder := holders.get(node):
            found = (keeper.label(state, node.value, words) for keeper, state in holder.layers())
            if type(node.value) is not Batch:  # which is as good as its holder
                labels.append(next(filter(None, found), ""))
            node = holder
        return headline("".join(reversed(labels)), 60) if all(labels) else ""

    def _describe(self, node: Node, value: object) -> list[str]:
        said = []
        for keeper, state in node.layers():
            try:
                if keeper.follows_parts or not keeper.is_same(value, state):
                    said += keeper.describe(value, state, self._words())
            except Exception:  # the change is certain, whatever else can be said of it
                said.append("changed")
            if value is not node.value:  # of two tables, only the data is compared
                break
        return said

    def _words(self) -> Words:
        return Words(self._preview, self._earlier)

    def _earlier(self, array: Any) -> Any:
        node = self._graph.nodes.get(id(array))
        copy = node.keepers[0].copy_in(node.states[0]) if node and node.states else None
        return array if copy is None else copy

    def _look(self, name: str, value: object) -> str:
        try:
            return headline(self._preview(value, 40, name=name), 80)
        except Exception:  # a thread may be changing it
            return "<?>"


def _is_of_frame(node: Node, holder: Node | None) -> bool:
    """A frame speaks for its own index and arrays, though not for a list in one of its cells."""
    is_in_frame = holder is not None and holder.follows_parts
    return is_in_frame and library(node.value) in ("numpy", "pandas")


def _line(name: str, phrases: Sequence[str]) -> str:
    return headline(f"{name}: {'; '.join(dict.fromkeys(phrases))}", _LONGEST)
