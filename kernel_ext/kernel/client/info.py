"""What the host needs to know about this kernel: who it is, its settings and its environment."""

import os
import sys
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import cast

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.kernel import user_tools
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.context import Added, instructions
from kernel_ext.redaction import kernel_secrets
from kernel_ext.settings import Settings
from kernel_ext.settings.files import load_settings
from kernel_ext.system import processes
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError


class KernelInfo:
    """Owns this kernel's identity, and its settings, which it registers with `%config`."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._identity: Identity | None = None
        self._settings = Settings()
        self._loaded = False
        self._configurables = cast(list[object], shell.configurables)  # what `%config` reaches
        self._configurables += self._settings.sections
        with suppress(AgentError):  # bad settings are reported at first use, not at `%load_ext`
            self._load()

    def close(self) -> None:
        for section in self._settings.sections:
            self._configurables.remove(section)

    @property
    def settings(self) -> Settings:
        if not self._loaded:
            self._load()
        return self._settings

    @property
    def identity(self) -> Identity:
        """Fixed at first use, so that every new connection leads to the same conversation."""
        self._identity = self._identity or self.present_identity()
        return self._identity

    def present_identity(self) -> Identity:
        cell, process = Cell(self._shell), processes.process_of(os.getpid())
        path = self._shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        if not path or not cell.has_widgets:
            return Identity(process, f"{process.pid}@{process.began_at}")
        from ipykernel.kernelapp import IPKernelApp

        key = Path(IPKernelApp.instance().connection_file).stem
        if Path(path).is_dir():  # the classic notebook names only its folder, which others share
            path = Path(path, f"notebook-{key[-8:]}")
        return Identity(process, key, str(path), cell.id)

    @property
    def folder(self) -> Path:
        try:
            return Path.cwd()
        except FileNotFoundError:
            raise AgentError("The working folder no longer exists. `%cd` to another.") from None

    @property
    def notebook_folder(self) -> Path:
        """Where the kernel began, so that no `%cd` widens what the model may read unasked."""
        return Path(self._shell.starting_dir)

    def instructions(self) -> Added:
        return instructions(self.notebook_folder, self.settings.context)

    def environment(self) -> Environment:
        settings = self.settings
        return Environment(
            str(self.folder),
            sys.executable,
            dict(os.environ),
            deepcopy(settings.changed()),
            user_tools.declared(),
            self.instructions().text,
            str(self.notebook_folder),
            tuple(map(str, sys.path)),
            kernel_secrets(self._shell.user_ns),
        )

    def _load(self) -> None:
        settings = load_settings(self._shell.config)
        self.close()
        self._settings, self._loaded = settings, True
        self._configurables.extend(settings.sections)
