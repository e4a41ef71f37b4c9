"""How two tables differ, in the same words for pandas and polars."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from kernel_ext.kernel.undo.keepers.base import Words, counts
from kernel_ext.values.text import count

Columns = dict[str, Any]  # a series has one, whose name is empty

_MOST_COUNTED = 3


def by_name(labels: Iterable[object], columns: Iterable[Any]) -> Columns:
    """Give columns by their labels as text. A label that recurs gets a number."""
    seen: Counter[str] = Counter()
    named = {}
    for label, column in zip(map(str, labels), columns, strict=True):
        seen[label] += 1
        named[label if seen[label] == 1 else f"{label} ({seen[label]})"] = column
    return named


def has_same_type(a: Any, b: Any) -> bool:
    """To pandas, unordered categories are the same in any order. They sort by it, though."""
    old, new = a.dtype, b.dtype
    return old == new and (not hasattr(old, "ordered") or old.categories.equals(new.categories))


def rows(before: int, after: int) -> list[str]:
    return [counts(before, after, "rows")] * (before != after)


def compare(
    old: Columns, new: Columns, differing: Callable[[Any, Any], int], words: Words
) -> list[str]:
    """`differing` counts the values that differ in two columns of one type."""
    kept = [name for name in old if name in new]
    retyped = [name for name in kept if not has_same_type(old[name], new[name])]
    numbers = {name: differing(old[name], new[name]) for name in set(kept) - set(retyped)}
    changed = [name for name in kept if numbers.get(name)]

    def each(names: list[str], detail: Callable[[str], str], otherwise: str) -> list[str]:
        if len(names) > _MOST_COUNTED:
            return words.listed(names, otherwise)
        return [f"{words.preview.cut(name, 40)} {detail(name)}".lstrip() for name in names]

    def types(name: str) -> str:
        before, after = (words.preview.cut(str(side[name].dtype), 30) for side in (old, new))
        return f"{before} → {after}" if before != after else "has other categories"

    return [
        *words.listed([name for name in old if name not in new], "removed"),
        *words.listed([name for name in new if name not in old], "added"),
        *each(retyped, types, "changed type"),
        *each(changed, lambda name: f"changed in {count(numbers[name], 'row')}", "changed"),
        *["columns reordered"] * (kept != [name for name in new if name in old]),
    ]
