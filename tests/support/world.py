"""One user's machine: a home for the host, a config folder, a working folder and kernels."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import psutil

from kernel_ext.ipc import launch
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.home import Home
from kernel_ext.settings.agents import AGENTS
from kernel_ext.testing import ScriptedProvider
from kernel_ext.values.environment import AGENT_VARIABLE, OWNER_VARIABLE
from tests.support.clients import Client, identity
from tests.support.kernels import Kernel, until

# No test may find a vendor's key or endpoint, or the user's own Jupyter.
_NOT_INHERITED = re.compile(
    r"_API_KEY$|_TOKEN$|_BASE_URL$|_ENDPOINT$|_CUSTOM_HEADERS$|^AWS_|^GOOGLE_|^OLLAMA_"
    r"|^JPY_|^JUPYTER|^KERNEL_EXT"
)


class World:
    """The default provider is `self.model`, a scripted one. Give it a script with `.add`."""

    def __init__(self, folder):
        self.home = Home(folder / "home")
        self.work, self.config = folder / "work", folder / "config"
        self.work.mkdir()
        self.config.mkdir()
        self.variables = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.search(k)} | {
            "KERNEL_EXT_HOME": str(self.home.path),
            "JUPYTER_CONFIG_DIR": str(self.config),
            "JUPYTER_DATA_DIR": str(folder / "data"),
            "JUPYTER_RUNTIME_DIR": str(folder / "runtime"),
            "IPYTHONDIR": str(folder / "ipython"),
        }
        self.variables["PATH"] = _without_agents(self.variables["PATH"])
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each kernel compiles us anew
        self._cleanup = ExitStack()
        self._cleanup.callback(self.stop_host)
        self.settings = {}
        self.model = self.provider()
        scripted = {"base_url": self.model.url, "model": "scripted-model"}
        self.configure(
            Providers={
                "default": "scripted",
                "definitions": {"scripted": scripted},
                "retry_seconds": 0,
            }
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def configure(self, **sections):
        """Add to the settings file, for the kernels that load the extension from now on."""
        for name, values in sections.items():
            self.settings.setdefault(name, {}).update(values)
        (self.config / "jupyter_agent_config.json").write_text(json.dumps(self.settings))

    def provider(self, *script):
        return self._cleanup.enter_context(ScriptedProvider(*script))

    def kernel(self, notebook="analysis.ipynb", *, load=True, variables=None, **options):
        """Start a kernel with the extension loaded, and `kernel_ext` imported."""
        path = notebook and self.work / notebook
        kernel = Kernel(self.work, self.variables | (variables or {}), path, **options)
        self._cleanup.callback(kernel.close)
        if load:
            kernel.run("%load_ext kernel_ext\nimport kernel_ext")
        return kernel

    def client(self, notebook="analysis.ipynb", key=None):
        client = Client(self, identity(self, notebook, key))
        self._cleanup.callback(client.cut)
        return client

    def events(self):
        """Every event in the journal's file, as plain data."""
        with closing(sqlite3.connect(f"{self.home.journal.as_uri()}?mode=ro", uri=True)) as journal:
            rows = journal.execute("SELECT record FROM events ORDER BY rowid").fetchall()
        return [json.loads(record)["event"] for (record,) in rows]

    def cli(self, *words, stdin=""):
        """Run `jupyter agent`."""
        command = [sys.executable, "-m", "kernel_ext.cli", *map(str, words)]
        return subprocess.run(
            command, env=self.variables, input=stdin, capture_output=True, text=True, check=False
        )

    def request(self, request):
        """Ask the running host, as the command line does. None if there is no host."""
        if connection := launch.reach(self.home, None, 30):
            connection.listen()
            try:
                with suppress(ConnectionError):
                    return connection.request(request)
            finally:
                connection.close()
        return None

    def cards(self):
        return self.request(p.ListCards()) or []

    def card(self):
        """Wait for an open card."""
        return until(self.cards, "no card was raised")[0]

    def host(self):
        """The host's process, or None."""
        with suppress(psutil.Error):
            process = psutil.Process(address.pid) if (address := self.home.address()) else None
            if process and "kernel_ext.host" in process.cmdline():
                return process
        return None

    def hosts(self):
        """Every host process of this home, also one that is only starting."""
        ours = {"kernel_ext.host", str(self.home.path)}
        found = psutil.process_iter(["cmdline"])
        return [process for process in found if ours <= set(process.info["cmdline"] or ())]

    def agent_processes(self):
        """Every process of an outside agent that this home's host has started."""
        found = psutil.process_iter(["environ"])
        return [
            process
            for process in found
            if AGENT_VARIABLE in (variables := process.info["environ"] or {})
            and variables.get(OWNER_VARIABLE) == str(self.home.path)
        ]

    def kill_host(self, how=signal.SIGKILL):
        """Signal the host, and wait until it has gone."""
        if process := self.host():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(how)
            until(lambda: is_gone(process), "the host did not end")

    def stop_host(self):
        """Also one that a kernel was just starting, and all that a killed one left behind."""
        from kernel_ext.host.process import lock

        def stop_all():
            for process in (found := self.hosts()):
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            return not found

        until(stop_all, "the host did not stop")
        if self.home.address():
            lock.clear(self.home)


def _without_agents(path):
    """No test may start an outside agent that is installed here, and signed in."""
    programs = [preset.command.split()[0] for preset in AGENTS.values()]
    folders = path.split(os.pathsep)
    return os.pathsep.join(
        folder for folder in folders if not any(shutil.which(p, path=folder) for p in programs)
    )


def children_with(parent, attribute, word):
    """The children with this word in their "name" or "cmdline". Any may end while we look."""
    found = []
    for child in parent.children():
        with suppress(psutil.NoSuchProcess):
            if word in getattr(child, attribute)():
                found.append(child)
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
