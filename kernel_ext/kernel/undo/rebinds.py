"""Which of the user's names a piece of code would rebind or delete."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel.undo.source import parse

_MISSING = object()
_RUN_THEIR_ARGUMENT = ("time", "capture", "prun")  # what `%timeit` binds stays local


def rebinds(shell: InteractiveShell, code: str) -> list[str]:
    """Give the names in the code's order. Nothing is run, so `exec` and the like are not seen."""
    namespace, hidden = shell.user_ns.copy(), shell.user_ns_hidden
    own = {
        name: value for name, value in namespace.items() if hidden.get(name, _MISSING) is not value
    }
    finder = _Finder(shell, own)
    finder.read(code)
    return [name for name in dict.fromkeys(finder.names) if name in own and name.strip("_")]


def bindings(shell: InteractiveShell, code: str) -> list[str]:
    """Give what the code itself binds or deletes, even with an import that changes nothing."""
    finder = _TopLevelFinder(shell, dict.fromkeys(shell.user_ns.copy(), _MISSING))
    finder.read(code)
    return finder.names


class _Finder(ast.NodeVisitor):
    """Collects the names that are bound in the global scope."""

    def __init__(self, shell: InteractiveShell, namespace: dict[str, object]) -> None:
        self._shell, self._namespace = shell, namespace
        self._globals: set[str] | None = None  # in a function or class: those declared `global`
        self.names: list[str] = []

    def read(self, code: str) -> None:
        with suppress(Exception):  # code that cannot be parsed will not run either
            self.visit(parse(self._shell, code))

    def visit(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                self._bind(name)
            case ast.Global(names) if self._globals is not None:
                self._globals.update(names)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._bind(node.name)
                self._visit_scope(node)
            case ast.Lambda():
                self._visit_scope(node)
            case ast.comprehension():
                for part in (node.iter, *node.ifs):
                    self.visit(part)
            case ast.AnnAssign(value=None):
                pass
            case ast.Import() | ast.ImportFrom():
                for name, value in _imported(node):
                    if value is _MISSING or self._namespace.get(name, _MISSING) is not value:
                        self._bind(name)
            case ast.Call(ast.Attribute(attr="run_line_magic" | "run_cell_magic"), arguments):
                self._visit_magic(*(str(a.value) for a in arguments if isinstance(a, ast.Constant)))
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                self._bind(name)
                self.generic_visit(node)
            case _:
                self.generic_visit(node)

    def _bind(self, name: str) -> None:
        if self._globals is None or name in self._globals:
            self.names.append(name)

    def _visit_scope(self, node: ast.AST) -> None:
        outer, self._globals = self._globals, set()
        self.generic_visit(node)
        self._globals = outer

    def _visit_magic(self, magic: str = "", line: str = "", cell: str = "") -> None:
        words = [word for word in line.split() if not word.startswith("-")]
        if magic in ("xdel", "capture"):
            self.names += words
        if magic == "reset" and not words:
            self.names += [name for name in self._namespace if not name.startswith("_")]
        if magic in _RUN_THEIR_ARGUMENT:
            self.read(cell or line)


class _TopLevelFinder(_Finder):
    def _visit_scope(self, node: ast.AST) -> None:
        """A function that is only defined binds nothing."""


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, object]]:
    """Give each name with what it would be bound to, as far as loaded modules tell."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, sys.modules.get(module, _MISSING)
            continue
        source = sys.modules.get(node.module or "")
        members = vars(source).copy() if isinstance(source, ModuleType) else {}
        if alias.name == "*":
            public = members.get("__all__") or [n for n in members if not n.startswith("_")]
            yield from ((name, members.get(name, _MISSING)) for name in public)
        else:
            yield alias.asname or alias.name, members.get(alias.name, _MISSING)
