"""Beginning a map or rejoining it, reading its rows, and taking a kernel's check of them."""

from msgspec.structs import replace

from kernel_ext.host.rpc.handlers.beginning import launch, rejoin, repeated, started_by
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.base import encode
from kernel_ext.values.rows import Item, Part
from kernel_ext.values.task import Task

_RECENT_MAPS = 100
_STILL_OPEN = "This map was still open, so it goes on as it began, and nothing is asked twice."


@serve.register
def keep_items(request: p.KeepItems, peer: Peer) -> str:
    conversation, mask = peer.conversation, peer.mask
    data = encode([Item(mask.text(item.text), item.rows) for item in request.items])
    return conversation.journal.hold(conversation.id, data)


@serve.register
def ask_many(request: p.AskMany, peer: Peer) -> p.Begun:
    conversation = peer.conversation
    if begun := repeated(peer, request.origin):
        return begun
    conversation.selector.models_only(conversation.state.choice, peer.environment, request.provider)
    peer.mask.refuse(request.layout, "The rows' index or the type")
    layout = conversation.journal.blob_key(conversation.id, request.layout)
    started = replace(
        started_by(peer, "map", request.prompt, request.origin, request.provider),
        briefing=request.notebook.mentions,
        images=request.notebook.images,
        schema=request.schema,
        map=replace(request.plan, layout=layout),
    )
    asked = _essence(peer.masked(started))
    for task in _joinable(peer, request):
        if task.started.map and _essence(task.started) == asked:
            return rejoin(peer, task.id, request.joins, _STILL_OPEN)
    if request.plan.fresh:
        since = _stopped_since(peer, asked) or started.task
        started = replace(started, map=replace(request.plan, layout=layout, since=since))
    notes = [
        e.Noted(
            started.task,
            f"Map {task.id} of this cell goes on. `%session cancel {task.id}` ends it.",
        )
        for task in conversation.state.roots
        if task.started.map and task.started.origin.cell == request.origin.cell != ""
    ]
    return launch(peer, started, request.notebook.problems, *notes, blobs={layout: request.layout})


def _joinable(peer: Peer, request: p.AskMany) -> list[Task]:
    """The open maps, and those that would be paid for again although nobody has seen them."""
    conversation, kernel = peer.conversation, request.origin.kernel
    unseen = [
        entry.id
        for entry in conversation.state.entries.values()
        if request.plan.fresh and (entry.kind, entry.status) == ("map", "completed")
        if entry.follower is None and entry.origin.kernel != kernel
    ]
    # Python code that asks afresh twice wants two sets of answers.
    is_repeat = request.plan.fresh and not request.origin.source
    roots = [t for t in conversation.state.roots if not (is_repeat and t.kernel == kernel)]
    ended = [*conversation.state.entries.keys() & request.joins, *unseen[-1:]]
    return [*roots, *map(conversation.task, ended)]


def _stopped_since(peer: Peer, asked: object) -> int:
    """If the last such fresh map stopped early, give the oldest whose answers it was using."""
    conversation = peer.conversation
    maps = [entry.id for entry in conversation.state.entries.values() if entry.kind == "map"]
    for task in map(conversation.task, reversed(maps[-_RECENT_MAPS:])):
        if (
            (plan := task.started.map)
            and (ending := task.ending)
            and _essence(task.started) == asked
        ):
            stopped = ending.error.kind != "rows" if ending.error else ending.status == "cancelled"
            return plan.since if stopped else 0
    return 0


def _essence(started: e.Started) -> object:
    """All that decides what comes of a map."""
    assert started.map
    question = started.prompt, started.briefing, started.images, started.schema
    return question, started.provider, started.model, started.map.digest, started.map.fresh


@serve.register
def read_part(request: p.ReadPart, peer: Peer) -> Part:
    return peer.host.conversations.journal.part(request.task, request.key)


@serve.register
def check_rows(request: p.CheckRows, peer: Peer) -> None:
    conversation = peer.host.conversations.holding(request.task)
    task = conversation.task(request.task)
    if task.wants_check and task.rejections == request.rejections:
        rejected = dict(
            zip(request.rejected, peer.masked([*request.rejected.values()]), strict=True)
        )
        # In this order, rejections that cannot be written are made again by the next check.
        conversation.record(e.Checked(task.id, len(rejected)))
        conversation.journal.rows.reject(task.id, rejected)
