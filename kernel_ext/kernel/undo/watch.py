"""One step: saving what it can reach, and then finding out what it has changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice
from typing import Any

from kernel_ext.kernel.steps.objects import Preview, learn
from kernel_ext.kernel.undo.graph import TOO_LARGE, TOO_MANY, Node, bases_of
from kernel_ext.kernel.undo.lines import Lines
from kernel_ext.kernel.undo.survey import Survey, is_users


class NoValue(Enum):
    MISSING = "there was no such variable"
    UNHELD = "it was rebound or deleted, and its value was not kept"
    UNSEEN = "it may have been changed where that could not be watched"


@dataclass
class Change:
    """What a step did to one variable, and all that it takes to restore it."""

    before: object  # or a `NoValue`
    line: str = ""  # none for a new variable, or one that looks as it did
    nodes: list[Node] = field(default_factory=list)  # the objects that were changed in place
    weights: dict[int, int] = field(default_factory=dict)  # the bytes that this keeps, by object
    bases: dict[int, int] = field(default_factory=dict)  # of the arrays that it keeps a slice of

    @property
    def is_kept(self) -> bool:
        return self.before is not NoValue.UNHELD and self.before is not NoValue.UNSEEN


class Watch:
    """Owns the saved states while a step runs."""

    def __init__(self, survey: Survey, namespace: dict[str, Any], preview: Preview) -> None:
        self.problems, self.outside = survey.problems, survey.outside
        self._namespace, self._before, self._graph = namespace, survey.variables, survey.graph
        self._suspects = set(survey.in_place())
        self._lines = Lines(survey.graph, preview)
        for name in (*survey.rebound, *survey.problems):
            self._lines.remember(name, self._before[name])
        exposed = list(islice(self._graph.nodes.values(), survey.exposed))
        self._unheld = {name: id(self._before.pop(name)) for name in survey.unheld}
        self._resized = {name for name in survey.unheld if name not in survey.rebound}
        if self._unheld:
            self._graph.keep(map(id, self._before.values()))
        for node in exposed:
            if self._graph.nodes.get(id(node.value)) is node:
                node.capture()
        reached = {name: value for name, value in survey.reached.items() if name in self._before}
        self.problems |= self._graph.problems({n: v for n, v in reached.items() if is_users(n)})

    def changes(self) -> dict[str, Change]:
        learn()
        return {name: change for name, change in self._compare() if is_users(name)}

    def _compare(self) -> Iterator[tuple[str, Change]]:
        graph, after = self._graph, self._namespace.copy()
        changed = {id for id, node in graph.nodes.items() if node.states and not node.is_same()}
        holders = graph.above(changed)
        changed |= {id for id in holders if graph.nodes[id].follows_parts}
        missing = NoValue.MISSING
        for name, old in self._before.items():
            new = after.get(name, missing)
            if (new is not old or id(old) in holders) and is_users(name):
                inside = graph.below([id(old)], holders)
                nodes = [node for node in inside if id(node.value) in changed and node.states]
                dropped = graph.below(part for node in nodes for part in node.dropped_parts())
                change = Change(old, nodes=nodes)
                if new is old:
                    change.line = self._lines.in_place(name, inside, changed)
                else:
                    graph.add(old)
                    dropped += graph.below([id(old)])
                    change.line = self._line_of_binding(name, old, new)
                change.weights = _weights(nodes) | {id(node.value): node.size for node in dropped}
                change.bases = bases_of([*nodes, *dropped])
                yield name, change
            elif name in self.problems and (line := self._unseen(name, new)):
                yield name, Change(NoValue.UNSEEN, line)
        for name, identity in self._unheld.items():
            new = after.get(name, NoValue.MISSING)
            if new is NoValue.MISSING:
                yield name, Change(NoValue.UNHELD, f"{name}: deleted")
            elif id(new) != identity or name not in self._resized:  # an id may be used again
                yield name, Change(NoValue.UNHELD, self._lines.replaced(name, new))
            elif line := self._unseen(name, new):
                yield name, Change(NoValue.UNSEEN, line)
        made = after.keys() - self._before.keys() - self._unheld.keys()
        yield from ((name, Change(missing)) for name in (after if made else ()) if name in made)

    def _line_of_binding(self, name: str, old: object, new: object) -> str:
        return f"{name}: deleted" if new is NoValue.MISSING else self._lines.rebound(name, old, new)

    def _unseen(self, name: str, value: object) -> str:
        """Of what could not be saved, only the outside can be compared. A handle is merely used."""
        is_suspect = name in self._suspects and self.problems[name] in (TOO_LARGE, TOO_MANY)
        return self._lines.outwardly(name, value) or f"{name}: may have changed" * is_suspect


def _weights(changed: list[Node]) -> dict[int, int]:
    return {
        id(node.value): node.held() if node.follows_parts else max(node.held(), node.size)
        for node in changed
    }
