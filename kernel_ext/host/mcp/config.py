"""Turning `Mcp.servers`, in any MCP client's format, into each server's command or address."""

import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from kernel_ext.providers.definition import Definition
from kernel_ext.providers.endpoint import Route, route_to
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json, Value
from kernel_ext.values.environment import OWNER_VARIABLE, Environment
from kernel_ext.values.errors import AgentError

_REFERENCE = re.compile(r"\$\{(?:env:)?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")
# A server gets none of the kernel's keys unless its `env` asks for them.
_INHERITED = re.compile(
    rf"{OWNER_VARIABLE}|HOME|LOGNAME|USER|SHELL|TERM|LANG|LC_\w+|TZ|TMPDIR|XDG_\w+"
    r"|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS",
    re.I,
)
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url", "includeTools": "tools"}


class _Entry(Value, frozen=True):
    """One server's entry. Fields of other MCP clients, such as `autoApprove`, are ignored."""

    command: str = ""
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    tools: tuple[str, ...] = ("*",)


class Command(Value, frozen=True):
    path: str
    args: tuple[str, ...]
    variables: dict[str, str]
    folder: str


class Address(Value, frozen=True):
    url: str
    headers: dict[str, str]
    route: Route
    sse: bool  # the transport that streamable HTTP replaced


class ServerConfig(Value, frozen=True):
    """One server for one kernel. It holds keys, so it lives in memory only."""

    target: Command | Address
    tools: tuple[str, ...]
    mask: Mask


def entries(servers: Json | str) -> Json:
    """Give the servers that are switched on, by name."""
    found: Any = servers
    if isinstance(servers, str):
        text = servers.lstrip("\ufeff").strip()
        try:
            # What is copied out of a larger file often lacks the outer braces.
            found = json.loads("{" + text.rstrip(",") + "}" if text.startswith('"') else text)
        except ValueError as error:
            raise AgentError(f"Mcp.servers is not valid JSON: {error}.") from None
    for wrapper in ("mcpServers", "servers"):
        if isinstance(found, dict) and wrapper in found and not _is_entry(found[wrapper]):
            found = found[wrapper]
    if not isinstance(found, dict) or _is_entry(found):
        raise AgentError('Mcp.servers must name each server: {"time": {"command": "…"}}.')
    return {name: entry for name, entry in found.items() if not _is_disabled(entry)}


def resolve(written: object, environment: Environment) -> ServerConfig:
    if isinstance(written, dict):
        written = {_SYNONYMS.get(key, key): it for key, it in written.items() if it is not None}
    try:
        entry = msgspec.convert(written, _Entry)
    except msgspec.ValidationError as error:
        raise AgentError(f"Correct its entry in Mcp.servers: {error}.") from None
    if bool(entry.command) == bool(entry.url):
        raise AgentError("Give it either a `command` or a `url` in Mcp.servers.")
    target = _command(entry, environment) if entry.command else _address(entry, environment)
    return ServerConfig(target, entry.tools, _mask(target, environment))


def _is_entry(value: object) -> bool:
    keys = ("command", "url", *_SYNONYMS)
    return isinstance(value, dict) and any(isinstance(value.get(key), str) for key in keys)


def _is_disabled(entry: object) -> bool:
    return isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False)


def _expand(value: object, environment: Environment) -> str:
    def replace(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        found = environment.folder if name == "workspaceFolder" else environment.variables.get(name)
        if found is None and default is None:
            raise AgentError(f"Set the variable {name} in this kernel.")
        return found or default or ""

    return _REFERENCE.sub(replace, value) if isinstance(value, str) else json.dumps(value)


def _command(entry: _Entry, environment: Environment) -> Command:
    kernel = environment.variables
    beside = Path(environment.python).parent
    folders = [str(beside), *kernel.get("PATH", os.defpath).split(os.pathsep)]
    variables = {name: value for name, value in kernel.items() if _INHERITED.fullmatch(name)}
    # A relative entry would let the notebook's folder decide which program starts.
    variables["PATH"] = os.pathsep.join(folder for folder in folders if Path(folder).is_absolute())
    variables |= {name: _expand(value, environment) for name, value in entry.env.items()}
    folder = Path(environment.folder, Path(_expand(entry.cwd, environment)).expanduser())
    command = os.path.expanduser(_expand(entry.command, environment))  # noqa: PTH111 keeps "./"
    has_folder = Path(command).name != command
    path = shutil.which(str(folder / command) if has_folder else command, path=variables["PATH"])
    if path is None:
        advice = "Put its arguments in `args`." if " " in command else "Install it."
        raise AgentError(f"There is no command `{entry.command}` on this kernel's PATH. {advice}")
    args = tuple(_expand(argument, environment) for argument in entry.args)
    return Command(path, args, variables, str(folder))


def _address(entry: _Entry, environment: Environment) -> Address:
    url = _expand(entry.url, environment).strip()
    if not re.fullmatch(r"https?://[\w\[][!-~]*", url):
        raise AgentError("Its `url` must look like https://example.org/mcp.")
    headers = {name: _expand(value, environment).strip() for name, value in entry.headers.items()}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise AgentError("Its `headers` must be plain ASCII, on one line each.")
    try:
        return Address(url, headers, route_to(url, Definition(), environment), entry.type == "sse")
    except ValueError:
        raise AgentError("Its `url` has a wrong host or port.") from None


def _mask(target: Command | Address, environment: Environment) -> Mask:
    """Cover the kernel's secrets, and those that are written into the entry."""
    if isinstance(target, Command):
        written = dict(target.variables)
        for argument, following in pairwise([*target.args, ""]):
            name, _, value = argument.partition("=")
            if value or argument.startswith("--"):
                written[name] = value or following
        written |= {f"argument {index}": text for index, text in enumerate(target.args)}
    else:
        query = (pair.partition("=") for pair in urlsplit(target.url).query.split("&"))
        written = {"url": target.url} | {name: value for name, _, value in query}
        written |= {name: value.rpartition(" ")[2] for name, value in target.headers.items()}
    named = {name.lstrip("-").replace("-", "_").upper(): value for name, value in written.items()}
    return Mask(environment.variables | named, also=["AUTHORIZATION", "COOKIE"])
