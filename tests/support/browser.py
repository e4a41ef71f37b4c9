"""A real Jupyter server on loopback, and notebooks that are open on it in a real Chromium."""

import json
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.kernels import PATIENCE, until

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--process-per-site",  # so that a new tab finds the front end's scripts compiled
    "--js-flags=--no-opt --no-maglev",  # no page lives long enough to repay optimizing
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PANEL = "window.jupyterapp?.shell.currentWidget"
_KERNEL = f"{_PANEL}?.sessionContext?.session?.kernel"


@contextmanager
def chromium():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


class Server:
    """Serves JupyterLab, Notebook 7 and nbclassic from the working folder of a `World`."""

    def __init__(self, world, *options):
        self.world = world
        self.root = world.work
        self._log = world.config / "server.log"
        self.token = secrets.token_hex(16)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._options = options
        self.disable()
        self.api = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}/api/",
            headers={"Authorization": f"token {self.token}"},
            timeout=PATIENCE,
            trust_env=False,
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self.api.close()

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
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                command, env=self.world.variables, stdout=log, stderr=log
            )
        until(self._answers, "the Jupyter server did not start")

    def stop(self):
        """Jupyter ends its kernels first. It then hangs if a request for a file was under way."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE / 2)
        self._process.kill()
        self._process.wait()

    def configure(self, plugin, **settings):
        package, name = plugin.split(":")
        folder = self.world.config / "lab" / "user-settings" / package
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.jupyterlab-settings").write_text(json.dumps(settings))

    def disable(self, *extensions):
        """Pages that are opened from now on lack these extensions.

        They always go without the check for a build and the menu of exporters, each of which
        costs the server half a second for every page.
        """
        disabled = dict.fromkeys([*extensions, "@jupyterlab/notebook-extension:export"], True)
        page = {"disabledExtensions": disabled, "buildCheck": False}
        folder = self.world.config / "labconfig"
        folder.mkdir(exist_ok=True)
        (folder / "page_config.json").write_text(json.dumps(page))

    def write(self, *cells, name=None):
        """Make a notebook of these cells, of which a string is code, and give its name."""
        name = name or f"{secrets.token_hex(4)}.ipynb"
        kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernelspec})
        code = nbformat.v4.new_code_cell
        notebook.cells = [code(cell) if isinstance(cell, str) else cell for cell in cells]
        nbformat.write(notebook, self.root / name)
        return name

    def read(self, name):
        """Give the saved notebook. Jupyter writes in place, so it may be half there."""

        def whole():
            with suppress(nbformat.reader.NotJSONError):
                return nbformat.read(self.root / name, as_version=4)

        return until(whole, f"{name} is not JSON")

    def shut_down(self, name):
        """Shut down the kernel of this notebook."""
        for session in self.api.get("sessions").json():
            if session["path"] == name:
                self.api.delete(f"sessions/{session['id']}").raise_for_status()

    def kernels(self):
        return {kernel["id"] for kernel in self.api.get("kernels").json()}

    def kernel_state(self, name):
        sessions = self.api.get("sessions").json()
        return next(each["kernel"]["execution_state"] for each in sessions if each["path"] == name)

    def _answers(self):
        assert self._process.poll() is None, self._log.read_text()
        with suppress(httpx.TransportError):
            return self.api.get("status").is_success


class Page:
    """A notebook in JupyterLab."""

    route = "lab/workspaces/{workspace}/tree/{name}"
    # JupyterLab can leave behind, with no editor, the empty cell that it showed while loading.
    cell_selector = ".jp-Notebook .jp-Cell:not(.jp-CodeCell:first-child:not(:has(.cm-editor)))"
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
        """A forked kernel can be up before the notebook is drawn, so wait for that as well."""
        is_connected = f"{_KERNEL}?.connectionStatus == 'connected'"
        self.tab.wait_for_function(f"{is_connected} && {_PANEL}.isRevealed")

    def wait_for_reply(self):
        """A page counts as connected before a restarted kernel has begun to listen.

        A request that is sent by then may never be answered, so each has a second.
        """
        ask = f"""Promise.race([
            {_KERNEL}.requestKernelInfo().then(Boolean, () => false),
            new Promise(resolve => setTimeout(resolve, 1000, false)),
        ])"""
        until(lambda: self.tab.evaluate(ask), "the kernel did not reply")

    def close(self):
        self.tab.close()

    def command(self, name, **arguments):
        """Start a command, and do not wait for it: a cell that it runs may block."""
        self.tab.evaluate("([n, a]) => void jupyterapp.commands.execute(n, a)", [name, arguments])

    def fill(self, *sources):
        """Replace the notebook's cells."""
        self.tab.evaluate(
            f"""sources => {{
                const notebook = {_PANEL}.model.sharedModel, old = notebook.cells.length;
                notebook.insertCells(old, sources.map(source => ({{cell_type: "code", source}})));
                notebook.deleteCellRange(0, old);
            }}""",
            sources,
        )

    def fill_cell(self, index, source):
        script = f"([i, source]) => {_PANEL}.model.sharedModel.cells[i].setSource(source)"
        self.tab.evaluate(script, [index, source])

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run(self, index):
        self.tab.evaluate(f"i => {{ ({_PANEL}).content.activeCellIndex = i }}", index)
        self.command("notebook:run-cell")

    def restart_kernel(self):
        self.tab.evaluate(f"{_PANEL}.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def save(self):
        """Save the notebook, and give the file as it then is."""
        self.tab.evaluate(f"{_PANEL}.context.save()")
        return self.server.read(self.name)

    def rename(self, name):
        self.tab.evaluate(f"name => {_PANEL}.context.rename(name)", name)
        self._address, self.name = self._address.replace(self.name, name), name

    def cells(self):
        """The cells as the page holds them, saved or not."""
        return nbformat.from_dict(self.tab.evaluate(f"{_PANEL}.model.sharedModel.toJSON().cells"))

    def sources(self):
        return [cell.source for cell in self.cells()]

    def wait_until(self, condition, what="the condition"):
        """Unlike `until`, this lets Playwright take the page's events meanwhile."""
        return until(lambda: self.tab.evaluate("0") or condition(), what)

    def cell(self, index):
        return self.tab.locator(self.cell_selector).nth(index)

    def output(self, index):
        return self.cell(index).locator(self.output_selector)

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
    output_selector = "> .output_wrapper > .output"

    def wait_for_kernel(self):
        kernel = "window.Jupyter?.notebook?.kernel"
        self.tab.wait_for_function(
            f"{kernel}?.is_connected() && {kernel}.info_reply?.status"
            f" && 'jupyter.widget' in {kernel}.comm_manager.targets"
        )

    def run_all(self):
        self.tab.evaluate("Jupyter.notebook.execute_all_cells()")
