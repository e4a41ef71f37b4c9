"""How a kernel is matched with a conversation, and how a conversation is described."""

import re
from pathlib import PurePath
from typing import Literal, NamedTuple

from kernel_ext.values.base import Value
from kernel_ext.values.cells import Owed
from kernel_ext.values.environment import Process
from kernel_ext.values.text import count

Activity = Literal["idle", "running", "waiting", "paused"]


class Identity(Value, frozen=True):
    """Who a kernel is. A batch run or a terminal has no `path`, and a `key` of its own."""

    process: Process
    key: str  # Jupyter's kernel id, which outlasts restarts and renames
    path: str = ""
    cell: str = ""  # the id of some cell of the notebook
    from_page: bool = False  # a page gave `path`; otherwise it may date from before a rename


class Binding(NamedTuple):
    """What leads from a kernel and its notebook to a conversation."""

    key: str
    path: str  # empty if there is no notebook, or it has moved and was not found
    cell: str
    conversation: int
    cells: tuple[str, ...] = ()  # some of the ids in the saved notebook

    @property
    def ids(self) -> set[str]:
        return {self.cell, *self.cells} - {""}


def is_untitled(path: str) -> bool:
    """Whether this is a name that Jupyter hands to one new notebook after another."""
    return bool(re.fullmatch(r"Untitled-?\d*", PurePath(path).stem))


class Summary(Value, frozen=True):
    name: str
    state: Activity
    persistent: bool = True
    open: tuple[int, ...] = ()
    cards: tuple[str, ...] = ()
    unfollowed: tuple[int, ...] = ()  # tasks that ended with no kernel there to draw them
    keys: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()  # some of the ids in its notebooks
    owed: tuple[Owed, ...] = ()
    executions: int = 0  # how many are kept for a page that missed them

    @property
    def bindings(self) -> list[Binding]:
        """As far as a notice file tells them."""
        by_key = [Binding(key, "", "", 0) for key in self.keys]
        return by_key + [Binding("", path, "", 0, self.cells) for path in self.paths or [""]]

    @property
    def waiting(self) -> str:
        """What waits for the user, in a few words, or nothing."""
        parts = [
            self.cards and count(len(self.cards), "open card"),
            self.open and count(len(self.open), "unfinished task"),
            self.unfollowed and count(len(self.unfollowed), "finished answer"),
        ]
        return ", ".join(part for part in parts if part)
