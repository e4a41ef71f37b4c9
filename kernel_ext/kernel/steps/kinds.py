"""Telling what an object is without running any of its code.

`isinstance`, `getattr`, and even hashing a class can all be overridden, and a proxy may answer
them with a query. So types are known by identity, and only among the modules already loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, Literal

Kind = Literal[
    "number", "text", "plain", "moment", "missing", "mapping", "collection",
    "frame", "series", "index", "array", "lazy", "function", "other",
]  # fmt: skip
TABLES = ("frame", "series", "index", "array")

_KNOWN: dict[str, dict[Kind, str]] = {
    "builtins": {
        "number": "bool int float complex",
        "text": "str bytes bytearray",
        "plain": "range",
        "mapping": "dict",
        "collection": "list tuple set frozenset",
    },
    "types": {"missing": "NoneType", "function": "FunctionType"},
    "collections": {"mapping": "Counter OrderedDict defaultdict", "collection": "deque"},
    "datetime": {"plain": "date timedelta", "moment": "datetime time"},
    "decimal": {"plain": "Decimal"},
    "pathlib": {"plain": "PosixPath WindowsPath"},
    "uuid": {"plain": "UUID"},
    "numpy": {
        "number": "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
        "float16 float32 float64 complex64 complex128",
        "text": "str_",
        "plain": "datetime64 timedelta64",
        "array": "ndarray",
    },
    "pandas": {
        "frame": "DataFrame",
        "series": "Series",
        "index": "Index RangeIndex DatetimeIndex CategoricalIndex MultiIndex",
        "moment": "Timestamp",
        "plain": "Timedelta Period Interval",
    },
    "pandas.api.typing": {"missing": "NAType NaTType"},
    "polars": {"frame": "DataFrame", "series": "Series", "lazy": "LazyFrame"},
}

_kinds: dict[int, Kind] = {}
_learnt: set[str] = set()


def kind_of(value: object) -> Kind:
    """Look an exact type up. Call `learn` first if a library may have been imported since."""
    return _kinds.get(id(type(value)), "other")


def learn() -> None:
    for module in _KNOWN.keys() - _learnt:
        members = attributes(sys.modules.get(module))
        for kind, names in _KNOWN[module].items():
            for name in members.keys() & names.split():
                _kinds[id(members[name])] = kind
                _learnt.add(module)


def type_name(value: object) -> str:
    return str(_of_class(type(value), "__name__"))


def library(value: object) -> str:
    """Give the top-level package that defines a value's type."""
    module = _of_class(type(value), "__module__")
    return module.partition(".")[0] if type(module) is str else ""


def attributes(value: object) -> Mapping[str, Any]:
    """Give an instance's `__dict__`, unless its class has put a property in the way."""
    for base in _of_class(type(value), "__mro__"):
        slot = _of_class(base, "__dict__").get("__dict__")
        if type(slot) is GetSetDescriptorType or type(slot) is MemberDescriptorType:
            found = slot.__get__(value)
            return found if type(found) is dict else {}
    return {}


def _of_class(cls: type, name: str) -> Any:
    return vars(type)[name].__get__(cls)
