"""A tool that an outside agent runs itself, as the consent rules see it."""

from collections.abc import Sequence
from pathlib import Path

from kernel_ext.agent.tools.base import Review, Tool, ToolError
from kernel_ext.system.paths import restriction
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment
from kernel_ext.values.messages import Call, ToolSpec

_ACTIONS = {
    "execute": "run this command",
    "edit": "change this file",
    "delete": "delete this",
    "move": "move this",
    "read": "read this",
    "search": "search for this",
    "fetch": "fetch this",
}


class AgentsOwnTool(Tool):
    """It stands for one request for permission."""

    def __init__(self, agent: str, call: Call, paths: Sequence[str], can_allow: bool) -> None:
        assert call.own
        self.spec = ToolSpec(call.name, "", {})
        self._agent, self._own, self._paths, self._can_allow = agent, call.own, paths, can_allow

    async def review(self, arguments: Json, environment: Environment) -> Review:
        if not self._can_allow:
            raise ToolError("Refused: the agent offered no way to allow this call just once.")
        folder = Path(environment.notebook_folder or environment.folder)
        guarded = any("\0" in path or restriction(folder / path, folder) for path in self._paths)
        action = _ACTIONS.get(self._own.kind, f"use its tool “{self._own.title}”")
        return Review("own", f"Let {self._agent} {action}?", self._own.detail, guarded)
