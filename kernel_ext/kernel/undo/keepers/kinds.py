"""Which keepers an object needs. Classes are known by name, so that no library is imported."""

import array
import io
import struct
from collections import OrderedDict, deque
from collections.abc import Sequence
from contextlib import suppress
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from kernel_ext.kernel.steps.objects import attributes
from kernel_ext.kernel.undo.keepers import containers as c
from kernel_ext.kernel.undo.keepers.base import PLAIN, Keeper, Room
from kernel_ext.kernel.undo.keepers.objects import Attributes, Cell, ClassAttributes, Native
from kernel_ext.kernel.undo.keepers.records import Batch, Records

_POINTER = struct.calcsize("P")

# These never change, or hold nothing that a user would miss. So do their subclasses.
_FIXED = {
    *(f"builtins.{name}" for name in ("range", "slice", "ellipsis", "module", "code")),
    *("builtins.BaseException", "builtins.NotImplementedType", "enum.Enum", "logging.Logger"),
    *("numpy.generic", "numpy.dtype", "numpy.ufunc", "numpy._ArrayFunctionDispatcher"),
    *("datetime.tzinfo", "types.GenericAlias", "types.UnionType", "weakref.ReferenceType"),
    *("collections._tuplegetter", "functools.cached_property", "_thread.lock", "_thread.RLock"),
    "sklearn._loss._loss.CyLossFunction",
    # These change only in that they count how often they are asked.
    *("sklearn.neighbors._ball_tree.BinaryTree64", "sklearn.neighbors._kd_tree.BinaryTree64"),
}
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter)
_FIXED_PACKAGES = {
    *("datetime", "decimal", "fractions", "operator", "pathlib", "re", "typing", "uuid"),
    *("jax", "jaxlib", "kernel_ext", "pandas", "polars", "pyarrow", "shapely"),
}
# Their objects stand for something outside Python's heap, which writing to them would not undo.
_LIVE_PACKAGES = {
    *("IPython", "comm", "ipykernel", "ipywidgets", "matplotlib", "tornado", "zmq"),
    *("_io", "asyncio", "concurrent", "logging", "multiprocessing", "os", "socket", "sqlite3"),
    *("subprocess", "tempfile", "threading"),
    *("distributed", "h5py", "keras", "pyspark", "sqlalchemy", "tensorflow", "torch"),
}
_IN_MEMORY = {"_io.StringIO", "_io.BytesIO"}
# A library's object that holds one of these directly is live too, as a pool of connections is.
_HANDLES = {"_io._IOBase", "_socket.socket", "_thread.lock", "_thread.RLock", "threading.Thread"}
_WRAPPERS = {
    *("builtins.method", "builtins.builtin_function_or_method", "builtins.method-wrapper"),
    *("builtins.property", "builtins.staticmethod", "builtins.classmethod", "functools.partial"),
    *("builtins.mappingproxy", "builtins.dict_keys", "builtins.dict_values", "builtins.dict_items"),
}
_BASES: dict[type, Keeper | None] = {
    list: c.Items(list),
    deque: c.Items(deque),
    tuple: c.Tuple(tuple),
    frozenset: c.Wrapper(),
    set: c.Members(),
    OrderedDict: c.Entries(OrderedDict),
    dict: c.Entries(dict),
    bytearray: c.Buffer(bytearray),
    array.array: c.Buffer(array.array),
    **dict.fromkeys(PLAIN),
}


class Kind(NamedTuple):
    keepers: Sequence[Keeper] = ()
    is_opaque: bool = False  # it has a state that can be neither seen nor restored
    is_handle: bool = False
    may_hold_handle: bool = False

    @property
    def is_fixed(self) -> bool:
        return not self.keepers and not self.is_opaque


class Kinds(dict[type, Kind]):
    """The kind of each class that has been met, worked out when it is first asked for."""

    def __init__(self, namespace: dict[str, Any], room: Room, distrusts_flags: bool) -> None:
        super().__init__(dict.fromkeys(PLAIN, Kind()) | {Batch: Kind([Records()])})
        self._namespace, self._room, self._distrusts_flags = namespace, room, distrusts_flags
        self._function = Kind([Attributes(), c.Wrapper(_enclosed)])
        self._class = Kind([ClassAttributes(), c.Wrapper(lambda kind: kind.__bases__)])

    def of(self, value: Any) -> Kind:
        if type(value) is FunctionType and value.__globals__ is self._namespace:
            return self._function
        if issubclass(type(value), type):
            return self._class if self._is_own(value) and not self[value].is_fixed else Kind()
        if issubclass(type(value), _FILES) and value.closed:  # as `with` leaves behind
            return Kind()
        return self[type(value)]

    def __missing__(self, kind: type) -> Kind:
        names = {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}
        found = self._special(kind, names) or self._ordinary(kind, names)
        if self._is_own(kind) and not found.is_fixed:  # its methods may use the notebook's names
            found = found._replace(keepers=[*found.keepers, c.Wrapper(lambda it: [type(it)])])
        self[kind] = found = found._replace(is_handle=bool(names & _HANDLES))
        return found

    def _is_own(self, kind: type) -> bool:
        return bool(kind.__module__ == self._namespace.get("__name__", "__main__"))

    def _special(self, kind: type, names: set[str]) -> Kind | None:
        if names & {"numpy.memmap", "numpy.core.memmap.memmap"}:
            return Kind(is_opaque=True)
        if keepers := self._of_library(kind, names):
            return Kind(keepers)
        if issubclass(kind, type) or kind is FunctionType:
            return Kind([c.Wrapper(_wrapped)])
        if names & _WRAPPERS:
            return Kind([c.Wrapper()])
        if "functools._lru_cache_wrapper" in names:
            return Kind([c.Wrapper(lambda cached: [cached.__wrapped__])])
        if "builtins.cell" in names:
            return Kind([Cell()])
        if names & _FIXED or kind.__name__.endswith("_descriptor") or kind is object:
            return Kind()
        if _package(kind.__module__) in _FIXED_PACKAGES:
            return Kind(is_opaque=hasattr(kind, "close"))  # as a reader or a writer is
        if set(map(_package, names)) & _LIVE_PACKAGES and not names & _IN_MEMORY:
            return Kind(is_opaque=True)
        return None

    def _of_library(self, kind: type, names: set[str]) -> Sequence[Keeper]:
        known = {(_package(name), name.rpartition(".")[2]) for name in names}
        if ("numpy", "ndarray") in known:
            from kernel_ext.kernel.undo.keepers.arrays import Array

            # A masked array fills in `_fill_value` when it is first shown.
            return Array(self._distrusts_flags), Attributes(ignored={"_fill_value"})
        if ("numpy", "Generator") in known:
            return [c.Wrapper(lambda generator: [generator.bit_generator])]
        if known & {("polars", "DataFrame"), ("polars", "Series")}:
            from kernel_ext.kernel.undo.keepers import polars_frames

            return polars_frames.Frame(), Attributes(ignored=polars_frames.DATA)
        if known & {("pandas", "NDFrame"), ("pandas", "Index"), ("pandas", "ExtensionArray")}:
            from kernel_ext.kernel.undo.keepers import pandas_frames

            if ("pandas", "NDFrame") in known:
                return pandas_frames.frame_keepers(kind, self._distrusts_flags)
            return [
                pandas_frames.Names() if ("pandas", "Index") in known else pandas_frames.Column()
            ]
        return ()

    def _ordinary(self, kind: type, names: set[str]) -> Kind:
        slots = [
            member
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for member in vars(base).values()
            if type(member) is MemberDescriptorType and member.__objclass__ is base
        ]
        fields = [Attributes(slots)] if slots or kind.__dictoffset__ else []
        if base := next((base for base in kind.__mro__ if base in _BASES), None):
            return Kind([*filter(None, [_BASES[base]]), *fields])
        pointers = len(slots) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
        if kind.__basicsize__ <= object.__basicsize__ + pointers * _POINTER:
            return Kind(fields, may_hold_handle=not self._is_own(kind))
        if hasattr(kind, "__next__") and not names & _IN_MEMORY:
            return Kind([c.Wrapper()], is_opaque=True)
        if hasattr(kind, "__setstate__"):
            return Kind([Native(self._room), *fields])
        return Kind(is_opaque=True)


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _enclosed(function: FunctionType) -> list[Any]:
    return [function.__defaults__, function.__kwdefaults__, *(function.__closure__ or ())]


def _wrapped(function: Any) -> list[Any]:
    """A library's function is followed only to the functions that it wraps, as a decorator does."""
    found = [attributes(function).get("__wrapped__")]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is empty
            found += [cell.cell_contents] * (type(cell.cell_contents) is FunctionType)
    return found
