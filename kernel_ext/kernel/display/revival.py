"""Bringing back a live view that the saved notebook still holds, for a page with no extension.

Such a page would show "model not found", and gets nothing from the kernel but widget state.
"""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kernel_ext.ipc.reading import Requester, gather, read
from kernel_ext.system import notebooks
from kernel_ext.values.errors import AgentError
from kernel_ext_widgets.actions import Actions

_MOST_VIEWS = 1000  # a notebook holds only those that were open when it was last saved


class ClosedViews:
    """Owns the model ids of the views that were closed when their tasks ended."""

    def __init__(self, host: Requester, notebook: Callable[[], Path | None]) -> None:
        self._host, self._notebook = host, notebook
        self._closed: OrderedDict[str, tuple[int, Actions]] = OrderedDict()

    def add(self, model_id: str, task: int, actions: Actions) -> None:
        self._closed[model_id] = task, actions
        if len(self._closed) > _MOST_VIEWS:
            self._closed.popitem(last=False)

    def revive(self) -> None:
        """Call this before a new page is sent the kernel's widgets."""
        path = self._notebook() if self._closed else None
        if not (saved := notebooks.outline_if_any(path)):
            return
        from kernel_ext_widgets.live import TaskView

        for model_id in self._closed.keys() & {id for cell in saved.cells for id in cell.views}:
            id, actions = self._closed.pop(model_id)
            with suppress(AgentError):
                task = read(self._host, id)
                TaskView(actions, model_id).settle(task, gather(task, self._host))
