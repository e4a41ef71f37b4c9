"""One conversation's state as a fold over its events, with an `Entry` for each turn and run."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from kernel_ext.values import dialogue, sizes, undo
from kernel_ext.values import events as e
from kernel_ext.values.cards import Card
from kernel_ext.values.cells import Owed
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Process
from kernel_ext.values.gist import Gist
from kernel_ext.values.messages import Answerer, Tier, Usage, providers
from kernel_ext.values.task import Step, Task
from kernel_ext.values.text import headline
from kernel_ext.values.tools import READ_ONLY


class Entry(Struct, omit_defaults=True):
    """The little that stays in memory of a turn or a run. The rest is read from the journal."""

    id: int
    kind: e.Kind
    prompt: str  # only the first characters
    origin: e.Origin
    began_at: float
    after: int | None = None
    status: e.Status | None = None
    kernel: Process | None = None  # the task's kernel when the task ended
    answer: str = ""  # only the first characters
    provider: str = ""  # who answered, or else who was asked
    seconds: float = 0.0
    usage: Usage = Usage()
    size: int = 0  # the characters that it takes in the model's context
    follower: e.Followed | None = None
    acked: bool = False
    delivered: e.Delivered | None = None
    tier: Tier = "full"
    has_effect: bool = False  # it changed something, so an undo has something to say of it
    is_undone: bool = False  # and nothing is left to try again
    undo_verdict: str = ""  # how far it got, if there has been an undo
    undo_note: str = ""  # for the model
    undone_after: int = 0  # the latest task at that time

    def unseen_by(self, origin: e.Origin) -> bool:
        """Whether running this task's cell from `origin` is to show its ending, not ask anew."""
        if self.undo_note:
            return False
        sent, proof, completed = self.follower, self.delivered, self.status == "completed"
        sent_here = sent is not None and (sent.kernel, sent.page) == (origin.kernel, origin.page)
        if sent and sent.repeated:
            if sent_here:
                return False
        elif self.acked:
            return False
        elif proof and proof.late and proof.kernel == origin.kernel and completed:
            return True  # whoever steps through the notebook next must not pay for it again
        if proof:
            return not proof.saved and proof.page != origin.page
        if sent and sent.unconfirmed and completed:
            return bool(self.origin.cell) or not sent_here  # a `%agent` line follows up
        return sent is None or (sent.kernel == origin.kernel and not sent_here)


class ConversationState:
    """Owns what a conversation's events add up to: open tasks, cards, grants and history."""

    def __init__(self) -> None:
        self.number = 0  # of the last event
        self.choice = Choice()
        self.open: dict[int, Task] = {}  # children too
        self.cards: dict[str, Card] = {}  # the unanswered ones
        self.entries: dict[int, Entry] = {}  # what the user asked for, in order
        self.tickets: dict[str, int] = {}  # the ids of those, by their requests' tickets
        self.gists: dict[int, Gist] = {}  # of the turns that later ones can build on
        self.summaries: dict[int, str] = {}  # by `Summarized.through`
        self.cells: dict[str, Entry] = {}  # the latest task of each cell
        self.places: dict[str, Entry] = {}  # the same, with those of `%agent` lines
        self.owed: dict[int, Owed] = {}  # of those, the endings that are not known to be saved
        self.grants: dict[Process, set[str]] = {}
        self.delegated: dict[int, Usage] = {}  # what the ended children of each open task used
        self.answerers: dict[int, Answerer] = {}  # who answered each child that has ended
        self.prompted: dict[str, int] = {}  # the turn that each outside agent heard of last
        self.head: int | None = None  # the exchange that the next turn builds on
        self.last_asked: int | None = None  # the latest turn or run; only its ending fills `slot`
        self.slot: int | None = None  # the ended task that `%outcome peek` gives, until it is acked
        self.latest: int | None = None  # the last turn or run to end
        self.unfollowed: set[int] = set()  # those that ended with no kernel there to draw them

    @property
    def roots(self) -> list[Task]:
        """The open tasks that the user asked for."""
        return [task for task in self.open.values() if task.started.parent is None]

    @property
    def turn(self) -> Task | None:
        """The open turn that later ones will build on. Any number of asides may be open too."""
        turns = (task for task in self.roots if task.started.kind == "turn")
        return next((task for task in turns if not task.started.aside), None)

    def root_of(self, task: Task) -> Task:
        while task.started.parent in self.open:
            task = self.open[task.started.parent]
        return task

    def granted_to(self, task: Task) -> set[str]:
        """The tools that need no card. What a run was granted never reaches the turn above it."""
        root = self.root_of(task)
        tools = self.grants.get(root.kernel, set()) | task.granted_until_end
        while task.started.parent in self.open:
            task = self.open[task.started.parent]
            tools |= task.granted | task.granted_until_end
        return tools

    def earlier(self, origin: e.Origin) -> Entry | None:
        """The latest task of the cell that asks. With no lasting id, its text must tell."""
        if not origin.source:
            return None
        entry = self.cells.get(origin.cell) if origin.cell else self.places.get(origin.place)
        if origin.passing_id and not (entry and entry.origin.source == origin.source):
            alike = (each for each in self.places.values() if each.origin.source == origin.source)
            last = max(alike, key=lambda each: each.id, default=None)
            if last and (last.origin.kernel, last.origin.page) != (origin.kernel, origin.page):
                return last
        return entry

    def thread(self, last: int | None) -> list[Entry]:
        """The exchanges that lead up to `last` in the model's context, oldest first."""
        found = []
        while last is not None:
            found.append(entry := self.entries[last])
            last = entry.after
        return found[::-1]

    def untold_undos(self, last: int | None) -> list[str]:
        """The notes on undos that a turn which builds on `last` has yet to be given."""
        undone = (entry for entry in self.thread(last) if entry.undo_note)
        return [entry.undo_note for entry in undone if (last or 0) <= entry.undone_after]

    def undone_calls(self) -> list[str]:
        """The notes on calls that were undone since a shared kernel was last used."""
        calls = [entry for entry in self.entries.values() if entry.kind == "call"]
        return [entry.undo_note for entry in calls if calls[-1].id <= entry.undone_after]

    def answerers_of(self, run: Task) -> tuple[Answerer, ...]:
        """Who has answered the children of a run, the commonest first."""
        counts = Counter(filter(None, map(self.answerers.get, run.children.values())))
        return tuple(sorted(counts, key=lambda who: (-counts[who], who.provider, who.model)))

    def lapsed(self) -> list[e.Lapsed]:
        """The approvals that no longer stand, of calls that have yet to begin."""
        return [
            e.Lapsed(task.id, step.call.id)
            for task in self.open.values()
            if (step := task.open_step) and step.is_about_to_run
            if not self._stands(step, task)
        ]

    def _stands(self, step: Step, task: Task) -> bool:
        root = self.root_of(task)
        if step.decided_by == "policy" or root.mode == "allow":
            return True
        if step.decided_by == "mode" or root.mode == "deny":
            return False
        return step.decided_by == "user" or step.call.name in self.granted_to(task)

    def apply(self, record: e.Record) -> None:
        self.number = record.number
        if task := self.open.get(record.event.task):
            self._advance(task, record)
        match event := record.event:
            case e.Started():
                self._begin(event, record.time)
            case e.Ended() if task:
                self._end(task, event, record.time)
            case e.Followed() if event.task in self.entries:
                self.entries[event.task].follower = event
                self.unfollowed.discard(event.task)
                if not event.unconfirmed:
                    self.owed.pop(event.task, None)
            case e.Delivered() if event.task in self.entries:
                self._deliver(self.entries[event.task], event)
            case e.Acked() if event.task in self.entries:
                self.entries[event.task].acked = True
                self.unfollowed.discard(event.task)
                if self.slot == event.task:
                    self.slot = None
            case e.Returned(result=result) if event.task in self.entries:
                # The result of a step that was stopped comes after its turn's ending.
                effect = result.effect
                self.entries[event.task].has_effect |= bool(effect.names or effect.lasting)
            case e.FileKept() | e.CellsKept() if event.task in self.entries:
                self.entries[event.task].has_effect = True
            case e.Undone() if event.task in self.entries:
                self._undo(self.entries[event.task], event.report)
            case e.Prompted() if task and task.started.parent is None and not task.started.aside:
                self.prompted[event.provider] = task.id
            case e.Summarized():
                self.summaries[event.through] = event.text
            case e.Chosen():
                self.choice = event.choice
            case e.Granted():
                self.grants.setdefault(event.kernel, set()).add(event.tool)
            case e.Revoked():
                self._revoke(event.tool)

    def _undo(self, entry: Entry, report: undo.Report) -> None:
        note = undo.for_model(f'the {entry.kind} "{headline(entry.prompt, 60)}"', report)
        entry.undo_note = f"{entry.undo_note}\n{note}".strip()
        was_begun = entry.undo_verdict == undo.IN_PART and report.verdict == undo.NOT_UNDONE
        entry.undo_verdict = undo.IN_PART if was_begun else report.verdict
        entry.is_undone, entry.undone_after = not report.left, max(self.entries)

    def _revoke(self, tool: str | None) -> None:
        held = list(self.grants.values())
        for task in self.open.values():
            held += [task.granted, task.granted_until_end]
        for tools in held:
            tools -= {tool} if tool else set(tools)

    def _advance(self, task: Task, record: e.Record) -> None:
        held = [step.card for step in task.steps if step.card]
        task.apply(record)
        holds = [step.card for step in task.steps if step.card]
        for gone in {card.id for card in held} - {card.id for card in holds}:
            del self.cards[gone]
        self.cards.update((card.id, card) for card in holds)

    def _deliver(self, entry: Entry, proof: e.Delivered) -> None:
        if (before := entry.delivered) and before.kernel == proof.kernel:
            proof = replace(proof, late=proof.late or before.late)
        entry.delivered = proof
        self.unfollowed.discard(entry.id)
        if proof.saved:
            self.owed.pop(entry.id, None)
        elif entry.id in self.owed:
            self.owed[entry.id] = replace(self.owed[entry.id], unconfirmed=False)

    def _begin(self, started: e.Started, time: float) -> None:
        self.open[started.task] = Task.begin(started, time)
        if started.parent is not None:
            return
        prompt = headline(started.prompt, 200)
        entry = Entry(started.task, started.kind, prompt, started.origin, time, started.after)
        self.entries[entry.id] = entry
        self.tickets[started.origin.ticket] = entry.id
        if started.kind != "call" and not started.origin.nested:
            self.last_asked, self.slot = entry.id, None
        if started.origin.cell:
            self.cells[started.origin.cell] = entry
        if place := started.origin.place:
            if place in self.places:
                self.owed.pop(self.places[place].id, None)
            self.places[place] = entry
        if started.kind == "turn" and not started.aside:
            self.head, entry.tier = entry.id, started.tier

    def _end(self, task: Task, ended: e.Ended, time: float) -> None:
        del self.open[task.id]
        self.delegated.pop(task.id, None)
        if (parent := task.started.parent) in self.open:
            self.delegated[parent] = self.delegated.get(parent, Usage()) + task.usage
        if task.started.kind == "child" and task.answerers:
            self.answerers[task.id] = task.answerers[0]
        if entry := self.entries.get(task.id):
            entry.status, entry.answer = ended.status, headline(task.text, 300)
            entry.provider = providers(task.answerers) or task.started.provider
            entry.seconds = time - task.began_at
            entry.usage, entry.size = task.usage, sizes.of_messages(dialogue.messages(task))
            entry.kernel = task.kernel
            if entry.kind != "call" or task.steps[0].call.name not in READ_ONLY:
                self.latest = task.id
            entry.has_effect |= bool(task.lasting)
            if task.started.kind == "turn" and not task.started.aside:
                self.gists[task.id] = Gist.of([task.started.prompt, *task.steering])
            if entry.kind != "call":  # its result was for its borrower
                self.unfollowed.add(task.id)
            if self.places.get(place := entry.origin.place) is entry:
                ticket, is_answer = entry.origin.ticket, ended.status == "completed"
                self.owed[entry.id] = Owed(entry.id, ticket, place, entry.prompt, is_answer)
            if task.id == self.last_asked:
                self.slot = task.id
