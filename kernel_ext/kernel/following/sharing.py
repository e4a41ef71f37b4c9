"""Lending this kernel to `jupyter agent mcp`, and showing the calls that come from there."""

from contextvars import copy_context

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.document.courier import Courier
from kernel_ext.kernel.following.follower import Follower
from kernel_ext.values.environment import Process
from kernel_ext.values.errors import AgentError

_ENDED = "This kernel is no longer shared."


class Sharing:
    """Owns the cell under which the calls appear."""

    def __init__(self, client: HostClient, follower: Follower, courier: Courier) -> None:
        self._client, self._follower, self._courier = client, follower, courier
        self._cell: Cell | None = None
        self._kernel: Process | None = None
        self._shown: set[int] = set()  # of the open calls
        self._context = copy_context()
        client.listeners.append(self._notice)

    def start(self, cell: Cell, kernel: Process) -> str:
        """Give the name of the conversation."""
        if not cell.kernel:
            raise AgentError("Only a Jupyter kernel can be shared, and this is terminal IPython.")
        share = p.Share(self._client.request(p.Describe()).name)
        self._client.request(share)
        self._courier.keep_recording(cell)
        with self._client.lock:
            earlier, self._client.share = self._cell, share
            self._cell, self._kernel = cell, kernel
            self._context = copy_context()  # ipykernel 7.0 needs it for a widget's message
            self._notice()
        if earlier and earlier.id != cell.id:
            earlier.say("Later calls appear under another `%session share`.")
        return share.conversation

    def stop(self) -> bool:
        """Tell whether it was shared."""
        was_shared = self._client.share is not None
        self._client.end_sharing()
        if was_shared:
            self._client.request(p.Unshare())
        return was_shared

    def close(self) -> None:
        """The extension is being unloaded, so nothing could show or run an open call."""
        if self._client.share:
            self._client.notify(p.Unshare())
            self._client.end_sharing()

    def _notice(self) -> None:
        """It runs at each change of the client, with its lock held."""
        if not (cell := self._cell):
            return
        if not self._client.share:
            self._cell = None
            cell.say(_ENDED)
            self._courier.keep_recording(None)
            return
        tasks = self._client.open_tasks()
        calls = {t.id for t in tasks if t.started.kind == "call" and t.kernel == self._kernel}
        new, self._shown = calls - self._shown, calls
        for call in sorted(new):
            self._context.copy().run(self._follower.show_unasked, call, cell)
