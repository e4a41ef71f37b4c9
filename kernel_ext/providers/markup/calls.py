"""Reading the tool calls that a model wrote as text, and telling them from quoted ones.

A call counts only outside code spans, and if it is no copy of something that the model was shown.
It must end the reply, since a model that calls a tool stops to wait for the result. Or else it must
begin the reply: a small model may run on, and make the result up.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from kernel_ext.values.base import Json, encode
from kernel_ext.values.messages import Call, Reply, Request, ToolSpec, new_call_id

# What begins a call, and what ends it, in the families of chat templates.
CLOSERS = {
    "<tool_call>": "</tool_call>",
    "<function=": "</function>",
    "[TOOL_CALLS]": "",
    "<|python_tag|>": "",
    "<|tool_call|>": "",
}
OPENER = re.compile("|".join(map(re.escape, CLOSERS)))
_SENTENCE_ENDS = (".", "!", "。", "！")
_FENCED_JSON = re.compile(r"```(?:json)?[ \t]*\n(.*)```", re.S)
_NAMED = re.compile(r"(?:<function=)?([\w.-]{1,64})(?:>|\[ARGS\]|(?=\{))(.*)", re.S)
_NAME_FIELD = re.compile(r"""["']name["']\s*:\s*["']([\w.-]{1,64})["']""")
_EXPLAINS = re.compile(r"\b(example|format|syntax|looks? like|is how|quot\w+|not run)\b", re.I)
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)

_Tools = dict[str, ToolSpec]


def with_calls(reply: Reply, request: Request) -> Reply:
    """Give the reply with the calls in its text as real ones, if it has any."""
    if reply.stop != "end" or not request.tools:
        return reply
    tools, start = {tool.name: tool for tool in request.tools}, _first_opener(reply.text)
    prose, written, run_on = reply.text[: start or 0].rstrip(), reply.text[start:].strip(), ""
    if start is not None and not prose:
        written, run_on = _without_run_on(written)
    calls = _bare(written, tools) if start is None else _tagged(written, tools)
    shown = (message.text for message in request.messages if not isinstance(message, Reply))
    if not calls or any(written in text for text in shown):
        return reply
    reasoning = f"{reply.reasoning}\n\n{run_on}".strip()
    return Reply(prose, tuple(calls), "tool_calls", reasoning, native=reply.native, written=written)


def holds_call(text: str) -> bool:
    """Whether an answer has what looks like a call, outside code spans."""
    return _first_opener(text) is not None


def _first_opener(text: str) -> int | None:
    """Find the first opener that is outside code and quotations, and begins a line or sentence."""
    offset, fence = 0, ""
    for line in text.splitlines(keepends=True):
        mark = line.lstrip()[:3]
        if mark in ("```", "~~~") and fence in ("", mark):
            fence = "" if fence else mark
        elif not fence and not line.startswith((">", "    ", "\t")):
            found = OPENER.search(line)
            before = line[: found.start()].strip() if found else ""
            begins = not before or before.endswith(_SENTENCE_ENDS)
            if found and begins and before.count("`") % 2 == 0:
                return offset + found.start()
        offset += len(line)
    return None


def _without_run_on(text: str) -> tuple[str, str]:
    """Split the calls that begin a text from any lines after them, unless those explain them."""
    opener, closer = _tags(text)
    end = closer and re.search(rf"{re.escape(closer)}[ \t]*\n(?!\s*{re.escape(opener)})", text)
    if not end or _EXPLAINS.search(text, end.end()):
        return text, ""
    return text[: end.end()].rstrip(), text[end.end() :]


def _tags(text: str) -> tuple[str, str]:
    return next(tags for tags in CLOSERS.items() if text.startswith(tags[0]))


def _bare(text: str, tools: _Tools) -> list[Call]:
    """Read a reply that is JSON alone. With no tag to vouch for it, it must name real tools."""
    fenced = _FENCED_JSON.fullmatch(text)
    calls = _of_json(fenced[1].strip() if fenced else text, must_have_arguments=True)
    return calls if all(call.name in tools for call in calls) else []


def _tagged(text: str, tools: _Tools) -> list[Call]:
    (opener, closer), calls = _tags(text), []
    between = rf"{re.escape(closer)}\s*{re.escape(opener)}"
    for part in re.split(between, text.removeprefix(opener).removesuffix(closer)):
        body = part.strip()
        found = _of_json(body) or _of_named(body, tools)
        if not found and body.startswith("{") and not (closer and closer in body):
            name = _NAME_FIELD.search(body)  # the loop tells the model that its JSON is broken
            found = [Call(new_call_id(), name[1], None, body)] if name else []
        if not found:
            return []
        calls += found
    return calls


def _of_json(text: str, *, must_have_arguments: bool = False) -> list[Call]:
    """Read `{"name": …, "arguments": …}`, or a list of those."""
    value, calls = _value(text) if text.startswith(("{", "[")) else None, []
    for each in value if isinstance(value, list) else [value]:
        match each:
            case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
                calls.append(_call(name, _value(given) if isinstance(given, str) else given, text))
            case {"name": str(name), **given} if not must_have_arguments:
                calls.append(_call(name, given, text))
            case _:
                return []
    return calls


def _of_named(text: str, tools: _Tools) -> list[Call]:
    """Read a name, and after it JSON or `<parameter=NAME>` elements."""
    if not (named := _NAMED.match(text)):
        return []
    name, body = named[1], named[2].removesuffix("</function>").strip()
    if body.startswith("{"):
        arguments = _value(body)
        return [] if arguments is None else [_call(name, arguments, body)]
    before, *elements = body.split("<parameter=")
    if before or not all(element.rstrip().endswith("</parameter>") for element in elements):
        return []
    schemas = tools[name].parameters.get("properties", {}) if name in tools else {}
    return [_call(name, dict(_parameter(element, schemas) for element in elements), body)]


def _parameter(element: str, schemas: Json) -> tuple[str, Any]:
    """Every value is written as bare text, so only the schema can tell 1 from "1"."""
    name, _, text = element.rstrip().removesuffix("</parameter>").partition(">")
    text, schema = text.removeprefix("\n").removesuffix("\n"), schemas.get(name)
    is_text = not isinstance(schema, dict) or schema.get("type") == "string"
    value = None if is_text else _value(text)
    return name, text if value is None else value


def _value(text: str) -> Any:
    """Read JSON, also with raw line breaks or in Python's spelling. None if it is neither."""
    with suppress(*_UNREADABLE):
        return json.loads(text, strict=False)
    with suppress(*_UNREADABLE):
        return ast.literal_eval(text)
    return None


def _call(name: str, arguments: object, raw: str) -> Call:
    with suppress(*_UNREADABLE, OverflowError):
        return Call(new_call_id(), name, msgspec.json.decode(encode(arguments), type=Json))
    return Call(new_call_id(), name, None, raw)
