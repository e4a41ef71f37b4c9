"""How a kernel is matched with a conversation, and how a conversation is described."""

import re
from pathlib import PurePath
from typing import Literal

from kernel_ext.values.base import Value
from kernel_ext.values.environment import Process
from kernel_ext.values.text import count

Activity = Literal["idle", "running", "waiting", "paused"]


class Identity(Value, frozen=True):
    """Who a kernel is. A batch run or a terminal has no `path`, and a `key` of its own."""

    process: Process
    key: str  # Jupyter's kernel id, which outlasts restarts and renames
    path: str = ""
    cell: str = ""  # the id of some cell of the notebook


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

    def belongs_to(self, identity: Identity) -> bool:
        by_path = identity.path in self.paths and not is_untitled(identity.path)
        return identity.key in self.keys or by_path

    @property
    def waiting(self) -> str:
        """What waits for the user, in a few words, or nothing."""
        parts = [
            self.cards and count(len(self.cards), "open card"),
            self.open and count(len(self.open), "unfinished task"),
            self.unfollowed and count(len(self.unfollowed), "finished answer"),
        ]
        return ", ".join(part for part in parts if part)
