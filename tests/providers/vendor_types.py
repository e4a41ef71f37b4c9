"""Checks request bodies against the types in the vendors' own SDKs.

Pydantic would ignore unknown keys in a TypedDict and check an Iterable lazily, so those are
walked here.
"""

import json
from collections import abc
from functools import cache
from types import UnionType
from typing import Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

# Other vendors add these to OpenAI's format, and get back only what they sent.
_CHAT_EXTENSIONS = {"reasoning_content", "reasoning_details"}


def check_request(dialect, body):
    if dialect == "gemini":
        _check_gemini(body)
        return
    if dialect == "openai-chat":
        messages = [{k: m[k] for k in m.keys() - _CHAT_EXTENSIONS} for m in body["messages"]]
        body = body | {"messages": messages}
    problem = _mismatch(body, _request_type(dialect), "body")
    assert problem is None, problem


def _request_type(dialect):
    if dialect == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as shape
    elif dialect == "openai-chat":
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as shape,
        )
    else:
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as shape,
        )
    return shape


def _check_gemini(body):
    from google.genai import types

    shapes = {
        "contents": types.Content,
        "systemInstruction": types.Content,
        "tools": types.Tool,
        "generationConfig": types.GenerationConfig,
    }
    for key, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            shapes[key].model_validate_json(json.dumps(item))


@cache
def _fields(shape):
    marked = get_type_hints(shape, include_extras=True)
    return get_type_hints(shape), {key for key in marked if get_origin(marked[key]) is Required}


def _mismatch(value, shape, where):
    origin, arguments = get_origin(shape), get_args(shape)
    if shape in (Any, object):
        return None
    if origin in (Union, UnionType):
        found = [_mismatch(value, option, where) for option in arguments]
        return max(found, key=lambda problem: problem.count(".")) if all(found) else None
    if origin is Literal:
        return None if value in arguments else f"{where} is not one of {arguments}"
    if is_typeddict(shape):
        return _dict_mismatch(value, shape, where)
    if origin in (list, abc.Iterable, abc.Sequence) and isinstance(value, list):
        found = (_mismatch(item, arguments[0], f"{where}.{n}") for n, item in enumerate(value))
        return next(filter(None, found), None)
    return None if type(value) is (origin or shape) else f"{where} is not {shape}"


def _dict_mismatch(value, shape, where):
    fields, required = _fields(shape)
    if not isinstance(value, dict) or not required <= value.keys() <= fields.keys():
        return f"{where} lacks the keys of {shape.__name__}"
    found = (_mismatch(item, fields[key], f"{where}.{key}") for key, item in value.items())
    return next(filter(None, found), None)
