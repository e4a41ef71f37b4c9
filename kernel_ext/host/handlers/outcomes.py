"""Reading work, and the slot for the outcome that nobody has collected."""

from kernel_ext.host.conversation import Conversation
from kernel_ext.host.handlers.dispatch import serve
from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.ledger import Entry
from kernel_ext.values.work import Work


@serve.register
def read(request: p.Read, window: Window) -> Work | None:
    if request.work is not None:
        return window.host.conversations.holding(request.work).work(request.work)
    latest = window.conversation.ledger.latest
    return window.conversation.work(latest) if latest else None


@serve.register
def fetch(request: p.Fetch, window: Window) -> bytes:
    return window.host.conversations.journal.blob(request.blob)


@serve.register
def recall(request: p.Recall, window: Window) -> list[Entry]:
    latest: dict[str, Entry] = {}
    for entry in reversed(window.conversation.ledger.entries.values()):
        if (entry.kind, entry.status, entry.origin.source) == ("turn", "completed", request.source):
            latest.setdefault(entry.origin.cell, entry)
    return list(latest.values())


@serve.register
def list_work(request: p.ListWork, window: Window) -> list[Entry]:
    return list(_addressed(window, request.conversation).ledger.entries.values())


@serve.register
def saw(request: p.Saw, window: Window) -> None:
    conversation = window.host.conversations.holding(request.work)
    acked = [e.Acked(request.work)] if request.collect else []
    conversation.record(e.Followed(request.work, window.me.process, request.page), *acked)


@serve.register
def peek(request: p.Peek, window: Window) -> int | None:
    return _addressed(window, request.conversation).ledger.slot


@serve.register
def ack(request: p.Ack, window: Window) -> bool:
    name = request.conversation
    if name is not None and not window.host.conversations.journal.named(name):
        return False
    conversation = _addressed(window, name)
    if conversation.ledger.slot != request.work:
        return False
    conversation.record(e.Acked(request.work))
    return True


def _addressed(window: Window, name: str | None) -> Conversation:
    return window.conversation if name is None else window.host.conversations.named(name)
