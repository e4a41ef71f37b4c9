"""The short text by which a child's prompt and the board show a `--map` item."""

import dataclasses
import reprlib
from typing import Any

_LONGEST = 500


def label_of(item: object) -> str:
    """Cut out the middle of a long one: items such as paths often differ only at the end."""
    try:
        text = _Brief().repr(item)
    except Exception:
        return f"<{type(item).__name__}>"
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[:half]}…{text[1 - half :]}"


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = _LONGEST
        self.maxdict = self.maxlist = self.maxtuple = 20
        self.maxlevel = 3

    def repr_instance(self, value: Any, level: int) -> str:
        """A record's own repr has no limit on depth, and one long field would hide the others."""
        if (names := _shown_fields(type(value))) is None:
            return super().repr_instance(value, level)
        if level <= 0:
            return f"{type(value).__name__}(...)"
        inner = _Brief()
        inner.maxstring = inner.maxother = max(_LONGEST // (len(names) + 1), 40)
        fields = [f"{name}={inner.repr1(getattr(value, name), level - 1)}" for name in names]
        return f"{type(value).__name__}({', '.join(fields)})"


def _shown_fields(kind: Any) -> list[str] | None:
    """Give None unless it is a named tuple or a dataclass whose repr Python has generated."""
    show = kind.__repr__
    if hasattr(kind, "_fields") and getattr(show, "__module__", None) == "collections":
        return list(kind._fields)
    if "__dataclass_fields__" in vars(kind) and hasattr(vars(kind).get("__repr__"), "__wrapped__"):
        return [field.name for field in dataclasses.fields(kind) if field.repr]
    return None
