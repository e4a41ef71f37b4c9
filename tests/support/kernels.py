"""Real kernels, driven as a front end drives them."""

import ast
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from queue import Empty

import nbformat
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbformat.v4 import new_code_cell, new_notebook

from tests.support import templates

PATIENCE = 45
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_CONTENT = ("value", "description", "tooltip", "outputs")  # the traits that a user reads


def until(condition, what="the condition", timeout=PATIENCE):
    """Wait until `condition()` is true, and give its value."""
    deadline, pause = time.monotonic() + timeout, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out: {what() if callable(what) else what}"
        time.sleep(pause := min(pause * 1.3, 0.03))
    return value


@dataclass
class Run:
    """One execution of a cell. `outputs` is what a notebook would hold right now."""

    outputs: list = field(default_factory=list)
    reply: dict | None = None
    idles: int = 0
    clear_pending: bool = False

    @property
    def done(self):
        return self.reply is not None and self.idles > 0

    def wait(self):
        until(lambda: self.done, lambda: f"the cell has not ended; it shows {self.text!r}")
        return self

    @property
    def status(self):
        return self.reply["status"]

    @property
    def error(self):
        return self.reply.get("evalue", "")

    def saved(self):
        """The fields of its cell in an .ipynb file."""
        outputs = [{k: v for k, v in each.items() if k != "transient"} for each in self.outputs]
        count = (self.reply or {}).get("execution_count")
        return {"outputs": nbformat.from_dict(outputs), "execution_count": count}

    @property
    def has_widget(self):
        return any(WIDGET_VIEW in output.get("data", {}) for output in self.outputs)

    @property
    def text(self):
        """Streams, errors, and each display's plain text."""
        return "\n".join(
            output.get("text")
            or "\n".join(output.get("traceback", ()))
            or output.get("data", {}).get("text/plain", "")
            for output in list(self.outputs)
        )


class Kernel:
    """`path` is the notebook's, as a Jupyter server would give it. A `batch` allows no input."""

    def __init__(self, folder, variables, path=None, batch=False, python=sys.executable):
        self.batch = batch
        self._variables = variables
        self.widgets = {}  # model id -> state, for those that are open
        self.path = path
        self.cells = {}  # id -> source and latest run, of the cells that were given an id
        self._runs = {}
        self._clock = datetime.now(UTC)  # the page's, which only `start` moves
        self._shell = threading.Lock()
        self._sockets = Path(tempfile.mkdtemp(prefix="kx-"))
        self.manager = KernelManager(transport="ipc", ip=str(self._sockets / "ipc"))
        self.manager.connection_file = str(self._sockets / f"kernel-{uuid.uuid4()}.json")
        command = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=command, language="python")
        named = {"JPY_SESSION_NAME": str(path)} if path else {}
        self.manager.start_kernel(env=variables | named, cwd=str(folder))
        self._connect()

    @property
    def pid(self):
        return self.manager.provisioner.pid

    def start(self, code, cell=None, pause=1):
        """Send a cell, and do not wait. `cell` is its id, for a cell that is run again.

        It is dated `pause` seconds after the cell before, however fast or slow this machine is.
        So it counts as run by hand, and with 0 as part of Run All.
        """
        self._clock += timedelta(seconds=pause)
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": True}
        content |= {"allow_stdin": not self.batch, "user_expressions": {}}
        run = self.send("execute_request", content, {"cellId": cell} if cell else {})
        if cell:
            self.cells[cell] = code, run
        return run

    def save(self, *others):
        """Write the notebook as a front end does: the cells that have an id, then `others`."""
        cells = [
            new_code_cell(code, id=re.sub(r"[^\w-]", "", id)[-64:], **run.saved())
            for id, (code, run) in self.cells.items()
        ]
        nbformat.write(new_notebook(cells=[*cells, *others]), self.path)

    def run(self, code, cell=None):
        """Run a cell that must succeed."""
        run = self.start(code, cell).wait()
        assert run.status == "ok", run.text
        return run

    def fail(self, code, cell=None):
        """Run a cell that must fail."""
        run = self.start(code, cell).wait()
        assert run.status == "error", run.text
        self.settle()
        return run

    def settle(self):
        """Wait until the kernel no longer aborts what follows a cell that failed."""
        until(lambda: self.start("").wait().status == "ok")

    def value(self, expression):
        """Evaluate an expression whose repr is a literal."""
        return ast.literal_eval(self.run(f"print(repr(({expression})))").text)

    def complete(self, code):
        request = self.send("complete_request", {"code": code, "cursor_pos": len(code)})
        return request.wait().reply["matches"]

    def send(self, kind, content, metadata=None):
        message = self.client.session.msg(kind, content, metadata=metadata or {})
        message["header"]["date"] = self._clock
        run = self._runs[message["header"]["msg_id"]] = Run()
        with self._shell:
            self.client.shell_channel.send(message)
        return run

    def button(self, label):
        """Wait for a button, and give its model id."""
        return self._control("description", label)

    def _control(self, trait, value):
        """Wait until a cell shows such a widget, and give the newest one's model id.

        A widget opens before its handlers are attached, so one that is merely open may be deaf.
        """

        def find():
            states, drawn = list(self.widgets.items()), self._drawn()
            return [key for key, state in states if key in drawn and state.get(trait) == value]

        return until(find, lambda: f"no {value}: {[run.text for run in self._runs.values()]}")[-1]

    def _drawn(self):
        """The model ids of the widgets in the cells' outputs, and of all that those contain."""
        data = [each.get("data", {}) for run in list(self._runs.values()) for each in run.outputs]
        drawn = [each[WIDGET_VIEW]["model_id"] for each in data if WIDGET_VIEW in each]
        for key in drawn:  # it grows meanwhile
            children = self.widgets.get(key, {}).get("children", ())
            drawn += [child.removeprefix("IPY_MODEL_") for child in children]
        return set(drawn)

    def click(self, label):
        button = self.button(label)
        data = {"method": "custom", "content": {"event": "click"}}
        self.send("comm_msg", {"comm_id": button, "data": data})
        return button

    def type_over(self, text):
        """Edit the code on the card, and wait until the kernel has taken that."""
        editor = self._control("_model_name", "TextareaModel")
        data = {"method": "update", "state": {"value": text}, "buffer_paths": []}
        sent = self.send("comm_msg", {"comm_id": editor, "data": data})
        until(lambda: sent.idles)

    def sees(self, text):
        """Wait until some open widget shows this text. Its styling does not count."""

        def shown():
            states = list(self.widgets.values())
            parts = [state.get(key) for state in states for key in _CONTENT]
            return json.dumps([part for part in parts if not str(part).startswith("<style")])

        until(lambda: text in shown(), f"no widget has {text!r}")

    def new_page(self):
        """Go on as a reloaded page does: under another session id, restoring the widgets."""
        self.client.session.session = str(uuid.uuid4())
        control = {"comm_id": uuid.uuid4().hex, "target_name": "jupyter.widget.control", "data": {}}
        self.send("comm_open", control, {"version": "1.0.0"})

    def interrupt(self):
        self.manager.interrupt_kernel()

    def restart(self, kill=False):
        self._disconnect()
        if kill:
            self._kill()
        self.manager.restart_kernel(now=kill)
        self.widgets.clear()
        self._connect()

    def close(self, kill=True):
        if self.manager.has_kernel:
            self._disconnect()
            if kill:  # at once: the manager would send an interrupt first
                self._kill()
            self.manager.shutdown_kernel(now=kill)
            shutil.rmtree(self._sockets)

    def _kill(self):
        """With its process group, as the manager does. But that polls for the end, and slowly."""
        if (process := self.manager.provisioner.process).poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        process.wait()

    def _connect(self):
        self.client = self.manager.client()
        self.client.start_channels(stdin=False, hb=False, control=False)
        self._listening = True
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        # Only a request whose "idle" has come proves that the subscription is in place.
        probes = []
        while not any(probe.idles for probe in probes):
            probes.append(self.send("kernel_info_request", {}))
            until(lambda: probes[-1].reply, "the kernel did not start")
        # Signals go to the kernel itself, and not by way of a stand-in.
        provisioner = self.manager.provisioner
        provisioner.pid = provisioner.pgid = templates.real_pid(provisioner.pid, self._variables)

    def _disconnect(self):
        self._listening = False
        self._reader.join()
        self.client.shell_channel.close()
        self.client.iopub_channel.close()
        self.client.context.destroy(linger=0)

    def _read(self):
        pause = 0
        while self._listening:
            # A reply comes close to its "idle" on iopub, so a silent kernel needs few looks.
            pause = min(pause + 0.002, 0.04)
            with suppress(Empty):
                self._take(self.client.iopub_channel.get_msg(timeout=pause))
                pause = 0
            with self._shell:
                while self.client.shell_channel.msg_ready():
                    reply = self.client.shell_channel.get_msg()
                    self._runs[reply["parent_header"]["msg_id"]].reply = reply["content"]

    def _take(self, message):
        kind, content = message["msg_type"], message["content"]
        run = self._runs.get(message["parent_header"].get("msg_id"), Run())
        if kind == "comm_open":
            self.widgets[content["comm_id"]] = content["data"].get("state", {})
        elif kind == "comm_msg" and content["comm_id"] in self.widgets:
            self.widgets[content["comm_id"]] |= content["data"].get("state", {})
        elif kind == "comm_close":
            self.widgets.pop(content["comm_id"], None)
        elif kind == "status":
            run.idles += content["execution_state"] == "idle"
        elif kind == "clear_output":
            run.clear_pending = True
        elif kind == "update_display_data":
            for other in list(self._runs.values()):
                for output in other.outputs:
                    if output.get("transient") == content["transient"]:
                        output.update(content)
        elif kind in ("stream", "display_data", "execute_result", "error"):
            kept = [] if run.clear_pending else run.outputs
            if kind == "stream" and kept and kept[-1].get("name") == content["name"]:
                kept[-1]["text"] += content["text"]
            else:
                run.outputs, run.clear_pending = [*kept, {"output_type": kind, **content}], False


class Gate:
    """Code that keeps a kernel in `folder` busy until it is let through."""

    def __init__(self, folder):
        name = uuid.uuid4().hex[:8]
        self._began, self.open = folder / f"began-{name}", (folder / f"open-{name}").touch
        self.code = (
            f"import os, time\nopen('began-{name}', 'w').close()\n"
            f"while not os.path.exists('open-{name}'): time.sleep(0.01)"
        )

    def wait(self):
        until(self._began.exists, "the code did not begin")
