"""What a step can reach, what it may change, and which of that could not be restored."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel.steps.objects import kind_of, learn, library
from kernel_ext.kernel.undo.effects import Effects
from kernel_ext.kernel.undo.graph import TOO_LARGE, Graph
from kernel_ext.kernel.undo.memory import allowance
from kernel_ext.kernel.undo.rebinds import rebinds
from kernel_ext.kernel.undo.source import Names, trees
from kernel_ext.settings.undo import Undo
from kernel_ext.system.garbage import without_collecting
from kernel_ext.values.undo import Forecast

_IPYTHONS = re.compile(r"_+|_i+|_i?\d+|_[iod]h|_exit_code|__\w+__|In|Out|get_ipython|exit|quit")
# Any other object that cannot be restored may hold a lock, unwritten data or a GPU's memory.
_HARMLESS_TO_HOLD = ("builtins", "ipywidgets", "itertools", "matplotlib")


def is_users(name: object) -> bool:
    return type(name) is str and not _IPYTHONS.fullmatch(name)


@without_collecting()
def forecast(
    shell: InteractiveShell, code: Sequence[str], tool: object, settings: Undo
) -> Forecast:
    found = Survey(shell, code, tool, allowance(settings.max_bytes))
    is_off = not settings.turns
    return Forecast(list(found.rebound), found.in_place(), found.problems, found.outside, is_off)


class Survey:
    """Owns the graph of what a step can reach. It copies nothing, and any thread may make one.

    The step runs the pieces of `code`, or else calls `tool`. `limit` is the room for its undo.
    """

    def __init__(
        self, shell: InteractiveShell, code: Sequence[str], tool: object, limit: int
    ) -> None:
        learn()
        self.variables: dict[str, Any] = shell.user_ns.copy()
        self._names, self._effects = Names(), Effects(shell.user_global_ns, self.variables)
        for tree in (tree for piece in code for tree in trees(shell, piece)):
            self._names.add_tree(tree)
            self._effects.read(tree)
        has_back_door = self._effects.has_back_door
        self._reach(shell.user_global_ns, tool, limit)
        if self._effects.has_back_door != has_back_door:  # in a function that was met on the way
            self._reach(shell.user_global_ns, tool, limit)
        self.exposed = len(self.graph.nodes)  # the code cannot change the nodes after these
        bound = [name for piece in code for name in rebinds(shell, piece)]
        self.rebound = self._existing([*bound, *sorted(self._names.bound)])
        for value in self.rebound.values():
            self.graph.add(value)
        self.unheld = self._unheld()  # by name, with the reason
        reached = self._existing(self.reached)
        self.problems = self.graph.problems(reached) | self.unheld

    @property
    def outside(self) -> list[str]:
        return list(self._effects.outside)

    def in_place(self) -> list[str]:
        """The variables that the code looks as if it would change, and their other names."""
        nodes = self.graph.nodes
        named = {
            name: value
            for name, value in self._existing(self._effects.changed).items()
            if (node := nodes.get(id(value))) and (node.keepers or node.problem)
        }
        ids = set(map(id, named.values()))
        aliases = (name for name, value in self.variables.items() if id(value) in ids)
        return list(named | self._existing(aliases))

    def _reach(self, namespace: dict[str, Any], tool: object, limit: int) -> None:
        """Those that are likely to change come first, since the room may not suffice for all."""
        self.graph: Graph = Graph(namespace, limit, distrusts_flags=self._effects.has_back_door)
        self.reached: dict[str, Any] = {}
        names, graph, followed = self._names, self.graph, 0
        graph.add(tool)
        while True:
            for function in graph.functions[followed:]:
                names.add_code(function.__code__)
                self._effects.read_function(function)
            followed = len(graph.functions)
            wanted = [*self._effects.changed, *names.read]
            if names.is_dynamic or graph.has_namespace:
                wanted += filter(is_users, self.variables)
            fresh = [name for name in wanted if name in self.variables and name not in self.reached]
            if not fresh:
                return
            for name in fresh:
                self.reached[name] = self.variables[name]
                graph.add(self.variables[name])

    def _unheld(self) -> dict[str, str]:
        """Give the variables that the code may get rid of, and that undo must not keep alive."""
        nodes, found = self.graph.nodes, {}
        large = self.graph.above(id for id, node in nodes.items() if node.problem == TOO_LARGE)
        for name, value in self.rebound.items():
            node = nodes[id(value)]
            if id(value) in large:
                found[name] = TOO_LARGE
            elif node.is_opaque and library(value) not in _HARMLESS_TO_HOLD:
                found[name] = node.problem
        for name in self._effects.resized:
            if kind_of(self.variables[name]) == "array":
                found[name] = "an array that is resized in place"
        return found

    def _existing(self, names: Iterable[str]) -> dict[str, Any]:
        variables = self.variables
        return {name: variables[name] for name in names if name in variables and is_users(name)}
