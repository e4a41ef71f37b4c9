"""What request handlers work with: a peer, its outbox, the host's parts, and `serve`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import TypeVar

import anyio
from anyio.abc import ByteSendStream

from kernel_ext.acp.pool import AgentPool
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.conversations.index import Conversations
from kernel_ext.host.plugins.registry import Registry
from kernel_ext.host.plugins.services import ServiceRunner
from kernel_ext.host.process.idle import Sweep
from kernel_ext.host.runner.job import mask_for
from kernel_ext.host.runner.jobs import Jobs
from kernel_ext.host.runner.loans import unshare
from kernel_ext.ipc import frames
from kernel_ext.ipc import protocol as p
from kernel_ext.redaction import Mask
from kernel_ext.values.cells import Owed
from kernel_ext.values.choice import Choice
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE
from kernel_ext.values.task import Task

T = TypeVar("T")


@dataclass(frozen=True)
class HostParts:
    """The parts of the host that requests act on."""

    conversations: Conversations
    jobs: Jobs
    sweep: Sweep
    registry: Registry
    services: ServiceRunner
    leave: Callable[[p.Leaving | None], None]
    agents: AgentPool


class Outbox:
    """Owns a client's unsent frames. Adding never waits, so a slow client holds up no turn.

    A client that falls over `limit` bytes behind is disconnected. Answers to its requests do not
    count, since one can be larger than the limit. Its next request waits for `has_space` instead.
    """

    def __init__(self, limit: int, scope: anyio.CancelScope) -> None:
        self._limit = limit
        self._scope = scope
        self._frames: list[bytes] = []
        self._size = self._unasked = 0
        self._closed = False
        self._filled = anyio.Event()
        self._taken = anyio.Event()

    def add(self, frame: bytes, *, asked: bool) -> None:
        if self._unasked > self._limit:
            self._scope.cancel()
            return
        self._frames.append(frame)
        self._size += len(frame)
        self._unasked += 0 if asked else len(frame)
        self._filled.set()

    async def has_space(self) -> None:
        while self._size > self._limit:
            self._taken = anyio.Event()
            await self._taken.wait()

    def close(self) -> None:
        """Hang up, once everything so far has been sent."""
        self._closed = True
        self._filled.set()

    async def drain(self, stream: ByteSendStream) -> None:
        while self._frames or not self._closed:
            await self._filled.wait()
            batch, self._frames = b"".join(self._frames), []
            self._size = self._unasked = 0
            self._taken.set()
            await stream.send(batch)
            if not self._frames and not self._closed:
                self._filled = anyio.Event()
        self._scope.cancel()


class Peer:
    """The host's record of one client. Owns its environment, outbox and what it follows."""

    def __init__(self, host: HostParts, identity: Identity | None, outbox: Outbox) -> None:
        self.host = host
        self.identity = identity
        self.kernel: Process | None = identity.process if identity else None
        self.environment = Environment("", "")
        self.following: set[int] = set()
        self.outbox = outbox
        self.waiting: anyio.CancelScope | None = None  # of its latest request to a provider
        self.drops: dict[str, Callable[[], None]] = {}  # what withdraws each open `UseTool`
        self._conversation: Conversation | None = None
        self._attached: set[Conversation] = set()

    @property
    def kernel_identity(self) -> Identity:
        if self.identity is None:
            raise AgentError("Only a kernel can ask that.")
        return self.identity

    @property
    def conversation(self) -> Conversation:
        """The kernel's conversation. Once that is closed or deleted, this begins another."""
        if (last := self._conversation) and self in last.peers:
            return last
        following = self.host.conversations.of_kernel(self.kernel_identity)
        if last:  # or its prompts would go to the default provider, unannounced
            following.carry_on(last.state.choice)
        return self.enter(following)

    @property
    def attached(self) -> list[Conversation]:
        """The peer's conversation, and those that it left while it still followed a task there."""
        return [conversation for conversation in self._attached if self in conversation.peers]

    @property
    def owed(self) -> tuple[Owed, ...]:
        return tuple(owed for each in self.attached for owed in each.state.owed.values())

    @property
    def mask(self) -> Mask:
        if not (conversation := self._conversation):
            return mask_for(Choice(), self.environment)
        fetched = conversation.selector.keys.known
        return mask_for(conversation.state.choice, self.environment, fetched)

    def masked(self, value: T) -> T:
        return self.mask.value(value)

    def push(self, news: p.News | p.Response) -> None:
        asked = isinstance(news, p.Response | p.Snapshot)
        self.outbox.add(frames.pack(news, frames.HOST_FRAME_BYTES), asked=asked)

    def greet(self) -> None:
        if self.identity:
            self.enter(self.host.conversations.of_kernel(self.identity))
        else:
            self.push(p.Welcome(os.getpid(), RELEASE))

    def enter(self, conversation: Conversation) -> Conversation:
        """Subscribe and send the open cards in one step, so that each card arrives once."""
        for other in self._attached.copy():
            if other.lender is self and other is not conversation:
                unshare(other)
            if not self.following & other.state.open.keys():
                other.detach(self)
                self._attached.remove(other)
        self._conversation = conversation
        self._attach(conversation)
        cards = tuple(card for each in self.attached for card in each.state.cards.values())
        name, persistent = conversation.name, conversation.persistent
        self.push(p.Welcome(os.getpid(), RELEASE, name, persistent, cards, self.owed))
        return conversation

    def follow(self, conversation: Conversation, task: Task) -> None:
        """Send a task as it stands, and then each later event. Following resumes a paused task."""
        if not task.ending:
            if self not in conversation.peers:
                self._attach(conversation)
                self.push(p.CardsChanged(tuple(conversation.state.cards.values())))
            self.host.jobs.resume(
                conversation, task, self.kernel_identity.process, self.environment
            )
        if not task.ending:
            self.following.add(task.id)
        self.push(p.Snapshot(task))

    def release(self) -> None:
        while self._attached:
            self._attached.pop().detach(self)

    def _attach(self, conversation: Conversation) -> None:
        conversation.attach(self)
        self._attached.add(conversation)


@singledispatch
def serve(request: object, peer: Peer) -> object:
    """Give the value of the response, or an awaitable of it."""
    raise TypeError(f"no handler for {type(request).__name__}")
