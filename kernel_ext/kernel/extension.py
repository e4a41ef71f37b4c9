"""All that `%load_ext` sets up, and `%unload_ext` takes away again."""

from contextlib import ExitStack

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.ipc.home import Home
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.kernel.compat.inbox import watch_arrivals, watch_pages
from kernel_ext.kernel.context import Observer
from kernel_ext.kernel.following.follower import Follower
from kernel_ext.kernel.following.queue import QueueWatcher
from kernel_ext.values.errors import AgentError

_current: "Extension | None" = None


class Extension:
    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.info = KernelInfo(shell)
        self.client = HostClient(self.info)
        self.follower = Follower(shell, self.client, self.info)
        self.observer = Observer(shell)
        self.briefed: int | None = None  # the last turn that was told about the notebook
        self.overtaker = QueueWatcher(self.client, self.follower)
        self.replayed: set[int] = set()  # turns that a cell with no id has replayed
        self.undo = ExitStack()
        self._unannounced = False

    def start(self) -> None:
        shell, undo = self.shell, self.undo
        self.client.while_host_starts = self._preload
        self.follower.catch_up = self.overtaker.catch_up
        for part in (self.info, self.client, self.follower, self.overtaker):
            undo.callback(part.close)
        self.observer.start()
        undo.callback(self.observer.stop)
        kernel = getattr(shell, "kernel", None)
        undo.enter_context(watch_pages(kernel, self.follower.notice_page, self.client.lock))
        undo.enter_context(watch_arrivals(kernel, self.overtaker.notice))
        shell.events.register("pre_run_cell", self._on_cell)
        undo.callback(shell.events.unregister, "pre_run_cell", self._on_cell)

    def announce(self) -> None:
        """Say what waits in this notebook's conversation, without a word to the host."""
        cell = Cell(self.shell)
        self._unannounced = bool(cell.kernel) and not cell.request_id  # loaded at start-up
        if not self._unannounced and (waiting := self.waiting()):
            print(f"kernel-ext: {waiting} here. Run the cell again, or `%session attach`.")

    def waiting(self) -> str:
        """What the host has left word of for this notebook, in a few words, or nothing."""
        ours = (each for each in Home.find().waiting() if each.belongs_to(self.info.look()))
        return next((summary.waiting for summary in ours), "")

    def _preload(self) -> None:
        from kernel_ext_widgets import saved  # noqa: F401

        if Cell(self.shell).has_widgets:
            from kernel_ext_widgets.live import preload

            preload()

    def _on_cell(self, *_: object) -> None:
        cell = Cell(self.shell)
        self.overtaker.begins(cell)
        if self._unannounced:
            self.announce()
        if self.follower.painter.displays and cell.id and cell.has_widgets:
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
    if _current is None:
        if (shell := get_ipython()) is None:
            raise AgentError("kernel-ext needs a Jupyter kernel or IPython to work in.")
        shell.run_line_magic("load_ext", "kernel_ext")
    assert _current
    return _current
