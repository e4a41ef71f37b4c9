"""What was sent to a page, what is known to have arrived, and outputs that no page saw."""

from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.cells import Execution


@serve.register
def saw(request: p.Saw, peer: Peer) -> None:
    conversation = peer.host.conversations.holding(request.task)
    kernel, unconfirmed = peer.kernel_identity.process, request.task in conversation.state.owed
    sent = e.Followed(request.task, kernel, request.page, unconfirmed, request.repeated)
    conversation.record(sent, *([e.Acked(request.task)] if request.collect else []))


@serve.register
def confirm(request: p.Confirm, peer: Peer) -> None:
    kernel, tickets = peer.kernel_identity.process, set(request.tickets)
    for conversation in peer.attached:
        state = conversation.state
        proofs = [
            e.Delivered(task, kernel, request.page, request.saved, owed.ticket in request.late)
            for task, owed in state.owed.items()
            if owed.ticket in tickets
        ]
        if news := [proof for proof in proofs if proof != state.entries[proof.task].delivered]:
            conversation.record(*news)
        if request.executions:
            conversation.journal.drop_executions(conversation.id, request.executions)
            conversation.reload()


@serve.register
def keep_execution(request: p.KeepExecution, peer: Peer) -> None:
    conversation = peer.conversation
    conversation.journal.keep_execution(conversation.id, peer.masked(request.execution))
    conversation.reload()


@serve.register
def list_executions(request: p.ListExecutions, peer: Peer) -> list[Execution]:
    return peer.conversation.journal.executions(peer.conversation.id)
