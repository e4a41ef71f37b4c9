"""`@kernel_ext.tool`: the user's own functions, as tools that run in their kernel."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, TypeVar, get_type_hints, overload

import msgspec

from kernel_ext.kernel.serialize.pickling import drop_msgspec_caches
from kernel_ext.values.base import Json
from kernel_ext.values.environment import UserTool
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import ToolSpec
from kernel_ext.values.tools import BUILT_IN, CELL_TOOLS

F = TypeVar("F", bound=Callable[..., Any])

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# Where the parameters begin in a Google, NumPy or Sphinx docstring.
_PARAMETERS = re.compile(r"^(?:(?:Args|Arguments|Parameters)(?::|\n-+) *$|(?=:param ))", re.M)


class _Declared(msgspec.Struct, frozen=True):
    tool: UserTool
    function: Callable[..., object]
    shape: type[msgspec.Struct]


_declared: dict[str, _Declared] = {}


@overload
def tool(function: F, /, *, consent: bool = True) -> F: ...
@overload
def tool(*, consent: bool = True) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, consent: bool = True) -> F | Callable[[F], F]:
    """Offer a typed function, sync or async, to the agent. The function itself is unchanged.

    The model sees its name, its parameters and its docstring. Each call needs a card, unless
    `consent` is False. Defining a tool again replaces it.
    """

    def declare(function: F) -> F:
        name = _name(function)
        fields = _fields(function)
        shape = msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)
        spec = _spec(name, function, shape)
        _declared[name] = _Declared(UserTool(spec, bool(consent)), function, shape)
        return function

    return declare if function is None else declare(function)


def declared() -> tuple[UserTool, ...]:
    return tuple(entry.tool for entry in _declared.values())


def function_of(name: str) -> Callable[..., object] | None:
    return _declared[name].function if name in _declared else None


def bind(name: str, arguments: Json) -> Callable[[], object]:
    """Check and convert a call's arguments, and give the call, ready to be made."""
    if name not in _declared:
        raise AgentError(f"The tool {name} is not defined in this kernel any more.")
    entry = _declared[name]
    try:
        converted = msgspec.convert(arguments, entry.shape, strict=False, dec_hook=_path)
    except msgspec.ValidationError as error:
        raise AgentError(f"Wrong arguments: {error}. Correct them and call again.") from None
    finally:
        drop_msgspec_caches(entry.shape)
    call = inspect.signature(entry.function).bind_partial()
    call.arguments.update({key: getattr(converted, key) for key in arguments})
    call.apply_defaults()
    return partial(entry.function, *call.args, **call.kwargs)


def _name(function: Callable[..., object]) -> str:
    name = getattr(function, "__name__", "")
    if not callable(function) or inspect.isclass(function) or not _NAME.fullmatch(name):
        raise AgentError(
            "@tool goes on a `def` whose name is up to 64 ASCII letters, digits and underscores."
        )
    if name in BUILT_IN and BUILT_IN[name] not in CELL_TOOLS:
        raise AgentError(f"`{name}` is a built-in tool. Give your function another name.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise AgentError(f"`{name}` yields. A tool has to return its result.")
    return name


def _fields(function: Callable[..., object]) -> list[Any]:
    fields: list[Any] = []
    for parameter in inspect.signature(function).parameters.values():
        field = (parameter.name, _type(function, parameter))
        # Left unset, an argument takes the function's own default, which need not be JSON.
        fields.append(field if parameter.default is parameter.empty else (*field, msgspec.UNSET))
    return fields


def _type(function: Callable[..., object], parameter: inspect.Parameter) -> Any:
    where = f"`{parameter.name}` of `{function.__name__}`"
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise AgentError(f"{where} takes any number of arguments. Name each one, or take a list.")
    if parameter.annotation is parameter.empty:
        raise AgentError(f"{where} needs a type, such as `{parameter.name}: str`.")
    # Resolve one hint at a time, so that a return type which cannot be resolved does not matter.
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        hint = get_type_hints(holder, namespace, include_extras=True)["it"]
        msgspec.json.schema(hint, schema_hook=_path_schema)
    except (NameError, AttributeError, SyntaxError) as error:
        raise AgentError(f"The type of {where} cannot be resolved: {error}.") from None
    except TypeError:
        raise AgentError(
            f"A model cannot write {where}: {inspect.formatannotation(parameter.annotation)} has "
            "no clear JSON form. Take str, int, float, bool, date, Literal, list, dict or a "
            "dataclass, and reach data frames as globals."
        ) from None
    return hint


def _spec(name: str, function: Callable[..., object], shape: type[msgspec.Struct]) -> ToolSpec:
    import docstring_parser

    docstring = inspect.getdoc(function) or ""
    meanings = {
        each.arg_name: each.description for each in docstring_parser.parse(docstring).params
    }
    description = _PARAMETERS.split(docstring)[0] if meanings else docstring
    schema = msgspec.json.schema(shape, schema_hook=_path_schema)
    drop_msgspec_caches(shape)
    try:
        schema = _inlined({"$ref": schema["$ref"]}, schema["$defs"])
    except RecursionError:
        raise AgentError(f"`{name}` takes a type that contains itself. Take a flat one.") from None
    for parameter in inspect.signature(function).parameters.values():
        entry = schema["properties"][parameter.name]
        if meaning := meanings.get(parameter.name):
            entry.setdefault("description", " ".join(meaning.split()))
        if type(parameter.default) in (str, int, float, bool):
            entry["default"] = parameter.default
    parameters = {key: schema.get(key, []) for key in ("type", "properties", "required")}
    return ToolSpec(name, description.strip() or name.replace("_", " "), parameters)


def _path_schema(kind: type) -> Json:
    """Paths are the one everyday type that msgspec leaves to its caller."""
    if not issubclass(kind, PurePath):
        raise NotImplementedError
    return {"type": "string"}


def _path(kind: type, text: Any) -> Any:
    return kind(text) if issubclass(kind, PurePath) else text


def _inlined(schema: Any, definitions: Json) -> Any:
    """Replace each `$ref`, which several vendors and small models do not follow."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    target = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    merged = target | schema
    choices = merged.get("enum")
    if isinstance(choices, list) and all(isinstance(choice, str) for choice in choices):
        merged["type"] = "string"  # some vendors refuse a property that has no type
    return {key: _inlined(value, definitions) for key, value in merged.items() if key != "$ref"}
