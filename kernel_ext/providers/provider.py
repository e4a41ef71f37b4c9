"""What a turn asks of a provider, and what it hears back on the way."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from kernel_ext.providers.faults import Fault
from kernel_ext.values.messages import Answerer, Attempt, Reply, Request, Tier


class Room(NamedTuple):
    """What a request to one provider may hold."""

    tokens: int  # at about three characters each
    tier: Tier = "full"
    tools: bool = True
    outside: bool = False  # an outside agent, which keeps its own history


Compose = Callable[[Room], Request]  # builds a request that fits


class Listener:
    """Is told how a request goes. This base class ignores everything."""

    def requested(self, to: Answerer, request: Request) -> None:
        """A request is about to be sent."""

    def streamed(self, text: str = "", reasoning: str = "") -> None:
        """More of the reply has arrived."""

    def attempted(self, attempt: Attempt) -> None:
        """A request has ended. If it failed, what it streamed is void."""

    def waiting(self, status: str) -> None:
        """A temporary status line that says what is being waited for. An empty one clears it."""

    def noted(self, text: str) -> None:
        """A note that stays with the task, such as why another provider answered."""

    async def converse(self, agent: Any) -> Reply:
        """Drive an outside agent, an `AgentClient`, to its answer. Only a turn can."""
        raise Fault("bad_request", "An outside agent answers only turns.")


class Provider(Protocol):
    @property
    def name(self) -> str:
        """The chosen provider's name, whichever one answers."""

    @property
    def model(self) -> str: ...

    @property
    def room(self) -> Room:
        """That of the provider which `complete` would ask first."""

    async def prepare(self, listener: Listener) -> None:
        """Look up the model's limits. Until then `room` may be an assumption."""

    def request(self, compose: Compose) -> Request:
        """What `complete` would send first."""

    async def complete(self, compose: Compose, listener: Listener) -> Reply:
        """Get one reply, or raise `AgentError` with a line for each provider that failed."""
