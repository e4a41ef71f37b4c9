"""The base of every frozen value, and its JSON form."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Immutable, compared by content, and checked against its annotations when decoded."""


def encode(value: object) -> bytes:
    """Give a value's JSON. Half a surrogate pair, which UTF-8 cannot hold, becomes `?`."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")
