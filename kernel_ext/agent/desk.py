"""All that a turn needs from the world around it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from kernel_ext.agent.consent import Rules
from kernel_ext.agent.tool import Executor, Tool
from kernel_ext.providers.provider import Provider
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import Failure
from kernel_ext.values.events import AnyEvent
from kernel_ext.values.ledger import Entry
from kernel_ext.values.messages import Message, Usage
from kernel_ext.values.work import Delta, Work


class Desk(Protocol):
    work: Work
    root: Work  # the turn or run that the user asked for; `work` itself unless that is a child
    environment: Environment
    settings: Settings
    mask: Mask
    executor: Executor

    def record(self, *events: AnyEvent) -> None:
        """Journal the events and fold them into `work`, all or none."""

    def stream(self, delta: Delta) -> None: ...

    async def changed(self) -> None:
        """Wait until something has happened in the conversation."""

    async def stall(self, why: Failure) -> None:
        """Say that the journal cannot be written, and wait until it is worth trying again."""

    async def judged(self) -> None:
        """Wait until the kernel that asked has judged the answer."""

    def rules(self) -> Rules: ...

    def provider(self) -> Provider: ...

    async def tools(self) -> Mapping[str, Tool]: ...

    def past(self) -> Sequence[Entry]:
        """The exchanges before this one, oldest first."""

    def retell(self, exchange: int) -> Sequence[Message]: ...

    def spent(self) -> Usage:
        """What `root` has used so far, its children included."""
