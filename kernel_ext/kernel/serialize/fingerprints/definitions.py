"""Describing functions and classes, without where and when they were defined.

cloudpickle decides which of them are copied and what goes with them, so this module asks it. It is
the only one that knows how cloudpickle lays out their state.
"""

import inspect
import io
from contextlib import suppress
from enum import EnumType
from types import CodeType, FunctionType
from typing import Any, TypeVar

import cloudpickle

from kernel_ext.kernel.serialize.fingerprints.shape import Shape, literal, of_mapping, of_pairs

_CODE = (
    "co_name", "co_flags", "co_code", "co_consts", "co_exceptiontable",
    "co_argcount", "co_posonlyargcount", "co_kwonlyargcount",
    "co_names", "co_varnames", "co_freevars", "co_cellvars",
)  # fmt: skip

# Python and pydantic add these to a class. They vary with its use, address or place in a cell.
_INCIDENTAL = frozenset({
    "__annotations_cache__", "__firstlineno__", "__slotnames__", "__static_attributes__",
    "__pydantic_core_schema__", "__pydantic_serializer__", "__pydantic_validator__",
    "__pydantic_setattr_handlers__",
})  # fmt: skip


def of_code(code: CodeType) -> Shape:
    return Shape("code", [getattr(code, name) for name in _CODE])


def of_function(function: FunctionType) -> Shape:
    if (state := _copied_state(function)) is None:
        return _of_imported_function(function)
    attributes, slots = state
    slots.pop("_cloudpickle_submodules", None)  # It lists whatever happens to be imported.
    parts = [function.__code__, of_mapping(attributes), _of_namespace(slots)]
    return Shape("function", parts, mutable=True)


def of_class(cls: type) -> Shape:
    name = cls.__module__, cls.__qualname__
    if (state := _copied_state(cls)) is None:
        return Shape("imported class", name)
    members = {key: member for key, member in state[0].items() if key not in _INCIDENTAL}
    with suppress(NameError):  # Annotations may be stored, or even evaluated, only on first use.
        members["__annotations__"] = inspect.get_annotations(cls)
    if "__dataclass_fields__" in members and str(cls.__doc__).startswith(f"{cls.__name__}("):
        members.pop("__doc__", None)  # A generated one shows the defaults, with their addresses.
    if "_abc_impl" in members:
        members["_abc_impl"] = frozenset(members["_abc_impl"])  # These are registered subclasses.
    if isinstance(cls, EnumType):
        members["__members__"] = dict(cls.__members__)
    parts = [*name, cls.__name__, type(cls), cls.__bases__, _of_namespace(members)]
    return Shape("class", parts, mutable=True)


def of_type_variable(variable: TypeVar) -> Shape:
    return Shape("type variable", [repr(variable), variable.__bound__, variable.__constraints__])


def _of_imported_function(function: FunctionType) -> Shape:
    """Include the code, since the pickle has only the name, which an edit does not change."""
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    name = function.__module__, function.__qualname__
    return Shape("imported function", [*name, function.__code__, *map(literal, defaults)])


def _of_namespace(namespace: dict[str, Any]) -> Shape:
    """Python's own dicts, such as those of fields and annotations, are in a meaningful order."""
    special = {
        name: of_pairs(member.items())
        for name, member in namespace.items()
        if name.startswith("__") and type(member) is dict
    }
    return of_mapping(namespace | special)


def _copied_state(definition: object) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Give None if a child would import the definition by its name."""
    reduced = cloudpickle.Pickler(io.BytesIO()).reducer_override(definition)
    return None if reduced is NotImplemented or len(reduced) < 3 else reduced[2]
