"""A bounded `repr` that runs no code of the objects that it shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from kernel_ext.kernel.steps.kinds import TABLES, kind_of, library, type_name

_DEEPEST = 4
_BRACKETS = {"list": "[]", "tuple": "()", "set": "{}", "frozenset": "{}"}


class Preview:
    """It knows of no secrets. A subclass that does overrides `__call__`, `cut` and `margin`."""

    margin = 0  # how far past its room `cut` reads

    def __call__(self, value: Any, room: int = 60, *, name: str = "", depth: int = 0) -> str:
        """Show a value in about `room` characters."""
        kind = kind_of(value)
        if type(value) is int and value.bit_length() > 256:
            return f"<int of {value.bit_length():,} bits>"
        if kind in ("number", "plain", "missing"):
            return self.cut(str(value), room)
        if kind == "moment":  # a time zone may be anybody's class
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
