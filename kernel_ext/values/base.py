"""The base of every frozen value, and its JSON form."""

import json
from typing import Annotated, Any, TypeVar

import msgspec

from kernel_ext.values.text import well_formed

T = TypeVar("T")

Json = dict[str, Any]

# Marks a field that holds what a person, a model or a tool wrote. Secrets are masked there, and
# nowhere else: the other fields are structure, which a program must be able to read back.
FREE = "free text"
Free = Annotated[T, FREE]

# The journal and the socket call a task's id "work". Values pass this as msgspec's `rename`.
STORED_NAMES = {"task": "work"}


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Immutable, compared by content, and checked against its annotations when decoded."""


def dig(value: Any, *keys: str) -> Any:
    """Give what stands at this path in a JSON value of any shape, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def encode(value: object) -> bytes:
    """Give a value's JSON, in which all text is `well_formed`."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return well_formed(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)).encode()


def well_formed_value(value: T) -> T:
    """Give the value itself, or if it holds a surrogate, the copy that its JSON stands for."""
    try:
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.decode(encode(value), type=type(value))
    return value
