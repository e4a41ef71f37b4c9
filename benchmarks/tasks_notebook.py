"""A scratch notebook: a kernel in a folder of its own, whose cells cannot hang the caller."""

import ast
import json
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.manager import KernelManager, start_new_kernel

from benchmarks.tasks_loading import Json

_SETUP_SECONDS = 600
_INTERRUPT_SECONDS = 10
_POLL_SECONDS = 0.2

# A model that cannot find the data may try the web. This stops that accident; it is no sandbox.
_STAY_OFFLINE = """
def _stay_offline(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise PermissionError("This notebook has no network.")
__import__("sys").addaudithook(_stay_offline)
"""


class CellFailed(Exception):
    """A cell raised an error."""


class Stopped(Exception):
    """The notebook cannot go on. `outcome` is that of the turn which was cut short, if known."""

    outcome: Json | None = None


class OutOfTime(Stopped):
    """The deadline has passed, or the whole run is ending."""


class Notebook:
    """Owns the requests to one kernel, and the deadline for them."""

    def __init__(
        self,
        folder: Path,
        manager: KernelManager,
        client: BlockingKernelClient,
        ending: threading.Event,
    ) -> None:
        self.folder = folder
        self._manager, self._client, self._ending = manager, client, ending
        self.limit(_SETUP_SECONDS)

    def limit(self, seconds: float) -> None:
        """Allow this long for everything from now on."""
        self._deadline = time.monotonic() + seconds

    def run(self, code: str, *, hidden: bool = False) -> None:
        """Run a cell. A hidden one stays out of the history, so the model is not told of it."""
        self._execute(code, store_history=not hidden)

    def evaluate(self, expression: str) -> Any:
        """The value of an expression, which must be plain data. The model is not told of it."""
        wanted = {"value": f"__import__('json').dumps({expression})"}
        value = self._execute("", silent=True, user_expressions=wanted)["user_expressions"]["value"]
        _check(value)
        return json.loads(ast.literal_eval(value["data"]["text/plain"]))

    def ask(self, prompt: str) -> Json:
        """Run one turn of the conversation, and give its outcome."""
        call = f"__import__('kernel_ext').ask({prompt!r}, context=True, check=False)"
        try:
            self.run(f"_outcome = {call}", hidden=True)
        except OutOfTime as late:
            late.outcome = self._cancel()
            raise
        return self.evaluate("_outcome.to_dict()")

    def _cancel(self) -> Json | None:
        """End the turn, or the host would go on asking the model. Give its outcome, if any."""
        self._manager.interrupt_kernel()
        self.limit(_INTERRUPT_SECONDS)
        with suppress(Stopped, CellFailed):
            outcome = self.evaluate("__import__('kernel_ext').outcome().to_dict()")
            return outcome if outcome["status"] == "cancelled" else None
        return None

    def _execute(self, code: str, **options: Any) -> Json:
        # With no stdin this is a batch run, where `ask_user` is told that nobody is there.
        request = self._client.execute(code, allow_stdin=False, stop_on_error=False, **options)
        while time.monotonic() < self._deadline and not self._ending.is_set():
            try:
                reply = self._client.get_shell_msg(timeout=_POLL_SECONDS)
            except queue.Empty:
                if not self._manager.is_alive():
                    raise Stopped("the kernel died") from None
                continue
            if reply["parent_header"].get("msg_id") == request:
                _check(reply["content"])
                return reply["content"]
        raise OutOfTime("out of time")


def _check(content: Json) -> None:
    if content["status"] != "ok":
        raise CellFailed(f"{content.get('ename')}: {content.get('evalue')}")


@contextmanager
def open_notebook(ending: threading.Event) -> Iterator[Notebook]:
    """Start a kernel, and kill it afterwards. Setting `ending` stops any wait for it."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        manager, client = start_new_kernel(cwd=folder, **quiet)
        try:
            client.iopub_channel.stop()  # nothing reads the outputs, so they would pile up
            notebook = Notebook(Path(folder), manager, client, ending)
            notebook.run(_STAY_OFFLINE, hidden=True)
            yield notebook
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
