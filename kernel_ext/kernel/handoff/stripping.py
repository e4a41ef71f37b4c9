"""Taking kernel-ext out of the user's own code."""

import ast
import re

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.settings import Settings

_SECTIONS = "|".join(type(section).__name__ for section in Settings().sections)
_OUR_LINE = re.compile(
    r"^([ \t]*+)(?:(\w++) *+= *+)?%(?:agent|provider|consent|outcome|session"
    rf"|config ++(?:{_SECTIONS})|(?:re|un)?load_ext ++kernel_ext)\b(?:.*\\\n)*.*\n?",
    re.M,
)
_LEFT_OUT = "# This needed kernel-ext:"


def has_our_magics(code: str) -> bool:
    return bool(_OUR_LINE.search(code))


class Stripper:
    """Owns the set of names whose values came from kernel-ext. Give it the cells in order."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.ours = {"kernel_ext"}
        self._shell = shell

    def strip(self, code: str) -> tuple[str, bool]:
        """Drop our magics and imports, and comment out what depends on them. Say if any did."""
        code = _OUR_LINE.sub(self._drop_line, code).strip("\n")
        if self.ours.isdisjoint(re.findall(r"\w+", code)):
            return code, False
        try:
            statements = ast.parse(self._shell.transform_cell(code)).body
        except SyntaxError:  # it cannot run either way
            return code, False
        lines, lost = [f"{line}\n" for line in code.split("\n")], False
        for statement in statements:
            decorators = getattr(statement, "decorator_list", [])
            tools = [each for each in decorators if self._uses_ours(each)]
            decorators[:] = [each for each in decorators if each not in tools]
            is_import = _imports_ours(statement)
            for node in [*tools, *([statement] if is_import else [])]:
                lines[_span(node)] = [""] * len(lines[_span(node)])
            if is_import:
                self.ours |= _bound(statement)
            elif self._uses_ours(statement):
                self.ours |= _bound(statement)
                span = slice(0, None) if code.startswith("%%") else _span(statement)
                first, *rest = [f"# {line}" for line in lines[span]] or [""]
                lines[span], lost = [f"{_LEFT_OUT}\n{first}", *rest], True
            else:
                self.ours -= _bound(statement)
        return "".join(lines).strip("\n"), lost

    def _drop_line(self, line: re.Match[str]) -> str:
        indent, name = line.groups()
        self.ours |= {name} if name else set()
        return f"{indent}pass\n" if indent else ""

    def _uses_ours(self, node: ast.AST) -> bool:
        return any(
            _imports_ours(part)
            or (
                isinstance(part, ast.Name)
                and isinstance(part.ctx, ast.Load)
                and part.id in self.ours
            )
            for part in ast.walk(node)
        )


def _span(node: ast.stmt | ast.expr) -> slice:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return slice(first - 1, node.end_lineno)


def _imports_ours(node: ast.AST) -> bool:
    match node:
        case ast.ImportFrom(module=str(module)):
            return module.partition(".")[0] == "kernel_ext"
        case ast.Import(names):
            return all(alias.name.partition(".")[0] == "kernel_ext" for alias in names)
    return False


def _bound(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Import(names) | ast.ImportFrom(names=names):
            return {alias.asname or alias.name.partition(".")[0] for alias in names}
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {statement.name}
    found = (part for part in ast.walk(statement) if isinstance(part, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, ast.Store)}
