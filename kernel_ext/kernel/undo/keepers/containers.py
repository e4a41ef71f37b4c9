"""Lists, sets, dicts and buffers. A subclass is read through its built-in base, past its code."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

from kernel_ext.kernel.undo.keepers.base import PLAIN, Keeper, Words, counts, is_equal


class References(Keeper):
    """For a state that is a list of references to other objects."""

    def parts(self, value: Any) -> list[Any]:
        raise NotImplementedError

    def save(self, value: Any) -> list[Any]:
        return self.parts(value)

    def is_same(self, value: Any, saved: list[Any]) -> bool:
        now = self.parts(value)
        return len(now) == len(saved) and all(map(is_, now, saved))


class Items(References):
    """A list or a deque."""

    def __init__(self, base: Any) -> None:
        self._base = base

    def parts(self, value: Any) -> list[Any]:
        return list(self._base.__iter__(value))

    def restore(self, value: Any, saved: list[Any]) -> None:
        self._base.clear(value)
        self._base.extend(value, saved)

    def describe(self, value: Any, saved: list[Any], words: Words) -> list[str]:
        now = self.parts(value)
        if len(now) != len(saved):
            return [counts(len(saved), len(now), "items")]
        if not (changed := len(now) - sum(map(is_equal, now, saved))):
            return []
        if sorted(map(id, now)) == sorted(map(id, saved)):
            return ["reordered"]
        return [f"{changed:,} of {len(now):,} items changed"]

    def label(self, saved: list[Any], part: object, words: Words) -> str:
        return next((f"[{place}]" for place, item in enumerate(saved) if item is part), "")


class Tuple(Items):
    def save(self, value: Any) -> Any:
        return value

    def is_same(self, value: Any, saved: Any) -> bool:
        return True

    def restore(self, value: Any, saved: Any) -> None:
        pass

    def held(self, value: Any, saved: Any) -> int:
        return 0

    def label(self, saved: Any, part: object, words: Words) -> str:
        return super().label(self.parts(saved), part, words)


class Members(References):
    """A set."""

    def parts(self, value: Any) -> list[Any]:
        return list(set.__iter__(value))

    def is_same(self, value: Any, saved: list[Any]) -> bool:
        return set(map(id, self.parts(value))) == set(map(id, saved))

    def restore(self, value: Any, saved: list[Any]) -> None:
        members = set(saved)  # first, since hashing may fail
        set.clear(value)
        set.update(value, members)

    def describe(self, value: Any, saved: list[Any], words: Words) -> list[str]:
        size = set.__len__(value)
        return [counts(len(saved), size, "items") if size != len(saved) else "members changed"]


class Pairs(References):
    """For a state that has keys. Its references are all the keys, and then all the values."""

    access = ".{}"  # the code that leads to a key's value

    def name(self, key: Any, words: Words) -> str:
        return str(key)

    def describe(self, value: Any, saved: list[Any], words: Words) -> list[str]:
        old, new = _by_key(saved), _by_key(self.parts(value))

        def listed(keys: Sequence[Any], what: str) -> list[str]:
            named = [self.name((new.get(key) or old[key])[0], words) for key in keys[:20]]
            return words.listed(named + [""] * len(keys[20:]), what)

        changed = [key for key in old if key in new and not is_equal(old[key][1], new[key][1])]
        said = listed([key for key in old if key not in new], "removed")
        said += listed([key for key in new if key not in old], "added") + listed(changed, "changed")
        return said or ["reordered"] * (list(old) != list(new))

    def label(self, saved: list[Any], part: object, words: Words) -> str:
        keys = (key for key, item in unpaired(saved) if item is part)
        return next((self.access.format(self.name(key, words)) for key in keys), "")


class Entries(Pairs):
    """A dict. An OrderedDict keeps an order of its own, and must be written through itself."""

    access = "[{}]"

    def __init__(self, base: Any) -> None:
        self._base = base

    def parts(self, value: Any) -> list[Any]:
        return [*self._base.keys(value), *self._base.values(value)]

    def name(self, key: Any, words: Words) -> str:
        return words.preview(key, 30)

    def restore(self, value: Any, saved: list[Any]) -> None:
        entries = dict(unpaired(saved))  # first, since hashing may fail
        self._base.clear(value)
        if self._base is OrderedDict:
            for key, item in entries.items():
                OrderedDict.__setitem__(value, key, item)
        else:
            dict.update(value, entries)


class Buffer(Keeper):
    """A bytearray, or an `array.array`."""

    def __init__(self, base: Any) -> None:
        self._base = base

    def size(self, value: Any) -> int:
        return memoryview(value).nbytes

    def save(self, value: Any) -> Any:
        return self._base.__getitem__(value, slice(None))

    def is_same(self, value: Any, saved: Any) -> bool:
        return bytes(memoryview(value)) == bytes(saved)

    def restore(self, value: Any, saved: Any) -> None:
        self._base.__setitem__(value, slice(None), saved)


class Wrapper(Keeper):
    """For what has no state that can change, but leads to other objects, as a bound method does."""

    def __init__(self, parts: Callable[[Any], Sequence[Any]] = gc.get_referents) -> None:
        self._parts = parts

    def parts(self, value: Any) -> Sequence[Any]:
        return self._parts(value)


def unpaired(saved: list[Any]) -> "zip[tuple[Any, Any]]":
    half = len(saved) // 2
    return zip(saved[:half], saved[half:], strict=True)


def _by_key(references: list[Any]) -> dict[Any, tuple[Any, Any]]:
    """Keys that are not plain are told apart by identity, so that none of their code runs."""
    pairs = unpaired(references)
    return {key if type(key) in PLAIN else (id(key),): (key, item) for key, item in pairs}
