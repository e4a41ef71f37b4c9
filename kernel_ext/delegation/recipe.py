"""Making one function of the steps that completed a child, if that would be right for other items.

Code that ignores its item would give every item the first one's result, and raise nothing. So
it is read for that before anyone is asked to approve it.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from kernel_ext.delegation.results import only_shows
from kernel_ext.values.runs import FUNCTION
from kernel_ext.values.task import Step, Task
from kernel_ext.values.tools import READ_ONLY

# A line of IPython that only looks, or that has done its work for good.
_PASSING = re.compile(
    r"^[%!](pip|conda|matplotlib|ls|head|tail|cat|wc|file)\b[^>;&\n]*$", re.MULTILINE
)
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_SHORTEST_NAME = 2
_READING = {
    *("open", "read", "read_text", "splitlines", "repr", "str", "list", "sorted", "round", "keys"),
    *("sum", "min", "max", "mean", "count", "isna", "isnull", "unique", "nunique", "sample"),
    *("value_counts", "duplicated", "tolist", "to_string"),
}


class NotReusable(Exception):
    pass


def function_of(child: Task, shared: Sequence[str], items: Sequence[str], index: int) -> str:
    """`items` are the reprs of all the run's items, and `index` is that of the child's."""
    body = _without_repeated_imports(s for step in child.steps for s in _statements(step))
    has_result = bool(child.ending and child.ending.value)
    derived = _derived_from_item(body)
    if has_result and "result" not in derived:
        raise NotReusable("its `result` is not computed from `item`")
    if not any("item" in _names(statement, ast.Load) for statement in body):
        raise NotReusable("it does not use `item`")
    if name := _spelled_out(body, items, index):
        raise NotReusable(f"it spells out {name!r}, which belongs to its own item")
    if any(isinstance(node, ast.Global) for statement in body for node in ast.walk(statement)):
        raise NotReusable("it uses `global`")
    function = ast.parse(f"def {FUNCTION}({', '.join(['item', *shared])}): return result").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body + function.body * has_result
    try:
        compile(source := ast.unparse(function), "<reused>", "exec")
    except SyntaxError as error:
        raise NotReusable(f"it cannot be made a function ({error.msg})") from None
    return source


def returns(function: str) -> bool:
    """Whether a function, which the user may have edited, gives a value."""
    return any(isinstance(node, ast.Return) and node.value for node in _own_nodes(function))


def _own_nodes(source: str) -> Iterator[ast.AST]:
    """Give the nodes of the function's body, but not those of functions within it."""
    try:
        functions = [
            each for each in ast.parse(source).body if getattr(each, "name", "") == FUNCTION
        ]
    except (SyntaxError, ValueError):
        return
    nodes: list[ast.AST] = [node for each in functions for node in ast.iter_child_nodes(each)]
    for node in nodes:  # it grows meanwhile
        yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes += ast.iter_child_nodes(node)


def _statements(step: Step) -> list[ast.stmt]:
    """Give those of a step's statements that ran to their end, and did more than show something."""
    name, result = step.call.name, step.result
    if not (step.claim and result) or name in READ_ONLY:
        return []
    if step.code is None:
        raise NotReusable(f"it also used `{name}`")
    try:
        statements = ast.parse(_PASSING.sub("pass", step.code)).body
    except (SyntaxError, ValueError, RecursionError):
        if result.is_error and not result.statements:
            return []
        raise NotReusable("it has magics or shell commands") from None
    finished = statements[: result.statements or 0] if result.is_error else statements
    return [each for each in finished if not (isinstance(each, ast.Pass) or _is_idle(each))]


def _is_idle(statement: ast.stmt) -> bool:
    """`print(rows.pop())` does more than show."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return only_shows(statement) and all(map(_only_reads, calls))


def _only_reads(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    writes = any(keyword.arg == "file" for keyword in call.keywords)
    return not writes and (name in _READING or only_shows(ast.Expr(call)))


def _without_repeated_imports(statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    body: list[ast.stmt] = []
    for statement in statements:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if not (is_import and ast.dump(statement) in map(ast.dump, body)):
            body.append(statement)
    return body


def _derived_from_item(body: Sequence[ast.stmt]) -> set[str]:
    """Give the names whose last values may depend on `item`."""
    derived = {"item"}
    for statement in body:
        if derived & (read := _names(statement, ast.Load)):
            defined = {getattr(statement, "name", "")}
            derived |= _names(statement, ast.Store) | defined | (read & _changed(statement))
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            derived -= _names(statement, ast.Store)
    return derived


def _names(statement: ast.AST, use: type[ast.expr_context]) -> set[str]:
    nodes = ast.walk(statement)
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _changed(statement: ast.stmt) -> set[str]:
    """Give the names of objects that may be changed in place: `a[0] = …`, `a.append(…)`."""
    changed: set[str] = set()
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(owner, ctx=ast.Store()) | ast.Attribute(owner, ctx=ast.Store()):
                changed |= _names(owner, ast.Load)
            case ast.Expr(ast.Call() as call):
                changed |= _names(call, ast.Load)
    return changed


def _spelled_out(body: Sequence[ast.stmt], items: Sequence[str], index: int) -> str:
    """Give a name from the child's item that stands in its code, as `"clean/march.csv"` would.

    A table that has the other items' names too is in order.
    """
    nodes = (node for statement in body for node in ast.walk(statement))
    texts = "\n".join(
        node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is str
    )
    names = [_item_names(item) for item in items]
    common, own = set.intersection(*names), names[index]

    def spelled(candidates: Iterable[str]) -> Iterator[str]:
        held = (name for name in sorted(candidates) if name in texts)
        return (n for n in held if re.search(rf"(?<![^\W_]){re.escape(n)}(?![^\W_])", texts))

    if all(any(spelled(other - common)) for other in names if other != common):
        return ""
    return next(spelled(own - common), "")


def _item_names(item: str) -> set[str]:
    strings = (single or double for single, double in _QUOTED.findall(item))
    names = {name for text in strings for name in (text, PurePath(text).name.partition(".")[0])}
    return {name for name in names if len(name) >= _SHORTEST_NAME}
