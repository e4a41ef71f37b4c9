"""What an agent says and asks while it works on a prompt. Fields that we do not use are ignored."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result


@dataclass
class Question:
    """Something that the agent waits on. `dropped` is set when it no longer does."""

    dropped: asyncio.Event = field(default_factory=asyncio.Event, init=False)


@dataclass
class KernelCall(Question):
    """A call of one of our tools, which has come through the MCP server."""

    tool: str
    arguments: Json
    ran: bool = False
    _result: asyncio.Future[Result] = field(default_factory=asyncio.Future)

    async def answer(self) -> Result:
        return await asyncio.shield(self._result)

    def settle(self, result: Result) -> None:
        if not self._result.done():
            self._result.set_result(result)


class _Wire(Struct, rename="camel"):
    pass


class Option(_Wire):
    option_id: str
    kind: str


@dataclass
class Permission(Question):
    """The agent asks whether it may use a tool. It is never told "always": that is ours to keep."""

    call: Json
    options: list[Option]
    _outcome: asyncio.Future[Json] = field(default_factory=asyncio.Future)

    @property
    def can_allow_once(self) -> bool:
        return any(option.kind == "allow_once" for option in self.options)

    async def answer(self) -> Json:
        try:
            return {"outcome": await asyncio.shield(self._outcome)}
        finally:
            self.dropped.set()

    def settle(self, *, allow: bool | None) -> None:
        """None says that the prompt is over."""
        kind = {True: "allow_once", False: "reject_once", None: None}[allow]
        chosen = next((option.option_id for option in self.options if option.kind == kind), None)
        if not self._outcome.done():
            selected = {"outcome": "selected", "optionId": chosen}
            self._outcome.set_result({"outcome": "cancelled"} if chosen is None else selected)


class Content(_Wire):
    text: str = ""


class _Update(_Wire, tag_field="sessionUpdate"):
    pass


class Said(_Update, tag="agent_message_chunk"):
    content: Content
    message_id: str | None = None


class Thought(_Update, tag="agent_thought_chunk"):
    content: Content


class Recalled(_Update, tag="user_message_chunk"):
    """A part of an earlier prompt, which an agent repeats as it loads a session."""

    content: Content


class PlanEntry(_Wire):
    content: str
    status: str = "pending"


class Plan(_Update, tag="plan"):
    entries: list[PlanEntry]


class Cost(_Wire):
    amount: float
    currency: str


class Spent(_Update, tag="usage_update"):
    cost: Cost | None = None  # of the whole session


class Info(_Update, tag="session_info_update", rename={"meta": "_meta"}):
    meta: dict[str, Any] | None = None


@dataclass
class ToolUpdate:
    """Some of the fields of a tool call. See `ToolUse`."""

    fields: Json


@dataclass
class Finished:
    """The prompt is over. Nothing follows this."""

    stop_reason: str = ""
    usage: object = None
    error: AgentError | None = None


Update = Said | Thought | Recalled | Plan | Spent | Info
News = Update | ToolUpdate | KernelCall | Permission | Finished
