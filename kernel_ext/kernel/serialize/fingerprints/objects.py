"""Describing any value, by what its pickle would carry unless a better way is known."""

import dataclasses
from collections import OrderedDict
from collections.abc import Collection
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any, TypeVar

import cloudpickle

from kernel_ext.kernel.serialize.fingerprints import definitions, tables
from kernel_ext.kernel.serialize.fingerprints.shape import Shape, of_bytes, of_mapping, of_pairs

# The objects of these packages pickle their value and nothing else.
_PLAIN_PACKAGES = frozenset({
    "_collections", "abc", "array", "builtins", "collections", "dataclasses", "datetime", "decimal",
    "enum", "fractions", "functools", "ipaddress", "operator", "pathlib", "pytz", "re", "types",
    "typing", "zoneinfo",
})  # fmt: skip
_PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
_SETS: tuple[type, ...] = (set, frozenset, type({}.keys()))

# Protocol 5 would hand out buffers, which cannot be reduced any further.
_PROTOCOL = 4


def describe(value: Any) -> Shape:
    kind = type(value)
    if isinstance(value, Shape):
        return value
    if kind is tuple or kind is list:
        return Shape(kind.__name__, value, mutable=kind is list)
    if kind is dict:
        return of_mapping(value, mutable=True)
    if kind in _SETS:
        return Shape(kind.__name__, value, ordered=False, mutable=kind is set)
    if kind is str:
        return of_bytes("str", value.encode(errors="surrogatepass"))
    if kind is bytes:
        return of_bytes("bytes", value)
    if kind is CodeType:
        return definitions.of_code(value)
    if kind is FunctionType:
        return definitions.of_function(value)
    if issubclass(kind, type):
        return definitions.of_class(value)
    if kind is TypeVar:
        return definitions.of_type_variable(value)
    if issubclass(kind, Enum):
        return Shape("member", [kind, value.name, value.value])
    if issubclass(kind, PurePath) and _package(kind) == "pathlib":
        return Shape("path", [kind, str(value)])
    return tables.describe(value) or _of_pickle(value)


def _of_pickle(value: Any) -> Shape:
    kind: Any = type(value)
    reducer = cloudpickle.Pickler.dispatch_table.get(kind)
    reduced = reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL)
    if isinstance(reduced, str):
        return Shape("global", [kind, getattr(value, "__module__", None), reduced])
    make, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(value, set | frozenset) and arguments == (list(value),):
        arguments = frozenset(value)
    # pandas pickles what it has cached, so merely looking at an object would change it.
    caches = ["_cache"] if _package(kind) == "pandas" else []
    parts = [make, arguments, _of_state(state, caches)]
    if items is not None:
        parts.append(Shape("items", list(items)))
    if pairs is not None:
        unordered = isinstance(value, dict) and not isinstance(value, OrderedDict)
        parts.append(of_mapping(dict(pairs)) if unordered else of_pairs(pairs))
    plain = _is_plain(value)
    frozen = plain and kind.__hash__ is not None and kind.__hash__ is not object.__hash__
    return Shape("object", parts, mutable=not frozen, exact=plain)


def _of_state(state: object, caches: Collection[str]) -> object:
    """An object's attributes come as a dict, which is a part of it and has no identity."""
    if type(state) is dict:
        return of_mapping({name: part for name, part in state.items() if name not in caches})
    if type(state) is tuple and len(state) == 2 and type(state[1]) is dict:  # It has slots.
        return tuple(_of_state(part, caches) for part in state)
    return state


def _is_plain(value: object) -> bool:
    """Whether it pickles only its value. Other objects may also keep an id, a clock or a cache."""
    return _package(type(value)) in _PLAIN_PACKAGES or _is_record(value) or tables.is_scalar(value)


def _is_record(value: object) -> bool:
    """Tell a named tuple or a dataclass that pickles nothing but the fields it was given."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        fields = ()
    else:
        return False
    return (
        all(map(_is_given, fields))
        and {field.name for field in fields}.issuperset(getattr(value, "__dict__", ()))
        and all(_package(getattr(kind, hook)) in _PLAIN_PACKAGES for hook in _PICKLING_HOOKS)
    )


def _is_given(field: dataclasses.Field[object]) -> bool:
    """A field that fills itself, as with `default_factory=time.time`, may differ every time."""
    factory = field.default_factory
    return field.init and field.compare and (isinstance(factory, type) or not callable(factory))


def _package(definition: object) -> str:
    return str(getattr(definition, "__module__", "builtins")).partition(".")[0]
