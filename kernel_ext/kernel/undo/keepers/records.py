"""Many small dicts, lists or tuples of plain values, such as rows from JSON, kept as one.

A node for each would take about ten times as long.
"""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from operator import is_
from typing import Any, NamedTuple

from kernel_ext.kernel.undo.keepers.base import Keeper, Words, is_equal

FEWEST = 50


class Batch:
    """Stands among a container's parts for those records, which are all of one type."""

    def __init__(self, records: list[Any]) -> None:
        self.records = records

    @property
    def has_keys(self) -> bool:
        return type(self.records[0]) is dict


class _Saved(NamedTuple):
    lengths: list[int]
    items: list[Any]  # of all records, one after another; of dicts, their keys
    values: list[Any]


class Records(Keeper):
    def parts(self, value: Batch) -> list[Any]:
        _, items, values = self.save(value)
        return items + values

    def size(self, value: Batch) -> int:
        return len(value.records) * sys.getsizeof(value.records[0])

    def save(self, value: Batch) -> _Saved:
        records = value.records
        values = list(chain.from_iterable(map(dict.values, records))) if value.has_keys else []
        return _Saved(list(map(len, records)), list(chain.from_iterable(records)), values)

    def is_same(self, value: Batch, saved: _Saved) -> bool:
        now = self.save(value)
        references = (chain(each.items, each.values) for each in (now, saved))
        return now.lengths == saved.lengths and all(map(is_, *references))

    def restore(self, value: Batch, saved: _Saved) -> None:
        for record, (items, values) in zip(value.records, _split(saved), strict=True):
            record.clear()
            if value.has_keys:
                record.update(zip(items, values, strict=True))
            else:
                record.extend(items)

    def held(self, value: Batch, saved: _Saved) -> int:
        return 8 * sum(map(len, (value.records, *saved)))

    def describe(self, value: Batch, saved: _Saved, words: Words) -> list[str]:
        old, new = ((a + b for a, b in _split(each)) for each in (saved, self.save(value)))
        pairs = zip(old, new, strict=True)
        changed = sum(len(a) != len(b) or not all(map(is_equal, a, b)) for a, b in pairs)
        return [f"{changed:,} of {len(value.records):,} items changed"] * bool(changed)


def _split(saved: _Saved) -> Iterator[tuple[list[Any], list[Any]]]:
    items, values = iter(saved.items), iter(saved.values)
    for length in saved.lengths:
        yield list(islice(items, length)), list(islice(values, length))
