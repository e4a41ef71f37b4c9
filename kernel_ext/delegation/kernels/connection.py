"""What a connection to a kernel offers, wherever the kernel is."""

from typing import Literal, Protocol

from kernel_ext.values.base import Json, Value
from kernel_ext.values.errors import AgentError

# A kernel that is busy is "alive", however quiet. One that is stopped or unreachable is "silent".
Pulse = Literal["alive", "silent", "dead"]


class Message(Value, frozen=True):
    kind: str
    parent: str  # the id of the request that caused it
    content: Json

    @classmethod
    def parse(cls, raw: Json) -> "Message":
        parent = (raw.get("parent_header") or {}).get("msg_id", "")
        return cls(raw["header"]["msg_type"], parent, raw["content"])


class Gap(Value, frozen=True):
    """The connection was made anew, so messages in either direction may have been lost."""


class KernelConnection(Protocol):
    async def open(self) -> None:
        """Start the kernel and connect to it."""

    async def execute(self, content: Json) -> str:
        """Send an `execute_request`, and give its id."""

    async def receive(self) -> Message | Gap:
        """Wait for the next shell or iopub message. Raise `died()` if the kernel has died."""

    async def pulse(self) -> Pulse:
        """Say at once whether the kernel gave a sign of life since this was last asked."""

    async def close(self, *, busy: bool) -> None:
        """End the kernel and all that it started. Safe after an `open` that failed."""


def died(detail: str = "") -> AgentError:
    return AgentError(
        f"The child's kernel died{detail}. If it ran out of memory, lower `--parallel`.",
        "kernel_died",
    )


def not_started(reason: str) -> AgentError:
    return AgentError(f"The child's kernel did not start. {reason}", "kernel")
