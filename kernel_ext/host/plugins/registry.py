"""The registry of services, tools and dialects. Built-in ones use a registrar as plug-ins do."""

import logging
import re
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup

from kernel_ext.agent.tools.base import HostTool, Tool, Toolbox
from kernel_ext.host.plugins import discovery
from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import explain
from kernel_ext.values.services import Diagnostic

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from kernel_ext.providers.dialects.base import Dialect

# The tool names that every vendor accepts. One bad name would fail each request that lists tools.
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MOST_DIAGNOSTICS = 10  # of one subject
_TAKEN = "was left out: its name is taken"

T = TypeVar("T")
log = logging.getLogger(__name__)


class Service(Protocol):
    """Something that the host starts when it comes up, and stops when it leaves."""

    async def start(self, tasks: TaskGroup) -> None:
        """Return at once. `tasks` is this service's own, and is cancelled after `stop`."""

    async def stop(self) -> None:
        """Called once, also after a start that failed."""


@dataclass(frozen=True)
class Registered:
    name: str
    owner: str
    service: Service


class Registry:
    """Everything that was registered, in order, and everything that went wrong with it."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.services: list[Registered] = []
        self.tools: list[Tool] = []
        self.toolboxes: list[Toolbox] = []
        self.dialects: dict[str, Dialect] = {}
        self.diagnostics: list[Diagnostic] = []

    def install(self, owner: str, register: Callable[["Registrar"], object]) -> None:
        """Let a plug-in register. One that fails half-way leaves only a diagnostic."""
        with self.containing(owner, "plug-in", "failed to load"), ExitStack() as undo:
            if isinstance(begun := register(Registrar(self, owner, undo)), Coroutine):
                begun.close()
                raise TypeError("`register` must be a plain `def`")
            undo.pop_all()

    def install_entry_points(self) -> None:
        with self.containing("installed packages", "plug-in", "could not be listed"):
            for point in discovery.entry_points():
                self._install_entry_point(point)

    def diagnose(self, owner: str, subject: str, message: str) -> None:
        """Record a fault. One that recurs with every turn is listed once.

        Its words may differ each time, as by a time in a server's log. So only the latest stay.
        """
        diagnostic = Diagnostic(owner, subject, message)
        if diagnostic not in self.diagnostics:
            self.diagnostics.append(diagnostic)
        alike = [it for it in self.diagnostics if (it.owner, it.subject) == (owner, subject)]
        if len(alike) > _MOST_DIAGNOSTICS:
            self.diagnostics.remove(alike[0])

    @contextmanager
    def containing(self, owner: str, subject: str, happened: str) -> Iterator[None]:
        """Turn a failure, `sys.exit` included, into a diagnostic. Cancellation passes."""
        try:
            yield
        except* (Exception, SystemExit) as errors:
            log.error("%s of %s %s", subject, owner, happened, exc_info=errors)
            self.diagnose(owner, subject, f"{happened}: {explain(errors)}")

    def _install_entry_point(self, point: "EntryPoint") -> None:
        owner = point.dist.name if point.dist else point.name
        self.install(owner, lambda registrar: point.load()(registrar))


class Registrar:
    """Owns one plug-in's additions to the registry. Its `register` function is handed this."""

    def __init__(self, registry: Registry, owner: str, undo: ExitStack) -> None:
        self.home = registry.home
        self._registry = registry
        self._owner = owner
        self._undo = undo

    def add_service(self, name: str, service: Service) -> None:
        services = self._registry.services
        holder = next((entry for entry in services if entry.name == name), None)
        if holder is None:
            self._append(services, Registered(str(name), self._owner, service))
        elif _is_ours(type(service)) and not _is_ours(type(holder.service)):
            # Some built-in services register after the plug-ins, so as to stop before them.
            services.remove(holder)
            self._registry.diagnose(holder.owner, f"service {name}", _TAKEN)
            self.add_service(name, service)
        else:
            self.diagnose(f"service {name}", _TAKEN)

    def add_tool(self, tool: Tool) -> None:
        if self._admits(tool):
            self._append(self._registry.tools, tool)

    def add_toolbox(self, toolbox: Toolbox) -> None:
        """Add a function that gives tools afresh for each turn."""

        async def checked(environment: Environment, note: Callable[[str], None]) -> Sequence[Tool]:
            seconds = None if _is_ours(toolbox) else Settings.of(environment).host.service_seconds
            with self._registry.containing(self._owner, "toolbox", "failed"):
                with anyio.fail_after(seconds):
                    tools = await toolbox(environment, note)
                return [tool for tool in tools if self._admits(tool)]
            note(f"The tools of {self._owner} are left out. `%session services` says why.")
            return []

        self._append(self._registry.toolboxes, checked)

    def add_dialect(self, name: str, dialect: "Dialect") -> None:
        if name in self._registry.dialects:
            self.diagnose(f"dialect {name}", _TAKEN)
        else:
            self._registry.dialects[name] = dialect
            self._undo.callback(self._registry.dialects.pop, name)

    def diagnose(self, subject: str, message: str) -> None:
        """Add a line to `%session services` and `jupyter agent doctor`, now or later."""
        self._registry.diagnose(self._owner, subject, message)

    def _append(self, items: list[T], item: T) -> None:
        items.append(item)
        self._undo.callback(items.pop)

    def _admits(self, tool: Tool) -> bool:
        name = tool.spec.name
        if any(other.spec.name == name for other in self._registry.tools):
            objection = "its name is taken"
        elif not TOOL_NAME.fullmatch(name):
            objection = "a name is up to 64 ASCII letters, digits, `_` and `-`"
        elif _is_ours(type(tool)):
            return True
        elif not isinstance(tool, HostTool):
            objection = "it is not a HostTool"
        elif tool.nature == "delegation":
            objection = "only the built-in delegation tools can be of that nature"
        else:
            return True
        self.diagnose(f"tool {name}", f"was left out: {objection}")
        return False


def _is_ours(code: object) -> bool:
    return getattr(code, "__module__", "").startswith("kernel_ext.")
