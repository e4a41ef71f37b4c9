"""The host's share of an undo: old cells and files, and the record of what was taken back."""

from functools import partial

import anyio.to_thread

from kernel_ext.agent.tools.restoring import restore_files
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.undo import Report, subject


@serve.register
def keep_cells(request: p.KeepCells, peer: Peer) -> None:
    conversation = peer.host.conversations.holding(request.task)
    if all(kept.call != request.call for kept in conversation.task(request.task).cell_edits):
        kept = partial(e.CellsKept, request.task, request.call, request.cells)
        conversation.keep(kept, request.edits, is_secret=request.is_secret)


@serve.register
def fetch_kept(request: p.FetchKept, peer: Peer) -> bytes | None:
    return peer.conversation.kept(request.key)


@serve.register
async def restore(request: p.RestoreFiles, peer: Peer) -> Report:
    conversation = peer.conversation
    task = conversation.task(request.task)
    writes = [each for each in task.writes if subject("file", each.path) not in task.settled]
    oldest = {write.path: write.old for write in reversed(writes)}.values()
    old = {key: data for key in oldest if key and (data := conversation.kept(key)) is not None}
    action = partial(restore_files, writes, old, force=request.force)
    return await anyio.to_thread.run_sync(action, abandon_on_cancel=True)


@serve.register
def record_undo(request: p.RecordUndo, peer: Peer) -> None:
    undone, conversation = request.undone, peer.conversation
    if all(earlier.ticket != undone.ticket for earlier in conversation.task(undone.task).undos):
        conversation.record(peer.masked(undone))
