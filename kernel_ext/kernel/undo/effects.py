"""What code looks as if it would do: change variables in place, or act outside the kernel.

This is a guess from names such as `pop` and `to_csv`, for the card. What is saved for an undo does
not depend on it.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from kernel_ext.kernel.steps.objects import kind_of, known_base, library
from kernel_ext.kernel.undo.source import shell_calls
from kernel_ext.values.text import headline

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_TABLE_CHANGERS = re.compile(
    "pop|insert|update|isetitem|append|extend|scatter|insert_column|replace_column|drop_in_place"
    "|__(set|del)(item|attr)__"
)
_CHANGERS = re.compile(
    f"{_TABLE_CHANGERS.pattern}|add|clear|discard|remove|reverse|rotate|sort|setdefault|subtract"
    r"|pop\w+|\w+_update|appendleft|extendleft|move_to_end|fill|put|partition|resize|setflags"
    r"|(partial_)?fit\w*|set_params"
)
# Any other method of an object that we do not know is taken to change it.
_READERS = re.compile(
    r"(get|is|has|to|as|predict|score|show|describe|summary|copy|keys|values|items|count|format)"
    r"(_\w+)?|(inverse_)?transform|decision_function"
)
_CHANGE_FIRST_ARGUMENT = re.compile(
    r"setattr|delattr|next|shuffle|heap(push|pop|ify|replace|pushpop)|insort\w*"
    r"|copyto|put|putmask|put_along_axis|place|fill_diagonal"
)
_GIVE_PARTS = re.compile(
    "values|items|get|setdefault|view|ravel|reshape|enumerate|zip|reversed|sorted|list|asarray"
)
_WRITERS = re.compile(
    r"to_(csv|json|html|latex|markdown|xml|excel|parquet|feather|pickle|hdf|stata|orc|sql|netcdf"
    r"|zarr|file)|(write|sink)_\w+|save(z|z_compressed|txt|fig)?|dump|tofile"
)
_OUTSIDE = re.compile(
    r"unlink|rmdir|rmtree|mkdir|makedirs|touch|chmod|chdir|copyfile|copytree|write|writelines"
    r"|execute(many|script)?|commit|urlopen|urlretrieve|send(all|mail)|Popen"
)
_OUTSIDE_IN_MODULES = re.compile(
    r"(requests|httpx|shutil|subprocess)\.\w+|os\.(remove|rename|replace|system|putenv)"
)
# With these, code can write to data that numpy or pandas holds to be read-only.
_BACK_DOORS = {"setflags", "writeable", "array", "_values", "_mgr", "_data", "_ndarray"}


class Effects(ast.NodeVisitor):
    """Follows the code in order, into the notebook's functions too, and tracks its aliases."""

    def __init__(self, namespace: dict[str, Any], variables: Mapping[str, Any]) -> None:
        self.changed: dict[str, None] = {}  # the variables, in order
        self.resized: set[str] = set()  # numpy refuses that while anything else holds the array
        self.outside: dict[str, None] = {}  # the calls, as they are written
        self.has_back_door = False
        self._namespace, self._variables = namespace, variables
        self._aliases: dict[str, set[str]] = {}  # the variables that a name may be, or be a part of
        self._defined: dict[str, _Function] = {}
        self._parsed: dict[FunctionType, _Function | None] = {}
        self._followed: set[tuple[_Function, frozenset[tuple[str, str]]]] = set()
        self._is_conditional = False
        self._raw: set[str] = set()  # the names that were given some object's `values`

    def read(self, tree: ast.Module) -> None:
        for method, texts in shell_calls(tree):
            if not method.endswith("magic"):
                self._add_outside(f"!{texts[0]}")
            elif texts[0] in ("pip", "conda", "writefile", "cd", "bash", "sh", "sql", "run"):
                self._add_outside(f"%{' '.join(texts[:2])}")
        with suppress(RecursionError):
            for statement in tree.body:
                self._is_conditional = not isinstance(statement, ast.Assign)
                self.visit(statement)

    def read_function(self, function: FunctionType) -> None:
        """Take in what a function does to global variables, whatever it is called with."""
        if tree := self._tree_of(function):
            with suppress(RecursionError):
                self._follow(tree, [], {})

    def visit(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self._defined[name] = node
                self._follow(node, [], {})
            case ast.Lambda():
                self._follow(node, [], {})
            case ast.Assign(targets, value):
                self.visit(value)
                if self._is_raw(value):
                    self._raw |= {each.id for each in targets if isinstance(each, ast.Name)}
                for target in targets:
                    self._assign(target, self._origins(value))
            case ast.For(target, value) | ast.comprehension(target, value):
                self._assign(target, self._origins(value, of_items=True))
                self.generic_visit(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                for part in (*node.generators, *ast.iter_child_nodes(node))[
                    : -len(node.generators)
                ]:
                    self.visit(part)
            case _:
                self._inspect(node)
                self.generic_visit(node)

    def _inspect(self, node: ast.AST) -> None:
        match node:
            case ast.Subscript(value, ctx=ast.Store() | ast.Del()):
                self.has_back_door |= self._is_raw(value)
                self._change(value)
            case ast.Attribute(value, name, context):
                self.has_back_door |= name in _BACK_DOORS and not self._is_module(value)
                if not isinstance(context, ast.Load):
                    self._change(value)
            case ast.AugAssign(ast.Name() as target):
                self._change(target)
            case ast.Call():
                self._call(node)

    def _assign(self, target: ast.expr, origins: set[str]) -> None:
        if isinstance(target, ast.Name):
            kept = self._origins(target) if self._is_conditional else set()
            self._aliases[target.id] = origins | kept
        elif isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._assign(part, origins)
        else:
            self.visit(target)

    def _call(self, call: ast.Call) -> None:
        function, given = call.func, {each.arg or "": each.value for each in call.keywords}
        name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
        is_method = isinstance(function, ast.Attribute) and not self._is_module(function.value)
        if _acts_outside(call, name):
            self._add_outside(ast.unparse(call))
        if "out" in given:
            self._change(given["out"])
        if not is_method:
            if _CHANGE_FIRST_ARGUMENT.fullmatch(name) and call.args:
                self._change(call.args[0])
            self._enter(function, call.args, given)
            return
        assert isinstance(function, ast.Attribute)
        flag = given.get("inplace") or given.get("in_place")
        if flag and not (isinstance(flag, ast.Constant) and not flag.value):
            self._change(function.value)
        for variable in sorted(self._origins(function.value, of_items=True)):
            if _may_change(self._variables[variable], name, isinstance(function.value, ast.Name)):
                self.changed[variable] = None
                self.resized |= {variable} if name == "resize" else set()
        if name == "shuffle" and call.args:
            self._change(call.args[0])
        elif name == "pipe" and call.args:
            self._enter(call.args[0], [function.value, *call.args[1:]], given)

    def _enter(
        self, function: ast.expr, arguments: list[ast.expr], named: dict[str, ast.expr]
    ) -> None:
        if isinstance(function, ast.Lambda):
            self._follow(function, arguments, named)
        elif isinstance(function, ast.Name) and function.id in self._defined:
            self._follow(self._defined[function.id], arguments, named)
        elif isinstance(function, ast.Name):
            value = self._variables.get(function.id)
            if type(value) is FunctionType and value.__globals__ is self._namespace:
                if tree := self._tree_of(value):
                    self._follow(tree, arguments, named)
                else:
                    self._change(ast.Tuple([*arguments, *named.values()]))

    def _follow(
        self, function: _Function, arguments: list[ast.expr], named: dict[str, ast.expr]
    ) -> None:
        positional = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        bound = dict(zip(positional, arguments, strict=False)) | named
        aliases: dict[str, set[str]] = {name: set() for name in _locals(function)}
        aliases |= {name: self._origins(value) for name, value in bound.items()}
        key = function, frozenset((name, each) for name in aliases for each in aliases[name])
        if key in self._followed:
            return
        self._followed.add(key)
        outer = self._aliases, self._is_conditional
        self._aliases = aliases
        for part in [function.body] if isinstance(function, ast.Lambda) else function.body:
            self._is_conditional = not isinstance(part, ast.Assign)
            self.visit(part)
        self._aliases, self._is_conditional = outer

    def _tree_of(self, function: FunctionType) -> _Function | None:
        if function not in self._parsed:
            self._parsed[function] = None
            with suppress(Exception):  # its source may be gone, or be only a part of a line
                tree = ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))
                found = (node for node in ast.walk(tree) if isinstance(node, _Function))
                self._parsed[function] = next(found)
        return self._parsed[function]

    def _change(self, target: ast.expr) -> None:
        self.changed |= dict.fromkeys(sorted(self._origins(target, of_items=True, is_target=True)))

    def _origins(
        self, node: ast.expr, *, of_items: bool = False, is_target: bool = False
    ) -> set[str]:
        """Give the variables of which this expression may be the whole or a part."""

        def of(parts: Iterable[ast.expr]) -> set[str]:
            found = (self._origins(part, of_items=of_items, is_target=is_target) for part in parts)
            return set().union(*found)

        match node:
            case ast.Name(name):
                return self._aliases.get(name, {name} if name in self._variables else set())
            case ast.Attribute(value) | ast.Subscript(value) | ast.Starred(value):
                # What is picked out of a table is a copy.
                return {n for n in of([value]) if is_target or not _is_table(self._variables[n])}
            case ast.Tuple(parts) | ast.List(parts) if of_items:
                return of(parts)
            case ast.Call(ast.Attribute(value, name), given) if _GIVE_PARTS.fullmatch(name):
                return of(given if self._is_module(value) else [value])
            case ast.Call(ast.Name(name), given) if _GIVE_PARTS.fullmatch(name):
                return of(given)
        return set()

    def _is_raw(self, node: ast.expr) -> bool:
        """pandas gives out a column's `values` writable, unless they are a numpy array."""
        if isinstance(node, ast.Name):
            return node.id in self._raw
        return isinstance(node, ast.Attribute) and node.attr == "values"

    def _is_module(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        if not isinstance(node, ast.Name):
            return False
        if node.id not in self._variables:  # the code may import it
            return node.id in ("np", "numpy", "pd", "pandas", "random", "heapq", "bisect")
        return issubclass(type(self._variables[node.id]), ModuleType)

    def _add_outside(self, call: str) -> None:
        self.outside[headline(call, 70)] = None


def _locals(function: _Function) -> set[str]:
    nodes = list(ast.walk(function))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return bound - {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def _is_table(value: object) -> bool:
    return known_base(value, ("frame", "series", "index")) is not None


def _may_change(value: object, method: str, is_called_on_it: bool) -> bool:
    if _is_table(value):
        return bool(_TABLE_CHANGERS.fullmatch(method))
    if kind_of(value) == "other" and is_called_on_it and library(value) != "builtins":
        return not _READERS.fullmatch(method)
    return bool(_CHANGERS.fullmatch(method))


def _acts_outside(call: ast.Call, name: str) -> bool:
    if name == "open":
        modes = [*call.args[isinstance(call.func, ast.Name) :], *(k.value for k in call.keywords)]
        texts = (str(each.value) for each in modes if isinstance(each, ast.Constant))
        return any(re.fullmatch(r"[bt]?([wax]|r[bt]?\+)[bt+]*", text) for text in texts)
    if _WRITERS.fullmatch(name):  # with no place to write to, most of these only give a text
        return bool(call.args) or any(
            re.search("path|buf|file", k.arg or "") for k in call.keywords
        )
    dotted = ast.unparse(call.func) if isinstance(call.func, ast.Attribute) else name
    if dotted.startswith(("sys.std", "open(")):
        return False
    return bool(_OUTSIDE.fullmatch(name) or _OUTSIDE_IN_MODULES.fullmatch(dotted))
