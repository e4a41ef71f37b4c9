"""Writing output under a cell."""

import sys
from datetime import datetime
from typing import Any, Literal

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.values.base import Json
from kernel_ext.values.text import printable

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_NO_WIDGET = "[A live view of the agent. `%outcome list` has what became of its work.]"


class Cell:
    """Holds one run of a cell (its request), so any thread can write under it at any time."""

    def __init__(self, shell: InteractiveShell, request: Json | None = None) -> None:
        """`request` is an `execute_request`. By default it is the one that is running now."""
        self.shell = shell
        self.kernel: Any = getattr(shell, "kernel", None)
        self.request: Json = request or (self.kernel.get_parent("shell") if self.kernel else {})
        header = self.request.get("header", {})
        metadata = self.request.get("metadata", {})
        colab = metadata.get("colab")
        self.is_in_colab = isinstance(colab, dict)
        self.is_in_lab = "deletedCells" in metadata  # JupyterLab, or Notebook 7
        self.id: str = (colab.get("cell_id") if self.is_in_colab else metadata.get("cellId")) or ""
        self.tag: Json = metadata.get("kernel_ext_page") or {}  # added by the page extension
        self.page: str = header.get("session", "")
        self.request_id: str = header.get("msg_id", "")
        self.sent_at: datetime | None = header.get("date")  # by the page's clock
        # nbconvert, papermill and nbval allow no input. Nobody can click there either.
        content = self.request.get("content", {})
        self.is_batch = bool(self.kernel) and not content.get("allow_stdin", False)
        self.is_silent = bool(content.get("silent"))
        self.source: str = content.get("code", "")

    @property
    def has_widgets(self) -> bool:
        """Whether somebody sees this cell in a notebook. `display/obstacles.py` has exceptions."""
        return bool(self.kernel) and not self.is_batch

    def show(self, data: Json, metadata: Json | None = None, display_id: str = "") -> None:
        if self.kernel:
            self._send("display_data", data, metadata, display_id)
        elif "text/plain" in data:
            print(printable(data["text/plain"]))

    def say(
        self, text: str, stream: Literal["stdout", "stderr"] = "stdout", end: str = "\n"
    ) -> None:
        if self.kernel:
            self._publish("stream", {"name": stream, "text": printable(text) + end})
        else:
            print(printable(text), end=end, file=getattr(sys, stream), flush=True)

    def put(self, output: Json) -> None:
        """Add a display or a stream, given as in an .ipynb file."""
        if "data" in output:
            self.show(output["data"], output["metadata"])
        else:
            self.say(output["text"].removesuffix("\n"), output["name"])

    def show_widget(self, model_id: str, display_id: str = "", task: int = 0) -> None:
        """`task` marks the widget as that task's live view, which a page can find or replace."""
        mark = {"kernel_ext": {"live": model_id, "task": task}} if task else None
        view = {"version_major": 2, "version_minor": 0, "model_id": model_id}
        self._send("display_data", {_WIDGET_VIEW: view, "text/plain": _NO_WIDGET}, mark, display_id)

    def update(self, display_id: str, data: Json, metadata: Json | None = None) -> None:
        self._send("update_display_data", data, metadata, display_id)

    def clear(self) -> None:
        self._publish("clear_output", {"wait": True})

    @staticmethod
    def flush() -> None:
        """Send what was printed, so that it stands above what is shown next."""
        sys.stdout.flush()
        sys.stderr.flush()

    def _send(self, kind: str, data: Json, metadata: Json | None, display_id: str) -> None:
        transient = {"display_id": display_id} if display_id else {}
        self._publish(kind, {"data": data, "metadata": metadata or {}, "transient": transient})

    def _publish(self, kind: str, content: Json) -> None:
        self.kernel.session.send(self.kernel.iopub_socket, kind, content, parent=self.request)
