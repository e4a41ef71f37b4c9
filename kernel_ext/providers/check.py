"""Tries a provider with one small, real request that asks for a tool call."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from kernel_ext.providers.faults import Fault
from kernel_ext.providers.link import Link
from kernel_ext.values.messages import Answerer, Attempt, Prompt, Request, ToolSpec

_TOOL = ToolSpec(
    "ping",
    "Check that tools work.",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)
_REQUEST = Request("", (Prompt('Call the ping tool with the text "hello".'),), (_TOOL,))


@dataclass(frozen=True)
class _Quiet:
    status: Callable[[str], None]

    def requested(self, to: Answerer, request: Request) -> None:
        pass

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        pass

    def attempted(self, attempt: Attempt) -> None:
        pass

    def noted(self, text: str) -> None:
        pass

    def waiting(self, status: str) -> None:
        self.status(status)


async def check(link: Link, status: Callable[[str], None]) -> tuple[bool, str]:
    """Tell whether the link can serve an agent, and why."""
    began = time.monotonic()
    try:
        reply = await link.ask(_REQUEST, _Quiet(status))
    except Fault as fault:
        link.health.failed(fault, link.settings.providers)
        return False, f"{fault.kind}: {fault}"
    answered = f"answered in {time.monotonic() - began:.1f} s"
    if reply.stop == "tool_calls" and any(call.arguments is not None for call in reply.calls):
        return True, f"ok: {answered}, with a tool call"
    if reply.stop == "length":
        return False, f"{answered}, but reached its output limit. Raise `max_output_tokens`."
    return False, f"{answered}, but made no valid tool call. The model or server may lack tools."
