"""A provider as the user or a preset describes it."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

import msgspec

from kernel_ext.settings import Settings
from kernel_ext.settings.agents import AGENTS
from kernel_ext.settings.definitions import secret_variables, stacked
from kernel_ext.settings.presets import PRESETS
from kernel_ext.values.base import Json, Value
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.messages import Tier

LOCAL = "local"
StructuredOutput = Literal["always", "without_tools", "never"]
_NAME = re.compile(r"\w[\w.-]*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,79}")
# Some keys are valid names too, but no name has so long a run that mixes letters and digits.
_KEY_LIKE = re.compile(r"^AIza|(?=[A-Za-z]*\d)[A-Za-z0-9]{20}|[A-Za-z0-9]{30}")
_SECRET_PARAMETER = re.compile(r"key|token|secret|password|^sig$|^code$", re.I)


class Definition(Value, frozen=True):
    """The options of one provider. docs/providers.md describes each."""

    base_url: str = ""
    model: str = ""
    dialect: str = "openai-chat"
    key_env: str | tuple[str, ...] = ()
    token_env: str = ""
    key_header: str = ""
    base_url_env: str | tuple[str, ...] = ""
    base_path: str = ""
    headers: dict[str, str] = {}
    header_env: dict[str, str] = {}
    extra_body: Json = {}
    context_tokens: int | None = None
    max_output_tokens: int | None = None
    reasoning: str = ""
    vision: bool | None = None
    needs_reasoning_content: bool = False
    self_hosted: bool = False
    connect_seconds: float | None = None
    silence_seconds: float | None = None
    ca_bundle: str = ""
    client_cert: str = ""
    client_key: str = ""
    price_as: str = ""
    tier: Tier | None = None
    key_command: str | tuple[str, ...] = ""
    region: str = ""
    region_env: str | tuple[str, ...] = ()
    project: str = ""
    project_env: str | tuple[str, ...] = ()
    header_lines_env: str = ""
    optional_header_env: dict[str, str] = {}
    structured_output: StructuredOutput | None = None
    prompt_cache: bool = True
    max_images: int | None = None
    command: str | tuple[str, ...] = ""

    @property
    def words(self) -> Sequence[str]:
        """The program and arguments of `command`. No shell is involved."""
        if not isinstance(self.command, str):
            return self.command
        return shlex.split(self.command.replace("\\", "/") if os.name == "nt" else self.command)

    @property
    def key_variables(self) -> list[str]:
        """The variables that may hold its key, the preferred one first."""
        if self.key_command:
            return []
        named = [self.key_env] if isinstance(self.key_env, str) else self.key_env
        return [name for name in (*named, self.token_env) if name]

    @property
    def secret_variables(self) -> list[str]:
        return [*self.key_variables, *self.header_env.values()]


class Definitions:
    """Every provider that a conversation knows. Its own options override settings, then presets."""

    def __init__(self, choice: Choice, environment: Environment) -> None:
        self._own_first = [*choice.definitions]
        self.layers = Settings.of(environment).providers.definitions, choice.definitions

    @cached_property
    def _written(self) -> dict[str, Json]:
        return stacked(*self.layers)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._own_first, *self._written, *PRESETS, *AGENTS]))

    @property
    def secret_variables(self) -> set[str]:
        """The variables that hold providers' keys. A wrong definition's keys are secret too."""
        return secret_variables(*self.layers)

    def written(self, name: str) -> Json:
        """The options that the user gave."""
        options = self._written.get(name, {}).items()
        return {key: value for key, value in options if value is not None}

    def get(self, name: str) -> Definition:
        if name not in self.names:
            advice = suggestion(name, self.names) or " `%provider list` shows them all."
            raise AgentError(f"There is no provider `{name}`.{advice}")
        written = self.written(name)
        for option in written.keys() - Definition.__struct_fields__:
            advice = suggestion(option, Definition.__struct_fields__)
            if option in ("key", "api_key"):
                advice = " Put the key in an environment variable, and name that in `key_env`."
            raise AgentError(f"Provider `{name}` has an unknown option `{option}`.{advice}")
        try:
            return msgspec.convert(_inherited(name, written) | written, Definition)
        except msgspec.ValidationError as error:
            raise AgentError(f"Provider `{name}` has a wrong option: {error}.") from None


def _inherited(name: str, written: Json) -> Json:
    """What a preset still decides, once the user has given an address or a key of their own."""
    if (name == LOCAL and "base_url" in written) or written.get("command"):
        return {}
    if name in AGENTS:
        has_address = written.keys() & {"base_url", "base_url_env"}
        return {} if has_address else {"command": AGENTS[name].command}
    # People also give these two names to gateways of their own, which speak other dialects.
    if name in ("bedrock", "vertex") and written.keys() & {"base_url", "base_url_env"}:
        is_cloud = written.keys() & {"region", "project"}
        if not is_cloud and written.get("dialect") != PRESETS[name]["dialect"]:
            return {}
    replaced = {f"{option}_env" for option in written.keys() & {"base_url", "region", "project"}}
    if "key_env" in written:
        replaced.add("token_env")
    return {key: value for key, value in PRESETS.get(name, {}).items() if key not in replaced}


def check_definition(name: str, definition: Definition, dialects: Collection[str]) -> None:
    """Refuse what cannot work, or would put a key in the journal. No message repeats a value."""
    if not _NAME.fullmatch(name) or name == "none":
        raise AgentError("A provider's name is letters, digits, `.`, `_` and `-`, and not `none`.")
    if definition.dialect not in dialects:
        advice = suggestion(definition.dialect, dialects) or f" Use one of {', '.join(dialects)}."
        raise AgentError(f"There is no dialect `{definition.dialect}`.{advice}")
    for variable in definition.secret_variables:
        if not _VARIABLE.fullmatch(variable) or _KEY_LIKE.search(variable):
            raise AgentError(
                f"Provider `{name}` needs the name of the environment variable that holds its key, "
                "such as MY_API_KEY, and not the key itself."
            )
    sizes = ("context_tokens", "max_output_tokens", "max_images")
    for option in (*sizes, "connect_seconds", "silence_seconds"):
        if (value := getattr(definition, option)) is not None and value <= 0:
            raise AgentError(f"Provider `{name}` needs `{option}` to be above 0.")
    has_address = definition.base_url or definition.base_url_env
    if definition.command:
        _check_command(name, definition, bool(has_address))
    elif not (has_address or name == LOCAL):
        raise AgentError(f"Provider `{name}` needs a base URL, such as https://example.org/v1.")
    if definition.base_url and (problem := url_problem(definition.base_url)):
        raise AgentError(f"The base URL of provider `{name}` {problem}.")


def _check_command(name: str, definition: Definition, has_address: bool) -> None:
    if has_address:
        raise AgentError(f"Provider `{name}` has both a command and a base URL. Give one.")
    try:
        words = definition.words
    except ValueError as error:
        raise AgentError(f"The command of provider `{name}` cannot be read: {error}.") from None
    if not (words and words[0]) or "\0" in "".join(words):
        raise AgentError(f"The command of provider `{name}` names no program.")


def url_problem(url: str) -> str:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        return "must look like https://example.org/v1 or http://127.0.0.1:8000/v1"
    if "@" in parts.netloc or any(_SECRET_PARAMETER.search(k) for k, _ in parse_qsl(parts.query)):
        return "must hold no credentials. Put the key in a variable, and name it with `--key-env`"
    return ""
