"""All that `%load_ext` sets up, and `%unload_ext` takes away again."""

import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient, current_client
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.kernel.compat.inbox import keep_listening, watch_arrivals, watch_pages
from kernel_ext.kernel.context.observer import Observer
from kernel_ext.kernel.display.painter import CardList, Painter
from kernel_ext.kernel.display.revival import ClosedViews
from kernel_ext.kernel.display.screens import Audience
from kernel_ext.kernel.document.courier import Courier
from kernel_ext.kernel.document.evidence import Evidence
from kernel_ext.kernel.document.notebook import Notebook
from kernel_ext.kernel.document.pages import Pages
from kernel_ext.kernel.execution.executor import Executor
from kernel_ext.kernel.following.follower import Follower
from kernel_ext.kernel.following.queue import EarlyActions
from kernel_ext.kernel.following.sharing import Sharing
from kernel_ext_widgets.actions import Actions

if TYPE_CHECKING:
    from kernel_ext.kernel.document.outline import Told

_current: "Extension | None" = None
_loading = threading.RLock()  # `kernel_ext.ask` may be called from many threads at once


class Extension:
    """Owns all of the kernel's parts, their hooks in the shell, and `undo`, which removes them."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.pages = pages = Pages(shell)
        self.info = info = KernelInfo(shell, lambda: pages.path)
        self.client = client = HostClient(info, self._preload)
        self.notebook = Notebook(pages, info)
        self.evidence = Evidence(client, info)
        self.courier = Courier(
            shell, pages, client, self.evidence, lambda: self.painter.live_views()
        )
        self.executor = Executor(shell, client, info, self.notebook, self.courier.deliver)
        self.painter: Painter = Painter(client, self.executor.outputs, self._banner)
        self.early = EarlyActions()
        self._closed_views = ClosedViews(client, info.notebook)
        audience = Audience(pages.has_extension, self._closed_views)
        self.follower = Follower(
            shell, client, self.executor, self.painter, audience, self.early.catch_up
        )
        self.sharing = Sharing(client, self.follower, self.courier)
        self.observer = Observer(shell)
        self.briefed: int | None = None  # the last turn that was told about the notebook
        self.outlined: Told | None = None  # what that turn was told about the cells
        self.replayed: set[int] = set()  # turns that a cell with no id has replayed
        self.undo = ExitStack()
        self.has_magics = False
        self._unannounced = False

    def start(self) -> None:
        shell, undo = self.shell, self.undo
        if kernel := getattr(shell, "kernel", None):
            undo.enter_context(self.pages.listening())
        for part in (self.info, self.client, self.courier, self.painter, self.follower, self.early):
            undo.callback(part.close)
        undo.callback(self.executor.close)
        undo.callback(self.sharing.close)
        self.observer.start()
        undo.callback(self.observer.stop)
        undo.enter_context(keep_listening(kernel))
        undo.enter_context(watch_pages(kernel, self._on_page, self.client.lock))
        for event, hook in (("pre_run_cell", self._on_cell), ("post_run_cell", self._after_cell)):
            shell.events.register(event, hook)
            undo.callback(shell.events.unregister, event, hook)
        if kernel:
            undo.enter_context(watch_arrivals(kernel, self.pages.take))
            self._tell_pages(Cell(shell), has_begun=True)
            if self.pages.known:
                self.pages.call_roll()

    def announce(self) -> None:
        """Say what waits in this notebook's conversation, without contacting the host."""
        cell = Cell(self.shell)
        self._unannounced = bool(cell.kernel) and not cell.request_id  # loaded at start-up
        if not self._unannounced and (waiting := self.waiting()):
            print(f"kernel-ext: {waiting} here. Run the cell again, or `%session attach`.")

    def waiting(self) -> str:
        """What waits for this notebook by the host's notice files, in a few words, or nothing."""
        notice = self.evidence.notice()
        return self.evidence.with_missing(notice).waiting if notice else ""

    def _preload(self) -> None:
        from kernel_ext_widgets import saved  # noqa: F401

        if Cell(self.shell).has_widgets:
            from kernel_ext_widgets.live import preload

            preload()

    def _banner(self, actions: Actions) -> CardList | None:
        from kernel_ext.kernel.display.banner import Banner

        return Banner(self.pages, actions, self.client.announce) if self.pages.known else None

    def _on_page(self, page: str) -> None:
        self._closed_views.revive()
        self.follower.notice_page(page)

    def _on_cell(self, *_: object) -> None:
        cell = Cell(self.shell)
        self.early.discard(cell)
        self._tell_pages(cell)
        if self._unannounced:
            self.announce()
        if self.painter.displays and cell.id and cell.has_widgets:
            self.follower.notice_page(cell.page, cell)

    def _after_cell(self, *_: object) -> None:
        if self.shell.exit_now:  # or a page would save as the cell ends, while the server stops
            self.pages.leave()

    def _tell_pages(self, cell: Cell, *, has_begun: bool = False) -> None:
        if cell.tag or (cell.request_id and not cell.is_silent):
            self.pages.notice_cell(cell)
            self.courier.notice_cell(cell, has_begun=has_begun)


def load(shell: InteractiveShell, *, for_page: bool = False) -> Extension:
    """`for_page` is for a page that only wants the answers that it lacks, and no magics."""
    global _current
    if _current is None:
        _current = Extension(shell)
        _current.start()
    _current.has_magics |= not for_page
    return _current


def unload() -> None:
    global _current
    if extension := _current:
        _current = None
        extension.undo.close()


def current() -> Extension:
    """The loaded extension. The Python functions load it when they need it."""
    with interrupts.held(), _loading:
        current_client()
        assert _current
        if not _current.has_magics:
            _current.shell.run_line_magic("load_ext", "kernel_ext")
        _current.info.reread_settings()
        return _current
