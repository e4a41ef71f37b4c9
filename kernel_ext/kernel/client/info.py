"""What the host needs to know about this kernel: who it is, its settings and its environment."""

import os
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell
from msgspec.structs import replace

from kernel_ext.kernel import user_tools
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.guard import vet_providers
from kernel_ext.redaction import kernel_secrets
from kernel_ext.settings import Settings
from kernel_ext.settings.live import LiveSettings
from kernel_ext.system import matching, processes, vscode
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import printable

if TYPE_CHECKING:
    from kernel_ext.kernel.context.mentions import Added


class KernelInfo:
    """Owns this kernel's identity, and its settings, which it registers with `%config`."""

    def __init__(self, shell: InteractiveShell, path_from_page: Callable[[], str]) -> None:
        self._shell, self._of_page = shell, path_from_page
        self._renamed: Path | None = None
        self._cells: set[str] = set()  # ids that are known to be this notebook's
        self._has_read_file = False
        self._document: vscode.Document | None = None
        self._is_in_colab = False
        self._identity: Identity | None = None
        self._just_read: Added | None = None
        self.live = LiveSettings(shell.config)
        self._mistake = ""  # in a settings file, and not yet told
        self._configurables = cast(list[object], shell.configurables)  # what `%config` reaches
        self._register(self.live.current)
        self.reread_settings()
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def close(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._unregister(self.live.current)

    @property
    def settings(self) -> Settings:
        if not self.live.was_read:
            self._reread()
        return self.live.current

    def reread_settings(self) -> None:
        """Take up any change to the settings files."""
        try:
            self._reread()
        except AgentError as error:
            if self.live.was_read:  # otherwise `settings` raises it, when they are needed
                self._mistake = f"{error}\nUntil then, this kernel keeps the settings that it had."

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
        path = self.notebook() or self._stand_in(key[-8:])
        return Identity(process, key, str(path), cell.id, bool(self._of_page()))

    def _stand_in(self, mark: str) -> Path:
        """A path of this kernel's own, for a notebook whose name or folder others share."""
        if self._is_unsaved:
            return Path(f"unsaved-{mark}", Path(self._named).name)
        return Path(self._named, f"notebook-{mark}")  # the classic notebook names only its folder

    def notebook(self) -> Path | None:
        """The notebook's file. Jupyter tells a kernel of no rename, so it may have to be sought."""
        if given := self._of_page():
            return Path(given)
        if not self._named or self._is_unsaved or Path(self._named).is_dir():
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
        if self._in_colab():
            return "Colab"
        if named := self._shell.user_ns.get("__vsc_ipynb_file__"):
            return str(named)
        session, document = os.environ.get("JPY_SESSION_NAME", ""), self._in_vs_code()
        # On a Jupyter server, VS Code makes up a new name for each session.
        return document.path if document and not Path(session).is_file() else session

    @property
    def _is_unsaved(self) -> bool:
        """Then a file of its name is another notebook. An interactive window goes by its script."""
        if self._in_colab():  # the file is in Google Drive, out of the kernel's reach
            return True
        document = self._in_vs_code()
        return bool(document and document.is_unsaved and not self._named.endswith(".py"))

    def _in_colab(self) -> bool:
        self._is_in_colab |= Cell(self._shell).is_in_colab
        return self._is_in_colab

    def _in_vs_code(self) -> vscode.Document | None:
        """It is remembered, since not every request comes from a cell."""
        self._document = vscode.document_of(Cell(self._shell).id) or self._document
        return self._document

    @cached_property
    def _process(self) -> Process:
        return processes.this_process()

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

    def instructions(self) -> "Added":
        """Read them now. The request that follows carries this same reading."""
        from kernel_ext.kernel.context.instructions import instructions

        self._just_read = instructions(self.notebook_folder, self.settings.context)
        return self._just_read

    def environment(self) -> Environment:
        settings, told = self.settings, self._just_read or self.instructions()
        self._just_read = None
        return Environment(
            str(self.folder),
            sys.executable,
            dict(os.environ),
            deepcopy(settings.changed()),
            user_tools.declared(),
            told.text,
            str(self.notebook_folder),
            tuple(map(str, sys.path)),
            kernel_secrets(self._shell.user_ns),
        )

    def _reread(self) -> None:
        old = self.live.current
        self.live.reread()
        if self.live.current is not old:
            self._unregister(old)
            self._register(self.live.current)
            self._mistake = ""

    def _register(self, settings: Settings) -> None:
        settings.providers.vet = vet_providers
        self._configurables += settings.sections

    def _unregister(self, settings: Settings) -> None:
        for section in settings.sections:
            self._configurables.remove(section)

    def _before_cell(self, cell: ExecutionInfo) -> None:
        if "%config" in (cell.raw_cell or ""):  # IPython's own magic, which shows the settings
            self.reread_settings()

    def _after_cell(self, *_: object) -> None:
        """Tell a mistake only now, since a turn clears its cell as it ends."""
        mistake, self._mistake = self._mistake, ""
        if mistake:
            print(printable(mistake), file=sys.stderr)
