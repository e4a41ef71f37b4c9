"""What beginning a turn, a run and a map have in common."""

from collections.abc import Mapping, Sequence

from kernel_ext.host.rpc.peer import Peer
from kernel_ext.ipc import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.values import events as e

_FROM_JOURNAL = (
    "This ended earlier, and is shown from the journal, with no request. "
    "Run the cell once more to ask anew."
)
_JOINED = (
    "The cell was run again while this was under way, so nothing was done twice. "
    "Run it once more to ask anew."
)


def repeated(peer: Peer, origin: e.Origin) -> p.Begun | None:
    """If this request is being sent again after a reconnect, follow the task that it began."""
    conversation = peer.conversation
    if not (origin.ticket and (begun := conversation.state.tickets.get(origin.ticket))):
        return None
    peer.follow(conversation, conversation.task(begun))
    return p.Begun(begun)


def rejoin(
    peer: Peer, earlier: int, joins: Sequence[int], note: str = "", ended_note: str = _FROM_JOURNAL
) -> p.Begun:
    """Follow a cell's earlier task, in place of beginning a new one."""
    task = peer.conversation.task(earlier)
    peer.follow(peer.conversation, task)
    if earlier in joins:
        return p.Begun(earlier, fresh=False, note=_JOINED, repeated=True)
    if task.ending:
        return p.Begun(earlier, fresh=False, from_journal=True, note=ended_note, repeated=True)
    return p.Begun(earlier, fresh=False, note=note)


def started_by(
    peer: Peer, kind: e.Kind, prompt: str, origin: e.Origin, override: str | None
) -> e.Started:
    conversation, environment = peer.conversation, peer.environment
    provider = conversation.selector.select(conversation.state.choice, environment, override)
    mode = Settings.of(environment).consent.mode
    task = conversation.journal.next_task()
    name, model, tier = provider.name, provider.model, provider.room.tier
    return e.Started(task, kind, prompt, origin, name, model, override, mode=mode, tier=tier)


def launch(
    peer: Peer,
    started: e.Started,
    problems: Sequence[str],
    *following: e.AnyEvent,
    blobs: Mapping[str, bytes] = {},
) -> p.Begun:
    """Journal a new task, give it a job, and let the peer follow it."""
    conversation = peer.conversation
    unread = [e.Noted(started.task, problem, "input") for problem in problems]
    events: list[e.AnyEvent] = [started, *following, *unread]
    if conversation.remark:
        events.append(e.Noted(started.task, conversation.remark))
    conversation.record(*peer.masked(events), blobs=blobs)
    conversation.remark = ""
    task = conversation.state.open[started.task]
    peer.host.jobs.launch(conversation, task, peer.environment)
    peer.follow(conversation, task)
    return p.Begun(task.id)
