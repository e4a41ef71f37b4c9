"""Telling what an object is, and showing a short form of it, without running any of its code.

`isinstance`, `getattr`, and even hashing a class can all be overridden, and a proxy may answer
them with a query. So types are known by identity, and only among the modules already loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, Literal

Kind = Literal[
    "number", "text", "plain", "moment", "missing", "mapping", "collection",
    "frame", "series", "index", "array", "lazy", "database", "function", "other",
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
    "sqlite3": {"database": "Connection"},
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
_DEEPEST = 4
_BRACKETS = {"list": "[]", "tuple": "()", "set": "{}", "frozenset": "{}"}


def kind_of(value: object) -> Kind:
    """Look an exact type up. Call `learn` first if a library may have been imported since."""
    return _kinds.get(id(type(value)), "other")


def known_base(value: object, kinds: tuple[Kind, ...]) -> type | None:
    """Give the nearest class of one of these kinds that a value's type is, or derives from."""
    bases = _of_class(type(value), "__mro__")
    return next((base for base in bases if _kinds.get(id(base)) in kinds), None)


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


class Preview:
    """A bounded `repr`. A subclass that hides secrets overrides `__call__`, `cut` and `margin`."""

    margin = 0  # how many characters beyond `room` the method `cut` needs to see

    def __call__(self, value: Any, room: int = 60, *, name: str = "", depth: int = 0) -> str:
        """Show a value in about `room` characters."""
        kind = kind_of(value)
        if type(value) is int and value.bit_length() > 256:
            return f"<int of {value.bit_length():,} bits>"
        if kind in ("number", "plain", "missing"):
            return self.cut(str(value), room)
        if kind == "moment":  # formatting the time zone could run a user-defined class's code
            return str(value.replace(tzinfo=None)) + ("" if value.tzinfo is None else " (local)")
        if kind == "text":
            return self._quoted(value, room)
        if kind in ("mapping", "collection") and depth < _DEEPEST:
            return self._container(value, room, name, depth + 1)
        if kind in TABLES:
            return f"<{library(value)} {type_name(value)} of shape {value.shape}>"
        return f"<{type_name(value)}>"

    def cut(self, text: str, room: int) -> str:
        return text if len(text) <= room else text[:room] + "…"

    def _quoted(self, value: Any, room: int) -> str:
        if isinstance(value, str):
            return repr(self.cut(value, room))
        start = value[: room + self.margin + 1].decode("latin-1")
        return "b" + ascii(self.cut(start, room))

    def _container(self, value: Any, room: int, name: str, depth: int) -> str:
        share = max(room // max(1, min(len(value), 4)), 24)
        if kind_of(value) == "mapping":
            brackets, parts = "{}", self._pairs(value, share, name, depth)
        else:
            brackets = _BRACKETS.get(type_name(value), "[]")
            parts = (self(item, share, name=name, depth=depth) for item in value)
        return brackets[0] + fitted(parts, len(value), room) + brackets[1]

    def _pairs(self, mapping: Any, room: int, outer: str, depth: int) -> Iterator[str]:
        for key, item in dict.items(mapping):  # an OrderedDict's own `items` hashes its keys
            name = f"{outer}_{key[:80]}" if type(key) is str else outer
            yield f"{self(key, depth=depth)}: {self(item, room, name=name, depth=depth)}"


def fitted(parts: Iterable[str], total: int, room: int, separator: str = ", ") -> str:
    """Join as many of `total` parts as fit, at least one, and say how many more there are."""
    kept: list[str] = []
    for part in islice(parts, total):
        room -= len(part) + len(separator)
        if room < 0 and kept:
            break
        kept.append(part)
    if len(kept) < total:
        kept.append(f"… {total - len(kept):,} more")
    return separator.join(kept)
