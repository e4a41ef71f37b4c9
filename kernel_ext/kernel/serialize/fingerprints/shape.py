"""The form in which every kind of value is described, so that one walk can hash them all."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

_LONGEST_LITERAL = 100

# `hex` has no limit on an integer's digits, and `float.hex` writes every NaN alike.
_WRITERS: dict[type, Callable[[Any], str]] = {
    int: hex,
    float: float.hex,
    complex: repr,
    bool: repr,
    type(None): repr,
}


@dataclass(slots=True)
class Shape:
    """One level of a value. Each part is another value, or a shape made to stand for one."""

    kind: str
    parts: Collection[object]
    ordered: bool = True
    mutable: bool = False  # If so, holding it twice differs from holding it and a copy.
    exact: bool = True  # If not, its parts may vary while the value stays the same.


def literal(value: Any) -> str | None:
    """Write out a value that is small and has no parts. Give None for any other."""
    kind = type(value)
    if kind is str or kind is bytes:
        return repr(value) if len(value) <= _LONGEST_LITERAL else None
    return _WRITERS[kind](value) if kind in _WRITERS else None


def of_bytes(kind: str, data: Any) -> Shape:
    """Hash a buffer at once, so that a temporary copy does not live as long as the walk."""
    return Shape(kind, [hashlib.sha256(data).digest()])


def of_mapping(mapping: Mapping[Any, object], *, mutable: bool = False) -> Shape:
    """Leave out the order of the keys, as `==` does: it is often that of some set."""
    if all(type(key) is str for key in mapping):
        return Shape("names", [*chain.from_iterable(sorted(mapping.items()))], mutable=mutable)
    return Shape("pairs", list(mapping.items()), ordered=False, mutable=mutable)


def of_pairs(pairs: Iterable[tuple[object, object]]) -> Shape:
    """Describe a mapping whose order is a part of its meaning."""
    return Shape("ordered pairs", [*chain.from_iterable(pairs)])
