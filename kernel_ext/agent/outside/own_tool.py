"""A tool that an outside agent runs itself, as a call, a card and a result."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_ext.acp.tool_uses import ToolUse
from kernel_ext.agent.tools.base import Review, Tool, ToolError
from kernel_ext.agent.tools.textfile import hunks
from kernel_ext.system.paths import restriction
from kernel_ext.values.base import Json, dig
from kernel_ext.values.environment import Environment
from kernel_ext.values.messages import Call, OwnTool, Result, ToolSpec, new_call_id
from kernel_ext.values.text import cut_middle, headline

_SHOWN_CHARACTERS = 2000
_ACTIONS = {
    "execute": "run this command",
    "edit": "change this file",
    "delete": "delete this",
    "move": "move this",
    "read": "read this",
    "search": "search for this",
    "fetch": "fetch this",
}


def call_of(use: ToolUse, agent: str) -> Call:
    """The name is what a grant covers, and must suit any provider that takes over."""
    name = re.sub(r"[^A-Za-z0-9-]+", "_", f"{agent}_{use.tool}").strip("_")[:64]
    given = use.given if isinstance(use.given, dict) else {"action": use.title, "input": use.given}
    own = OwnTool(use.kind, headline(use.title or name, 200), "\n".join(_detail(use)))
    return Call(new_call_id(), name, given, own=own)


def _detail(use: ToolUse) -> Iterator[str]:
    """All that is known of what it will do. The title comes in only where nothing else does."""
    for path, old, new in use.diffs:
        lines = ([f"{line}\n" for line in text.split("\n")] if text else [] for text in (old, new))
        yield f"--- {path}\n+++ {path}\n{''.join(hunks(*lines))}".removesuffix("\n")
    if use.diffs and use.kind == "edit":
        return
    if isinstance(command := dig(use.given, "command"), str):
        yield command
        for name, value in use.given.items():
            if name != "command":
                yield f"# {headline(name)}: {json.dumps(value, ensure_ascii=False)}"
    elif use.given:
        yield json.dumps(use.given, indent=2, ensure_ascii=False)
    else:
        yield from (use.title, *use.paths)


def result_of(use: ToolUse) -> Result:
    text, failed = use.output, use.status == "failed"
    shown = {"output_type": "stream", "name": "stdout", "text": cut_middle(text, _SHOWN_CHARACTERS)}
    is_worth_showing = text and use.kind == "execute" and not failed
    said = text or ("It failed." if failed else "Done.")
    return Result(said, failed, outputs=(shown,) if is_worth_showing else ())


class OwnToolReview(Tool):
    """Stands for the agent's tool in one request for permission."""

    def __init__(self, agent: str, call: Call, paths: Sequence[str], can_allow: bool) -> None:
        assert call.own
        self.spec = ToolSpec(call.name, "", {})
        self._agent, self._own, self._paths, self._can_allow = agent, call.own, paths, can_allow

    async def review(self, arguments: Json, environment: Environment) -> Review:
        if not self._can_allow:
            raise ToolError("Refused: the agent offered no way to allow this call just once.")
        folder = Path(environment.notebook_folder or environment.folder)
        guarded = any(
            "\0" in path or path.startswith("~") or restriction(folder / path, folder)
            for path in self._paths
        )
        action = _ACTIONS.get(self._own.kind, f"use its tool “{self._own.title}”")
        return Review("own", f"Let {self._agent} {action}?", self._own.detail, guarded)
