"""polars frames and series. A clone shares its data, which polars copies before it writes."""

from typing import Any

from kernel_ext.kernel.steps.frames import as_base
from kernel_ext.kernel.steps.objects import attributes
from kernel_ext.kernel.undo.keepers import tables
from kernel_ext.kernel.undo.keepers.base import Keeper, Words

DATA = ("_df", "_s")  # the private attribute that holds the data: of a frame, of a series


class Frame(Keeper):
    def size(self, value: Any) -> int:
        return int(as_base(value).estimated_size())

    def save(self, value: Any) -> Any:
        return as_base(value).clone()

    def is_same(self, value: Any, saved: Any) -> bool:
        old, new = _columns(saved), _columns(as_base(value))
        return [(each.name, each.dtype, len(each)) for each in old] == [
            (each.name, each.dtype, len(each)) for each in new
        ] and not any(map(_count, old, new))

    def restore(self, value: Any, saved: Any) -> None:
        fields: Any = attributes(value)
        fields.update((name, data) for name, data in vars(saved.clone()).items() if name in DATA)

    def mark(self, value: Any) -> tuple[Any]:
        return (self.save(value),)

    def matches(self, value: Any, mark: tuple[Any]) -> bool:
        return self.is_same(value, *mark)

    def held(self, value: Any, saved: Any) -> int:
        """polars does not say what is shared. A mark is taken to share all, and a copy nothing."""
        return 0 if isinstance(saved, tuple) else int(saved.estimated_size())

    def describe(self, value: Any, saved: Any, words: Words) -> list[str]:
        now = as_base(value)
        old, new = (
            {each.name if _is_frame(side) else "": each for each in _columns(side)}
            for side in (saved, now)
        )
        count = _count if len(saved) == len(now) else lambda a, b: 0
        return tables.rows(len(saved), len(now)) + tables.compare(old, new, count, words)


def _is_frame(value: Any) -> bool:
    return hasattr(value, "get_columns")


def _columns(value: Any) -> list[Any]:
    return value.get_columns() if _is_frame(value) else [value]


def _count(old: Any, new: Any) -> int:
    if old.dtype.is_object():
        return sum(a is not b for a, b in zip(old, new, strict=True))
    return int(old.ne_missing(new).sum())
