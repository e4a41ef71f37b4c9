"""`read_file`, `write_file` and `edit_file`."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Generic, TextIO, TypeVar

import anyio.from_thread
import anyio.to_thread
from msgspec import Struct

from kernel_ext.agent.tools.base import HostTool, Review, ToolError, Use, describe, parse
from kernel_ext.agent.tools.textfile import TextFile, lock_for, with_lf
from kernel_ext.outputs.images import Unsendable, is_picture, read_picture
from kernel_ext.redaction import without_keys
from kernel_ext.settings import Settings
from kernel_ext.system import databases
from kernel_ext.system.paths import is_hidden, restriction
from kernel_ext.system.staging import is_read_only, staged
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment
from kernel_ext.values.events import FileKept
from kernel_ext.values.messages import Result
from kernel_ext.values.text import count
from kernel_ext.values.tools import EDIT_FILE, READ_FILE, WRITE_FILE

T = TypeVar("T")

_WARNINGS = {None: "", "hidden": " (hidden)", "outside": " (outside the notebook's folder)"}
_BLOCK = 2**16
_FOOTER = 90  # characters kept for the line that says how to read on


class _Target(Struct, forbid_unknown_fields=True):
    path: str


class _Read(_Target):
    line: int = 1


class _Write(_Target):
    content: str


class _Edit(_Target):
    old: str
    new: str


Change = TypeVar("Change", bound=_Target)


@dataclass(frozen=True)
class _Place:
    """Where a path really leads."""

    path: Path
    name: str  # relative inside the notebook's folder, absolute outside it
    warning: str  # empty unless the path is guarded

    @classmethod
    def find(cls, typed: str, environment: Environment) -> "_Place":
        if "\0" in typed:
            raise ToolError("A path cannot hold a NUL character.")
        home = environment.variables.get("HOME") or environment.variables.get("USERPROFILE")
        parts = Path(typed).parts
        wanted = Path(home, *parts[1:]) if home and parts[:1] == ("~",) else Path(typed)
        folder = Path(os.path.realpath(environment.notebook_folder or environment.folder))
        path = Path(os.path.realpath(environment.folder / wanted))
        reason = restriction(path, folder)
        name = path if reason == "outside" else path.relative_to(folder)
        return cls(path, str(name), _WARNINGS[reason])

    @classmethod
    def to_change(cls, typed: str, environment: Environment) -> "_Place":
        """Settings can name a command to run, and switch consent off. No card covers that."""
        from kernel_ext.settings.files import holds_settings  # it brings jupyter_core

        place = cls.find(typed, environment)
        if any(holds_settings(path, environment) for path in (Path(typed), place.path)):
            raise ToolError(
                f"{typed} holds the agent's own settings, which only the user may change. "
                "Tell them what to write there."
            )
        return place

    @property
    def guarded(self) -> bool:
        return bool(self.warning)

    @property
    def is_notebook(self) -> bool:
        return self.path.suffix.lower() == ".ipynb"

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()

    def require_regular(self) -> None:
        """Opening a pipe or a device could block for ever."""
        if self.path.exists() and not self.path.is_file():
            raise ToolError(f"{self.name} is a folder, a pipe or a device, not a file.")


class ReadFile(HostTool):
    spec = describe(
        READ_FILE.name,
        "Read a text file from `line` on, an image or a SQLite schema, or list a folder. "
        "Paths start at the working folder.",
        _Read,
    )
    nature = "quick"
    repeatable = True

    async def review(self, arguments: Json, environment: Environment) -> Review | None:
        typed = parse(arguments, _Read).path
        place = await _off_loop(typed, lambda: _Place.find(typed, environment))
        if not place.guarded:
            return None
        title = f"Read {place.name}{place.warning}"
        return Review("read", title, str(place.path), True, place.fingerprint)

    async def run(self, use: Use) -> Result:
        asked = parse(use.arguments, _Read)
        limits = Settings.of(use.environment).context
        size = max(limits.output_characters - _FOOTER, 1)

        def read() -> Result:
            place = _Place.find(asked.path, use.environment)
            if (place.guarded or use.fingerprint) and use.fingerprint != place.fingerprint:
                raise ToolError(f"{asked.path} now leads to another file. Call again.")
            if place.path.is_dir():
                return Result(_listing(place.path, size))
            place.require_regular()
            if place.is_notebook and not limits.cell_outputs:
                raise ToolError("The user keeps notebooks' outputs private. Use read_cells.")
            if is_picture(place.path):
                return _picture(place.path, asked.path, limits.image_pixels)
            if schema := databases.schema(place.path, size):
                return Result(without_keys(f"{asked.path} is a SQLite database.\n{schema}"))
            with place.path.open(encoding="utf-8-sig") as file:
                return Result(without_keys(_page(file, asked.path, max(asked.line, 1), size)))

        return await _off_loop(asked.path, read)


class _ChangeFile(HostTool, Generic[Change]):
    """A tool that replaces a file's text, if the file is still the one that its card showed."""

    nature = "quick"
    shape: type[Change]

    @abstractmethod
    def rewrite(self, asked: Change, file: TextFile) -> str: ...

    async def review(self, arguments: Json, environment: Environment) -> Review:
        asked = parse(arguments, self.shape)
        if asked.path.endswith(("/", os.sep)):
            raise ToolError(f"{asked.path} names a folder. Add the file's name.")
        return await _off_loop(asked.path, lambda: self._draw(asked, environment))

    async def run(self, use: Use) -> Result:
        asked = parse(use.arguments, self.shape)
        return Result(await _off_loop(asked.path, lambda: self._write(asked, use)))

    def _draw(self, asked: Change, environment: Environment) -> Review:
        place = _Place.to_change(asked.path, environment)
        try:
            with _explained(asked.path):
                before = _load(place, environment)
                after = self._changed(asked, before, environment)
        except ToolError as error:
            if not place.guarded:
                raise
            # "That text is not in the file" would tell the model about it without consent.
            title = f"Change {place.name}{place.warning}"
            return Review("edit", title, f"Nothing will be written. {error}", guarded=True)
        title = f"{'Create' if before.data is None else 'Change'} {place.name}{place.warning}"
        diff = before.diff(after, place.name)
        return Review("edit", title, diff, place.guarded, before.fingerprint)

    def _write(self, asked: Change, use: Use) -> str:
        place = _Place.to_change(asked.path, use.environment)
        stale = ToolError(f"{asked.path} has changed, so nothing was written. Read it again.")
        before = _load(place, use.environment)
        if use.fingerprint and use.fingerprint != before.fingerprint:
            raise stale
        after = self._changed(asked, before, use.environment)
        data = after.data or b""
        kept = FileKept(
            0, str(place.path), place.name, before.fingerprint, after.fingerprint, len(data)
        )
        with staged(place.path, data) as draft, lock_for(place.path):
            if _load(place, use.environment).fingerprint != use.fingerprint:
                raise stale
            anyio.from_thread.run_sync(use._keep, kept, before.data)
            anyio.from_thread.check_cancelled()  # an abandoned call must not write later
            draft.replace(place.path)
        return f"Wrote {place.name} ({count(len(data), 'byte')})."

    def _changed(self, asked: Change, before: TextFile, environment: Environment) -> TextFile:
        data = before.encode(self.rewrite(asked, before))
        _require_small(asked.path, len(data), environment)
        return TextFile(before.path, data)


class WriteFile(_ChangeFile[_Write]):
    spec = describe(WRITE_FILE.name, "Create or overwrite a text file, but no notebook.", _Write)
    shape = _Write

    def rewrite(self, asked: _Write, file: TextFile) -> str:
        return asked.content


class EditFile(_ChangeFile[_Edit]):
    spec = describe(
        EDIT_FILE.name, "Replace `old`, which must occur exactly once in a file, with `new`.", _Edit
    )
    shape = _Edit

    def rewrite(self, asked: _Edit, file: TextFile) -> str:
        if file.data is None:
            raise ToolError(f"There is no file {asked.path}. Use write_file to create it.")
        text, old = file.text, with_lf(asked.old)
        start = text.find(old)
        if start == -1:
            raise ToolError(f"`old` is not in {asked.path}. Read the file and copy it exactly.")
        if text.find(old, start + 1) != -1:
            raise ToolError(f"`old` is in {asked.path} more than once. Include more of its lines.")
        return text[:start] + asked.new + text[start + len(old) :]


async def _off_loop(name: str, action: Callable[[], T]) -> T:
    """Run `action` in a thread that a deadline can abandon, so no stuck disk blocks the host."""
    with _explained(name):
        return await anyio.to_thread.run_sync(action, abandon_on_cancel=True)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise _not_text(name) from None
    except UnicodeEncodeError:
        raise ToolError("The call holds half a surrogate pair, which cannot be saved.") from None
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror or error}.") from None


def _not_text(name: str) -> ToolError:
    return ToolError(f"{name} is binary, or text that is not UTF-8. Open it with run_python.")


def _require_small(name: str, size: int, environment: Environment) -> None:
    limit = Settings.of(environment).files.edit_bytes
    if size > limit:
        raise ToolError(
            f"{name}: {size:,} bytes is over the limit of {limit:,} (Files.edit_bytes). "
            "Use run_python."
        )


def _load(place: _Place, environment: Environment) -> TextFile:
    place.require_regular()
    try:
        status = place.path.stat()
    except FileNotFoundError:
        return TextFile(place.path, None)
    if place.is_notebook:
        raise ToolError(
            f"{place.name} is a notebook, and a page that has it open would overwrite the change. "
            "Use read_cells and edit_cells for this notebook. Leave any other to the user."
        )
    _require_small(place.name, status.st_size, environment)
    if is_read_only(place.path):
        raise ToolError(f"{place.name} is read-only.")
    data = place.path.read_bytes()
    if b"\0" in data:
        raise _not_text(place.name)
    return TextFile(place.path, data)


def _picture(path: Path, name: str, pixels: int) -> Result:
    try:
        return Result(f"{name} is an image.", images=(read_picture(path, pixels),))
    except Unsendable as error:
        raise ToolError(f"{error.notice}\nTo work on {name}, use run_python.") from None


def _page(file: TextIO, name: str, first: int, size: int) -> str:
    """Give whole lines from `first` on, up to `size` characters, in constant memory."""
    line = 1
    while line < first and (part := file.readline(_BLOCK)):
        line += part.endswith("\n")
        anyio.from_thread.check_cancelled()
    text = file.read(size + 1)
    if "\0" in text:
        raise _not_text(name)
    if not text:
        return "[The file is empty.]" if first == 1 else f"[The file ends before line {first}.]"
    if len(text) <= size:
        return text
    total = f"The file has {os.fstat(file.fileno()).st_size:,} bytes"
    whole = text[: text.rfind("\n", 0, size) + 1]
    if not whole:
        return f"{text[:size]}\n[This line is cut. {total}. Read on with line={first + 1}.]"
    following = first + whole.count("\n")
    return f"{whole}[{total}. Read on with line={following}.]"


def _listing(folder: Path, size: int) -> str:
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if not is_hidden(entry.name))
        names = sorted(entry.name + "/" * entry.is_dir() for entry in islice(shown, size))
    text = "\n".join(names) or "[The folder is empty.]"
    if len(text) <= size:
        return text
    return text[: text.rfind("\n", 0, size) + 1] + "[There are more. List them with run_python.]"
