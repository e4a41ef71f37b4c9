"""What a tool is. Built-in tools, MCP tools and those of plug-ins all take this shape."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from kernel_ext.values.base import Json
from kernel_ext.values.cards import CardKind
from kernel_ext.values.environment import Environment
from kernel_ext.values.events import FileKept
from kernel_ext.values.messages import Result, ToolSpec

Arguments = TypeVar("Arguments", bound=msgspec.Struct)

# A tool's nature decides what limits a call's time: "quick" has a deadline, "delegation" has the
# watchdog, and "person" (a wait for the user) and "long" have no limit.
Nature = Literal["delegation", "quick", "person", "long"]


class ToolError(Exception):
    """A mistake that goes back to the model as the call's result."""


@dataclass(frozen=True)
class Review:
    """What a card would show for a call. See `Card` for the fields."""

    kind: CardKind
    title: str
    detail: str = ""
    guarded: bool = False
    fingerprint: str = ""


@dataclass(frozen=True)
class Use:
    """An approved call."""

    work: int  # the task's id; `work` is the released name
    call: str
    arguments: Json
    environment: Environment
    fingerprint: str = ""  # from the review that was approved
    # For the file tools: journal a write that is about to be made, with what the file holds.
    _keep: Callable[[FileKept, bytes | None], None] = lambda write, old: None


class Tool:
    spec: ToolSpec
    nature: Nature = "long"

    async def review(self, arguments: Json, environment: Environment) -> Review | None:
        """Check the arguments and describe the call's card, or give None if it needs none."""
        return Review("tool", f"Use {self.spec.name}")


class HostTool(Tool, ABC):
    """A tool that runs in the host."""

    repeatable: bool = False  # safe to begin again after a host crash

    @abstractmethod
    async def run(self, use: Use) -> Result: ...


class KernelTool(Tool):
    """A tool that the turn's `Executor` runs, by name, in a kernel."""


class Executor(Protocol):
    """Runs kernel tools: in the user's kernel for a turn, in its own for a child."""

    async def execute(self, tool: str, use: Use) -> Result | None:
        """Journal the claim and run the call. None means that its approval lapsed first."""


# Tools that depend on the asking kernel's settings. The callback takes a line for the user.
Toolbox = Callable[[Environment, Callable[[str], None]], Awaitable[Sequence[Tool]]]


def describe(name: str, description: str, arguments: type[msgspec.Struct]) -> ToolSpec:
    """Make a tool's spec from the struct that types its arguments."""
    _, components = msgspec.json.schema_components([arguments])

    def inlined(part: Any) -> Any:
        """Some vendors refuse a schema that has a `$ref`."""
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return of(part["$ref"].rpartition("/")[2])
        return {key: inlined(value) for key, value in part.items()}

    def of(struct: str) -> Json:
        return {key: inlined(components[struct][key]) for key in ("type", "properties", "required")}

    return ToolSpec(name, description, of(arguments.__name__))


def parse(arguments: Json, shape: type[Arguments]) -> Arguments:
    try:
        return msgspec.convert(arguments, shape, strict=False)
    except msgspec.ValidationError as error:
        raise ToolError(f"Wrong arguments: {error}. Correct them and call again.") from None
