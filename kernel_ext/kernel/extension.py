"""All that `%load_ext` sets up, and `%unload_ext` takes away again."""

import os
from contextlib import ExitStack
from pathlib import PurePath

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.ipc.home import Home
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient, current_client
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.kernel.compat.inbox import keep_listening, watch_pages
from kernel_ext.kernel.context import Observer
from kernel_ext.kernel.display.painter import CardList, Painter
from kernel_ext.kernel.execution.executor import Executor
from kernel_ext.kernel.following.follower import Follower
from kernel_ext.kernel.following.queue import EarlyActions
from kernel_ext_widgets.actions import Actions

_current: "Extension | None" = None


class Extension:
    """Owns all of the kernel's parts, their hooks in the shell, and `undo`, which removes them."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.info = info = KernelInfo(shell)
        self.client = client = HostClient(info, self._preload)
        self.executor = Executor(shell, client, info)
        self.painter = Painter(client, self.executor.outputs, self._banner)
        self.early = EarlyActions()
        self.follower = Follower(shell, client, self.executor, self.painter, self.early.catch_up)
        self.observer = Observer(shell)
        self.briefed: int | None = None  # the last turn that was told about the notebook
        self.replayed: set[int] = set()  # turns that a cell with no id has replayed
        self.undo = ExitStack()
        self._unannounced = False

    def start(self) -> None:
        shell, undo = self.shell, self.undo
        for part in (self.info, self.client, self.painter, self.follower, self.early):
            undo.callback(part.close)
        self.observer.start()
        undo.callback(self.observer.stop)
        kernel = getattr(shell, "kernel", None)
        undo.enter_context(keep_listening(kernel))
        undo.enter_context(watch_pages(kernel, self.follower.notice_page, self.client.lock))
        shell.events.register("pre_run_cell", self._on_cell)
        undo.callback(shell.events.unregister, "pre_run_cell", self._on_cell)

    def announce(self) -> None:
        """Say what waits in this notebook's conversation, without contacting the host."""
        cell = Cell(self.shell)
        self._unannounced = bool(cell.kernel) and not cell.request_id  # loaded at start-up
        if not self._unannounced and (waiting := self.waiting()):
            print(f"kernel-ext: {waiting} here. Run the cell again, or `%session attach`.")

    def waiting(self) -> str:
        """What waits for this notebook by the host's notice files, in a few words, or nothing."""
        ours = (
            each for each in Home.find().waiting() if each.belongs_to(self.info.present_identity())
        )
        return next((summary.waiting for summary in ours), "")

    def _preload(self) -> None:
        from kernel_ext_widgets import saved  # noqa: F401

        if Cell(self.shell).has_widgets:
            from kernel_ext_widgets.live import preload

            preload()

    def _banner(self, actions: Actions) -> CardList | None:
        from kernel_ext_widgets import banner

        # Other front ends, such as VS Code, would offer to download anywidget.
        wanted = "JPY_SESSION_NAME" in os.environ and banner.available()
        return banner.Banner(actions, PurePath(self.info.identity.path).name) if wanted else None

    def _on_cell(self, *_: object) -> None:
        cell = Cell(self.shell)
        self.early.discard(cell)
        if self._unannounced:
            self.announce()
        if self.painter.displays and cell.id and cell.has_widgets:
            self.follower.notice_page(cell.page, cell)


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
    current_client()
    assert _current
    return _current
