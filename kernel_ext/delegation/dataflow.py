"""Which names a statement reads, binds and changes. It goes by the text alone."""

import ast
from collections.abc import Iterator, Sequence

_SCOPES = (ast.Lambda, ast.FunctionDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EVALUATED_FIRST = ("generators", "iter", "defaults", "value")


def reads(statement: ast.stmt) -> set[str]:
    """Give the names whose values come from before the statement."""
    return set(_reads(statement, set()))


def binds(statement: ast.stmt) -> set[str]:
    bound: set[str] = set()
    list(_reads(statement, bound))
    return bound


def _reads(node: ast.AST, bound: set[str]) -> Iterator[str]:
    """Walk in the order of evaluation, and add to `bound` on the way."""
    match node:
        case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)) if name not in bound:
            yield name
        case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
            bound.add(name)
        case ast.ClassDef(name):
            bound.add(name)
    inner = set(bound) if isinstance(node, _SCOPES) else bound
    first = [field for field in _EVALUATED_FIRST if field in node._fields]
    for field in dict.fromkeys([*first, *node._fields]):
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from _reads(child, inner)


def changes(statement: ast.stmt) -> set[str]:
    """Give the names of objects that may be changed in place: `a[0] = …`, `a.append(…)`."""
    changed: set[str] = set()
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(owner, ctx=use) | ast.Attribute(owner, ctx=use):
                changed |= set() if isinstance(use, ast.Load) else _root(owner)
            case ast.Expr(ast.Call(ast.Attribute(owner))):
                changed |= _root(owner)
            case ast.Expr(ast.Call(ast.Name(name), arguments)) if name != "print":
                changed = changed.union(*map(_root, arguments))
    return changed


def _root(node: ast.expr) -> set[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def derived_from(name: str, body: Sequence[ast.stmt]) -> set[str]:
    """Give the names whose last values may depend on the first value of `name`."""
    derived = {name}
    for statement in body:
        if derived & reads(statement):
            derived |= binds(statement) | changes(statement)
        elif not isinstance(statement, ast.If | ast.Try):
            derived -= binds(statement)
    return derived


def needed_by(body: Sequence[ast.stmt], last: str) -> set[str]:
    """Give the names that these statements, or a final look at `last`, take from before them."""
    needed = {last}
    for statement in reversed(body):
        needed = (needed - binds(statement)) | reads(statement)
    return needed
