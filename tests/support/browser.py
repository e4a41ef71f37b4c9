"""A real Jupyter server on loopback, and notebooks that are open on it in a real Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import nbformat
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60  # seconds; only a failing test waits this long
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PANEL = "window.jupyterapp?.shell.currentWidget"
_KERNEL = f"{_PANEL}?.sessionContext?.session?.kernel"


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.05)
    return value


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


class Server:
    """Serves JupyterLab, Notebook 7 and nbclassic, and shares no folder with the user's Jupyter."""

    def __init__(self, folder: Path, *options: str):
        self.folder = folder
        self.root = folder / "notebooks"
        self.root.mkdir(parents=True)
        self.token = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._options = options
        self._api = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}/api/",
            headers={"Authorization": f"token {self.token}"},
            timeout=PATIENCE,
            trust_env=False,
        )
        places = ("KERNEL_EXT_HOME", "IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.endswith("_API_KEY") and not name.startswith(("JPY_", "JUPYTER"))
        } | {name: str(folder / name.lower()) for name in places}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._end_host()
        self._api.close()

    def start(self):
        command = [
            *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
            *("--ip=127.0.0.1", f"--port={self.port}", "--ServerApp.port_retries=0"),
            f"--IdentityProvider.token={self.token}",
            f"--ServerApp.root_dir={self.root}",
            "--ServerApp.jpserver_extensions=jupyter_lsp=False",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.extension_manager=readonly",
            "--LabApp.news_url=",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            *self._options,
        ]
        self.configure("@jupyterlab/apputils-extension:notification", fetchNews="false")
        with (self.folder / "server.log").open("a") as log:
            self._process = subprocess.Popen(command, env=self.variables, stdout=log, stderr=log)
        until(self._answers, "the Jupyter server")

    def stop(self):
        self._process.terminate()
        self._process.wait(PATIENCE)

    def configure(self, plugin, **settings):
        package, name = plugin.split(":")
        folder = Path(self.variables["JUPYTER_CONFIG_DIR"], "lab/user-settings", package)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.jupyterlab-settings").write_text(json.dumps(settings))

    def write(self, *cells, name=None):
        """Make a notebook of these code cells, and give its name."""
        name = name or f"{secrets.token_hex(4)}.ipynb"
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernelspec})
        notebook.cells = [nbformat.v4.new_code_cell(source) for source in cells]
        nbformat.write(notebook, self.root / name)
        return name

    def kernels(self):
        return {kernel["id"]: kernel for kernel in self._api.get("kernels").json()}

    def end_kernels(self):
        for session in self._api.get("sessions").json():
            self._api.delete(f"sessions/{session['id']}")

    def agent(self, *arguments):
        """Run `jupyter agent` beside the server, and give what it printed."""
        program = Path(sys.executable).with_name("jupyter-agent")
        done = subprocess.run(
            [program, *arguments], env=self.variables, capture_output=True, text=True, check=True
        )
        return done.stdout

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "server.log").read_text()
        with suppress(httpx.TransportError):
            return self._api.get("status").is_success

    def _end_host(self):
        if not Path(self.variables["KERNEL_EXT_HOME"]).exists():
            return
        if pid := json.loads(self.agent("status", "--json"))["pid"]:
            with suppress(psutil.NoSuchProcess):
                host = psutil.Process(pid)
                host.terminate()
                until(lambda: host.status() == psutil.STATUS_ZOMBIE, "the host to leave")


class Page:
    """A notebook in JupyterLab."""

    route = "lab/workspaces/{workspace}/tree/{name}"
    cell_selector = ".jp-Notebook .jp-Cell"
    output_selector = ".jp-Cell-outputArea"

    def __init__(self, context, server, name, *, port=None):
        self.server, self.name = server, name
        self.tab = context.new_page()
        self.tab.set_default_timeout(PATIENCE * 1000)
        self.tab.on("dialog", lambda dialog: dialog.accept())
        path = self.route.format(workspace=secrets.token_hex(4), name=name)
        self._address = f"http://127.0.0.1:{port or server.port}/{path}?token={server.token}"
        self.reload()

    def reload(self):
        self.tab.goto(self._address)
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.tab.wait_for_function(f"{_KERNEL}?.connectionStatus == 'connected'")

    def close(self):
        self.tab.close()

    def command(self, name, **arguments):
        """Start a command, and do not wait for it: a cell that it runs may block."""
        self.tab.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run(self, index):
        self.tab.evaluate(f"i => {{ {_PANEL}.content.activeCellIndex = i }}", index)
        self.command("notebook:run-cell")

    def restart_kernel(self):
        self.tab.evaluate(f"{_PANEL}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def wait_until_idle(self):
        self.tab.wait_for_function(f"{_KERNEL}?.status == 'idle'")

    def kernel_id(self):
        return self.tab.evaluate(f"{_KERNEL}.id")

    def save(self):
        """Save the notebook, and give the file as it then is."""
        self.tab.evaluate(f"{_PANEL}.context.save()")
        return nbformat.read(self.server.root / self.name, as_version=4)

    def output(self, index):
        return self.tab.locator(self.cell_selector).nth(index).locator(self.output_selector)

    def button(self, label):
        return self.tab.locator(".kx").get_by_role("button", name=label, exact=True)

    @property
    def card(self):
        return self.tab.locator(".kx-card")

    @property
    def banner(self):
        return self.tab.locator(".kx-banner")


class Notebook7Page(Page):
    route = "notebooks/{name}"


class ClassicPage(Page):
    route = "nbclassic/notebooks/{name}"
    cell_selector = "#notebook .code_cell"
    output_selector = ".output_wrapper > .output"

    def wait_for_kernel(self):
        kernel = "window.Jupyter?.notebook?.kernel"
        self.tab.wait_for_function(
            f"{kernel}?.is_connected() && {kernel}.info_reply?.status"
            f" && {kernel}.comm_manager.targets['jupyter.widget']"
        )

    def run_all(self):
        self.tab.evaluate("Jupyter.notebook.execute_all_cells()")
