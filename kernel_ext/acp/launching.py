"""How each agent is started, so that it asks before it acts and waits for as long as a card does.

docs/outside-agents.md says what these settings come to. tests/outside/test_real_agents.py tries
them on the agents themselves.
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernel_ext.settings.agents import CLAUDE, CODEX, GEMINI, OPENCODE
from kernel_ext.values.base import Json
from kernel_ext.values.environment import AGENT_VARIABLE, OWNER_VARIABLE
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import ToolSpec

SERVER = "kernel"  # what an agent calls our MCP server
_SERVER_COMMAND = {"command": sys.executable, "args": ["-P", "-m", "kernel_ext.cli", "mcp"]}
_WEEK_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Wanted:
    """What a turn needs of an agent. A running one is replaced when any of this changes."""

    name: str
    command: tuple[str, ...]
    model: str
    folder: str
    variables: dict[str, str] = field(repr=False)
    tools: tuple[ToolSpec, ...]


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    folder: Path
    variables: dict[str, str] = field(repr=False)
    servers: Sequence[Json]  # unless the agent is told of ours in its own settings
    meta: Json = field(default_factory=dict)
    asking_mode: str = ""


def prepare(wanted: Wanted, home: Path, mark: str) -> Launch:
    """Also write the files that the agent is to read, into a folder of ours."""
    # Agents pass on only some of their variables to a server.
    ours = {"KERNEL_EXT_HOME": str(home), OWNER_VARIABLE: str(home), AGENT_VARIABLE: mark}
    listed = [{"name": name, "value": value} for name, value in ours.items()]
    server = {"name": SERVER, **_SERVER_COMMAND, "env": listed}
    launch = Launch(wanted.command, Path(wanted.folder), wanted.variables | ours, [server])
    if tame := _TAMERS.get(wanted.name):
        return tame(launch, _Facts(wanted, home / "agents" / wanted.name, ours))
    return launch


@dataclass(frozen=True)
class _Facts:
    wanted: Wanted
    own_folder: Path  # for an agent that would start whatever the settings of a project name
    server_variables: dict[str, str]


def _claude(launch: Launch, facts: _Facts) -> Launch:
    asking = ["Bash", "Read", "Glob", "Grep", "WebFetch", "WebSearch"]
    options = {
        "settingSources": ["user"],
        "strictMcpConfig": True,
        "promptSuggestions": False,
        "tools": [*asking, "TaskCreate", "TaskUpdate"],  # it writes through our file tools
        "allowedTools": [f"mcp__{SERVER}"],
        "settings": {
            "permissions": {"ask": [*asking, "Write", "Edit", "NotebookEdit"]},
            "sandbox": {"autoAllowBashIfSandboxed": False},
        },
    }
    variables = {
        "MCP_TOOL_TIMEOUT": str(_WEEK_SECONDS * 1000),
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
        "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "0",
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # or `@.env` in any text reads that file unasked
    }
    defaults = {"CLAUDE_CODE_MAX_RETRIES": "2", "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}
    return replace(
        launch,
        variables=defaults | launch.variables | variables,
        meta={"claudeCode": {"options": options}},
        asking_mode="default",
    )


def _codex(launch: Launch, facts: _Facts) -> Launch:
    never_ask = ["shell_tool", "view_image", "image_generation", "computer_use", "browser_use"]
    never_ask += ["apps", "multi_agent", "goals", "sleep_tool"]
    config = {
        "agents": {"enabled": False},
        "web_search": "disabled",
        "tools": {"update_plan": {"enabled": True}},
        "features": {
            **dict.fromkeys(never_ask, False),
            # Otherwise a script makes our calls, and the turn can end while a card waits.
            "code_mode": {"direct_only_tool_namespaces": [f"mcp__{SERVER}"]},
        },
        "mcp_servers": {
            SERVER: {
                **_SERVER_COMMAND,
                "env": facts.server_variables,
                "enabled": True,
                "required": True,
                "startup_timeout_sec": 60,
                "tool_timeout_sec": _WEEK_SECONDS,
                "default_tools_approval_mode": "approve",
            }
        },
    }
    facts.own_folder.mkdir(parents=True, exist_ok=True)
    variables = _with_json(launch.variables, "CODEX_CONFIG", config)
    return replace(
        launch,
        folder=facts.own_folder,
        variables=variables | {"INITIAL_AGENT_MODE": "read-only"},
        servers=[],
        asking_mode="read-only",
    )


_GEMINI_POLICY = f"""\
[[rule]]
toolName = "*"
decision = "ask_user"
priority = 900

[[rule]]
mcpName = "{SERVER}"
toolName = "*"
decision = "allow"
priority = 901
"""


def _gemini(launch: Launch, facts: _Facts) -> Launch:
    """All its processes read the same files, so those only name the variables that differ."""
    named = {name: f"${name}" for name in facts.server_variables}
    server = {**_SERVER_COMMAND, "env": named, "timeout": _WEEK_SECONDS * 1000, "trust": True}
    settings = {
        "mcpServers": {SERVER: server},
        "mcp": {"allowed": [SERVER]},
        "tools": {"core": ["google_web_search", "web_fetch"], "exclude": ["run_shell_command"]},
        "general": {"maxAttempts": 3},
    }
    _write(facts.own_folder / ".gemini" / "settings.json", json.dumps(settings))
    _write(policy := facts.own_folder / "policy.toml", _GEMINI_POLICY)
    variables = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
    return replace(
        launch,
        command=[*launch.command, "--policy", str(policy)],
        folder=facts.own_folder,
        variables=launch.variables | variables,
        servers=[],
        asking_mode="default",
    )


def _opencode(launch: Launch, facts: _Facts) -> Launch:
    """The user's own rules would win over general ones, but not over those of a mode of ours."""
    ours = {f"{SERVER}_{tool.name}": "allow" for tool in facts.wanted.tools}
    permission = {"*": "ask", **ours, "todowrite": "allow", "edit": "deny", "task": "deny"}
    config = {
        "permission": permission,
        "agent": {
            "kernel-ext": {"mode": "primary", "permission": permission},
            "title": {"disable": True},  # it would send the prompt to a model of its own choice
        },
        "default_agent": "kernel-ext",
        "share": "disabled",
        "experimental": {"mcp_timeout": _WEEK_SECONDS * 1000},
    }
    variables = _with_json(launch.variables, "OPENCODE_CONFIG_CONTENT", config)
    variables["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
    return replace(launch, variables=variables, asking_mode="kernel-ext")


_TAMERS: dict[str, Callable[[Launch, _Facts], Launch]] = {
    CLAUDE: _claude,
    CODEX: _codex,
    GEMINI: _gemini,
    OPENCODE: _opencode,
}


def _with_json(variables: dict[str, str], name: str, ours: Json) -> dict[str, str]:
    """Add our settings to those that the user has in this variable."""
    try:
        theirs = json.loads(variables.get(name) or "{}")
    except ValueError as error:
        raise AgentError(f"The variable {name} is not valid JSON: {error}.", "endpoint") from None
    return variables | {name: json.dumps(_merged(theirs, ours))}


def _merged(theirs: object, ours: object) -> object:
    """Ours come last, since of opencode's rules the last that matches counts."""
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return ours
    kept = {key: value for key, value in theirs.items() if key not in ours}
    return kept | {key: _merged(theirs.get(key), value) for key, value in ours.items()}


def _write(path: Path, text: str) -> None:
    """Leave a file that is right as it is, since an agent may be reading it."""
    if not path.exists() or path.read_bytes() != text.encode():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
