"""The objects that some variables lead to, each with its keepers and its size."""

import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from types import FunctionType
from typing import Any

from kernel_ext.kernel.steps.objects import TABLES, kind_of, type_name
from kernel_ext.kernel.undo.keepers import records
from kernel_ext.kernel.undo.keepers.base import PLAIN, Keeper, Room, TooLarge
from kernel_ext.kernel.undo.keepers.kinds import Kinds
from kernel_ext.kernel.undo.views import larger_bases

_MOST_OBJECTS = 300_000  # each adds about 20 microseconds to a turn
TOO_LARGE = "too large"
TOO_MANY = "made of too many objects"
_MOST_MEASURED = 10_000  # of one container's plain values. Past this, a sample stands for them.
_NODE_BYTES = 200


@dataclass(slots=True, eq=False)
class Node:
    """One object. Its state is saved without those of its parts."""

    value: Any
    keepers: Sequence[Keeper] = ()
    parts: Sequence[int] = ()  # by their ids
    size: int = 0
    bases: Mapping[int, int] | None = None  # the sizes of larger arrays that it is a slice of
    problem: str = ""  # why it cannot be restored
    is_opaque: bool = False  # that is so for its whole kind
    states: Sequence[Any] = ()  # one for each keeper, once it has been saved or marked

    @property
    def follows_parts(self) -> bool:
        return bool(self.states) and self.keepers[0].follows_parts

    def capture(self, *, as_mark: bool = False) -> None:
        if self.problem:
            return
        try:
            value = self.value
            self.states = [k.mark(value) if as_mark else k.save(value) for k in self.keepers]
        except Exception as error:
            self.problem = _why(self.value, error)

    def layers(self) -> Iterator[tuple[Keeper, Any]]:
        return zip(self.keepers, self.states, strict=False)

    def is_same(self, *, as_mark: bool = False) -> bool:
        try:
            for keeper, state in self.layers():
                if not (keeper.matches if as_mark else keeper.is_same)(self.value, state):
                    return False
        except Exception:  # it could be read before
            return False
        return True

    def restore(self) -> bool:
        """Say whether the object has taken its saved state back."""
        try:
            for keeper, state in self.layers():
                if keeper.follows_parts or not keeper.is_same(self.value, state):
                    keeper.restore(self.value, state)
        except Exception:
            return False
        return self.is_same()

    def dropped_parts(self) -> set[int]:
        try:
            now = {id(part) for keeper in self.keepers for part in keeper.parts(self.value)}
        except Exception:
            now = set()
        return set(self.parts) - now

    def held(self) -> int:
        try:
            return _NODE_BYTES + sum(keeper.held(self.value, s) for keeper, s in self.layers())
        except Exception:
            return self.size


class Graph:
    """Owns a node for each object that has been reached. No code of those objects is run."""

    def __init__(
        self, namespace: dict[str, Any], limit: int, *, distrusts_flags: bool = False
    ) -> None:
        self.nodes: dict[int, Node] = {}
        self.functions: list[FunctionType] = []  # those that the notebook defined
        self.has_namespace = False  # one of the objects is `globals()`
        self._namespace, self._room = namespace, Room(limit)
        self._kinds = Kinds(namespace, self._room, distrusts_flags)

    def add(self, value: object) -> None:
        waiting = [value]
        while waiting:
            if id(value := waiting.pop()) in self.nodes:
                continue
            node = self.nodes[id(value)] = Node(value)
            try:
                waiting += self._fill(node, _MOST_OBJECTS - len(self.nodes) - len(waiting))
            except Exception as error:
                node.problem = _why(value, error)

    def keep(self, roots: Iterable[int]) -> None:
        """Let go of every node that these do not lead to."""
        kept = set(self.below(roots))
        self.nodes = {id: node for id, node in self.nodes.items() if node in kept}

    def below(self, ids: Iterable[int], within: Container[int] | None = None) -> list[Node]:
        """Give these nodes and all that they lead to, the nearest first."""
        allowed = self.nodes if within is None else within
        found = [id for id in dict.fromkeys(ids) if id in allowed]
        seen = set(found)
        for id in found:  # it grows meanwhile
            for part in self.nodes[id].parts:
                if part not in seen and part in allowed:
                    seen.add(part)
                    found.append(part)
        return [self.nodes[id] for id in found]

    def above(self, ids: Iterable[int]) -> set[int]:
        """Give these ids, and those of all the nodes that lead to them."""
        found, holders = list(ids), defaultdict(list)
        for id, node in self.nodes.items() if found else ():
            for part in node.parts:
                holders[part].append(id)
        seen = set(found)
        for id in found:  # it grows meanwhile
            found += (fresh := set(holders[id]) - seen)
            seen |= fresh
        return seen

    def problems(self, variables: Mapping[str, object]) -> dict[str, str]:
        """Say, for each of these variables that cannot be restored in full, why not."""
        troubled = self.above(id for id, node in self.nodes.items() if node.problem)
        found = {}
        for name, value in variables.items():
            if id(value) in troubled:
                node = next(each for each in self.below([id(value)], troubled) if each.problem)
                is_part = node.value is not value and node.problem.startswith(("a ", "an "))
                found[name] = f"{'holds ' * is_part}{node.problem}"
        return found

    def _fill(self, node: Node, most_parts: int) -> list[Any]:
        """Give the object's parts that can change, or that lead to some that can."""
        value, kinds = node.value, self._kinds
        if value is self._namespace:
            self.has_namespace = True
            return []
        kind = kinds.of(value)
        if type(value) is FunctionType and value.__globals__ is self._namespace:
            self.functions.append(value)
        if kind.is_fixed:
            self._take_room(node, _size_of([value]))
        elif kind.is_opaque:
            node.problem, node.is_opaque = _one(value), True
        node.keepers = kind.keepers
        if kind_of(value) in TABLES:
            node.bases = larger_bases(value)
        everything: list[Any] = []
        for keeper in kind.keepers:
            self._take_room(node, keeper.size(value))
            everything += keeper.parts(value)
        types = set(map(type, everything))
        if types <= PLAIN:  # as for most objects, where there are many
            self._take_room(node, _size_of(everything))
            return []
        if kind.may_hold_handle and any(kinds[each].is_handle for each in types):
            node.problem, node.is_opaque = _one(value), True
            return []
        loose = {each for each in types if not kinds[each].is_fixed}
        parts = [part for part in everything if type(part) in loose]
        self._take_room(node, _size_of([part for part in everything if type(part) not in loose]))
        if len(parts) >= records.FEWEST and loose in ({dict}, {list}, {tuple}):
            parts = self._batched(parts)
        if len(parts) > most_parts:
            node.problem, node.size = TOO_MANY, node.size + len(parts) * _NODE_BYTES
            return []
        node.parts = list(map(id, parts))
        return parts

    def _batched(self, parts: list[Any]) -> list[Any]:
        """Give one batch in place of records, unless one of them has more than plain values."""
        batch = records.Batch(parts)
        inside = chain.from_iterable(
            chain(parts, map(dict.values, parts) if batch.has_keys else ())
        )
        return (
            [batch] if all(self._kinds[each].is_fixed for each in set(map(type, inside))) else parts
        )

    def _take_room(self, node: Node, size: int) -> None:
        node.size += size
        if size and not self._room.take(size):
            raise TooLarge


def bases_of(nodes: Iterable[Node]) -> dict[int, int]:
    return {id: size for node in nodes if node.bases for id, size in node.bases.items()}


def _size_of(values: list[Any]) -> int:
    step = len(values) // _MOST_MEASURED + 1
    return sum(map(sys.getsizeof, values[::step])) * step + 8 * len(values)


def _why(value: object, error: Exception) -> str:
    if isinstance(error, TooLarge | MemoryError):
        return TOO_LARGE
    how = "hangs" if isinstance(error, TimeoutError) else f"raises {type_name(error)}"
    return f"{_one(value)} that {how} when it is copied"


def _one(value: object) -> str:
    name = type_name(value)
    return f"{'an' if name[:1].lower() in 'aeiou' else 'a'} {name}"
