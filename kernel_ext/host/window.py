"""One attached kernel or command line, as the request handlers see it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from kernel_ext.host.conversation import Conversation
from kernel_ext.host.conversations import Conversations
from kernel_ext.host.job import mask_for
from kernel_ext.host.jobs import Jobs
from kernel_ext.host.outbox import Outbox
from kernel_ext.host.plugins import Registry
from kernel_ext.host.runs import Runs
from kernel_ext.host.services import Runner
from kernel_ext.host.sweep import Sweep
from kernel_ext.link import frames
from kernel_ext.link import protocol as p
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE
from kernel_ext.values.sessions import Identity
from kernel_ext.values.work import Work

T = TypeVar("T")


@dataclass(frozen=True)
class Parts:
    """The parts of the host that requests act on."""

    conversations: Conversations
    jobs: Jobs
    runs: Runs
    sweep: Sweep
    registry: Registry
    runner: Runner
    leave: Callable[[p.Leaving | None], None]


class Window:
    def __init__(self, host: Parts, identity: Identity | None, outbox: Outbox) -> None:
        self.host = host
        self.identity = identity
        self.kernel: Process | None = identity.process if identity else None
        self.environment = Environment("", "")
        self.following: set[int] = set()
        self.outbox = outbox
        self._conversation: Conversation | None = None
        self._attached: set[Conversation] = set()

    @property
    def me(self) -> Identity:
        if self.identity is None:
            raise AgentError("Only a kernel can ask that.")
        return self.identity

    @property
    def conversation(self) -> Conversation:
        """The kernel's own. Once that is closed or deleted, the next request begins another."""
        if self._conversation is None or self not in self._conversation.windows:
            return self.enter(self.host.conversations.of_kernel(self.me))
        return self._conversation

    @property
    def attached(self) -> list[Conversation]:
        """Its own conversation, and those that it left while it still had work there."""
        return [conversation for conversation in self._attached if self in conversation.windows]

    def masked(self, value: T) -> T:
        choice = self._conversation.ledger.choice if self._conversation else Choice()
        return mask_for(choice, self.environment).value(value)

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
            if not self.following & other.ledger.open.keys():
                other.detach(self)
                self._attached.remove(other)
        self._conversation = conversation
        self._attach(conversation)
        cards = tuple(card for each in self.attached for card in each.ledger.cards.values())
        self.push(
            p.Welcome(os.getpid(), RELEASE, conversation.name, conversation.persistent, cards)
        )
        return conversation

    def follow(self, conversation: Conversation, work: Work) -> None:
        """Send work as it stands, and its news from here on. Turning to it also resumes it."""
        if not work.ending:
            if self not in conversation.windows:
                self._attach(conversation)
                self.push(p.CardsChanged(tuple(conversation.ledger.cards.values())))
            self.host.jobs.resume(conversation, work, self.me.process, self.environment)
        if not work.ending:
            self.following.add(work.id)
        self.push(p.Snapshot(work))

    def release(self) -> None:
        while self._attached:
            self._attached.pop().detach(self)

    def _attach(self, conversation: Conversation) -> None:
        conversation.attach(self)
        self._attached.add(conversation)
