"""Finding the servers in `Mcp.servers`, which may be another client's whole file."""

import json
import re
from typing import Any, NamedTuple

import msgspec

from kernel_ext.host.mcp.fields import is_disabled, is_entry, is_remark, passed_over
from kernel_ext.system import installation
from kernel_ext.values.base import Json, Value
from kernel_ext.values.errors import AgentError

_WRAPPERS = ("mcpServers", "servers", "mcp_servers", "context_servers", "amp.mcpServers", "mcp")
_BEGINS_WITH_NAME = re.compile(r'(?:\s|//.*|/\*[\s\S]*?\*/)*+"')
_ESCAPE = re.compile(r"""(\\["'\\/bfnrtu])|\\""")


class Input(Value, frozen=True):
    """A value that VS Code would ask its user for."""

    id: str
    password: bool = False
    default: str | None = None


class Pasted(NamedTuple):
    servers: Json  # the entries that are switched on, by name
    inputs: tuple[Input, ...]
    unused: list[str]  # the fields around the servers that have no effect


def read_pasted(setting: Json | str) -> Pasted:
    """Raises `AgentError`."""
    servers, around = _unwrapped(_parsed(setting) if isinstance(setting, str) else setting)
    if not isinstance(servers, dict) or is_entry(servers):
        raise AgentError('Mcp.servers must name each server: {"time": {"command": "…"}}.')
    try:
        inputs = msgspec.convert(around.pop("inputs", None) or (), tuple[Input, ...])
    except msgspec.ValidationError as error:
        raise AgentError(f"Correct the `inputs` in Mcp.servers: {error}.") from None
    switched_on = {
        name: entry
        for name, entry in servers.items()
        if not is_disabled(entry) and not (is_remark(name) and isinstance(entry, str))
    }
    return Pasted(switched_on, inputs, passed_over(around))


def _unwrapped(found: Any) -> tuple[Any, Json]:
    """Give the servers, and the fields that stood around them."""
    around: Json = {}
    while isinstance(found, dict):
        wrappers = (name for name in _WRAPPERS if isinstance(found.get(name), dict))
        wrapper = next((name for name in wrappers if not is_entry(found[name])), None)
        if wrapper is None:
            break
        around |= {name: value for name, value in found.items() if name != wrapper}
        found = found[wrapper]
    if isinstance(options := around.get("mcp"), dict):  # Gemini CLI allows and excludes there
        del around["mcp"]
        around |= {f"mcp.{name}": value for name, value in options.items()}
    return found, around


def _parsed(text: str) -> Any:
    text = text.lstrip("\ufeff").strip().removesuffix(",")
    if _BEGINS_WITH_NAME.match(text):  # what is copied out of a larger file lacks the outer braces
        text = f"{{{text}\n}}"
    try:
        return json.loads(text, object_pairs_hook=_object)
    except ValueError as error:
        strictly = str(error)
    try:
        import json5
    except ImportError:
        raise AgentError(
            f"Mcp.servers is not valid JSON: {strictly}. "
            f"Comments and trailing commas need json5. {installation.advice('mcp')}"
        ) from None
    try:
        # JSON5 would drop the backslash from the likes of "\d".
        kept = _ESCAPE.sub(lambda escape: escape[1] or r"\\", text)
        return json5.loads(kept, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        where = str(error).replace("<string>:", "line ")
        raise AgentError(f"Mcp.servers is not valid JSON: {where}.") from None


def _object(pairs: Any) -> Json:
    """A parser would keep only the later of two fields, and the earlier may be an exclusion."""
    fields: Json = {}
    for name, value in pairs:
        if fields.setdefault(name, value) != value and not is_remark(name):
            raise AgentError(f"Mcp.servers has `{name}` twice in one place. Keep one.")
    return fields
