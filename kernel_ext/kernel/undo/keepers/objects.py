"""Ordinary objects, the notebook's functions and classes, and objects with a state in C."""

import ctypes
import pickle
import threading
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from types import CellType, FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from kernel_ext.kernel.steps.objects import attributes
from kernel_ext.kernel.undo.keepers.base import Keeper, Room, TooLarge
from kernel_ext.kernel.undo.keepers.containers import Pairs, References, unpaired

_NATIVE_SECONDS = 2


class Attributes(Pairs):
    """An instance's `__dict__` and slots, read and written past `__getattr__` and `__setattr__`."""

    def __init__(
        self, slots: Sequence[MemberDescriptorType] = (), ignored: Container[str] = ()
    ) -> None:
        self._slots, self._ignored = {slot.__name__: slot for slot in slots}, ignored

    def parts(self, value: Any) -> list[Any]:
        found = dict(attributes(value))
        for name, slot in self._slots.items():
            with suppress(AttributeError):  # it is empty
                found[name] = slot.__get__(value)
        names = [name for name in found if name not in self._ignored]
        return names + [found[name] for name in names]

    def restore(self, value: Any, saved: list[Any]) -> None:
        wanted = dict(unpaired(saved))
        for name, slot in self._slots.items():
            with suppress(AttributeError):  # it is empty already, or read-only
                slot.__set__(value, wanted.pop(name)) if name in wanted else slot.__delete__(value)
        fields: Any = attributes(value)
        for name in [name for name in fields if name not in self._ignored]:
            del fields[name]
        fields.update(wanted)


class ClassAttributes(Pairs):
    """A class of the notebook. Libraries leave caches on a class, under names like `__this__`."""

    def parts(self, value: type) -> list[Any]:
        own = {
            name: member
            for name, member in sorted(vars(value).items())
            if not name.startswith(("__", "_abc_")) or type(member) is FunctionType
        }
        return [*own, *own.values()]

    def restore(self, value: type, saved: list[Any]) -> None:
        wanted = dict(unpaired(saved))
        for name in dict(unpaired(self.parts(value))).keys() - wanted.keys():
            type.__delattr__(value, name)
        for name, member in wanted.items():
            type.__setattr__(value, name, member)


class Cell(References):
    """A variable of a closure."""

    def parts(self, value: CellType) -> list[Any]:
        try:
            return [value.cell_contents]
        except ValueError:  # it is empty
            return []

    def restore(self, value: CellType, saved: list[Any]) -> None:
        if saved:
            [value.cell_contents] = saved
        else:
            del value.cell_contents


class Native(Keeper):
    """An object with a state in C, such as a random generator, saved in the way that pickle does.

    This is the only keeper that runs an object's own code, so it is the only one with a deadline.
    """

    def __init__(self, room: Room) -> None:
        self._room = room
        self._has_hung = False  # each type has its own keeper, and may hang only once

    def save(self, value: Any) -> bytes:
        state = self._pickled(value, self._room.left)
        self._room.take(len(state))
        return state

    def is_same(self, value: Any, saved: bytes) -> bool:
        try:
            return self._pickled(value, len(saved)) == saved
        except TooLarge:
            return False

    def restore(self, value: Any, saved: bytes) -> None:
        _in_time(lambda: value.__setstate__(pickle.loads(saved)))

    def _pickled(self, value: Any, limit: int) -> bytes:
        pieces: list[bytes] = []
        room = Room(limit)

        def write(piece: Any) -> None:
            if not room.take(memoryview(piece).nbytes):
                raise TooLarge
            pieces.append(bytes(piece))

        def dump() -> None:
            state = next(iter(value.__reduce_ex__(4)[2:]), None)
            if state is None:
                raise TypeError("it gives no state")
            pickler = pickle.Pickler(SimpleNamespace(write=write), 4)
            pickler.fast = True  # with no memo, equal states give equal bytes
            pickler.dump(state)

        if self._has_hung:
            raise TimeoutError
        try:
            _in_time(dump)
        except TimeoutError:
            self._has_hung = True
            raise
        return b"".join(pieces)


def _in_time(action: Callable[[], object]) -> None:
    """Run `action` in a thread, and give up on it at the deadline."""
    errors: list[BaseException] = []

    def run() -> None:
        try:
            action()
        except BaseException as error:
            errors.append(error.with_traceback(None))

    thread = threading.Thread(target=run, name="kernel-ext copier", daemon=True)
    thread.start()
    thread.join(_NATIVE_SECONDS)
    if thread.is_alive():  # this ends it at its next line of Python, so that it does not spin on
        ident, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(TimeoutError)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, stop)
        raise TimeoutError
    if errors:
        raise errors.pop() if isinstance(errors[0], Exception) else RuntimeError(errors.pop())
