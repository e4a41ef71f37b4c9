"""JSON Schemas in the forms that every vendor takes: for a tool's arguments, and for an answer."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from kernel_ext.values.base import Json, dig, encode
from kernel_ext.values.messages import ToolSpec

_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_BRANCHES, "not", "enum", "const", "$ref")
_HOLD_SCHEMAS = (*_BRANCHES, "not", "items", "prefixItems", "additionalProperties", "contains")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_DEEPEST_ANSWER = 10  # OpenAI's limit on nesting, which also ends a type that holds itself


def portable(tool: ToolSpec) -> ToolSpec:
    """Give the same tool, with a plain object for its arguments and today's draft of JSON Schema.

    A rule that cannot stand at the top of the schema moves into the description.
    The result is shared between requests: do not change it.
    """
    return _portable(encode(tool))


@lru_cache(maxsize=256)
def _portable(encoded: bytes) -> ToolSpec:
    tool = msgspec.json.decode(encoded, type=ToolSpec)
    schema = _modern(tool.parameters)
    rules = {key: schema[key] for key in _NOT_AT_THE_TOP if key in schema}
    flat = {key: value for key, value in schema.items() if key not in rules}
    flat |= _united(schema, schema, {})
    description = tool.description
    if rules.keys() - {"$ref", "allOf"}:
        description += f"\nIts arguments must also fit this JSON Schema: {encode(rules).decode()}"
    return replace(tool, description=description, parameters=flat)


def _modern(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_modern(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    new = {key: value for key, value in schema.items() if key != "$schema"}
    for key in new.keys() & _HOLD_SCHEMAS:
        new[key] = _modern(new[key])
    for key in new.keys() & _NAME_SCHEMAS:
        if isinstance(new[key], dict):
            new[key] = {name: _modern(each) for name, each in new[key].items()}
    if not isinstance(new.get("required", []), list):
        del new["required"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(new.get(exclusive), bool) and new.pop(exclusive) and bound in new:
            new[exclusive] = new.pop(bound)
    if isinstance(new.get("items"), list):
        new["prefixItems"] = new.pop("items")
    types = new["type"] if isinstance(new.get("type"), list) else [new.get("type")]
    if "array" in types and not isinstance(new.get("items"), dict):
        if new.get("items") is False:
            new["maxItems"] = len(new.get("prefixItems", ()))
        new["items"] = {}
    return new


def _united(schema: Any, root: Json, followed: dict[str, Json]) -> Json:
    """One object with the properties of all branches. It requires what every choice requires."""
    if not isinstance(schema, dict):
        return {"type": "object", "properties": {}}

    def branches(key: str) -> list[Json]:
        listed = schema.get(key)
        return (
            [_united(each, root, followed) for each in listed] if isinstance(listed, list) else []
        )

    always = branches("allOf")
    if reference := str(schema.get("$ref", "")):
        if reference not in followed:
            followed[reference] = {"properties": {}}  # what it adds to itself, if it holds itself
            followed[reference] = _united(_target(reference, root), root, followed)
        always.append(followed[reference])
    choices = branches("anyOf") + branches("oneOf")
    forms: dict[str, list[Any]] = {}
    for part in (*always, *choices):
        for name, form in part["properties"].items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    properties = {name: it[0] if len(it) == 1 else {"anyOf": it} for name, it in forms.items()}
    if isinstance(schema.get("properties"), dict):
        properties |= schema["properties"]
    required = [name for part in (schema, *always) for name in part.get("required", ())]
    for name in choices[0].get("required", ()) if choices else ():
        if all(name in choice.get("required", ()) for choice in choices):
            required.append(name)
    united: Json = {"type": "object", "properties": properties}
    return united | {"required": list(dict.fromkeys(map(str, required)))} if required else united


def _target(reference: object, root: Json) -> Any:
    return dig(root, *str(reference).split("/")[1:])


class _NotStrict(Exception):
    pass


def strict(schema: Json) -> Json | None:
    """Give an answer's schema in the subset that all vendors enforce, or None if it has no form.

    Bounds and patterns are left to the kernel, which checks every answer in full.
    """
    try:
        return _strict(schema, schema, _DEEPEST_ANSWER)
    except _NotStrict:
        return None


def _strict(schema: Json, root: Json, depth: int) -> Json:
    if not depth:
        raise _NotStrict
    if "$ref" in schema:
        return _strict(_target(schema["$ref"], root), root, depth)
    described = {key: schema[key] for key in ("description",) if key in schema}
    if "anyOf" in schema:
        return {"anyOf": [_strict(each, root, depth) for each in schema["anyOf"]], **described}
    if "enum" in schema:
        return _typed_choices(schema["enum"]) | described
    match schema:
        case {"type": "array", "items": dict() as items}:
            return {"type": "array", "items": _strict(items, root, depth - 1), **described}
        case {"type": "object", "properties": dict() as given} if given:
            # Every field must be asked for, so one that may be absent would have to be made up.
            required = schema.get("required", ())
            if any(name not in required and "default" not in it for name, it in given.items()):
                raise _NotStrict
            fields = {name: _strict(it, root, depth - 1) for name, it in given.items()}
            return closed_object(fields) | described
        case {"type": str() as kind} if kind in _SCALARS.values():
            return {"type": kind, **described}
    raise _NotStrict


def closed_object(properties: Json) -> Json:
    fields = {"properties": properties, "required": list(properties)}
    return {"type": "object", **fields, "additionalProperties": False}


def _typed_choices(values: list[Any]) -> Json:
    by_type: dict[str, list[Any]] = {}
    for value in values:
        by_type.setdefault(_SCALARS[type(value)], []).append(value)
    forms = [
        {"type": kind} if kind == "null" else {"type": kind, "enum": choices}
        for kind, choices in by_type.items()
    ]
    return forms[0] if len(forms) == 1 else {"anyOf": forms}
