"""Filling in what an entry refers to: `${…}`, and the variables of an `envFile`."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from kernel_ext.host.mcp.pasted import Input
from kernel_ext.system import installation
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError

_REFERENCE = re.compile(
    r"(?:\$|(?=\{(?:env|file):))"  # OpenCode writes these two with no dollar
    r"\{(?:(?P<kind>\w+):(?!-))?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}"
)
_BARE = re.compile(r"(?P<scheme>\w+ )?\$(?P<name>[A-Z_][A-Z\d_]*)")


class References:
    """Fills in one entry's references, and remembers which of the values are secret."""

    def __init__(self, environment: Environment, inputs: Iterable[Input]) -> None:
        self.secrets: dict[str, str] = {}
        self.doubts: list[str] = []  # for the user
        self._variables = environment.variables
        self._inputs = {each.id: each for each in inputs}
        self._predefined = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), environment.folder),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": Path(environment.folder).name,
            "userHome": environment.variables.get("HOME") or str(Path.home()),
        }

    def fill(self, value: object) -> str:
        return _REFERENCE.sub(self._value, value) if isinstance(value, str) else json.dumps(value)

    def fill_field(self, field: str, value: object) -> str:
        """Fill in a variable or a header, which Gemini CLI also lets be `$NAME`."""
        if bare := _BARE.fullmatch(str(value)):
            if bare["name"] in self._variables:
                return (bare["scheme"] or "") + self._variables[bare["name"]]
            # It may be a password that begins with a dollar, so it is not shown.
            self.doubts.append(f"gets `{field}` as written, since no variable has that name.")
        return self.fill(value)

    def _value(self, reference: re.Match[str]) -> str:
        kind, name, default = reference.group("kind", "name", "default")
        if kind == "input":
            return self._input(name, default)
        if kind not in (None, "env"):
            raise AgentError(
                f"Only the client that it was written for can fill in `{reference[0]}`. "
                "Write the value, or ${NAME} for a variable."
            )
        found = (not kind and self._predefined.get(name)) or self._variables.get(name)
        if found is None and default is None:
            raise AgentError(f"Set the variable {name} in this kernel, or replace ${{{name}}}.")
        return found or default or ""

    def _input(self, id: str, default: str | None) -> str:
        """The prefix keeps an input such as `user` or `openai-api-key` from taking the kernel's."""
        declared = self._inputs.get(id, Input(id, password=True))
        name = "MCP_INPUT_" + re.sub(r"[^A-Z\d]", "_", id.upper())
        given = self._variables.get(name, self._variables.get(f"input:{id}"))
        value = next((it for it in (given, default, declared.default) if it is not None), None)
        if value is None:
            raise AgentError(
                f"It needs the input `{id}`. Set the variable {name} before Jupyter starts, or "
                f'run: import getpass, os; os.environ["{name}"] = getpass.getpass()'
            )
        if declared.password:
            self.secrets[name] = value
        return value


def read_env_file(path: Path) -> dict[str, str]:
    """Give the file's variables as they are written. An error never quotes the file."""
    try:
        from dotenv.parser import parse_stream

        with path.open(encoding="utf-8-sig") as file:
            lines = list(parse_stream(file))
    except ImportError:
        raise AgentError(
            f"Its `envFile` needs python-dotenv. {installation.advice('mcp')}"
        ) from None
    except OSError as error:
        raise AgentError(f"Its `envFile` {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise AgentError(f"Its `envFile` {path} is not UTF-8 text.") from None
    for line in lines:
        if line.error or (line.key and line.value is None):
            text = line.original.string  # it begins with any blank lines before it
            number = line.original.line + text.removesuffix(text.lstrip()).count("\n")
            raise AgentError(f"Line {number} of its `envFile` {path} must look like NAME=value.")
    return {line.key: line.value or "" for line in lines if line.key}
