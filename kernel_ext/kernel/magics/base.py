"""What the magics share: flags, subcommands, completion and showing tables."""

import argparse
import re
import shlex
from collections.abc import Sequence
from typing import ClassVar, NoReturn

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.text import printable

_QUOTED_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)#(?:\s.*|$)""")


class Flags(argparse.ArgumentParser):
    """A parser whose mistakes are short errors."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, add_help=False, allow_abbrev=False)

    @property
    def names(self) -> list[str]:
        return list(self._option_string_actions)

    def read(self, line: str, surplus: str = "") -> argparse.Namespace:
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        try:
            flags, unknown = self.parse_known_args(list(lexer))
        except ValueError as error:
            self.error(str(error))
        if unknown and unknown[0].startswith("-"):
            flag = unknown[0].partition("=")[0]
            self.error(f"there is no flag {flag}.{suggestion(flag, self.names)}")
        if unknown:
            self.error(f"there are more words than it takes. {surplus}")
        return flags

    def error(self, message: str) -> NoReturn:
        usage = " ".join(self.format_usage().split()[1:])
        end = "" if message.rstrip()[-1] in ".?" else "."
        raise AgentError(f"{message[0].upper()}{message[1:].rstrip()}{end}\nUsage: {usage}")


class Magic:
    """The base of the magics. A subclass's docstring is the help that `?` shows."""

    name: ClassVar[str]
    forms: ClassVar[tuple[str, ...]] = ("line",)

    def __init__(self, extension: Extension, queued: Cell | None = None) -> None:
        """`queued` is the cell that the magic acts early for, while another cell is running."""
        self._queued = queued
        self.extension = extension
        self.shell = extension.shell
        self.client = extension.client

    @property
    def cell(self) -> Cell:
        return self._queued or Cell(self.shell)

    def run(self, line: str, cell: str | None) -> object:
        raise NotImplementedError

    def complete(self, before: Sequence[str]) -> Sequence[str]:
        """The words that may follow these. It must start no host."""
        return ()

    def expand(self, text: str) -> str:
        """Drop a trailing `# comment`, and fill in `{expression}` and `$name` as IPython does."""
        text = _QUOTED_OR_COMMENT.sub(r"\1", text).strip()
        expanded: str = self.shell.var_expand(text) if "{" in text or "$" in text else text
        return expanded

    def say(self, text: str) -> None:
        if self._queued:
            self._queued.say(text)
        else:
            print(printable(text))

    def show(self, bundle: Json) -> None:
        Cell.flush()
        self.cell.show(bundle)

    def table(self, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        from kernel_ext_widgets import reports

        self.show(reports.table(headers, rows))

    def task_ids(self, *, only_open: bool = False) -> list[str]:
        entries = self.client.request(p.ListTasks()) if self.client.is_connected else []
        return [str(entry.id) for entry in entries[-50:] if not (only_open and entry.status)]


class Subcommands(Magic):
    """`%name word rest` calls `do_word(rest)`. With no word it calls `default`."""

    @property
    def words(self) -> list[str]:
        return [name.removeprefix("do_") for name in vars(type(self)) if name.startswith("do_")]

    def run(self, line: str, cell: str | None) -> object:
        if self.extension.early.has_run(self.cell) and not self.repeats(line):
            return None
        return self._dispatch(line)

    def run_queued(self, line: str, cell: Cell) -> object:
        return type(self)(self.extension, cell)._dispatch(line)

    def repeats(self, line: str) -> bool:
        """Whether a line that ran ahead of the queue runs again when the kernel reaches it."""
        return False

    def _dispatch(self, line: str) -> object:
        word, _, rest = line.strip().partition(" ")
        if word in self.words:
            return getattr(self, f"do_{word}")(rest.strip())
        return self.default(line.strip())

    def default(self, line: str) -> object:
        raise NotImplementedError

    def refuse(self, line: str) -> None:
        """Raise if the line has a word, which by now is known not to be a subcommand."""
        if line and (word := line.split()[0]) != "#":
            hint = suggestion(word, self.words) or f" It has: {', '.join(self.words)}."
            raise AgentError(f"`%{self.name}` has no `{word}`.{hint}")

    def complete(self, before: Sequence[str]) -> Sequence[str]:
        return self.complete_after(before[0]) if before else self.words

    def complete_after(self, word: str) -> Sequence[str]:
        return ()

    def flags(self, word: str, *positional: str) -> Flags:
        """A parser for a subcommand. A name in brackets may be left out."""
        flags = Flags(f"%{self.name} {word}")
        for shown in positional:
            name = shown.strip("[]")
            flags.add_argument(name.lower(), metavar=name, nargs="?" if name != shown else None)
        return flags

    def argument(self, word: str, shown: str, rest: str) -> str:
        """The one argument of a subcommand, or "" where it may be left out and is."""
        found = self.flags(word, shown).read(self.expand(rest), "Quote a name that has spaces.")
        return next(iter(vars(found).values())) or ""

    def no_arguments(self, word: str, rest: str) -> None:
        self.flags(word).read(self.expand(rest))
