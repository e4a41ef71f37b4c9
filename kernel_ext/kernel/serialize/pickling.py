"""Pickling within a size limit, and keeping the user's classes picklable."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

_TYPE_PARTS = (msgspec.inspect.Type, msgspec.inspect.Field)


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


def drop_msgspec_caches(shape: Any) -> None:
    """Remove the cache that msgspec leaves on each class it decodes, since it cannot be pickled."""
    seen: set[int] = set()
    parts: list[msgspec.Struct] = [msgspec.inspect.type_info(shape)]
    while parts:
        if id(part := parts.pop()) in seen:
            continue
        seen.add(id(part))
        if "__msgspec_cache__" in getattr(cls := getattr(part, "cls", None), "__dict__", ()):
            with suppress(AttributeError):  # another thread was quicker
                delattr(cls, "__msgspec_cache__")
        for inner in msgspec.structs.astuple(part):
            members = inner if isinstance(inner, tuple) else (inner,)
            parts += [each for each in members if isinstance(each, _TYPE_PARTS)]
