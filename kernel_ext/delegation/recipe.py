"""Making one function of the steps that completed a child, if that would be right for other items.

Code that ignores its item would give every item the first one's result, and raise nothing. So
it is read for that before anyone is asked to approve it. A wrong refusal costs only one more agent.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from kernel_ext.delegation import dataflow
from kernel_ext.delegation.results import only_shows
from kernel_ext.values.runs import FUNCTION
from kernel_ext.values.task import Step, Task
from kernel_ext.values.tools import READ_ONLY

# A line of IPython that only looks, or that has done its work for good.
_PASSING = re.compile(r"^[%!](pip|conda|matplotlib|ls|head|tail|cat|wc|file)\b[^>;&\n]*$", re.M)
_WORD = re.compile(r"[^\W_]{2,}")
_WRITING = re.compile(r"to_(csv|parquet|excel|json|pickle|feather|hdf|netcdf)$|write|save|dump$")
_FILE_NAME = re.compile(r"\S+\.[a-z]\w{1,6}")
_READING = {
    *("open", "read", "read_text", "splitlines", "repr", "str", "list", "sorted", "round", "keys"),
    *("sum", "min", "max", "mean", "count", "isna", "isnull", "unique", "nunique", "sample"),
    *("value_counts", "duplicated", "tolist", "to_string"),
}


class NotReusable(Exception):
    pass


def function_of(child: Task, shared: Sequence[str], items: Sequence[str], index: int) -> str:
    """`items` are the reprs of all the run's items, and `index` is that of the child's."""
    body, has_result = _body(child.steps), bool(child.ending and child.ending.value)
    nodes = [node for statement in body for node in ast.walk(statement)]
    if has_result and "result" not in dataflow.derived_from("item", body):
        raise NotReusable("its `result` is not computed from `item`")
    if not (has_result or any(map(_writes, nodes))):
        raise NotReusable("it leaves no `result`, and writes no file")
    if "item" not in dataflow.needed_by(body, "result"):
        raise NotReusable("it does not use `item`")
    if word := _spelled_out(nodes, items, index):
        raise NotReusable(f"it spells out {word!r}, which belongs to its own item")
    if file := next(filter(None, map(_fixed_file, nodes)), ""):
        raise NotReusable(f"every item would overwrite {file!r}")
    if any(isinstance(node, ast.Global) for node in nodes):
        raise NotReusable("it uses `global`")
    function = ast.parse(f"def {signature(shared)}: return result").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body + function.body * has_result
    try:
        compile(source := ast.unparse(function), "<reused>", "exec")
    except SyntaxError as error:
        raise NotReusable(f"it cannot be made a function ({error.msg})") from None
    return source


def signature(shared: Sequence[str]) -> str:
    """It serves to define the function, and also to call it in a child's kernel."""
    return f"{FUNCTION}({', '.join(['item', *shared])})"


def returns(source: str) -> bool:
    """Whether the function, which the user may have edited, gives a value."""
    try:
        defined = [each for each in ast.parse(source).body if getattr(each, "name", "") == FUNCTION]
    except (SyntaxError, ValueError):
        return False
    nodes = [node for function in defined for node in ast.iter_child_nodes(function)]
    for node in nodes:  # it grows meanwhile
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes += ast.iter_child_nodes(node)
    return any(isinstance(node, ast.Return) and node.value for node in nodes)


def _body(steps: Sequence[Step]) -> list[ast.stmt]:
    """Give the statements that ran to their end, and did more than show something."""
    body: list[ast.stmt] = []
    for step in reversed(steps):
        finished, failed = _statements(step)
        # A loop that raised has done a part of its work, which the later steps may build on.
        if failed and hasattr(failed, "body"):
            touched = dataflow.binds(failed) | dataflow.changes(failed)
            if touched & dataflow.needed_by(body, "result"):
                raise NotReusable("it builds on a statement that failed half-way")
        body[:0] = [statement for statement in finished if not _is_idle(statement)]
    return list(_without_repeated_imports(body))


def _statements(step: Step) -> tuple[list[ast.stmt], ast.stmt | None]:
    """Give those that ran to their end, and the one that raised."""
    name, result = step.call.name, step.result
    if not (step.claim and result) or name in READ_ONLY:
        return [], None
    if step.code is None:
        raise NotReusable(f"it also used `{name}`")
    try:
        statements = ast.parse(_PASSING.sub("pass", step.code)).body
    except (SyntaxError, ValueError, RecursionError):
        if result.is_error and not result.statements:
            return [], None
        raise NotReusable("it has magics or shell commands") from None
    finished = (result.statements or 0) if result.is_error else len(statements)
    return statements[:finished], next(iter(statements[finished:]), None)


def _is_idle(statement: ast.stmt) -> bool:
    """`print(rows.pop())` does more than show."""
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    is_shown = only_shows(statement) and all(map(_only_reads, calls))
    return is_shown or isinstance(statement, ast.Pass)


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _only_reads(call: ast.Call) -> bool:
    prints_to_file = any(keyword.arg == "file" for keyword in call.keywords)
    return not prints_to_file and (_called(call) in _READING or only_shows(ast.Expr(call)))


def _writes(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("open"), [_, ast.Constant(str(mode)), *_]):
            return "w" in mode
    return bool(_WRITING.match(_called(node)))


def _fixed_file(node: ast.AST) -> str:
    match node:
        case ast.Call(args=[ast.Constant(str(name)), *_]) if _writes(node):
            return name if _FILE_NAME.fullmatch(name) else ""
    return ""


def _without_repeated_imports(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    imports: set[str] = set()
    for statement in body:
        if (text := ast.dump(statement)) not in imports:
            yield statement
        if isinstance(statement, ast.Import | ast.ImportFrom):
            imports.add(text)


def _spelled_out(nodes: Sequence[ast.AST], items: Sequence[str], index: int) -> str:
    """Give a word or a number of the child's item that stands in its code, as in `"out/march.csv"`.

    One that all the items have is in order, and so is a table with a word of each of them.
    """
    constants = (str(node.value) for node in nodes if isinstance(node, ast.Constant))
    in_code = set(_WORD.findall(" ".join(constants)))
    words = [set(_WORD.findall(item)) for item in items]
    common = set.intersection(*words)
    spelled = [in_code & each - common for each in words]
    return "" if all(spelled) else min(spelled[index], default="")
