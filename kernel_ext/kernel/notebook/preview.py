"""A bounded `repr` that runs no code of the objects that it shows."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from kernel_ext.kernel.notebook.kinds import kind_of, library, type_name
from kernel_ext.redaction import LONGEST_SECRET, Mask, is_secret, marker

_DEEPEST = 4
_BRACKETS = {"list": "[]", "tuple": "()", "set": "{}", "frozenset": "{}"}


class Preview:
    def __init__(self, mask: Mask) -> None:
        self._mask = mask

    def __call__(self, value: Any, room: int = 60, *, name: str = "", depth: int = 0) -> str:
        """Show a value in about `room` characters, unless its name is that of a secret."""
        kind = kind_of(value)
        if name and _withheld(name, value):
            return marker(name)
        match kind:
            case "number" if type(value) is int and value.bit_length() > 256:
                return f"<int of {value.bit_length():,} bits>"
            case "number" | "plain" | "missing":
                return self.cut(str(value), room)
            case "moment":  # a time zone may be anybody's class
                return str(value.replace(tzinfo=None)) + (
                    " (local)" if value.tzinfo is not None else ""
                )
            case "text":
                return self._quoted(value, room)
            case "mapping" | "collection" if depth < _DEEPEST:
                return self._container(value, room, name, depth + 1)
            case "frame" | "series" | "index" | "array":
                return f"<{library(value)} {type_name(value)} of shape {value.shape}>"
        return f"<{type_name(value)}>"

    def cut(self, text: str, room: int) -> str:
        safe = self._mask.source(text[: room + LONGEST_SECRET])
        return (
            safe if len(safe) <= room and len(text) <= room + LONGEST_SECRET else safe[:room] + "…"
        )

    def _quoted(self, value: Any, room: int) -> str:
        if isinstance(value, str):
            return repr(self.cut(value, room))
        start = value[: room + LONGEST_SECRET + 1].decode("latin-1")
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


def _withheld(name: str, value: Any) -> bool:
    if kind_of(value) != "text":
        return False
    start = value[:200]
    return is_secret(name, start if isinstance(start, str) else start.decode("latin-1"))
