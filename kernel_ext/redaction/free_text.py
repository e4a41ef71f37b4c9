"""Finding the free text inside a value: the fields that are annotated as `Free`."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from kernel_ext.values.base import FREE

T = TypeVar("T")

_OUTPUT_STRUCTURE = ("output_type", "name")


def map_free_text(value: T, change: Callable[[str], str]) -> T:
    """Pass each free string through `change`. Plain data is free throughout, but for its keys."""

    def walk(part: Any, free: bool) -> Any:
        match part:
            case str() if free:
                return change(part)
            case dict() if free:
                fixed = _OUTPUT_STRUCTURE if "output_type" in part else ()
                return {key: walk(item, key not in fixed) for key, item in part.items()}
            case list() | tuple():
                return type(part)(walk(item, free) for item in part)
            case Struct():
                fields = _fields(type(part)).items()
                return replace(part, **{name: walk(getattr(part, name), f) for name, f in fields})
        return part

    changed: T = walk(value, True)
    return changed


@cache
def _fields(kind: type[Struct]) -> dict[str, bool]:
    """Say of each field whether it is free."""
    hints = get_type_hints(kind, include_extras=True)
    return {
        name: FREE in getattr(hints[name], "__metadata__", ()) for name in kind.__struct_fields__
    }
