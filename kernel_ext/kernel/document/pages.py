"""The comm between this kernel and the page extension. docs/protocol.md lists its messages."""

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from msgspec import Struct, field

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.compat.inbox import Pump, receives_while_busy
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE

VERSION = 2
COMM = "kernel-ext.page"  # both its target and its id, so that every page shares it

_ABSENT_SECONDS = 5  # a page that leaves a roll call unanswered for this long counts as closed
_REPLY_SECONDS = 20
_LOOK_SECONDS = 0.05


class _Page(Struct):
    path: str
    called_at: float | None = None  # since when it owes an answer to a roll call


class _Request(Struct):
    verb: str
    fields: Json
    parts: dict[int, str] = {}  # of the reply, by their place in it
    total: int | None = None
    heard_at: float = field(default_factory=time.monotonic)


@dataclass
class _Comm:
    """All that a kernel asks of a comm. ipykernel's own class differs between its versions."""

    handle_msg: Callable[[Json], None]
    comm_id: str = COMM
    target_name: str = COMM

    def close(self, *_: object, **__: object) -> None:
        """Send nothing, since some front ends have never known of this comm."""

    handle_close = close


class Pages:
    """Owns the comm, and the list of the pages that have the extension and are open.

    The comm is never opened towards a front end, since one that lacks the extension would close it
    for all. A page finds it through `comm_info_request`, or hears its roll call.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self.known = False  # whether any page has had the extension, even if none is open now
        self.path = ""  # of the notebook, as its page last gave it
        self.mismatch = ""  # for the user, if a page has a release that we cannot talk to
        self.mismatch_was_told = False
        self.listeners: list[Callable[[str, Json], None]] = []  # get a page's id and its message
        self._shell = shell
        self._kernel: Any = getattr(shell, "kernel", None)
        self._changed = threading.Condition()
        self._pages: dict[str, _Page] = {}  # the one that last ran a cell comes first
        self._left: set[str] = set()
        self._requests: dict[str, _Request] = {}
        self._standing: dict[str, Json] = {}
        self._last_cell: Json = {}
        self._last_had_tag = True
        self._has_left = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        comm = _Comm(self._take_on_main_thread)
        self._kernel.comm_manager.register_comm(comm)
        try:
            yield
        finally:
            self.leave()
            with suppress(KeyError):
                self._kernel.comm_manager.unregister_comm(comm)

    def leave(self) -> None:
        """Tell the pages that the comm is gone, and send nothing more."""
        if self.known:
            self.send("unloaded")
        self._has_left = True

    @property
    def present(self) -> list[str]:
        """The open pages, the one that last ran a cell first."""
        overdue = time.monotonic() - _ABSENT_SECONDS
        with self._changed:
            pages = self._pages.items()
            return [id for id, page in pages if page.called_at is None or page.called_at > overdue]

    @property
    def is_expected(self) -> bool:
        """Whether a page is open or is likely to return. The user may have changed front ends."""
        return bool(self.present) or (self.known and self._last_had_tag)

    @property
    def lead(self) -> str:
        """The one page that may save the notebook by itself, if any is open."""
        with self._changed:
            return next((id for id in self.present if self._pages[id].path == self.path), "")

    @property
    def roll_call_ends(self) -> float | None:
        """When the next page will count as closed, unless it answers."""
        with self._changed:
            called = [self._pages[id].called_at for id in self.present]
        return min((at + _ABSENT_SECONDS for at in called if at is not None), default=None)

    def has_extension(self, page: str) -> bool:
        return page in self._pages or page in self._left

    def path_of(self, page: str) -> str:
        return self._pages[page].path

    def notice_cell(self, cell: Cell) -> None:
        """A cell has begun. Its page may have sent it long ago, and may have left since."""
        self._last_cell, self._last_had_tag = cell.request, cell.tag.get("version") == VERSION
        if not cell.tag or not self._understands(cell.tag) or cell.page in self._left:
            return
        with self._changed:
            page = self._pages.get(cell.page) or self._enter(cell.page, cell.tag)
            self._pages = {cell.page: page} | self._pages

    def take(self, message: Json) -> bool:
        """Handle a shell message if it is for this comm, and say so. Any thread may call this."""
        if message["msg_type"] != "comm_msg" or message["content"].get("comm_id") != COMM:
            return False
        page, data = message["header"]["session"], message["content"]["data"]
        if not self._understands(data):
            return True
        with self._changed:
            is_back = False
            if data["verb"] == "bye":
                self._pages.pop(page, None)
                self._left.add(page)
            else:
                is_back = page not in self.present
                self._enter(page, data)
            if data["verb"] == "reply" and (request := self._requests.get(data["id"])):
                request.parts[data["index"]] = data["part"]
                request.total, request.heard_at = data["total"], time.monotonic()
            self._changed.notify_all()
        if data["verb"] == "hello" or is_back:
            data = data | {"is_new": True}
            for verb, fields in self._standing.copy().items():
                self.send(verb, to=page, **fields)
            for request in list(self._requests.values()):  # it or its reply may have been lost
                self.send(request.verb, **request.fields)
        for listener in self.listeners:
            listener(page, data)
        return True

    def send(self, verb: str, **fields: object) -> None:
        """Send to the page `to`, or to all."""
        content = {"comm_id": COMM, "data": {"version": VERSION, "verb": verb, **fields}}
        if not self._has_left:
            self._kernel.session.send(self._kernel.iopub_socket, "comm_msg", content)

    def state(self, verb: str, **fields: object) -> None:
        """Send what is to hold until it is stated anew. A page that opens later gets it too."""
        if self._standing.get(verb) != fields:
            self._standing[verb] = fields
            self.send(verb, **fields)

    def call_roll(self) -> None:
        with self._changed:
            for page in self._pages.values():
                page.called_at = page.called_at or time.monotonic()
        self.send("roll")

    def best(self, preferred: str) -> str:
        """The page `preferred` if it is open, and else the lead. Nothing if there is neither."""
        return preferred if preferred in self.present else self.lead

    def choose(self, preferred: str) -> str:
        """Give a page that answers now, `preferred` if it does. Give nothing if none does."""

        def is_settled() -> bool:
            return not (page := self.best(preferred)) or self._pages[page].called_at is None

        if self.best(preferred):
            self.call_roll()
            self._wait(is_settled)
        return self.best(preferred)

    def ask(self, page: str, verb: str, **fields: object) -> Any:
        """Give a page's reply. Raise `AgentError` if the page refuses, or does not answer."""
        key = secrets.token_hex(8)
        request = self._requests[key] = _Request(verb, {"to": page, "id": key, **fields})

        def is_over() -> bool:
            is_silent = time.monotonic() - request.heard_at > _REPLY_SECONDS
            return len(request.parts) == request.total or page not in self.present or is_silent

        try:
            self.call_roll()
            self.send(verb, **request.fields)
            self._wait(is_over)
        finally:
            del self._requests[key]
        if len(request.parts) != request.total:
            raise AgentError("The page was closed, or did not answer.", "no_page")
        answer = json.loads("".join(part for _, part in sorted(request.parts.items())))
        if "problem" in answer:
            raise AgentError(answer["problem"])
        return answer["value"]

    def _wait(self, is_over: Callable[[], bool]) -> None:
        pump = self._pump()
        with interrupts.held():
            while True:
                with self._changed:
                    if is_over():
                        return
                    if pump is None:
                        self._changed.wait(_LOOK_SECONDS)
                if pump:
                    with pump:
                        pump.serve(None, _LOOK_SECONDS)
                interrupts.check()

    def _pump(self) -> Pump | None:
        """On ipykernel 6 nothing is received unless the main thread reads it."""
        if interrupts.on_main_thread() and not receives_while_busy(self._kernel):
            with suppress(AttributeError, LookupError, TypeError):
                return Pump(self._kernel)
        return None

    def _take_on_main_thread(self, message: Json) -> None:
        if self._last_cell:  # or what a thread prints next would go to this message, and be lost
            self._shell.set_parent(self._last_cell)  # type: ignore[attr-defined]
        self.take(message)

    def _understands(self, data: Json) -> bool:
        if data.get("version") != VERSION:
            self.mismatch = (
                f"The page extension is not of the same release as this kernel's ({RELEASE}), so "
                "it is not used. Install the same kernel-ext where Jupyter runs, and reload."
            )
        return data.get("version") == VERSION

    def _enter(self, id: str, data: Json) -> _Page:
        path = str(Path(data["path"]).expanduser())
        renamed = id in self._pages and self._pages[id].path == self.path
        # A second notebook may share this kernel, and does not take the first one's place.
        if path != self.path and (renamed or not self.path or not Path(self.path).exists()):
            self.path = path
        self.known = True
        self._left.discard(id)
        self._pages[id] = _Page(path)
        return self._pages[id]
