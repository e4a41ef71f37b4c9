"""An agent's reports on a tool call: whether the tool is ours, and what a card is to show."""

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kernel_ext.acp.launching import SERVER
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Call, OwnTool, Result, ToolSpec, new_call_id
from kernel_ext.values.text import cut_middle, headline

_PREFIXES = (f"mcp__{SERVER}__", f"mcp_{SERVER}_", f"{SERVER}_")
_SHOWN_CHARACTERS = 2000


def dig(value: Any, *keys: str) -> Any:
    """Give what stands at this path in a JSON value of any shape, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class ToolUse:
    """Owns all that an agent has said of one call. No single report has the whole of it."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._fields: Json = {}
        self._spellings = {prefix + tool.name: tool for prefix in _PREFIXES for tool in tools}
        self._first_title = ""  # opencode names the tool there, and then describes the call
        self.call: Call | None = None  # once it is in the journal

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
    def paths(self) -> list[str]:
        found = (dig(each, "path") for each in (*self._list("locations"), *self._list("content")))
        return list(dict.fromkeys(path for path in found if isinstance(path, str)))

    @property
    def is_surely_ours(self) -> bool:
        """Then the card comes inside the call. A title alone may be the model's own text."""
        meta, given = self._fields["_meta"], self._fields.get("rawInput")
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

    def as_call(self, agent: str) -> Call:
        """The name is what a grant covers, and must suit any provider that takes over."""
        tool = self._fields.get("name") or (
            self._first_title if self.kind == "other" else self.kind
        )
        name = re.sub(r"[^A-Za-z0-9-]+", "_", f"{agent}_{tool}").strip("_")[:64]
        given = self._fields.get("rawInput")
        arguments = given if isinstance(given, dict) else {"action": self.title, "input": given}
        own = OwnTool(self.kind, headline(self.title or name, 200), "\n".join(self._detail()))
        return Call(new_call_id(), name, arguments, own=own)

    def result(self) -> Result:
        texts = (dig(each, "content", "text") for each in self._list("content"))
        text, raw = "\n".join(map(str, filter(None, texts))), self._fields.get("rawOutput")
        text = raw if isinstance(raw, str) else text or (json.dumps(raw) if raw else "")
        failed = self.status == "failed"
        shown = {
            "output_type": "stream",
            "name": "stdout",
            "text": cut_middle(text, _SHOWN_CHARACTERS),
        }
        is_worth_showing = text and self.kind == "execute" and not failed
        said = text or ("It failed." if failed else "Done.")
        return Result(said, failed, outputs=(shown,) if is_worth_showing else ())

    def _named_tool(self) -> ToolSpec | None:
        name = self._fields.get("name") or self._first_title
        return self._spellings.get(str(name)) if self.kind == "other" else None

    def _list(self, field: str) -> list[Any]:
        value = self._fields.get(field)
        return value if isinstance(value, list) else []

    def _detail(self) -> Iterator[str]:
        """All that is known of what it will do. The title comes in only where nothing else does."""
        diffs = [each for each in self._list("content") if dig(each, "type") == "diff"]
        for diff in diffs:
            old, new = (str(diff.get(side) or "").splitlines() for side in ("oldText", "newText"))
            path = str(diff.get("path"))
            yield from list(difflib.unified_diff(old, new, path, path, lineterm="")) or [path]
        if diffs and self.kind == "edit":
            return
        given = self._fields.get("rawInput")
        if isinstance(command := dig(given, "command"), str):
            yield command
            given = {name: value for name, value in dict(given or {}).items() if name != "command"}
        elif not given:
            yield from (self.title, *self.paths)
        if given:
            yield json.dumps(given, indent=2, ensure_ascii=False)
