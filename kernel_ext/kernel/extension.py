"""All that `%load_ext` sets up, and `%unload_ext` takes away again."""

import re
import sys
from contextlib import ExitStack, suppress

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.following import Follower
from kernel_ext.kernel.internals import watch_pages
from kernel_ext.kernel.notebook import Observer
from kernel_ext.kernel.surroundings import Surroundings
from kernel_ext.kernel.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.link.home import Home
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError

_LONE_COMMAND = re.compile(r"%(consent|session(?= +cancel))(?: +(.*))?")

_current: "Extension | None" = None


class Extension:
    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.surroundings = Surroundings(shell)
        self.window = Window(self.surroundings)
        self.follower = Follower(shell, self.window, self.surroundings)
        self.observer = Observer(shell)
        self.briefed: int | None = None  # the last turn that was told about the notebook
        self.done_early: set[str] = set()  # requests that took effect while they were queued
        self.replayed: set[int] = set()  # turns that a cell with no id has replayed
        self.undo = ExitStack()
        self._unannounced = False

    def start(self) -> None:
        shell, undo = self.shell, self.undo
        self.window.while_host_starts = self._preload
        self.follower.on_queued = self._on_queued
        for part in (self.surroundings, self.window, self.follower):
            undo.callback(part.close)
        self.observer.start()
        undo.callback(self.observer.stop)
        kernel = getattr(shell, "kernel", None)
        undo.enter_context(watch_pages(kernel, self.follower.notice_page, self.window.lock))
        shell.events.register("pre_run_cell", self._on_cell)
        undo.callback(shell.events.unregister, "pre_run_cell", self._on_cell)

    def announce(self) -> None:
        """Say what waits in this notebook's conversation, without a word to the host."""
        cell = Cell(self.shell)
        self._unannounced = bool(cell.kernel) and not cell.request_id  # loaded at start-up
        for summary in () if self._unannounced else Home.find().waiting():
            if summary.belongs_to(self.surroundings.look()):
                print(
                    f"kernel-ext: {summary.waiting} here. Run the cell again, or `%session attach`."
                )
                return

    def answer_doorbell(self) -> None:
        with suppress(KeyboardInterrupt), interrupts.held():
            self.follower.executor.run_offers(lambda work: True)

    def _preload(self) -> None:
        from kernel_ext_widgets import saved  # noqa: F401

        if Cell(self.shell).has_widgets:
            from kernel_ext_widgets.live import preload

            preload()

    def _on_cell(self, *_: object) -> None:
        if self._unannounced:
            self.announce()
        if self.follower.stage.showings and (cell := Cell(self.shell)).id and cell.has_widgets:
            self.follower.notice_page(cell.page, cell)

    def _on_queued(self, request: Json) -> None:
        """A cell that is meant to free the blocking one cannot wait for it, so it acts now."""
        lone = _LONE_COMMAND.fullmatch(request["content"].get("code", "").strip())
        if lone and (lone[1] == "session" or self._has_cards()):
            try:
                self.shell.run_line_magic(lone[1], lone[2] or "")
            except AgentError as error:
                print(*error._render_traceback_(), sep="\n", file=sys.stderr)
            Cell.flush()
            self.done_early.add(request["header"]["msg_id"])
        else:
            self._on_cell()

    def _has_cards(self) -> bool:
        """The host is asked, since the user may have heard of a card before this kernel has."""
        with suppress(AgentError):
            return bool(self.window.cards or self.window.request(p.ListCards()))
        return False


def load(shell: InteractiveShell) -> Extension:
    global _current
    if _current is None:
        _current = Extension(shell)
        _current.start()
    return _current


def unload() -> None:
    global _current
    if extension := _current:
        _current = None
        extension.undo.close()


def current() -> Extension:
    """The loaded extension. The Python functions load it when they need it."""
    if _current is None:
        if (shell := get_ipython()) is None:
            raise AgentError("kernel-ext needs a Jupyter kernel or IPython to work in.")
        shell.run_line_magic("load_ext", "kernel_ext")
    assert _current
    return _current
