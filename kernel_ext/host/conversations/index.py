"""Finding, opening, retiring and erasing conversations."""

import itertools
import logging
import shlex
from collections.abc import Callable
from pathlib import Path, PurePath

from kernel_ext.host.conversations import answers
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.storage.journal import Journal, Row
from kernel_ext.host.storage.upkeep import Upkeep
from kernel_ext.ipc.home import Home
from kernel_ext.providers.selection import Selector
from kernel_ext.system import matching
from kernel_ext.values.conversations import Binding, Identity, Summary
from kernel_ext.values.errors import AgentError, Failure, suggestion

log = logging.getLogger(__name__)

_LARGEST_ID = 2**63 - 1


class Conversations:
    """Owns the conversations that are in memory, and binds each kernel to one."""

    def __init__(self, journal: Journal, home: Home, new_selector: Callable[[], Selector]) -> None:
        self.journal = journal
        self.upkeep = Upkeep(journal)
        self.live: dict[int, Conversation] = {}
        self._home = home
        self.new_selector = new_selector

    def open(self, row: Row) -> Conversation:
        if row.id not in self.live:
            self.live[row.id] = Conversation(row, self.journal, self._home, self.new_selector())
        return self.live[row.id]

    def of_kernel(self, identity: Identity) -> Conversation:
        bindings = self.journal.bindings()
        found, doubted = self._match(identity, bindings)
        if found and self._is_outdated(identity, found):
            return self._numbered(found.conversation)
        for binding in bindings:
            if identity.path == binding.path != "" and binding is not found:
                self._relocate(binding)
        conversation = self._numbered(found.conversation) if found else self.new(identity)
        self.bind(identity, conversation, found)
        if doubted:
            name = self.journal.numbered(doubted.conversation).name
            conversation.remark = (
                f"This notebook may or may not be that of the conversation `{name}`, so it has "
                f"begun a new one. To join the old one, run `%session use {shlex.quote(name)}`."
            )
        return conversation

    def _match(self, identity: Identity, bindings: list[Binding]) -> matching.Match:
        """Go by ids. Where a cell's id is not the one that is saved, go by saved answers too."""
        by_ids = matching.match(identity, bindings, self._asked_from)
        found, path = by_ids.binding, identity.path
        if not path or matching.telling([identity.cell]) or (found and found.key == identity.key):
            return by_ids
        if found:
            return answers.confirm(path, found, self.journal)
        by_answers = answers.recognize(path, bindings, self.journal, self.is_in_use)
        return by_answers if any(by_answers) else by_ids

    def is_in_use(self, conversation: int) -> bool:
        peers = self.live[conversation].peers if conversation in self.live else ()
        return any(peer.kernel for peer in peers)

    def _numbered(self, conversation: int) -> Conversation:
        return self.open(self.journal.numbered(conversation))

    def _asked_from(self, conversation: int) -> set[str]:
        state = self._numbered(conversation).state
        return matching.telling([*state.cells, *state.places])

    def _is_outdated(self, identity: Identity, binding: Binding) -> bool:
        """Whether a kernel gives the path from before a rename, where another notebook is now."""
        if identity.from_page or identity.key != binding.key or not identity.path:
            return False
        ids = binding.ids | self._asked_from(binding.conversation)
        return binding.path != identity.path and matching.is_another(identity.path, binding, ids)

    def _relocate(self, binding: Binding) -> None:
        """Give a binding the path to which its notebook has moved, or none."""
        ids = binding.ids | self._asked_from(binding.conversation)
        path = str(matching.locate(Path(binding.path), ids) or "")
        if any(each.path == path for each in self.journal.bindings()):
            path = ""
        self._store(binding._replace(path=path, cells=matching.sample(ids)))

    def follow_renames(self) -> None:
        """Look for each notebook that is no longer where it was."""
        for binding in self.journal.bindings():
            path = Path(binding.path)
            if binding.path and not path.exists() and matching.locate(path, binding.ids):
                self._relocate(binding)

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

    def bind(
        self, identity: Identity, conversation: Conversation, replaces: Binding | None = None
    ) -> None:
        saved = matching.sample(matching.saved_ids(identity.path))
        cells = saved or (replaces.cells if replaces else ())
        binding = Binding(identity.key, identity.path, identity.cell, conversation.id, cells)
        self._store(binding, replaces.key if replaces else "")

    def _store(self, binding: Binding, replaces: str = "") -> None:
        before = set(self.journal.bindings())
        self.journal.bind(binding, replaces)
        for each in {changed.conversation for changed in before ^ set(self.journal.bindings())}:
            if each in self.live or self._home.notice(each):
                self._numbered(each).reload()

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
            conversation.selector.close()
            log.info("Retired conversation %d", conversation.id)

    def close(self, conversation: Conversation) -> None:
        conversation.cancel_all()
        self.journal.unbind(conversation.id)
        self.journal.flush()
        conversation.reload()
        self.retire(conversation)

    async def remove_figures(self, row: Row) -> None:
        await self.upkeep.remove_figures(row.id)
        if conversation := self.live.get(row.id):
            conversation.messages_of.cache_clear()

    def erase(self, row: Row) -> None:
        if conversation := self.live.get(row.id):
            conversation.cancel_all(Failure("cancelled", "Its conversation was deleted."))
            self.close(conversation)
        self.journal.erase(row.id)
        self._home.set_notice(row.id, None)
