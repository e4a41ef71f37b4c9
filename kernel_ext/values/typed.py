"""Asking for a typed answer, and finding the JSON in it."""

import re

from kernel_ext.values.base import Json, encode
from kernel_ext.values.errors import Failure

_NOT_OF_TYPE = "The answer is not of the type asked for: "
_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*?)```", re.DOTALL | re.IGNORECASE)


def wanted(schema: Json) -> str:
    return f"Answer with JSON alone, valid against this JSON Schema:\n{encode(schema).decode()}"


def correction(mismatch: str, schema: Json) -> str:
    return f"That is wrong: {mismatch.removeprefix(_NOT_OF_TYPE).rstrip('.')}. {wanted(schema)}"


def not_of_type(mismatch: str, advice: str = "") -> Failure:
    return Failure("invalid_value", f"{_NOT_OF_TYPE}{mismatch.rstrip('.')}. {advice}".rstrip())


def unfenced(text: str) -> str:
    fenced = _FENCED.findall(text)
    return str(fenced[-1] if fenced else text).strip()
