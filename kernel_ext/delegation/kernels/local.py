"""A kernel that jupyter_client starts from a kernelspec, reached over ZeroMQ."""

import logging
import secrets
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio
import anyio.to_thread
import zmq
import zmq.asyncio
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from kernel_ext.delegation.kernels.connection import Message, Pulse, died, not_started
from kernel_ext.delegation.kernels.specs import Spec
from kernel_ext.settings import Settings
from kernel_ext.system import orphans
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, explain
from kernel_ext.values.text import headline

log = logging.getLogger(__name__)

_POLL_MILLISECONDS = 250
# Many kernels that open one history file lock each other out, and would fill the user's history.
_NO_HISTORY_FILE = "--HistoryManager.hist_file=:memory:"


@cache
def _context() -> zmq.asyncio.Context:
    context = zmq.asyncio.Context()
    context.set(zmq.MAX_SOCKETS, 16_384)
    context.setsockopt(zmq.RECONNECT_IVL, 20)  # we connect before the kernel listens
    return context


class _Manager(AsyncKernelManager):
    """A manager for a kernelspec that was found already."""

    spec: KernelSpec

    @property
    def kernel_spec(self) -> KernelSpec:
        return self.spec


class LocalConnection:
    """Owns one kernel's process, its ZeroMQ sockets, and the folder that holds its files."""

    def __init__(self, spec: Spec, environment: Environment, parent_folder: Path) -> None:
        self._spec, self._environment = spec, environment
        self._mark = secrets.token_hex(6)
        self._folder = parent_folder / self._mark
        self._manager = _Manager(context=_context(), connection_file=str(self._folder / "k.json"))
        self._manager.spec = KernelSpec(resource_dir=spec.resource_dir, **spec.spec)
        self._manager.shutdown_wait_time = Settings.of(environment).delegation.stop_seconds
        if spec.is_plain and zmq.has("ipc"):
            self._manager.transport, self._manager.ip = "ipc", str(self._folder / "k")
        self._sockets: dict[str, zmq.asyncio.Socket] = {}
        self._poller = zmq.asyncio.Poller()

    async def open(self) -> None:
        try:
            await self._launch()
        except Exception as error:  # a provisioner may raise anything
            raise not_started(explain(error)) from None
        for channel in ("iopub", "shell"):
            self._sockets[channel] = getattr(self._manager, f"connect_{channel}")()
            self._poller.register(self._sockets[channel], zmq.POLLIN)
        self._sockets["hb"] = self._manager.connect_hb()  # type: ignore[assignment]
        try:
            await self._await_subscription()
        except AgentError:
            raise not_started(self._last_words()) from None
        await self._sockets["hb"].send(b"ping")

    async def execute(self, content: Json) -> str:
        return await self._send("execute_request", content)

    async def receive(self) -> Message:
        while not (message := await self._poll()):
            pass
        return message

    async def pulse(self) -> Pulse:
        """ipykernel echoes the heartbeat from C, so also while the cell's code holds the GIL."""
        if not await self._manager.is_alive():
            return "dead"
        heartbeat = self._sockets["hb"]
        if not await heartbeat.poll(0):
            return "silent"
        await heartbeat.recv()
        await heartbeat.send(b"ping")
        return "alive"

    async def close(self, *, busy: bool) -> None:
        pid = getattr(self._manager.provisioner, "pid", None) if self._spec.is_plain else None
        known = await anyio.to_thread.run_sync(orphans.descendants, pid) if pid else []
        try:
            # An idle kernel is asked to exit, not killed, so that it flushes its open files.
            if self._manager.has_kernel:
                await self._manager.shutdown_kernel(now=busy or not self._sockets)
        except Exception:
            log.exception("A child's kernel could not be shut down")
        for socket in self._sockets.values():
            socket.close(linger=0)
        await anyio.to_thread.run_sync(
            orphans.kill_marked, orphans.CHILD_VARIABLE, self._mark, known
        )
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _launch(self) -> None:
        inherited = self._environment.variables.items()
        variables = {name: value for name, value in inherited if not name.startswith("JPY_")}
        self._folder.mkdir(mode=0o700)
        with (self._folder / "log").open("wb") as output:
            await self._manager.start_kernel(
                cwd=self._environment.folder,
                env=variables | {orphans.CHILD_VARIABLE: self._mark},
                extra_arguments=[_NO_HISTORY_FILE] if self._spec.is_plain else [],
                stdout=output,
                stderr=output,
            )

    async def _await_subscription(self) -> None:
        """Ask for kernel info until iopub answers: what is sent before we subscribe is lost.

        Each reply is waited for: ipykernel 7.0 to 7.3 can miss a request that crosses one.
        """
        subscribed = False
        while not subscribed:
            await self._send("kernel_info_request", {})
            while (kind := (await self.receive()).kind) != "kernel_info_reply":
                subscribed |= kind == "status"

    async def _send(self, kind: str, content: Json) -> str:
        session = self._manager.session
        message = session.msg(kind, content)
        await self._sockets["shell"].send_multipart(session.serialize(message))
        return str(message["msg_id"])

    async def _poll(self) -> Message | None:
        await anyio.lowlevel.checkpoint()  # a flood of output must not starve the host
        ready = await self._poller.poll(_POLL_MILLISECONDS)
        if not ready:
            assert self._manager.provisioner
            if (code := await self._manager.provisioner.poll()) is not None:
                raise died(f" of signal {-code}" if code < 0 else f" with exit code {code}")
            return None
        session = self._manager.session
        _, parts = session.feed_identities(await ready[0][0].recv_multipart())
        with suppress(ValueError, TypeError):  # the cell's code can write anything to a socket
            return Message.parse(session.deserialize(parts))
        return None

    def _last_words(self) -> str:
        lines = (self._folder / "log").read_text(errors="replace").strip().splitlines()
        return f"It said: {headline(lines[-1], 300)}" if lines else "It exited without a word."
