"""Wiring delegation runs into the host."""

from kernel_ext.host.conversation import Conversation
from kernel_ext.host.conversations import Conversations
from kernel_ext.host.jobs import Jobs
from kernel_ext.host.plugins import Registrar, Registry
from kernel_ext.link.protocol import Delegate
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Started
from kernel_ext.values.work import Work


class Runs:
    def __init__(self, conversations: Conversations, jobs: Jobs, registry: Registry) -> None:
        self._conversations = conversations
        self._jobs = jobs
        self._registry = registry

    def register(self, door: Registrar) -> None:
        """Add the child kernels' service and the `delegate` tool."""

    def begin(
        self,
        conversation: Conversation,
        started: Started,
        request: Delegate,
        environment: Environment,
        earlier: Work | None,
    ) -> Work:
        """Journal a run, with its plan. `earlier` is the run that the same cell last made."""
        raise AgentError("Delegation is not built yet.")
