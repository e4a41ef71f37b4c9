"""What a cell of the user's means for the ledgers: what it binds, and what it lets go of."""

import ast
import sys
from collections.abc import Iterable, Sequence
from itertools import islice

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel.undo.effects import Effects
from kernel_ext.kernel.undo.ledger import Ledger
from kernel_ext.kernel.undo.memory import megabytes
from kernel_ext.kernel.undo.rebinds import bindings
from kernel_ext.kernel.undo.source import Names, trees
from kernel_ext.kernel.undo.survey import is_users
from kernel_ext.kernel.undo.views import bases

_MOST_ITEMS = 1000  # of a container, among which a heavy object is looked for
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DELETED = "you deleted it, and that freed its old value too"


class UsersCell:
    """One cell, from just before it runs. `ledgers` are those that were there by then."""

    def __init__(self, shell: InteractiveShell, source: str, ledgers: Sequence[Ledger]) -> None:
        self._namespace, self._ledgers = shell.user_ns, ledgers
        self._bound, names, parsed = bindings(shell, source), Names(), trees(shell, source)
        effects = Effects(shell.user_global_ns, self._namespace)
        for tree in parsed:
            names.add_tree(tree)
            runs_now = [each for each in tree.body if not isinstance(each, _DEFINITIONS)]
            effects.read(ast.Module(runs_now, []))
        self._has_back_door = effects.has_back_door
        self._used = {*names.read, *self._bound}
        # This cannot wait for the cell's end, since it may go on to use the memory that it frees.
        # But an undo earlier in the same cell needs the old values.
        if "undo" not in source:
            self._release(_surely_deleted(parsed) & self._namespace.keys())
        self._existing = self._used & self._namespace.keys()
        heavy = self._heavy()
        in_use = self._in_use() | self._bases(self._used) if heavy else {}
        self._had = {id: name for id, name in in_use.items() if id in heavy}

    def hand_to_agent(self) -> None:
        """A step runs within this cell. What that lets go of is kept on purpose."""
        self._had.clear()
        self._existing.clear()

    def end(self) -> None:
        for ledger in self._ledgers:
            ledger.notice_cell(self._used, self._bound, has_back_door=self._has_back_door)
        self._release(self._existing.intersection(self._bound) - self._namespace.keys())
        if not self._had:
            return
        heavy = self._heavy()
        ids = (self._had.keys() & heavy.keys()) - self._in_use().keys()
        ids -= self._bases(self._used).keys()
        if ids and (ids := ids - self._bases(filter(is_users, self._namespace.copy())).keys()):
            names = ", ".join(sorted({self._had[id] for id in ids}))
            size = megabytes(sum(heavy[id] for id in ids))
            said = f"Undo still holds the {size} that {names} had. `%outcome free` frees it."
            print(said, file=sys.stderr)

    def _release(self, names: set[str]) -> None:
        for ledger in self._ledgers if names else ():
            ledger.drop(names, _DELETED)

    def _heavy(self) -> dict[int, int]:
        return {id: size for ledger in self._ledgers for id, size in ledger.heavy.items()}

    def _bases(self, names: Iterable[str]) -> dict[int, str]:
        return {id: name for name in names for id in bases(self._namespace.get(name))}

    def _in_use(self) -> dict[int, str]:
        """Give a name for each variable's value, and for the items of those that the cell uses."""
        variables = self._namespace.copy()
        found: dict[int, str] = {}
        for name in variables.keys() & self._used:
            if type(value := variables[name]) in (dict, list, tuple):
                items = value.values() if type(value) is dict else value
                found |= dict.fromkeys(map(id, list(islice(items, _MOST_ITEMS))), name)
        return found | {id(value): name for name, value in variables.items() if name[:1] != "_"}


def _surely_deleted(parsed: Sequence[ast.Module]) -> set[str]:
    statements = (each for tree in parsed for each in tree.body if isinstance(each, ast.Delete))
    targets = (target for statement in statements for target in statement.targets)
    return {target.id for target in targets if isinstance(target, ast.Name)}
