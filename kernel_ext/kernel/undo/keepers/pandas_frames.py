"""pandas frames and series. This is imported only once one has been met.

A frame is saved as a shallow copy of its private block manager, and restored by being given that.
With copy-on-write, pandas itself then copies a column before it writes there. Without it, as in
pandas 2, the blocks' arrays are parts of the frame, and are copied and restored like any array.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernel_ext.kernel.steps.objects import attributes
from kernel_ext.kernel.undo.keepers import tables
from kernel_ext.kernel.undo.keepers.arrays import count_changes, objects_in
from kernel_ext.kernel.undo.keepers.base import Keeper, Words
from kernel_ext.kernel.undo.keepers.containers import References
from kernel_ext.kernel.undo.keepers.objects import Attributes

pd: Any = sys.modules["pandas"]

_MOST_ALIGNED_CELLS = 20_000_000  # past this, a frame whose rows changed has no values compared
_INTERNALS = {"_mgr", "_flags", "_item_cache", "_cacher", "_is_copy"}


class _Saved(NamedTuple):
    manager: Any  # its axes are views, which keep the names that they had
    axes: tuple[Any, ...]
    arrays: tuple[Any, ...]  # of its blocks
    traits: list[dict[str, object]]  # of its axes, which can be changed in place


def frame_keepers(kind: type, distrusts_flags: bool) -> tuple[Keeper, ...]:
    has_option = pd.__version__.startswith(("1.", "2."))
    copies_on_write = not has_option or getattr(pd.options.mode, "copy_on_write", None) is True
    ignored = _INTERNALS | _accessors(kind)
    return Frame(copies_on_write and not distrusts_flags), _Metadata(ignored=ignored)


class Frame(Keeper):
    follows_parts = True

    def __init__(self, copies_on_write: bool) -> None:
        self._copies_on_write = copies_on_write

    def parts(self, value: Any) -> Sequence[Any]:
        manager = _manager(value)
        if not self._copies_on_write:
            # A column that was taken from a frame writes each change back to that frame.
            _, frame = attributes(value).get("_cacher", (None, lambda: None))
            return [*manager.axes, *_arrays(manager), frame()]
        return [*manager.axes, *(item for array in _arrays(manager) for item in objects_in(array))]

    def size(self, value: Any) -> int:
        return sum(array.nbytes for array in _arrays(_manager(value))) * self._copies_on_write

    def save(self, value: Any) -> _Saved:
        manager = _manager(value)
        copy = manager.copy(deep=False)
        copy.axes = [axis.view() for axis in manager.axes]
        return _Saved(copy, tuple(manager.axes), _arrays(manager), _traits(manager))

    def is_same(self, value: Any, saved: _Saved) -> bool:
        """Whether it is still made of the same arrays. No data is read."""
        old, new = saved.manager, _manager(value)
        return _has_same_axes(old, new) and _has_same_blocks(old, new)

    def matches(self, value: Any, mark: _Saved) -> bool:
        """pandas may move a frame's values into other arrays when it is merely read."""
        old, new = mark.manager, _manager(value)
        return self.is_same(value, mark) or (
            _has_same_axes(old, new)
            and all(tables.has_same_type(a, b) and not _count(a, b) for a, b in _columns(old, new))
        )

    def restore(self, value: Any, saved: _Saved) -> None:
        fields: Any = attributes(value)
        fields["_mgr"] = saved.manager.copy(deep=False)
        fields["_mgr"].axes = list(saved.axes)
        fields.get("_item_cache", {}).clear()
        for name in _accessors(type(value)):
            fields.pop(name, None)

    def held(self, value: Any, saved: _Saved) -> int:
        old, new = saved.manager, _manager(value)
        if not self._copies_on_write or _has_same_blocks(old, new):
            return 0
        shared = set(map(_whereabouts, _columns_of(new)))
        return sum(each.nbytes for each in _columns_of(old) if _whereabouts(each) not in shared)

    def describe(self, value: Any, saved: _Saved, words: Words) -> list[str]:
        old = saved.manager.copy(deep=False)
        for block, array in zip(old.blocks, saved.arrays, strict=True):
            block.values = words.earlier(array)
        new = _manager(value)
        said = _differences(old, new, words) or _changed_traits(saved.traits, _traits(new))
        return said or ["changed"] * (not self.matches(value, saved))


class _Metadata(Attributes):
    """Users know `_name` and `_attrs` by their properties."""

    def name(self, key: Any, words: Words) -> str:
        return str(key).removeprefix("_")


class Names(References):
    """An index, of which only the names and the frequency can change."""

    def parts(self, value: Any) -> list[Any]:
        return [*value.names, getattr(value, "freq", None)]

    def size(self, value: Any) -> int:
        return 0 if isinstance(value, pd.RangeIndex) else 8 * len(value)

    def restore(self, value: Any, saved: list[Any]) -> None:
        *value.names, frequency = saved
        if getattr(value, "freq", None) is not frequency:
            value.freq = frequency

    def describe(self, value: Any, saved: list[Any], words: Words) -> list[str]:
        return ["renamed" if list(value.names) != saved[:-1] else "has another frequency"]


class Column(Keeper):
    """An extension array, such as a Categorical."""

    def size(self, value: Any) -> int:
        return int(value.nbytes)

    def save(self, value: Any) -> Any:
        return value.copy()

    def is_same(self, value: Any, saved: Any) -> bool:
        return bool(value.equals(saved))

    def restore(self, value: Any, saved: Any) -> None:
        value[:] = saved

    def held(self, value: Any, saved: Any) -> int:
        return int(saved.nbytes)

    def copy_in(self, saved: Any) -> Any:
        return saved


def _manager(value: Any) -> Any:
    return attributes(value)["_mgr"]


def _accessors(kind: Any) -> set[str]:
    """pandas 2 caches these, such as `str`, on the instance."""
    return {"plot", *kind._accessors}


def _arrays(manager: Any) -> tuple[Any, ...]:
    return tuple(block.values for block in manager.blocks)


def _columns_of(manager: Any) -> list[Any]:
    if manager.ndim == 1:
        return [manager.blocks[0].values]
    return [manager.iget_values(place) for place in range(len(manager.items))]


def _columns(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    return zip(_columns_of(old), _columns_of(new), strict=True)


def _whereabouts(array: Any) -> tuple[object, ...]:
    """Give a key that is equal for two arrays over the same memory."""
    if isinstance(array, np.ndarray):
        return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
    if (chunks := getattr(array, "_pa_array", None)) is not None:
        return (id(chunks),)
    inner = (getattr(array, name, None) for name in ("_ndarray", "_data", "_mask"))
    found = [_whereabouts(each) for each in inner if isinstance(each, np.ndarray)]
    return (id(array.dtype), *found) if found else (id(array),)


def _has_same_blocks(old: Any, new: Any) -> bool:
    return len(old.blocks) == len(new.blocks) and all(
        _whereabouts(a.values) == _whereabouts(b.values)
        and (old.ndim == 1 or np.array_equal(a.mgr_locs.as_array, b.mgr_locs.as_array))
        for a, b in zip(old.blocks, new.blocks, strict=True)
    )


def _has_same_axes(old: Any, new: Any) -> bool:
    return all(
        a.names == b.names and (a.is_(b) or (a.identical(b) and tables.has_same_type(a, b)))
        for a, b in zip(old.axes, new.axes, strict=True)
    )


def _traits(manager: Any) -> list[dict[str, object]]:
    """Give those of the index, and then those of the columns, by the words for a change."""
    return [
        {
            "renamed": list(axis.names),
            "changed type": str(axis.dtype),
            "has another frequency": getattr(axis, "freq", None),
        }
        for axis in reversed(manager.axes)
    ]


def _changed_traits(before: list[dict[str, object]], after: list[dict[str, object]]) -> list[str]:
    axes = zip(("index", "column index"), before, after, strict=False)
    return [f"{axis} {how}" for axis, old, new in axes for how in old if old[how] != new[how]]


def _count(old: Any, new: Any) -> int:
    """Count the values that differ in two columns of one type and length."""
    if _whereabouts(old) == _whereabouts(new):
        return 0
    if isinstance(old, np.ndarray):
        return count_changes(old, new)
    missing, now_missing = np.asarray(old.isna()), np.asarray(new.isna())
    both = ~(missing | now_missing)
    return int(np.count_nonzero(missing != now_missing) + np.sum(old[both] != new[both]))


def _differences(old: Any, new: Any, words: Words) -> list[str]:
    before, after = old.axes[-1], new.axes[-1]
    said, places = _rows(before, after, after.size * len(_columns_of(new)))
    had, has = (
        tables.by_name(manager.items if manager.ndim > 1 else [""], _columns_of(manager))
        for manager in (old, new)
    )

    def count(a: Any, b: Any) -> int:
        if places is None:
            return 0
        return _count(a if isinstance(places, slice) else a.take(places), b)

    if before.names != after.names and not said:
        said.append("index renamed")
    return said + tables.compare(had, has, count, words)


def _rows(before: Any, after: Any, cells: int) -> tuple[list[str], Any]:
    """Say what became of the rows, and give where each new one was, if that can be told."""
    if before.equals(after):
        return [], slice(None)
    # An index of 0, 1, 2 and so on may have been reset, and then its labels prove nothing.
    is_fresh = after.equals(pd.RangeIndex(len(after)))
    places = None
    may_align = cells <= _MOST_ALIGNED_CELLS and not is_fresh and before.dtype == after.dtype
    if may_align and before.is_unique and (found := before.get_indexer(after)).min(initial=0) >= 0:
        places = found
    if len(before) != len(after):
        return tables.rows(len(before), len(after)), places
    return ["index changed" if places is None else "rows reordered"], places
