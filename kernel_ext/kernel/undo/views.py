"""The arrays whose memory a numpy or pandas object looks into, and so keeps alive."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from kernel_ext.kernel.steps.objects import attributes, kind_of


def bases(value: object) -> set[int]:
    return {id(_base(array)) for array in _arrays(value)}


def larger_bases(value: object) -> dict[int, int]:
    """Give the sizes, by id, of those of which it shows less than half, as a slice may."""
    sizes: dict[int, int] = {}
    shown: Counter[int] = Counter()
    for array in _arrays(value):
        base = _base(array)
        sizes[id(base)] = base.nbytes
        shown[id(base)] += array.nbytes
    return {id: size for id, size in sizes.items() if size > 2 * shown[id]}


def _arrays(value: object) -> Iterator[Any]:
    if kind_of(value) == "array":
        yield value
    elif kind_of(value) in ("frame", "series") and "_mgr" in (fields := attributes(value)):
        found = (getattr(block.values, "_ndarray", block.values) for block in fields["_mgr"].blocks)
        yield from (array for array in found if kind_of(array) == "array")


def _base(array: Any) -> Any:
    while kind_of(array.base) == "array":
        array = array.base
    return array
