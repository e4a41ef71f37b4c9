"""The values of text columns that have only a few, so that a model need not guess a spelling."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.frames import as_base
from kernel_ext.kernel.steps.objects import fitted, kind_of, known_base, library

# This runs before every prompt, so it reads little.
_MOST_FRAMES = 4
_MOST_COLUMNS = 60
_SAMPLE = 1000
_VALUES_READ_WHOLE = 150_000
_LONGEST_VALUE = 60


def categories(
    variables: Mapping[str, object], preview: Preview, most: int, room: int
) -> dict[str, str]:
    """Give a line for each frame that has columns of at most `most` different texts."""
    frames = ((name, value) for name, value in variables.items() if known_base(value, ("frame",)))
    reader, lines = _Reader(preview, most), {}
    for name, frame in islice(frames, _MOST_FRAMES if most else 0):
        with suppress(Exception):  # no variable, however broken, may stop a prompt
            if room > 0 and (parts := list(reader.columns(as_base(frame)))):
                lines[name] = f"Values in {name}: {fitted(parts, len(parts), room, '; ')}"
                room -= len(lines[name])
    return lines


class _Reader:
    """Owns the count of values that may still be read. Past it, columns are only sampled."""

    def __init__(self, preview: Preview, most: int) -> None:
        self._preview, self._most = preview, most
        self._left = _VALUES_READ_WHOLE

    def columns(self, frame: Any) -> Iterator[str]:
        is_pandas = library(frame) == "pandas"
        labelled = islice(zip(frame.columns, frame.dtypes, strict=True), _MOST_COLUMNS)
        for place, (label, dtype) in enumerate(labelled):
            if type(label) is str and _may_be_text(dtype):
                column = frame.iloc[:, place].iloc if is_pandas else frame.to_series(place)
                if listed := self._listed(column, len(frame), label):
                    yield f"{self._preview.cut(label, 80)}: {listed}"

    def _listed(self, column: Any, rows: int, label: str) -> str:
        stride = math.ceil(rows / _SAMPLE) | 1
        found = self._few(column[::stride].to_list())
        if found and stride > 1 and rows <= self._left:
            self._left -= rows
            found, stride = self._few(column[:].to_list()), 1
        shown = ", ".join(
            "and missing ones"
            if value is None
            else self._preview(value, _LONGEST_VALUE, name=label)
            for value in found
        )
        return f"{shown} (in a sample)" if found and stride > 1 else shown

    def _few(self, values: list[Any]) -> Sequence[str | None]:
        """Give the different texts if they are few, short and recur, and None for any missing."""
        texts = [value for value in values if type(value) is str]
        found = sorted(set(texts))
        if len(found) > min(self._most, len(texts) - 1) or max(map(len, found)) > _LONGEST_VALUE:
            return []
        if len(texts) == len(values):
            return found
        others = (value for value in values if type(value) is not str)
        return [*found, None] if all(map(_is_missing, others)) else []


def _is_missing(value: object) -> bool:
    return kind_of(value) == "missing" or (type(value) is float and math.isnan(value))


def _may_be_text(dtype: Any) -> bool:
    if library(dtype) == "polars":
        return str(dtype.base_type()) in ("String", "Categorical", "Enum")
    return library(dtype) in ("numpy", "pandas") and dtype.kind in "OU"
