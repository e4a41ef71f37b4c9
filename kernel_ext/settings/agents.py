"""The outside agents that need no definition: how each is started, installed and signed in to."""

from typing import NamedTuple

CLAUDE, CODEX, GEMINI, OPENCODE = "claude-agent", "codex", "gemini-cli", "opencode"
ACP = "acp"  # stands in the place of a dialect


class AgentPreset(NamedTuple):
    command: str
    package: str  # on npm
    sign_in: str
    key_variable: str = ""  # with this set, it bills the key and not the plan


AGENTS = {
    CLAUDE: AgentPreset(
        "claude-agent-acp",
        "@agentclientprotocol/claude-agent-acp",
        "claude-agent-acp --cli auth login",
        "ANTHROPIC_API_KEY",
    ),
    CODEX: AgentPreset("codex-acp", "@agentclientprotocol/codex-acp", "codex-acp login"),
    GEMINI: AgentPreset("gemini --acp", "@google/gemini-cli", "gemini"),
    OPENCODE: AgentPreset("opencode acp", "opencode-ai", "opencode auth login"),
}
