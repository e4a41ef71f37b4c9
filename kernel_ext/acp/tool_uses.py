"""An agent's reports on a tool call, and whether the tool is ours."""

import json
from collections.abc import Sequence
from typing import Any

from kernel_ext.acp.launching import SERVER
from kernel_ext.values.base import Json, dig
from kernel_ext.values.messages import ToolSpec

_PREFIXES = (f"mcp__{SERVER}__", f"mcp_{SERVER}_", f"{SERVER}_")
_PATH_ARGUMENTS = ("path", "file_path", "filePath", "filepath", "dir_path", "glob", "include")


class ToolUse:
    """Owns all that an agent has said of one call. No single report has the whole of it."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._fields: Json = {}
        self._spellings = {prefix + tool.name: tool for prefix in _PREFIXES for tool in tools}
        self._first_title = ""  # opencode names the tool there, and then describes the call

    def update(self, fields: Json) -> None:
        given = {name: value for name, value in fields.items() if value not in (None, [], {})}
        meta = [each.get("_meta") for each in (self._fields, given)]
        self._fields |= given
        self._fields["_meta"] = {k: v for m in meta if isinstance(m, dict) for k, v in m.items()}
        self._first_title = self._first_title or self.title

    @property
    def title(self) -> str:
        return str(self._fields.get("title", ""))

    @property
    def kind(self) -> str:
        return str(self._fields.get("kind", "other"))

    @property
    def status(self) -> str:
        return str(self._fields.get("status", "pending"))

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed")

    @property
    def tool(self) -> str:
        """What tells it apart from the agent's other tools."""
        by_kind = self._first_title if self.kind == "other" else self.kind
        return str(self._fields.get("name") or by_kind)

    @property
    def given(self) -> Any:
        return self._fields.get("rawInput")

    @property
    def diffs(self) -> list[tuple[str, str, str]]:
        """Each with its path, its old text and its new text."""
        return [
            (str(each.get("path")), str(each.get("oldText") or ""), str(each.get("newText") or ""))
            for each in self._list("content")
            if dig(each, "type") == "diff"
        ]

    @property
    def paths(self) -> list[str]:
        found = [dig(each, "path") for each in (*self._list("locations"), *self._list("content"))]
        found += (dig(self.given, name) for name in _PATH_ARGUMENTS)
        return list(dict.fromkeys(path for path in found if isinstance(path, str)))

    @property
    def output(self) -> str:
        if isinstance(raw := self._fields.get("rawOutput"), str):
            return raw
        texts = (dig(each, "content", "text") for each in self._list("content"))
        return "\n".join(map(str, filter(None, texts))) or (json.dumps(raw) if raw else "")

    @property
    def is_surely_ours(self) -> bool:
        """Then the card comes inside the call. A title alone may be the model's own text."""
        meta, given = self._fields["_meta"], self.given
        servers = (
            dig(meta, "claudeCode", "mcpServer", "name"),
            dig(meta, "gemini-cli", "mcp", "server_name"),
            meta.get("is_mcp_tool_call") and dig(given, "server"),
        )
        if SERVER in servers:
            return True
        tool = self._named_tool()
        takes = tool.parameters.get("properties", {}).keys() if tool else set()
        return isinstance(given, dict) and given.keys() <= takes

    @property
    def seems_ours(self) -> bool:
        """That is enough not to show it a second time."""
        by_id = str(self._fields.get("toolCallId")).partition("__")[0]  # as Gemini makes them
        return self.is_surely_ours or bool(self._named_tool()) or by_id in self._spellings

    def _named_tool(self) -> ToolSpec | None:
        name = self._fields.get("name") or self._first_title
        return self._spellings.get(str(name)) if self.kind == "other" else None

    def _list(self, field: str) -> list[Any]:
        value = self._fields.get(field)
        return value if isinstance(value, list) else []
