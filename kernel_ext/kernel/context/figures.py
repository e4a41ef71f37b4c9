"""A column's missing count, range and commonest values: exact, or each marked as an estimate."""

import random
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from kernel_ext.kernel.context.measures import MOST_LISTED, Measures, Tally, is_slow, measure
from kernel_ext.kernel.context.preview import Preview
from kernel_ext.kernel.steps.objects import fitted

_SAMPLE = 100_000  # rows; a table of no more is always read whole
# How many values are read whole, in all of a table's columns of text or objects, and in the rest.
_MOST_SLOW_VALUES = 2_000_000
_MOST_QUICK_VALUES = 50_000_000
_COMMONEST = 5


class Figures:
    """Words the figures for the columns of one table, which share a bound on time."""

    def __init__(self, length: int, dtypes: Iterable[Any], preview: Preview) -> None:
        self._length, self._preview = length, preview
        slow = list(map(is_slow, dtypes)) if length > _SAMPLE else []
        self._samples_slow = length * slow.count(True) > _MOST_SLOW_VALUES
        self._samples_quick = length * slow.count(False) > _MOST_QUICK_VALUES

    @property
    def caveat(self) -> str:
        if not (self._samples_slow or self._samples_quick):
            return ""
        return (
            'Figures with "about", "at least" or "at most" are estimates for the whole, '
            f"from a sample of {_SAMPLE:,}. Use run_python for exact ones."
        )

    def of(self, column: Any, name: str) -> list[str]:
        is_sampled = self._samples_slow if is_slow(column.dtype) else self._samples_quick
        try:
            found = measure(column, self._sample if is_sampled else None)
        except Exception:  # one odd column, such as of integers too large to average
            return ["no figures"]
        return self._estimated(found, name) if is_sampled else self._exact(found, name)

    @cached_property
    def _sample(self) -> list[int]:
        """Random rows, since a fixed step can fall in with data that repeats."""
        return sorted(random.Random(0).sample(range(self._length), _SAMPLE))

    def _exact(self, found: Measures, name: str) -> list[str]:
        figures = [f"{found.missing:,} missing"] if found.missing else []
        if found.bounds:
            low, high = map(self._preview, found.bounds)
            mean = "" if found.mean is None else f", mean {found.mean:.6g}"
            figures.append(f"min {low}, max {high}{mean}")
        if tally := found.tally:
            figures.append(f"{tally.distinct:,} distinct{self._values(tally, name, False)}")
        return figures

    def _estimated(self, found: Measures, name: str) -> list[str]:
        missing = self._scaled(found.missing)
        figures = [f"{missing} missing" if found.missing else "none missing in the sample"]
        if found.bounds:
            low, high = map(self._preview, found.bounds)
            mean = "" if found.mean is None else f", mean about {found.mean:.4g}"
            figures.append(f"min at most {low}, max at least {high}{mean}")
        if tally := found.tally:
            distinct = self._distinct(tally, _SAMPLE - found.missing)
            figures.append(f"{distinct} distinct{self._values(tally, name, True)}")
        return figures

    def _values(self, tally: Tally, name: str, is_sampled: bool) -> str:
        """List all of a small set of values, or else the commonest."""
        is_small = tally.distinct <= MOST_LISTED
        if tally.singles == tally.distinct and (not is_small or self._length <= _COMMONEST):
            return ""  # none is commoner than another, or the first values show them all
        parts = (
            f"{self._preview(value, 60 if is_small else 40, name=name)} "
            + (f"× {self._scaled(times)}" if is_sampled else f"×{times:,}")
            for value, times in tally.commonest[: MOST_LISTED if is_small else _COMMONEST]
        )
        return f" ({', '.join(parts) if is_small else fitted(parts, tally.distinct, 200)})"

    def _scaled(self, in_sample: int) -> str:
        return _about(in_sample * self._length / _SAMPLE)

    def _distinct(self, tally: Tally, present: int) -> str:
        """The more values the sample holds just once, the more it has missed (a jackknife)."""
        unseen = (1 - _SAMPLE / self._length) * tally.singles / present
        return (
            _about(tally.distinct / (1 - unseen))
            if unseen > 0.01
            else f"at least {tally.distinct:,}"
        )


def _about(number: float) -> str:
    return f"about {float(f'{number:.3g}'):,.0f}"
