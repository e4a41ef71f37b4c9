"""Measuring the journal, and removing from it what the user has chosen."""

from collections.abc import Awaitable, Sequence

from kernel_ext.host.conversations.index import Conversations
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.host.storage import sizes
from kernel_ext.ipc import protocol as p
from kernel_ext.values.errors import DiskFull
from kernel_ext.values.storage import Footprint, Removal, Storage

_NO_ROOM = (
    "The disk is too full to take all of that out of the file. "
    "Free a little space, and then run `jupyter agent prune`."
)


@serve.register
async def measure(request: p.Measure, peer: Peer) -> Storage:
    conversations = peer.host.conversations
    database = conversations.journal.database
    if request.tidy:
        await conversations.upkeep.catch_up()
        await _give_back(conversations)
    conversations.follow_renames()
    totals, figures = sizes.totals(database), sizes.of_figures(database)
    footprints = tuple(
        Footprint(
            conversations.summary(row),
            totals[row.id],
            figures[row.id],
            sizes.last_used(database, row.id),
            conversations.is_in_use(row.id),
        )
        for row in conversations.journal.conversations()
    )
    return Storage(database.size(), database.slack(), footprints)


@serve.register
def delete(request: p.Delete, peer: Peer) -> Awaitable[Removal]:
    """It erases at once, so that the client's next request finds the conversation gone."""
    conversations = peer.host.conversations
    conversations.erase(conversations.row(request.name))
    return _give_back(conversations)


@serve.register
async def prune(request: p.Prune, peer: Peer) -> Removal:
    conversations, spared = peer.host.conversations, []
    for name, used_at in request.shown.items():
        if not (row := conversations.journal.named(name)):
            continue
        if sizes.last_used(conversations.journal.database, row.id) != used_at:
            spared.append(name)
        elif request.only_figures:
            await conversations.remove_figures(row)
        else:
            conversations.erase(row)
    return await _give_back(conversations, spared)


async def _give_back(conversations: Conversations, spared: Sequence[str] = ()) -> Removal:
    database, problem = conversations.journal.database, ""
    try:
        await conversations.upkeep.give_back()
    except DiskFull:
        problem = _NO_ROOM
    return Removal(Storage(database.size(), database.slack()), tuple(spared), problem)
