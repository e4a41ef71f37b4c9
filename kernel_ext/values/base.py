"""The base of every frozen value, and its JSON form."""

import json
from typing import Annotated, Any, TypeVar

import msgspec

T = TypeVar("T")

Json = dict[str, Any]

# Marks a field that holds what a person, a model or a tool wrote. Secrets are masked there, and
# nowhere else: the other fields are structure, which a program must be able to read back.
FREE = "free text"
Free = Annotated[T, FREE]

# The journal and the socket call a task "work". A value with a `task` field is renamed by this.
STORED_NAMES = {"task": "work"}


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Immutable, compared by content, and checked against its annotations when decoded."""


def encode(value: object) -> bytes:
    """Give a value's JSON. Half a surrogate pair, which UTF-8 cannot hold, becomes `?`."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")
