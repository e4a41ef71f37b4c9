"""Telling the host what is known to have reached the notebook, and where the notebook is."""

import threading
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.home import Home
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.system import matching, notebooks
from kernel_ext.values.cells import asks
from kernel_ext.values.conversations import Summary


class Evidence:
    """Owns what pages have confirmed, until the host has been told."""

    def __init__(self, client: HostClient, info: KernelInfo) -> None:
        self.late: set[str] = set()  # the tickets of the answers that came from the journal
        self._client, self._info = client, info
        self._lock = threading.Lock()
        self._reporting = threading.Lock()
        self._untold: dict[tuple[str, bool], set[str]] = defaultdict(set)  # by page and "saved"
        self._in_file: set[str] = set()
        self._has_saved = False
        self._located: tuple[str, bool] | None = None

    def add(self, page: str, tickets: Iterable[str], *, saved: bool) -> None:
        with self._lock:
            self._untold[page, saved].update(tickets)
            self._has_saved |= saved

    def read_file(self) -> None:
        """Take the answers in the saved notebook as evidence."""
        if saved := self._saved():
            held = {ticket for cell in saved.cells if asks(cell.source) for ticket in cell.tickets}
            self.add("", held - self._in_file, saved=bool(saved.cells))
            self._in_file = held

    def report(self) -> None:
        """Tell the host. A cell does so before it asks, or it would seem to lack its answer."""
        with self._reporting:
            identity = self._info.relocate()
            if self._client.was_connected and self._located != (identity.path, self._has_saved):
                self._client.request(p.Locate(identity))
            self._located = identity.path, self._has_saved
            with self._lock:
                untold, self._untold = self._untold, defaultdict(set)
            for (page, saved), tickets in untold.items():
                if tickets:
                    late = tuple(tickets & self.late)
                    self._client.request(p.Confirm(tuple(tickets), page, saved, late))

    def notice(self) -> Summary | None:
        """What waits in this notebook's conversation, by the host's notice files."""
        notices = Home.find().waiting()
        bindings = [
            binding._replace(conversation=number)
            for number, summary in enumerate(notices)
            for binding in summary.bindings
        ]
        if not bindings:
            return None
        found = matching.match(self._info.present_identity(), bindings, lambda _: set()).binding
        return notices[found.conversation] if found else None

    def with_missing(self, summary: Summary) -> Summary:
        """Count as unseen the answers that were sent to a page, but that the notebook lacks."""
        unconfirmed = [owed for owed in summary.owed if owed.unconfirmed]
        if unconfirmed and (saved := self._saved()):
            held = {ticket for cell in saved.cells for ticket in cell.tickets}
            ids = {cell.id for cell in saved.cells}
            prompts = [" ".join(cell.source.split()) for cell in saved.cells if asks(cell.source)]
            unconfirmed = [
                owed
                for owed in unconfirmed
                if owed.ticket not in held
                if owed.cell in ids or any(owed.prompt.rstrip("…") in each for each in prompts)
            ]
        unseen = {*summary.unfollowed, *(owed.task for owed in unconfirmed)}
        return replace(summary, unfollowed=tuple(sorted(unseen)))

    def _saved(self) -> notebooks.Saved | None:
        return notebooks.outline_if_any(self._info.notebook())
