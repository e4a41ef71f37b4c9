"""numpy arrays. This is imported only once one has been met."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernel_ext.kernel.undo.keepers.base import PLAIN, Keeper, Words, is_equal

_CHUNK_BYTES = 2**19


class _Saved(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_writable: bool
    fields: tuple[str, ...] | None  # their names can be changed in the dtype itself
    data: Any  # a copy, or for a mark a checksum; None if the array cannot be written


class Array(Keeper):
    """A view is restored through itself, so the array that it looks into is restored too."""

    def __init__(self, distrusts_flags: bool) -> None:
        self._distrusts_flags = distrusts_flags  # the code may make an array writable

    def parts(self, value: Any) -> Sequence[Any]:
        return objects_in(np.asarray(value))

    def size(self, value: Any) -> int:
        return int(np.asarray(value).nbytes)

    def save(self, value: Any) -> _Saved:
        array = np.asarray(value)
        may_change = array.flags.writeable or self._distrusts_flags
        data = array.copy(order="K") if may_change else None
        return _Saved(*_form(array), data)

    def is_same(self, value: Any, saved: _Saved) -> bool:
        array = np.asarray(value)
        if _form(array) != saved[:-1]:
            return False
        if isinstance(saved.data, int):
            return saved.data == _checksum(array)
        return saved.data is None or has_same_bytes(array, saved.data)

    def mark(self, value: Any) -> _Saved:
        array = np.asarray(value)
        if array.dtype.hasobject or not array.flags.writeable:  # an address may be used again
            return self.save(value)
        return _Saved(*_form(array), _checksum(array))

    def restore(self, value: Any, saved: _Saved) -> None:
        if saved.dtype.names != saved.fields:
            saved.dtype.names = saved.fields
        for name in ("dtype", "shape"):
            if getattr(np.asarray(value), name) != getattr(saved, name):
                vars(np.ndarray)[name].__set__(value, getattr(saved, name))
        if saved.data is not None:
            _set_writable(value, True)
            np.copyto(np.asarray(value), saved.data)
        _set_writable(value, saved.is_writable)

    def held(self, value: Any, saved: _Saved) -> int:
        return int(getattr(saved.data, "nbytes", 0))

    def copy_in(self, saved: _Saved) -> Any:
        return saved.data

    def describe(self, value: Any, saved: _Saved, words: Words) -> list[str]:
        array = np.asarray(value)
        if (array.shape, array.dtype) != saved[:2]:
            return [f"{saved.dtype} {saved.shape} → {array.dtype} {array.shape}"]
        if array.flags.writeable != saved.is_writable:
            return ["made read-only" if saved.is_writable else "made writable"]
        changed = count_changes(saved.data, array)
        said = [f"{changed:,} of {array.size:,} values changed"] * bool(changed)
        return said + ["fields renamed"] * (array.dtype.names != saved.fields)


def objects_in(array: Any) -> list[Any]:
    """Give the items of an array of objects, unless all of them are plain values."""
    if array.dtype != object:
        return []
    items: list[Any] = array.ravel(order="K").tolist()
    return [] if set(map(type, items)) <= PLAIN else items


def has_same_bytes(a: Any, b: Any) -> bool:
    """Compare arrays of one shape and type. NaN equals NaN, and objects count by identity."""
    if a.dtype.kind == "T":  # its bytes only point to its strings
        return not count_changes(a, b)
    return all(x.tobytes() == y.tobytes() for x, y in _chunks(a, b))


def count_changes(a: Any, b: Any) -> int:
    """Count the places where arrays of one shape and type differ."""
    if a.dtype.hasobject:
        return int(a.size) - sum(map(is_equal, a.ravel().tolist(), b.ravel().tolist()))
    if a.dtype.names:
        return int(np.count_nonzero(a != b))
    bits = f"u{a.itemsize}" if a.itemsize in (1, 2, 4, 8) else f"V{a.itemsize}"
    return sum(int(np.count_nonzero(x.view(bits) != y.view(bits))) for x, y in _chunks(a, b))


def _form(array: Any) -> tuple[tuple[int, ...], Any, bool, tuple[str, ...] | None]:
    return array.shape, array.dtype, array.flags.writeable, array.dtype.names


def _set_writable(array: Any, wanted: bool) -> None:
    if np.asarray(array).flags.writeable != wanted:  # or it may be refused, for its base's sake
        np.ndarray.setflags(array, write=wanted)


def _checksum(array: Any) -> int:
    total = 0
    for (chunk,) in _chunks(array):
        total = zlib.crc32(chunk.tobytes(), total)
    return total


def _chunks(*arrays: Any) -> Iterator[Sequence[Any]]:
    """Go through arrays side by side in little memory. A record's padding is left out."""
    if names := arrays[0].dtype.names:
        for name in names:
            yield from _chunks(*(array[name] for array in arrays))
        return
    flags: Any = ("external_loop", "buffered", "zerosize_ok", "refs_ok")
    size = max(_CHUNK_BYTES // max(arrays[0].itemsize, 1), 1)
    for chunk in np.nditer(arrays, flags, buffersize=size):
        yield chunk if len(arrays) > 1 else (chunk,)
