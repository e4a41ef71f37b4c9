"""Finding, opening, retiring and erasing conversations."""

import itertools
import logging
from collections.abc import Callable, Sequence, Set
from functools import cache
from pathlib import Path, PurePath

import msgspec

from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.storage.journal import Binding, Journal, Row
from kernel_ext.ipc.home import Home
from kernel_ext.providers.selection import Selector
from kernel_ext.values.conversations import Identity, Summary, is_untitled
from kernel_ext.values.errors import AgentError, suggestion

log = logging.getLogger(__name__)

_LARGEST_ID = 2**63 - 1


class Conversations:
    """Owns the conversations that are in memory, and binds each kernel to one."""

    def __init__(self, journal: Journal, home: Home, new_selector: Callable[[], Selector]) -> None:
        self.journal = journal
        self.live: dict[int, Conversation] = {}
        self._home = home
        self.new_selector = new_selector

    def open(self, row: Row) -> Conversation:
        if row.id not in self.live:
            self.live[row.id] = Conversation(row, self.journal, self._home, self.new_selector())
        return self.live[row.id]

    def of_kernel(self, identity: Identity) -> Conversation:
        def cells(conversation: int) -> set[str]:
            return set(self.open(self.journal.numbered(conversation)).state.cells)

        found = match(identity, self.journal.bindings(), cells)
        conversation = self.open(self.journal.numbered(found)) if found else self.new(identity)
        self.bind(identity, conversation)
        return conversation

    def new(self, identity: Identity) -> Conversation:
        stem = PurePath(identity.path).stem or "scratch"
        taken = {row.name for row in self.journal.conversations()}
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in taken)
        return self.open(self.journal.create(name, persistent=bool(identity.path)))

    def adopt(self, name: str) -> Conversation:
        """Open the conversation of this name, or begin it. Either way it is kept from now on."""
        conversation = self.open(
            self.journal.named(name) or self.journal.create(name, persistent=True)
        )
        self.journal.persist(conversation.id)
        conversation.persistent = True
        return conversation

    def named(self, name: str) -> Conversation:
        return self.open(self.row(name))

    def row(self, name: str) -> Row:
        if row := self.journal.named(name):
            return row
        hint = suggestion(name, (row.name for row in self.journal.conversations()))
        raise AgentError(f"There is no conversation `{name}`.{hint}", "no_conversation")

    def holding(self, task: int) -> Conversation:
        for conversation in self.live.values():
            if task in conversation.state.open:
                return conversation
        if 0 < task <= _LARGEST_ID and (row := self.journal.holding(task)):
            return self.open(row)
        raise AgentError(
            f"There is no turn or run {task}. `%outcome list` shows them.", "not_found"
        )

    def bind(self, identity: Identity, conversation: Conversation) -> None:
        touched = {conversation.id} | {
            binding.conversation
            for binding in self.journal.bindings()
            if binding.key == identity.key or (identity.path and binding.path == identity.path)
        }
        self.journal.bind(identity, conversation.id)
        for each in touched:
            if each in self.live or self._home.notice(each):
                self.open(self.journal.numbered(each)).reload_bindings()

    def summary(self, row: Row) -> Summary:
        if row.id in self.live:
            return self.live[row.id].summary()
        if notice := self._home.notice(row.id):
            return notice
        paths = tuple(binding.path for binding in self.journal.bindings(row.id) if binding.path)
        return Summary(row.name, "idle", row.persistent, paths=paths)

    def retry_deferred(self) -> None:
        """Retry the stops, revokes and mode changes that a full disk has deferred."""
        for conversation in self.live.values():
            if conversation.deferred:
                conversation.retry_deferred()

    def retire(self, conversation: Conversation) -> None:
        """Free a conversation's memory. Its journal stays."""
        if self.live.pop(conversation.id, None):
            conversation.peers.clear()
            log.info("Retired conversation %d", conversation.id)

    def close(self, conversation: Conversation) -> None:
        conversation.cancel_all()
        self.journal.unbind(conversation.id)
        self.journal.flush()
        conversation.reload_bindings()
        self.retire(conversation)

    def erase(self, row: Row) -> None:
        if conversation := self.live.get(row.id):
            self.close(conversation)
        self.journal.erase(row.id)
        self._home.set_notice(row.id, None)


def match(
    identity: Identity, bindings: Sequence[Binding], asked_from: Callable[[int], Set[str]]
) -> int | None:
    """Find a kernel's conversation by kernel id, then path, then a renamed notebook's cells.

    `asked_from` gives the ids of the cells that have asked in a conversation.
    """
    for binding in bindings:
        if binding.key == identity.key:
            return binding.conversation
    if not identity.path:
        return None
    cells = cache(lambda: ({identity.cell} | _saved_cells(Path(identity.path))) - {""})
    for binding in bindings:
        if binding.path == identity.path and (
            not is_untitled(binding.path)
            or cells() & {binding.cell, *asked_from(binding.conversation)}
        ):
            return binding.conversation
    for binding in reversed(bindings):
        # A copy has the same cells as its original, but the original still has them too.
        if binding.cell in cells() and binding.cell not in _saved_cells(Path(binding.path)):
            renamed = is_untitled(binding.path) or not Path(binding.path).exists()
            if binding.path and renamed:
                return binding.conversation
    return None


class _Cell(msgspec.Struct):
    id: str = ""


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def _saved_cells(path: Path) -> set[str]:
    try:
        return {cell.id for cell in msgspec.json.decode(path.read_bytes(), type=_Notebook).cells}
    except (OSError, msgspec.DecodeError):
        return set()
