"""Turning the shell's outputs, prompts and exits away from the notebook while a step runs."""

from __future__ import annotations

import builtins
import getpass
import sys
import threading
from functools import partial
from typing import Any, NoReturn

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.compat.shell import drop_advice_to_exit, refuse_kernel_input
from kernel_ext.kernel.steps.commands import Commands
from kernel_ext.kernel.steps.streams import Streams
from kernel_ext.kernel.steps.tables import Abridged
from kernel_ext.kernel.steps.widgets import WidgetOutputs
from kernel_ext.outputs.bundles import Emit, Json, words


class Redirect:
    """Sends what a step shows to `emit`, as the messages that a cell would have sent."""

    def __init__(self, shell: Any, emit: Emit) -> None:
        self._shell, self._emit = shell, emit
        self._widgets = WidgetOutputs(emit)
        self._streams = Streams(self._write, self.note)
        self._display_ids: set[str] = set()
        self.tables = Abridged()

    def capture(self, patches: Patches) -> None:
        shell, publisher = self._shell, self._shell.display_pub
        patches.callback(self._widgets.finish)
        self._widgets.watch(shell, patches)
        self._streams.capture(patches)
        Commands(shell, self.note).capture(patches)
        patches.divert(publisher, "publish", partial(self._publish, publisher.publish))
        patches.divert(publisher, "clear_output", self._clear_output)
        patches.divert(shell.hooks, "show_in_pager", self._page)
        patches.divert(shell, "set_next_input", self._propose_cell)
        patches.divert(builtins, "input", _no_input)
        patches.divert(getpass, "getpass", _no_input)
        if threading.current_thread() is threading.main_thread():
            refuse_kernel_input(shell, patches)
        drop_advice_to_exit(patches)
        if hasattr(shell, "ask_exit"):
            patches.divert(shell, "ask_exit", self._refuse_exit)
        if hasattr(shell, "keepkernel_on_exit"):  # `exit(1)` sets it before `ask_exit`
            patches.replace(shell, "keepkernel_on_exit", shell.keepkernel_on_exit)

    def show(self, msg_type: str, content: Json) -> None:
        """Emit an output other than a stream. A forked worker can only print its text."""
        if not self._streams.in_fork:
            self.drain()
            plain = (content.get("data") or {}).get("text/plain")
            self._widgets.emit(msg_type, self._with_tables(content, plain))
        elif "data" in content:
            self._streams.write("stdout", f"{content['data'].get('text/plain') or ''}\n")

    def note(self, text: str) -> None:
        """Tell the model what a cell's output would not, such as why something was refused."""
        if self._streams.in_fork:
            self._streams.write("stderr", f"[{text}]\n")
        else:
            self.drain()
            self._emit("stream", {"name": "stderr", "text": f"[{text}]\n"})

    def drain(self) -> None:
        self._streams.drain()

    def _write(self, name: str, text: str) -> None:
        self._widgets.emit("stream", self._with_tables({"name": name, "text": text}, text))

    def _with_tables(self, content: Json, text: object) -> Json:
        tables = self.tables.within(text) if isinstance(text, str) else []
        return {**content, "tables": tables} if tables else content

    def _publish(
        self, theirs: Any, data: Json, metadata: Json | None = None, *_: Any, **options: Any
    ) -> None:
        transient = options.get("transient") or {}
        display_id, is_update = transient.get("display_id"), options.get("update", False)
        if is_update and hasattr(self._shell, "kernel"):  # one of the user's cells may show it
            theirs(data, metadata, transient=transient, update=True)
        content = {"data": data, "metadata": metadata, "transient": transient}
        # What an earlier step showed is in the journal for good, so its update is shown anew.
        if display_id in self._display_ids:
            self.show("update_display_data", content)
        if not is_update or display_id not in self._display_ids:
            self.show("display_data", content)
        if display_id:
            self._display_ids.add(display_id)

    def _clear_output(self, wait: bool = False) -> None:
        self.show("clear_output", {"wait": wait})

    def _page(self, data: Json | str, *_: Any, **__: Any) -> None:
        sys.stdout.write(data if isinstance(data, str) else words(data))

    def _propose_cell(self, text: str, replace: bool = False) -> None:
        """`%load` would replace the cell that holds the user's prompt."""
        self.note("A step cannot fill a cell. This text was not run:")
        print(text)

    def _refuse_exit(self) -> NoReturn:
        self.note("A step cannot shut the kernel down, so only the step ends.")
        sys.exit()


def _no_input(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("Nobody can type here. To ask the user, use ask_user if you have it.")
