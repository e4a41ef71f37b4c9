"""Turning a list, a column or a table into the texts that a model is sent."""

import hashlib
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from os import PathLike
from typing import Any, NamedTuple

import msgspec

from kernel_ext.kernel.steps.objects import library
from kernel_ext.settings.rows import Rows
from kernel_ext.values.errors import AgentError, explain
from kernel_ext.values.rows import Item
from kernel_ext.values.text import well_formed

ITEM_CHARACTERS = 1_000_000
# The host takes one part at a time, so these bound its memory and how long it is busy.
_PART_ITEMS = 1000
_PART_CHARACTERS = 500_000


class Sheet(NamedTuple):
    items: list[Item]  # each different one once
    rows: int
    index: Any  # a pandas index, the keys of a dict, or None

    @property
    def missing(self) -> int:
        return self.rows - sum(len(item.rows) for item in self.items)

    def parts(self) -> Iterator[list[Item]]:
        part: list[Item] = []
        size = 0
        for item in self.items:
            part.append(item)
            size += len(item.text) + len(item.rows)
            if len(part) == _PART_ITEMS or size >= _PART_CHARACTERS:
                yield part
                part, size = [], 0
        if part:
            yield part

    def digest(self, parts: Iterable[str]) -> str:
        """Give what is the same for the same rows and index in any kernel."""
        labels = None if self.index is None else list(map(str, self.index))
        return hashlib.sha256(repr((list(parts), self.rows, labels)).encode()).hexdigest()[:32]


def sheet_of(source: object, limits: Rows) -> Sheet:
    """Read no further than the limits allow."""
    items: dict[str, Item] = {}
    room, row = limits.max_characters, -1
    for row, value in enumerate(_values(source, limits)):
        if row == limits.max_rows:
            raise _too_many(limits)
        if (text := _text(value, row)) is None:
            continue
        if item := items.get(text):
            item.rows.append(row)
            continue
        if (room := room - len(text)) < 0:
            raise AgentError(
                f"The items have more than {limits.max_characters:,} characters together. "
                "Take a part of them, or raise `Rows.max_characters`.",
                "too_large",
            )
        items[text] = Item(text, [row])
    if row < 0 and isinstance(source, Iterator):
        raise AgentError("There are no items. An iterator can be read only once.")
    return Sheet(list(items.values()), row + 1, _index(source))


def _values(source: Any, limits: Rows) -> Iterator[object]:
    kind = type(source).__name__
    if isinstance(source, str | bytes | bytearray):
        raise AgentError(
            f"The items are one {kind}, which would make a request for each character. "
            "Give a list, such as `text.splitlines()`, or use `ask`."
        )
    if not isinstance(source, Iterable):
        hint = " Call `.collect()` on it first." if kind == "LazyFrame" else ""
        raise AgentError(f"The items must be a list, a column or a table, not a {kind}.{hint}")
    try:
        if isinstance(source, Sized) and len(source) > limits.max_rows:
            raise _too_many(limits)
        # Not `yield from`, which would close the user's generator when we stop reading.
        for value in _rows_of(source):  # noqa: UP028
            yield value
    except AgentError:
        raise
    except Exception as error:
        raise AgentError(f"Reading the items failed. {explain(error, 200)}") from None


def _rows_of(source: Any) -> Iterable[Any]:
    if _is_pandas(source, "DataFrame"):
        if len(set(names := list(map(str, source.columns)))) < len(names):
            raise AgentError("Two columns have the same name. Rename one, or leave it out.")
        if not names:
            return [None] * len(source)
        rows = source.itertuples(index=False, name=None)
        return (dict(zip(names, row, strict=True)) for row in rows)
    if library(source) == "polars" and hasattr(source, "iter_rows"):
        source = source.iter_rows(named=True)
    values: Iterable[Any] = source.values() if isinstance(source, Mapping) else source
    return values


def _index(source: Any) -> Any:
    if _is_pandas(source, "DataFrame") or _is_pandas(source, "Series"):
        return source.index
    return list(source) if isinstance(source, Mapping) else None


def _is_pandas(value: object, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), name, ()))


def _text(value: object, row: int) -> str | None:
    """A string is sent as it is, and anything else as JSON. None means that it is missing."""
    try:
        plain = _plain(value)
        if plain is None or (plain and isinstance(plain, dict) and _is_blank(plain)):
            return None
        text = plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise AgentError(
            f"Row {row:,} cannot be sent as text: {error}. Give strings, numbers, dates, or "
            "lists and records of those."
        ) from None
    if len(text) > ITEM_CHARACTERS:
        raise AgentError(
            f"Row {row:,} has {len(text):,} characters, and the limit is {ITEM_CHARACTERS:,}. "
            "Cut it, or split it into several rows.",
            "too_large",
        )
    return text


def _is_blank(record: dict[str, object]) -> bool:
    return all(field is None for field in record.values())


def _plain(value: Any) -> Any:
    """Give the value as JSON would hold it. Equal values give the same in any kernel."""
    if isinstance(value, str):
        return well_formed(str.__str__(value))
    if _is_missing(value):
        return None
    if type(value) in (bool, int, float):
        return str(value) if value in (math.inf, -math.inf) else value
    if isinstance(value, date | time | timedelta | Decimal | PathLike):
        return well_formed(str(value))
    if isinstance(value, Mapping) or _is_pandas(value, "Series"):
        return {well_formed(str(key)): _plain(each) for key, each in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    return _of_other_type(value)


def _of_other_type(value: Any) -> Any:
    home, kind = library(value), type(value).__name__
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("it holds bytes, which must be decoded first")
    if home == "numpy":
        return str(value) if value.dtype.kind in "mM" else _plain(value.tolist())
    if home in ("pandas", "polars"):
        return list(map(_plain, _rows_of(value))) if isinstance(value, Iterable) else str(value)
    if home == "pyarrow" and hasattr(value, "as_py"):
        return _plain(value.as_py())
    if hasattr(value, "model_dump"):  # pydantic
        return _plain(value.model_dump())

    def other(part: object) -> object:
        if part is value:
            raise TypeError(f"it holds a {kind}")
        return _plain(part)

    return _plain(msgspec.to_builtins(value, enc_hook=other))  # a dataclass, an enum, a UUID


def _is_missing(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    is_number = isinstance(value, float | Decimal) or type(value).__name__.endswith("64")
    return is_number and bool(value != value)  # NaN, or numpy's NaT


def _too_many(limits: Rows) -> AgentError:
    return AgentError(
        f"There are more than {limits.max_rows:,} rows, or they are endless. "
        "Take a part of them, or raise `Rows.max_rows`.",
        "too_large",
    )
