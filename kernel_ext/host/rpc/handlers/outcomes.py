"""Reading tasks and their values, and the slot for the outcome that nobody has collected."""

from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Task


@serve.register
def read(request: p.Read, peer: Peer) -> Task | None:
    if request.task is not None:
        return peer.host.conversations.holding(request.task).task(request.task)
    latest = peer.conversation.state.latest
    return peer.conversation.task(latest) if latest else None


@serve.register
def fetch(request: p.Fetch, peer: Peer) -> bytes:
    return peer.host.conversations.journal.blob(request.blob)


@serve.register
def recall(request: p.Recall, peer: Peer) -> list[Entry]:
    latest: dict[str, Entry] = {}
    for entry in reversed(peer.conversation.state.entries.values()):
        if (entry.kind, entry.status, entry.origin.source) == ("turn", "completed", request.source):
            latest.setdefault(entry.origin.cell, entry)
    peer.conversation.journal.note_replay(peer.conversation.id)
    return [entry for entry in latest.values() if not entry.undo_note]


@serve.register
def list_tasks(request: p.ListTasks, peer: Peer) -> list[Entry]:
    return list(_addressed(peer, request.conversation).state.entries.values())


@serve.register
def peek(request: p.Peek, peer: Peer) -> int | None:
    return _addressed(peer, request.conversation).state.slot


@serve.register
def ack(request: p.Ack, peer: Peer) -> bool:
    name = request.conversation
    if name is not None and not peer.host.conversations.journal.named(name):
        return False
    conversation = _addressed(peer, name)
    if conversation.state.slot != request.task:
        return False
    conversation.record(e.Acked(request.task))
    return True


def _addressed(peer: Peer, name: str | None) -> Conversation:
    return peer.conversation if name is None else peer.host.conversations.named(name)
