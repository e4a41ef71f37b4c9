"""One conversation, as a fold over its events."""

from collections import Counter

from msgspec import Struct

from kernel_ext.values import dialogue
from kernel_ext.values import events as e
from kernel_ext.values.cards import Card
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Process
from kernel_ext.values.messages import Answerer, Usage, providers
from kernel_ext.values.text import headline
from kernel_ext.values.work import Step, Work


class Entry(Struct, omit_defaults=True):
    """The little that stays in memory of a turn or a run. The rest is read from the journal."""

    id: int
    kind: e.Kind
    prompt: str  # its start
    origin: e.Origin
    began_at: float
    after: int | None = None
    status: e.Status | None = None
    kernel: Process | None = None  # the one in which it ended
    answer: str = ""  # its start
    provider: str = ""  # who answered, or else who was asked
    seconds: float = 0.0
    usage: Usage = Usage()
    size: int = 0  # in the model's context
    follower: e.Followed | None = None
    acked: bool = False

    def unseen_by(self, origin: e.Origin) -> bool:
        """Whether the page that asks now cannot have seen this end."""
        if self.acked:
            return False
        seen = self.follower
        return seen is None or (seen.kernel == origin.kernel and seen.page != origin.page)


class Ledger:
    def __init__(self) -> None:
        self.number = 0  # of the last event
        self.choice = Choice()
        self.open: dict[int, Work] = {}  # children too
        self.cards: dict[str, Card] = {}  # the unanswered ones
        self.entries: dict[int, Entry] = {}  # what the user asked for, in order
        self.cells: dict[str, Entry] = {}  # the latest work of each cell
        self.grants: dict[Process, set[str]] = {}
        self.delegated: dict[int, Usage] = {}  # what the ended children of open work used
        self.answerers: dict[int, Answerer] = {}  # who answered each child that has ended
        self.head: int | None = None  # the exchange that the next turn builds on
        self.generation: int | None = None  # the latest prompt; only its ending fills the slot
        self.slot: int | None = None
        self.latest: int | None = None  # the last turn or run to end
        self.unfollowed: set[int] = set()  # those that ended with no kernel there to draw them

    @property
    def roots(self) -> list[Work]:
        """The open work that the user asked for."""
        return [work for work in self.open.values() if work.started.parent is None]

    @property
    def turn(self) -> Work | None:
        return next((work for work in self.roots if work.started.kind == "turn"), None)

    def root_of(self, work: Work) -> Work:
        while work.started.parent in self.open:
            work = self.open[work.started.parent]
        return work

    def thread(self, last: int | None) -> list[Entry]:
        """The exchanges that lead up to `last` in the model's context, oldest first."""
        found = []
        while last is not None:
            found.append(entry := self.entries[last])
            last = entry.after
        return found[::-1]

    def answerers_of(self, run: Work) -> tuple[Answerer, ...]:
        """Who has answered the children of a run, the commonest first."""
        counts = Counter(filter(None, map(self.answerers.get, run.children.values())))
        return tuple(sorted(counts, key=lambda who: (-counts[who], who.provider, who.model)))

    def lapsed(self) -> list[e.Lapsed]:
        """The approvals that no longer stand, of calls that have yet to begin."""
        return [
            e.Lapsed(work.id, step.call.id)
            for work in self.open.values()
            if (step := work.open_step) and step.is_about_to_run
            if not self._stands(step, self.root_of(work))
        ]

    def _stands(self, step: Step, root: Work) -> bool:
        if step.decided_by == "policy" or root.mode == "allow":
            return True
        if step.decided_by == "mode" or root.mode == "deny":
            return False
        granted = self.grants.get(root.kernel, set()) | root.granted
        return step.decided_by == "user" or step.call.name in granted

    def apply(self, record: e.Record) -> None:
        self.number = record.number
        if work := self.open.get(record.event.work):
            self._advance(work, record)
        match event := record.event:
            case e.Started():
                self._begin(event, record.time)
            case e.Ended() if work:
                self._end(work, event, record.time)
            case e.Followed() if event.work in self.entries:
                self.entries[event.work].follower = event
                self.unfollowed.discard(event.work)
            case e.Acked() if event.work in self.entries:
                self.entries[event.work].acked = True
                self.unfollowed.discard(event.work)
                if self.slot == event.work:
                    self.slot = None
            case e.Chosen():
                self.choice = event.choice
            case e.Granted():
                self.grants.setdefault(event.kernel, set()).add(event.tool)
            case e.Revoked():
                for tools in (*self.grants.values(), *(each.granted for each in self.roots)):
                    tools -= {event.tool} if event.tool else set(tools)

    def _advance(self, work: Work, record: e.Record) -> None:
        held = [step.card for step in work.steps if step.card]
        work.apply(record)
        holds = [step.card for step in work.steps if step.card]
        for gone in {card.id for card in held} - {card.id for card in holds}:
            del self.cards[gone]
        self.cards.update((card.id, card) for card in holds)

    def _begin(self, started: e.Started, time: float) -> None:
        self.open[started.work] = Work.begin(started, time)
        if started.parent is not None:
            return
        prompt = headline(started.prompt, 200)
        entry = Entry(started.work, started.kind, prompt, started.origin, time, started.after)
        self.entries[entry.id] = entry
        self.generation, self.slot = entry.id, None
        if started.origin.cell:
            self.cells[started.origin.cell] = entry
        if started.kind == "turn" and not started.aside:
            self.head = entry.id

    def _end(self, work: Work, ended: e.Ended, time: float) -> None:
        del self.open[work.id]
        self.delegated.pop(work.id, None)
        if (parent := work.started.parent) in self.open:
            self.delegated[parent] = self.delegated.get(parent, Usage()) + work.usage
        if work.started.kind == "child" and work.answerers:
            self.answerers[work.id] = work.answerers[0]
        if entry := self.entries.get(work.id):
            entry.status, entry.answer = ended.status, headline(work.text, 300)
            entry.provider = providers(work.answerers) or work.started.provider
            entry.seconds = time - work.began_at
            entry.usage, entry.size = work.usage, dialogue.size(dialogue.messages(work))
            entry.kernel, self.latest = work.kernel, work.id
            self.unfollowed.add(work.id)
            if work.id == self.generation:
                self.slot = work.id
