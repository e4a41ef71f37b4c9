"""Pickling within a limit."""

from collections.abc import Callable
from typing import Any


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
