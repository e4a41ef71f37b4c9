"""What beginning a turn and beginning a run have in common."""

from collections.abc import Mapping, Sequence

from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.values import events as e

_FROM_JOURNAL = (
    "This ended while you were away, and is shown from the journal. "
    "Run the cell once more to ask anew."
)
_JOINED = (
    "The cell was run again while this was under way, so nothing was done twice. "
    "Run it once more to ask anew."
)


def repeated(window: Window, origin: e.Origin) -> p.Begun | None:
    """Follow what this very request began, if it is being sent again after a cut."""
    conversation = window.conversation
    latest = conversation.ledger.entries.get(conversation.ledger.generation or 0)
    if not (latest and origin.ticket and latest.origin.ticket == origin.ticket):
        return None
    window.follow(conversation, conversation.work(latest.id))
    return p.Begun(latest.id)


def rejoin(window: Window, earlier: int, joins: Sequence[int], note: str = "") -> p.Begun:
    """Follow a cell's earlier work, in place of beginning anew."""
    work = window.conversation.work(earlier)
    window.follow(window.conversation, work)
    if earlier in joins:
        return p.Begun(earlier, fresh=False, note=_JOINED)
    if work.ending:
        return p.Begun(earlier, fresh=False, from_journal=True, note=_FROM_JOURNAL)
    return p.Begun(earlier, fresh=False, note=note)


def started_by(
    window: Window, kind: e.Kind, prompt: str, origin: e.Origin, override: str | None
) -> e.Started:
    conversation, environment = window.conversation, window.environment
    provider = conversation.roster.select(conversation.ledger.choice, environment, override)
    mode = Settings.of(environment).consent.mode
    work = conversation.journal.next_work()
    return e.Started(work, kind, prompt, origin, provider.name, provider.model, override, mode=mode)


def launch(
    window: Window,
    started: e.Started,
    problems: Sequence[str],
    *notes: e.Noted,
    blobs: Mapping[str, bytes] = {},
) -> p.Begun:
    """Journal new work, set it going, and follow it."""
    conversation = window.conversation
    unread = [e.Noted(started.work, problem, "input") for problem in problems]
    events: list[e.AnyEvent] = [started, *notes, *unread]
    conversation.record(*window.masked(events), blobs=blobs)
    work = conversation.ledger.open[started.work]
    window.host.jobs.launch(conversation, work, window.environment)
    window.follow(conversation, work)
    return p.Begun(work.id)
