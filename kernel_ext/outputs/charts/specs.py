"""What the readers of figures share: JSON that may have been cut, and values in brief."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from kernel_ext.values.text import count, headline

MOST_PARTS = 20  # traces or layers that are described
_MOST_LISTED = 12
_MOST_SCANNED = 1_000_000
_KEY = re.compile(r'\s*"(\w+|\$schema)"\s*:\s*')
_COMMA = re.compile(r"\s*,?\s*")


def decode(text: str, start: int = 0, depth: int = 0) -> tuple[Any, int | None]:
    """Give the JSON value at `start` and where it ends, which is None if the text is cut there.

    A page cuts the middle out of a long output. What comes before the cut is kept, to `depth`
    levels. Anything deeper is kept whole or not at all, so no array seems shorter than it is.
    """
    try:
        return json.JSONDecoder().raw_decode(text, start)
    except ValueError:
        if not depth or text[start : start + 1] not in ("{", "["):
            return None, None
    is_object = text[start] == "{"
    members: dict[Any, Any] = {}
    at: int | None = start + 1
    while at is not None:
        at = _end(_COMMA, text, at)
        key = _KEY.match(text, at)
        if is_object and not key:
            break
        value, at = decode(text, key.end() if key else at, depth - 1)
        if value is not None:
            members[key[1] if key else len(members)] = value
    return members if is_object else list(members.values()), None


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def title(given: Any) -> str:
    """Both libraries take a title as text, or as an object that has text. Vega takes lines too."""
    text = given.get("text") if isinstance(given, dict) else given
    text = " ".join(map(str, text)) if isinstance(text, list) else text
    return f'"{headline(text, 200)}"' if isinstance(text, str) and text else ""


def in_brief(values: Sequence[Any]) -> str:
    """Give a few values in full, and of more their number, their range and the first."""
    if len(values) <= _MOST_LISTED:
        return _listed(values)
    facts = [count(len(values), "value")]
    if len(values) <= _MOST_SCANNED:
        present = [value for value in values if value is not None and value == value]
        kinds = set(map(type, present))
        if len(present) < len(values):
            facts.append(f"{len(values) - len(present):,} missing")
        if kinds == {str} and len(distinct := list(dict.fromkeys(present))) <= _MOST_LISTED:
            return ", ".join([*facts, f"each one of {_listed(distinct)}"])
        is_dates = kinds == {str} and re.match(r"\d{4}-\d\d", present[0])
        if present and (kinds <= {int, float} or is_dates):
            facts.append(f"from {_value(min(present))} to {_value(max(present))}")
    return ", ".join([*facts, f"first {_listed(values[:3])}"])


def _listed(values: Sequence[Any]) -> str:
    return f"[{', '.join(map(_value, values))}]"


def _value(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    if isinstance(value, str):
        return repr(headline(value, 40))
    return "null" if value is None else headline(str(value), 40)
