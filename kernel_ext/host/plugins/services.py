"""Starting services in order and stopping them in reverse, whatever happens.

Plain asyncio tasks do here what a task group cannot: a shutdown has to outlast a native
`Task.cancel()`, which pierces anyio's shields, and has to leave behind a service that never ends.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from typing import Any, Protocol, cast

import anyio
import msgspec
from anyio.abc import TaskGroup

from kernel_ext.host.plugins.registry import Registered, Registry
from kernel_ext.values.base import encode
from kernel_ext.values.services import Diagnostic, ServiceReport


class Store(Protocol):
    def open(self) -> None: ...

    def close(self) -> None:
        """Called also when `open` failed."""


class ServiceRunner:
    """Runs the registry's services. Each start and each stop has `seconds` to end."""

    def __init__(self, registry: Registry, seconds: float) -> None:
        self.seconds = seconds
        self._registry = registry
        self._running: list[_RunningService] = []
        # No client is left to hear of a failed stop, so the next host reports it.
        self._stop_faults = registry.home / "stop-faults.json"

    @asynccontextmanager
    async def running(self, store: Store) -> AsyncIterator[None]:
        self._running = [
            _RunningService(entry, self._registry) for entry in self._registry.services
        ]
        self._recall_stop_faults()
        try:
            store.open()
            for running in self._running:
                await anyio.lowlevel.checkpoint()
                await running.start(self.seconds)
            yield
        finally:
            await _to_its_end(self._shut_down(store))
        await anyio.lowlevel.checkpoint_if_cancelled()

    def report(self) -> list[ServiceReport]:
        """A row for each service, followed by those of its `reports()` if it has one."""
        return [row for running in self._running for row in running.reports()]

    async def _shut_down(self, store: Store) -> None:
        known = set(self._registry.diagnostics)
        try:
            for running in reversed(self._running):
                await running.stop(self.seconds)
        finally:
            store.close()
        if faults := [each for each in self._registry.diagnostics if each not in known]:
            with suppress(OSError):
                self._stop_faults.write_bytes(encode(faults))

    def _recall_stop_faults(self) -> None:
        with suppress(OSError, msgspec.DecodeError):
            for fault in msgspec.json.decode(self._stop_faults.read_bytes(), type=list[Diagnostic]):
                self._registry.diagnose(fault.owner, fault.subject, f"{fault.message} (last host)")
            self._stop_faults.unlink()


class _RunningService:
    """Owns one service's state and asyncio tasks, from its start until the last has ended."""

    def __init__(self, entry: Registered, registry: Registry) -> None:
        self._entry = entry
        self._registry = registry
        self._subject = f"service {entry.name}"
        self._state = "idle"
        self._steps: list[asyncio.Task[None]] = []
        self._holder: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()

    async def start(self, seconds: float) -> None:
        self._state = "starting"
        group: asyncio.Future[TaskGroup] = asyncio.Future()
        self._holder = asyncio.create_task(self._hold(group))

        async def start() -> None:
            await self._entry.service.start(await group)
            self._state = "running" if self._state == "starting" else self._state

        await self._step("start", start, seconds)

    async def stop(self, seconds: float) -> None:
        if self._holder is None:
            return

        async def stop() -> None:
            await self._entry.service.stop()
            self._state = "failed" if self._state == "failed" else "stopped"

        await asyncio.wait(self._steps, timeout=seconds)  # a cancelled start unwinds first
        await self._step("stop", stop, seconds)
        self._stopped.set()
        _, stuck = await asyncio.wait([*self._steps, self._holder], timeout=seconds)
        if stuck:
            self._fail(f"left a task that did not end within {seconds:g} s")

    def reports(self) -> list[ServiceReport]:
        rows = [ServiceReport(self._entry.name, self._entry.owner, self._state)]
        with self._containing("failed to report"):
            rows += getattr(self._entry.service, "reports", list)()
        return rows

    async def _step(self, verb: str, step: Callable[[], Awaitable[None]], seconds: float) -> None:
        task = asyncio.create_task(self._guarded(f"failed to {verb}", step))
        self._steps.append(task)
        try:
            await asyncio.wait([task], timeout=seconds)
            if not task.done():
                self._fail(f"did not {verb} within {seconds:g} s")
        finally:
            task.cancel()

    async def _hold(self, group: asyncio.Future[TaskGroup]) -> None:
        async def hold() -> None:
            async with anyio.create_task_group() as tasks:
                if not group.cancelled():
                    group.set_result(cast(TaskGroup, _GuardedGroup(tasks, self._guarded)))
                await self._stopped.wait()
                tasks.cancel_scope.cancel()

        await self._guarded("had a task that crashed", hold)

    async def _guarded(self, happened: str, run: Callable[..., Awaitable[Any]], *args: Any) -> None:
        with self._containing(happened):
            await run(*args)
            return
        self._state = "failed"

    def _containing(self, happened: str) -> AbstractContextManager[None]:
        return self._registry.containing(self._entry.owner, self._subject, happened)

    def _fail(self, message: str) -> None:
        self._state = "failed"
        self._registry.diagnose(self._entry.owner, self._subject, message)


class _GuardedGroup:
    """A task group in which a crash under `start_soon` ends that one task alone.

    Otherwise the group would be dead for the rest of the host's life, and a task that calls
    `sys.exit` would stop the event loop.
    """

    def __init__(self, group: TaskGroup, guarded: Callable[..., Coroutine[Any, Any, None]]) -> None:
        self._group = group
        self._guarded = guarded

    def start_soon(self, run: Callable[..., Awaitable[Any]], *args: Any, name: Any = None) -> Any:
        happened = "had a task that crashed"
        return self._group.start_soon(self._guarded, happened, run, *args, name=name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)


async def _to_its_end(coroutine: Coroutine[Any, Any, None]) -> None:
    """Finish `coroutine` however often the caller is cancelled, then raise the cancellation."""
    task = asyncio.create_task(coroutine)
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
    task.result()
    if cancellation:
        raise cancellation
