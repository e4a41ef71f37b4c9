"""The host's side of `jupyter agent mcp`: finding the kernel, and passing each call on once."""

import asyncio
import math
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import anyio
from msgspec.structs import replace

from kernel_ext.agent.prompts import KERNEL_IS_NEW
from kernel_ext.agent.tools.offer import LENT, in_full
from kernel_ext.ipc import launch
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.connection import Connection
from kernel_ext.ipc.frames import Cut
from kernel_ext.ipc.home import Home
from kernel_ext.settings import Settings
from kernel_ext.settings.files import load_settings
from kernel_ext.system import orphans, processes
from kernel_ext.values.base import Json, encode
from kernel_ext.values.environment import AGENT_VARIABLE
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Result, ToolSpec
from kernel_ext.values.text import headline

R = TypeVar("R")

ARGUMENT_BYTES = 4_000_000
_TRIES = 5
_RETURN_SECONDS = 5  # for a kernel to share itself again with a new host
_NO_HOST = (
    "No kernel is shared. Ask the user to run `%session share` in their notebook. If they have, "
    "this server needs their KERNEL_EXT_HOME: it found no host in {}."
)
_STOPPED = "The user stopped the host. If this call had begun, its effect is unknown."
_REPEAT = "[You had stopped waiting for this same call, but it ran. It was not run again.]"


@dataclass(eq=False)
class _Call:
    request: p.UseTool
    answer: asyncio.Task[p.Used] | None = None
    is_dropped: bool = False


class Borrower:
    """Owns the connection to the host, the choice of kernel, and the calls that were dropped."""

    def __init__(self, target: p.Target) -> None:
        self._target = target
        self._connection: Connection | None = None
        self._was_stopped = self._has_called = False
        self._patient_until = 0.0
        self._in_order = anyio.Lock()
        self._threads = anyio.CapacityLimiter(math.inf)  # each open call waits in one
        self._dropped: list[_Call] = []
        self._notes: list[str] = []  # for the client, with its next result

    async def tools(self) -> tuple[ToolSpec, ...]:
        """A client asks once, so it gets the tools even if no kernel is shared yet."""
        with suppress(AgentError, Cut):
            async with self._in_order:
                return (await self._borrow()).tools
        return in_full(LENT.values(), Settings().context)

    async def use(self, tool: str, arguments: Json, client: str) -> Result:
        try:
            if (size := len(encode(arguments))) > ARGUMENT_BYTES:
                limit = f"the limit is {ARGUMENT_BYTES:,}"
                raise AgentError(f"Nothing ran: the arguments have {size:,} bytes, and {limit}.")
            result = await self._use(tool, arguments, client)
        except AgentError as error:
            result = Result(str(error), is_error=True)
        except Cut:
            result = Result("Nothing ran: the host went away. Call again.", is_error=True)
        notes, self._notes = [*self._notes_on_dropped(), *self._notes], []
        return replace(result, text="\n".join([*notes, result.text]))

    async def _use(self, tool: str, arguments: Json, client: str) -> Result:
        async with self._in_order:
            undone = (await self._borrow()).undone
            self._notes += undone if self._has_called else ()  # else they were another client's
            self._has_called = True
            call = self._same_as_dropped(tool, arguments) or self._begin(tool, arguments, client)
        if not call.is_dropped:
            return (await self._await(call)).result
        self._dropped.remove(call)
        if not (used := await self._await(call)).ran:
            return await self._use(tool, arguments, client)
        return replace(used.result, text=f"{_REPEAT}\n{used.result.text}")

    def _begin(self, tool: str, arguments: Json, client: str) -> _Call:
        ticket, us = secrets.token_hex(8), processes.process_of(os.getpid())
        call = _Call(p.UseTool(self._target, ticket, tool, arguments, client, us))
        call.answer = asyncio.create_task(self._see_through(call))
        return call

    async def _await(self, call: _Call) -> p.Used:
        assert call.answer
        try:
            return await asyncio.shield(call.answer)
        except asyncio.CancelledError:
            call.is_dropped = True
            self._dropped.append(call)
            with suppress(Cut):
                assert self._connection
                self._connection.send(p.Drop(call.request.ticket))
            raise

    def _same_as_dropped(self, tool: str, arguments: Json) -> _Call | None:
        """After a time-out a model tries again, though the first call may have run after all."""
        if self._notes:  # of an undo or a restart, after which that result no longer holds
            return None
        alike = (each for each in self._dropped if each.request.arguments == arguments)
        return next((each for each in alike if each.request.tool == tool), None)

    def _notes_on_dropped(self) -> list[str]:
        notes = []
        for call in [call for call in self._dropped if call.answer and call.answer.done()]:
            self._dropped.remove(call)
            if call.answer and (used := call.answer.result()).ran:
                what = f"{call.request.tool} {headline(encode(call.request.arguments).decode())}"
                gave = headline(used.result.text, 500)
                notes.append(f"[You had stopped waiting for {what}, but it ran, and gave: {gave}]")
        return notes

    async def _see_through(self, call: _Call) -> p.Used:
        """A new host finds the call by its ticket, so its card stays and nothing runs twice."""
        problem = "The host keeps dying, so this call's effect is unknown."
        for attempt in range(_TRIES):
            try:
                if attempt and self._was_stopped:
                    raise AgentError(_STOPPED)
                connection = await self._reconnected() if attempt else self._connection
                assert connection
                request = replace(call.request, repeated=attempt > 0)
                return await self._request(connection, request, call)
            except Cut:
                continue
            except AgentError as error:
                problem = str(error)
                break
        return p.Used(Result(problem, is_error=True), ran=False)

    async def _borrow(self) -> p.Loan:
        """A host may have died unnoticed, or may die now. Asking again is harmless."""
        with suppress(Cut):
            return await self._ask_for_loan()
        return await self._ask_for_loan()

    async def _ask_for_loan(self) -> p.Loan:
        connection = await self._connected()
        while True:
            try:
                loan = await self._request(connection, p.Borrow(self._target))
                break
            except AgentError:
                if time.monotonic() > self._patient_until:
                    raise
            await anyio.sleep(0.1)
        if (
            (before := self._target.kernel)
            and loan.kernel
            and before.process != loan.kernel.process
        ):
            self._notes.append(KERNEL_IS_NEW)
        self._target = replace(self._target, kernel=loan.kernel)
        return loan

    async def _request(
        self, connection: Connection, request: p.Request[R], call: _Call | None = None
    ) -> R:
        mailbox = connection.send(request)
        if call and call.is_dropped:
            connection.send(p.Drop(call.request.ticket))
        return await anyio.to_thread.run_sync(
            connection.response, request, mailbox, abandon_on_cancel=True, limiter=self._threads
        )

    async def _reconnected(self) -> Connection:
        async with self._in_order:
            return await self._connected()

    async def _connected(self) -> Connection:
        if not self._connection or self._connection.is_cut:
            self._connection = await anyio.to_thread.run_sync(self._connect)
        return self._connection

    def _connect(self) -> Connection:
        """Start a host only in the place of one that was cut off: a new one has nothing shared."""
        home, settings = Home.find(), load_settings()
        connection = launch.reach(home, None, settings.host.start_seconds)
        if self._connection and not self._was_stopped:
            connection = connection or launch.connect(home, None, settings)
            self._patient_until = time.monotonic() + _RETURN_SECONDS
        if not connection:
            raise AgentError(_NO_HOST.format(home.path))
        self._was_stopped = False
        connection.listen(self._take, self._on_cut)
        return connection

    def _take(self, news: p.News) -> None:
        self._was_stopped |= isinstance(news, p.Leaving) and news.successor is None

    def _on_cut(self) -> None:
        """An agent that the host ran must not outlive it, and some would."""
        if self._target.agent:
            orphans.kill_marked(AGENT_VARIABLE, self._target.agent)
            os._exit(0)
