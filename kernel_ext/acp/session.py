"""One agent's process with one conversation open in it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec

from kernel_ext.acp import failures, inbox, launching
from kernel_ext.acp.options import Choice
from kernel_ext.acp.process import AgentProcess, Refused
from kernel_ext.settings.agents import OPENCODE
from kernel_ext.values.base import Json, dig
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.messages import Image, Result, ToolSpec
from kernel_ext.values.release import RELEASE

_VERSION = 1
_ASKING_MODES = ("default", "read-only")  # for an agent that we do not know
_CANCEL_SECONDS = 3
_OVER = Result("Nothing ran: no turn is under way in the notebook.", is_error=True)
_STOPPED = Result("The turn was ended before this call had a result.", is_error=True)


class Earlier(NamedTuple):
    """A conversation that the agent has had, and may be able to load."""

    id: str
    last_words: str = ""  # of a prompt that it must turn out to hold
    cost: float = 0.0


class Session:
    """Owns the agent's process, and the inbox of the prompt that is under way."""

    def __init__(self, wanted: launching.Wanted, home: Path) -> None:
        self.wanted = wanted
        self.mark = secrets.token_hex(8)
        self.id = ""
        self.models = Choice("model")
        self.warning = ""
        self.cost = 0.0  # of the whole conversation, in US dollars
        self.account: asyncio.Future[str] = asyncio.Future()  # its kind, if the agent tells
        self.hello: Json = {}
        self.process: AgentProcess | None = None
        self.is_spoilt = False  # it has failed or will not stop, so it takes no further prompt
        self.has_our_tools = False
        self._home = home
        self._inbox: asyncio.Queue[inbox.News] | None = None
        self._questions: list[inbox.KernelCall | inbox.Permission] = []
        self._plan = inbox.Plan([])
        self._recalled: list[str] = []

    @property
    def is_usable(self) -> bool:
        return bool(self.process and self.process.is_alive) and not self.is_spoilt

    @property
    def takes_images(self) -> bool:
        return bool(dig(self.hello, "agentCapabilities", "promptCapabilities", "image"))

    async def open(self, earlier: Earlier | None) -> bool:
        """Start the agent. False means that it could not load `earlier`, and is of no more use."""
        launch = launching.prepare(self.wanted, self._home, self.mark)
        self.process = process = await AgentProcess.start(launch, self._handle)
        self.hello = await process.request(
            "initialize",
            protocolVersion=_VERSION,
            clientCapabilities={"auth": {"terminal": True}},
            clientInfo={"name": "kernel-ext", "version": RELEASE},
        )
        if (version := self.hello.get("protocolVersion")) != _VERSION:
            message = f"It speaks version {version} of the protocol, and we speak {_VERSION}."
            raise AgentError(message, "endpoint")
        setup = {"cwd": str(launch.folder), "mcpServers": launch.servers, "_meta": launch.meta}
        if earlier and dig(self.hello, "agentCapabilities", "loadSession"):
            try:
                opened = await process.request("session/load", sessionId=earlier.id, **setup)
            except (Refused, ConnectionError):
                return False
            if earlier.last_words not in "".join(self._recalled):
                return False
            self.id, self.cost, self._recalled = earlier.id, earlier.cost, []
        else:
            opened = await process.request("session/new", **setup)
            self.id = str(opened.get("sessionId"))
        await self._make_it_ask(process, Choice.of("mode", opened), launch.asking_mode)
        await self._choose_model(process, Choice.of("model", opened))
        return True

    def failure(self, error: Exception) -> AgentError:
        """Explain what a request has raised. The message may hold secrets."""
        self.is_spoilt = True
        if isinstance(error, Refused):
            return failures.explained(error, self.wanted, self.hello)
        return failures.ProcessEnded(self.process.log if self.process else "")

    @asynccontextmanager
    async def prompt(
        self, text: str, images: Sequence[Image] = ()
    ) -> AsyncIterator[asyncio.Queue[inbox.News]]:
        """Send a prompt, and give its inbox. Leaving before `Finished` cancels the prompt."""
        blocks: list[Json] = [{"type": "text", "text": text}]
        blocks += ({"type": "image", "mimeType": i.media_type, "data": i.data} for i in images)
        self._inbox = news = asyncio.Queue[inbox.News]()
        asking = asyncio.create_task(self._ask(blocks, news))
        try:
            yield news
        finally:
            self._inbox = None
            with anyio.CancelScope(shield=True):
                await self._wind_up(asking)

    def lend(self) -> tuple[ToolSpec, ...]:
        """The agent has started our MCP server, which asks for its tools."""
        self.has_our_tools = True
        return self.wanted.tools

    def call(self, tool: str, arguments: Json) -> inbox.KernelCall:
        """The agent has called a tool of ours."""
        self._pass_on(call := inbox.KernelCall(tool, arguments))
        return call

    def _pass_on(self, question: inbox.KernelCall | inbox.Permission) -> None:
        if self._inbox:
            self._questions.append(question)
            self._inbox.put_nowait(question)
        elif isinstance(question, inbox.KernelCall):
            question.settle(_OVER)
        else:
            question.settle(allow=None)

    async def _ask(self, blocks: Sequence[Json], news: asyncio.Queue[inbox.News]) -> None:
        assert self.process
        try:
            end = await self.process.request("session/prompt", sessionId=self.id, prompt=blocks)
            news.put_nowait(inbox.Finished(str(end.get("stopReason")), end.get("usage")))
        except (Refused, ConnectionError) as error:
            news.put_nowait(inbox.Finished(error=self.failure(error)))
        self._inbox = None
        for question in self._questions:
            question.dropped.set()

    async def _wind_up(self, asking: asyncio.Task[None]) -> None:
        assert self.process
        with anyio.move_on_after(_CANCEL_SECONDS):
            if not asking.done():
                await self.process.notify("session/cancel", sessionId=self.id)
        questions, self._questions = self._questions, []
        for question in questions:
            if isinstance(question, inbox.Permission):
                question.settle(allow=None)
        await asyncio.wait([asking], timeout=_CANCEL_SECONDS)
        self.is_spoilt |= asking.cancel()
        for question in questions:  # only now, or the agent might ask its model once more
            if isinstance(question, inbox.KernelCall):
                question.settle(_STOPPED)

    async def _make_it_ask(self, process: AgentProcess, modes: Choice, needed: str) -> None:
        wanted = [needed] if needed else _ASKING_MODES
        if mode := next((each for each in wanted if each in modes.offered), None):
            await modes.set(process, self.id, mode)
        elif needed:
            self.warning = (
                f"This version of `{self.wanted.name}` has no mode `{needed}`, so it may use its "
                "own tools without a card."
            )

    async def _choose_model(self, process: AgentProcess, models: Choice) -> None:
        name, model = self.wanted.name, self.wanted.model
        if model:
            try:
                await models.set(process, self.id, model)
            except Refused:
                hint = suggestion(model, models.offered) or f" See `%provider models {name}`."
                raise AgentError(f"It has no model `{model}`.{hint}", "model_not_found") from None
        elif name == OPENCODE and models.current.startswith(("opencode/", "unknown/")):
            why = (
                f"It has chosen its own hosted model, as it does when signed out. If you want "
                f"that, name it: `{name}:{models.current}`. Otherwise it needs a sign-in."
            )
            raise failures.signed_out(self.wanted, self.hello, why)
        self.models = models._replace(current=model or models.current)

    async def _handle(self, method: str, parameters: Json) -> Json | None:
        if method == "session/request_permission":
            options = msgspec.convert(parameters.get("options"), list[inbox.Option])
            self._pass_on(permission := inbox.Permission(dict(parameters["toolCall"]), options))
            return await permission.answer()
        if method == "session/update":
            with suppress(msgspec.ValidationError):  # of a kind that we have no use for
                self._take(parameters.get("update"))
        elif method == "_auth/status_update" and not self.account.done():
            self.account.set_result(str(dig(parameters, "authStatus", "kind")))
        return None

    def _take(self, fields: object) -> None:
        update: inbox.News
        if dig(fields, "sessionUpdate") in ("tool_call", "tool_call_update"):
            update = inbox.ToolUpdate(msgspec.convert(fields, Json))
        else:
            update = msgspec.convert(fields, inbox.Update)
        if isinstance(update, inbox.Plan):
            if update == self._plan:  # Claude repeats an old one at each prompt
                return
            self._plan = update
        if self._inbox:
            self._inbox.put_nowait(update)
        elif isinstance(update, inbox.Recalled) and not self.id:
            self._recalled.append(update.content.text)
