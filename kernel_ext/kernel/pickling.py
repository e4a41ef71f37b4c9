"""Pickling within a limit, and a fingerprint that equal values share from kernel to kernel."""

import hashlib
from collections.abc import Callable, Set
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

_EMPTY: dict[str, object] = {}


class TooLarge(Exception):
    pass


class Bounded:
    """A file that stops the pickler at the limit, before the excess is copied."""

    def __init__(self, sink: Callable[[memoryview], object], room: float) -> None:
        self._sink, self._room = sink, room

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data)
        self._room -= view.nbytes
        if self._room < 0:
            raise TooLarge
        self._sink(view)


def fingerprint(value: object, room: int) -> str:
    hasher = hashlib.sha256()
    _Canonical(hasher.update, room).dump(value)
    return hasher.hexdigest()


class _Canonical(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles without what differs between kernels: identities, set order and cell file names."""

    def __init__(self, sink: Callable[[memoryview], object], room: int) -> None:
        super().__init__(Bounded(sink, room))
        self.fast = True  # no references back, which depend on identity
        self._room = room
        self._met: set[object] = set()

    def persistent_id(self, value: object) -> object:
        kind = type(value)
        if kind is set or kind is frozenset:
            assert isinstance(value, Set)
            return sorted(fingerprint(member, self._room) for member in value)
        if kind is CodeType:
            assert isinstance(value, CodeType)
            return value.co_code, value.co_consts, value.co_names
        if (kind is FunctionType or issubclass(kind, type)) and value.__module__ == "__main__":
            return self._definition(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        """pandas pickles what it has cached, so merely looking at a frame would change it."""
        if not type(value).__module__.startswith("pandas."):
            return super().reducer_override(value)
        reduced = value.__reduce_ex__(self.proto)
        if isinstance(reduced, str) or len(reduced) < 3:
            return reduced
        make, arguments, state, *contents = reduced
        return make, arguments, _without_cache(state), *contents

    def _definition(self, value: Any) -> object:
        if value in self._met:
            return value.__qualname__
        self._met.add(value)
        if not isinstance(value, type):
            return None
        own = (FunctionType, str, int, float, tuple, list)
        members = {name: part for name, part in vars(value).items() if isinstance(part, own)}
        members.pop("__slotnames__", None)  # pickling adds it
        return value.__qualname__, value.__bases__, members


def _without_cache(state: object) -> object:
    if type(state) is tuple:
        return tuple(part for part in map(_without_cache, state) if part is not _EMPTY)
    if type(state) is dict:
        return {name: part for name, part in state.items() if name != "_cache"} or _EMPTY
    return state
