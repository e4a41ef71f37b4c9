"""Reading code without running it: its syntax trees, and the global names that it uses."""

import ast
import dis
import re
from collections.abc import Iterator
from types import CodeType

from IPython.core.interactiveshell import InteractiveShell

_RUN_THEIR_ARGUMENT = ("time", "timeit", "capture", "prun")
_SEE_ALL_NAMES = ("run", "store", "reset", "reset_selective")
_SHELL_METHODS = ("run_line_magic", "run_cell_magic", "system", "getoutput")
# With one of these, code can get at a variable whose name it never spells.
_DYNAMIC_NAMES = {"eval", "exec", "globals", "__main__"}
_DYNAMIC_ATTRIBUTES = {"user_ns", "user_global_ns", "f_globals", "f_locals", "__globals__"}
_DYNAMIC_ATTRIBUTES |= {"run_cell", "ex", "ev"}
_WORD = re.compile(r"[^\W\d]\w*")


def parse(shell: InteractiveShell, code: str) -> ast.Module:
    # `shell.transform_cell` would also look objects up, which is not safe from a thread.
    python: str = shell.input_transformer_manager.transform_cell(code)
    return ast.parse(python)


def trees(shell: InteractiveShell, code: str) -> list[ast.Module]:
    """Give the code's tree, and those of what it has `exec` or a magic such as `%%time` run."""
    try:
        tree = parse(shell, code)
    except Exception:  # code that cannot be parsed will not run either
        return []
    found = [tree]
    for method, (magic, *texts) in shell_calls(tree):
        if method.endswith("magic") and magic in _RUN_THEIR_ARGUMENT:
            found += [inner for text in texts for inner in trees(shell, text)]
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("exec" | "eval"), [ast.Constant(str(text)), *_]):
                found += trees(shell, text)
    return found


def shell_calls(tree: ast.AST) -> Iterator[tuple[str, list[str]]]:
    """Give each magic or `!command`: the shell's method that it calls, and with what text."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr=method), [ast.Constant(), *_] as given) if (
                method in _SHELL_METHODS
            ):
                yield method, [str(each.value) for each in given if isinstance(each, ast.Constant)]


class Names:
    """Collects the global names that some code may read, and those that it may bind."""

    def __init__(self) -> None:
        self.read: dict[str, None] = {}  # in order
        self.bound: set[str] = set()
        self.is_dynamic = False  # it may use any name at all

    def add_tree(self, tree: ast.Module) -> None:
        renewed: set[str] = set()  # from here on, these no longer lead to their old values
        for statement in tree.body:
            self._add_statement(statement, renewed)
            for target in statement.targets if isinstance(statement, ast.Assign) else ():
                parts = target.elts if isinstance(target, ast.Tuple) else [target]
                renewed |= {part.id for part in parts if isinstance(part, ast.Name)}

    def _add_statement(self, tree: ast.stmt, renewed: set[str]) -> None:
        """Local names are taken too. That costs a copy at worst, where a miss costs the undo."""
        for node in ast.walk(tree):
            match node:
                case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                    if name not in renewed:
                        self._read(name)
                case ast.Attribute(attr=name) if name in _DYNAMIC_ATTRIBUTES:
                    self.is_dynamic = True
                case ast.Call(ast.Name("vars" | "locals"), []) | ast.alias("__main__"):
                    self.is_dynamic = True
                case ast.ImportFrom("__main__") | ast.Subscript(slice=ast.Constant("__main__")):
                    self.is_dynamic = True
        for method, texts in shell_calls(tree):
            self.is_dynamic |= method.endswith("magic") and texts[0] in _SEE_ALL_NAMES
            self.read |= dict.fromkeys(_WORD.findall(" ".join(texts)))

    def add_code(self, code: CodeType) -> None:
        for each in dis.get_instructions(code):
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._read(each.argval)
            elif each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                self.bound.add(each.argval)
        self.is_dynamic |= not _DYNAMIC_ATTRIBUTES.isdisjoint(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.add_code(constant)

    def _read(self, name: str) -> None:
        self.read[name] = None
        self.is_dynamic |= name in _DYNAMIC_NAMES
