"""What the host needs to know about this kernel: who it is, its settings and its environment."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import cast

from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from kernel_ext.kernel import user_tools
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.context import Added, instructions
from kernel_ext.redaction import kernel_secrets
from kernel_ext.settings import Settings
from kernel_ext.settings.files import load_settings
from kernel_ext.system import matching, processes
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError


class KernelInfo:
    """Owns this kernel's identity, and its settings, which it registers with `%config`."""

    def __init__(self, shell: InteractiveShell, path_from_page: Callable[[], str]) -> None:
        self._shell, self._of_page = shell, path_from_page
        self._renamed: Path | None = None
        self._cells: set[str] = set()  # ids that are known to be this notebook's
        self._has_read_file = False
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

    def relocate(self) -> Identity:
        """Give the identity the notebook's present path."""
        if self.identity.path and (path := self.notebook()):
            self._identity = replace(self.identity, path=str(path), from_page=bool(self._of_page()))
        return self.identity

    def present_identity(self) -> Identity:
        cell, process = Cell(self._shell), self._process
        if not self._of_page() and not (self._named and cell.has_widgets):
            return Identity(process, f"{process.pid}@{process.began_at}")
        from ipykernel.kernelapp import IPKernelApp

        key = Path(IPKernelApp.instance().connection_file).stem
        # The classic notebook names only its folder, which others share.
        path = self.notebook() or Path(self._named, f"notebook-{key[-8:]}")
        return Identity(process, key, str(path), cell.id, bool(self._of_page()))

    def notebook(self) -> Path | None:
        """The notebook's file. Jupyter tells a kernel of no rename, so it may have to be sought."""
        if given := self._of_page():
            return Path(given)
        if not self._named or Path(self._named).is_dir():
            return None
        path = self._renamed or self.notebook_folder / self._named
        self._cells |= matching.telling([Cell(self._shell).id])
        self._renamed = matching.locate(path, self._cells, self._process.began_at) or self._renamed
        saved = matching.saved_ids(path := self._renamed or path) or set()
        if saved & self._cells or not self._has_read_file:
            self._cells |= saved
        self._has_read_file |= bool(saved)
        return path

    @property
    def _named(self) -> str:
        named = self._shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        return str(named or "")

    @cached_property
    def _process(self) -> Process:
        return processes.process_of(os.getpid())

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
