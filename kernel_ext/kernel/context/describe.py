"""A variable in words: one line for a listing, or a fuller view for `inspect` and `@name`."""

from collections.abc import Mapping
from typing import Any

from kernel_ext.kernel.context import tables
from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.frames import as_base, dask_meta
from kernel_ext.kernel.steps.objects import attributes, fitted, kind_of, learn, library, type_name
from kernel_ext.redaction import Mask
from kernel_ext.system import databases
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.text import count, headline

_LONGEST_LISTED_TEXT = 80


def inspect_name(namespace: Mapping[str, object], name: str, room: int = 6000) -> str:
    """Describe a variable in about `room` characters. None of its own code runs."""
    name = name.strip()
    if not name.isidentifier():
        raise AgentError(
            f"`{headline(name)}` is not a bare variable name, such as `df`. "
            "Use run_python for an expression."
        )
    if name not in namespace:
        names = [known for known in list(namespace) if type(known) is str and known[:1] != "_"]
        raise AgentError(f"There is no variable `{headline(name)}`.{suggestion(name, names)}")
    learn()
    value, preview = namespace[name], Preview(Mask.of_kernel(namespace))
    try:
        body = _body(name, as_base(value), preview, room)
    except Exception as error:  # a half-built object, or one that another thread is changing
        body = f"It could not be read: {type_name(error)}."
    return f"{summary(name, value, preview, room // 4)}\n{body}".rstrip()


def summary(name: str, value: Any, preview: Preview, room: int) -> str:
    """Give the name, the type and the shape on one line."""
    try:
        plain = as_base(value)
        base = "" if plain is value else f" (a {library(plain)} {type_name(plain)})"
        shape = base + _shape(name, plain, preview, room)
    except Exception:  # no variable, however broken, may stop a prompt
        shape = ""
    origin = library(value)
    kind = (
        type_name(value) if origin in ("builtins", "__main__") else f"{origin} {type_name(value)}"
    )
    return f"{name}: {kind}{shape}"


def glance(name: str, value: object) -> str:
    """Give a short `repr` of what was just assigned to a name."""
    learn()
    return Preview(Mask.of_kernel())(value, 2000, name=name)


def _shape(name: str, value: Any, preview: Preview, room: int) -> str:
    match kind_of(value):
        case "frame" | "series" | "index" | "array":
            return f", {tables.outline(value, preview, room)}"
        case "text" if len(value) > _LONGEST_LISTED_TEXT:
            return f", length {len(value):,}"
        case "number" | "text" | "plain" | "moment":
            return f" = {preview(value, _LONGEST_LISTED_TEXT, name=name)}"
        case "mapping" | "collection":
            return f", {count(len(value), 'item')}"
        case "function":
            code = value.__code__
            return f"({', '.join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])})"
        case "lazy":
            return ", not computed yet"
        case "other" if kind_of(meta := dask_meta(value)) in ("frame", "series"):
            return f", not computed yet, {tables.layout(meta, preview, room)}"
    return ""


def _body(name: str, value: Any, preview: Preview, room: int) -> str:
    match kind_of(value):
        case "frame" | "series" | "index" | "array":
            return tables.details(value, preview, room * 3 // 4)
        case "text" if len(value) > _LONGEST_LISTED_TEXT:
            return preview(value, room // 2, name=name)
        case "mapping" | "collection":
            return preview(value, room // 2, name=name)
        case "function" if type(value.__doc__) is str:
            return preview.cut(value.__doc__, room // 2)
        case "lazy":
            from kernel_ext.kernel.context import lazy

            return lazy.columns(name, value, preview, room * 3 // 4)
        case "database":
            return preview.cut(_schema(value, room * 3 // 4), room)
        case "other" if kind_of(meta := dask_meta(value)) in ("frame", "series"):
            whole = tables.layout(meta, preview, room * 3 // 4)
            return "" if whole == tables.layout(meta, preview, room // 4) else whole
        case "other" if library(value) == "plotly":
            from kernel_ext.kernel.context.charts import plotly_figure

            return plotly_figure(value, preview, room) or _fields(value, preview, room // 2)
        case "other":
            return _fields(value, preview, room // 2)
    return ""


def _schema(connection: Any, room: int) -> str:
    from kernel_ext.system import sqlite_schema  # it imports sqlite3, as the user has by now

    return sqlite_schema.of_connection(connection, room, databases.schema)


def _fields(value: object, preview: Preview, room: int) -> str:
    members = list(attributes(value).items())
    public = [(name, item) for name, item in members if type(name) is str and name[:1] != "_"]
    lines = (f".{name} = {preview(item, 200, name=name)}" for name, item in public)
    listing = fitted(lines, len(public), room, "\n")
    return f"{listing}\nTo see more of it, use run_python.".lstrip()
