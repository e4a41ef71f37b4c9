"""`Task` and its parts, which the host, live views, `%outcome` and crash recovery all read."""

from collections.abc import Iterable
from typing import Literal, TypeGuard

from msgspec import Struct, field
from msgspec.structs import replace

from kernel_ext.values import events as e
from kernel_ext.values import sizes
from kernel_ext.values.base import STORED_NAMES, Json, Value
from kernel_ext.values.cards import APPROVALS, Answer, Card, Mode
from kernel_ext.values.environment import Process
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Answerer, Attempt, Call, Reply, Result, Usage
from kernel_ext.values.rows import Pulse, Tally
from kernel_ext.values.runs import Board
from kernel_ext.values.tools import BUILT_IN, code_of
from kernel_ext.values.undo import subject

State = e.Status | Literal["running", "waiting", "paused", "not started"]

WITHDRAWN = "This call did not run: the agent stopped waiting for it, so it was withdrawn."
_UNREPORTED = "The agent never said how this call ended, so its effect is unknown."


class Delta(Value, frozen=True, tag="Delta", rename=STORED_NAMES):
    """Streamed text, a status or progress. It is sent at once and never journalled."""

    task: int
    text: str = ""
    reasoning: str = ""
    status: str | None = None  # what is being waited for, such as a download; "" clears it
    board: Board | None = None
    tally: Tally | None = None
    pulse: Pulse | None = None


class Draft(Struct):
    """The reply that is streaming. A new `Draft` object means that the old text is void."""

    text: list[str] = []
    reasoning: list[str] = []
    status: str = ""


class Note(Value, frozen=True, tag="Note"):
    text: str
    kind: str
    time: float


class Steer(Value, frozen=True, tag="Steer"):
    """Something that the user told a turn while it was open."""

    text: str
    ticket: str
    time: float


class Heard(Struct):
    """How much of a task an outside agent's session knows."""

    prompted: e.Prompted
    items: int  # so many for sure: until a prompt has ended, any result may have been lost
    cost: float  # of the whole session
    has_replied: bool = False  # since then, which proves that the prompt arrived


class Step(Struct, tag="Step"):
    """One tool call, with its card, decision, claim and result."""

    call: Call
    asked_at: float
    card: Card | None = None  # while it is open
    answer: Answer | None = None
    decided_by: e.Decider | None = None
    fingerprint: str = ""
    offered: bool = False
    claim: e.Claimed | None = None
    result: Result | None = None
    raised_at: float | None = None
    decided_at: float | None = None
    claimed_at: float | None = None
    returned_at: float | None = None
    wants_review: bool = False
    review: e.Reviewed | None = None
    proposed: bool = False  # see `Proposed`

    @property
    def arguments(self) -> Json:
        """The arguments that count: the user's edit, else the model's."""
        if self.answer and self.answer.decision != "answer" and self.answer.arguments is not None:
            return self.answer.arguments
        return self.call.arguments or {}

    @property
    def code(self) -> str | None:
        return code_of(self.call.name, self.arguments)

    @property
    def edited(self) -> bool:
        return self.arguments != (self.call.arguments or {})

    @property
    def claimable(self) -> bool:
        return self.offered and not self.claim and not self.result

    @property
    def is_approved(self) -> bool:
        return self.answer is not None and self.answer.decision in APPROVALS

    @property
    def is_about_to_run(self) -> bool:
        return self.is_approved and not self.claim and not self.result

    @property
    def holds_up_task(self) -> bool:
        """Once an outside agent may use a tool of its own, it goes on as it sees fit."""
        return self.result is None and not (self.call.own and self.claim)

    def lapse(self) -> None:
        self.answer, self.decided_by, self.offered, self.review = None, None, False, None


class Task(Struct):
    """Owns the state of one task, as a fold over its events."""

    started: e.Started
    began_at: float
    kernel: Process  # the one that executes its code
    mode: Mode
    # In order. A reply's steps follow it directly, and what it heard from the user precedes it.
    items: list[Reply | Step | Note | e.Told | Steer] = []
    attempts: list[Attempt] = []
    children: dict[int, int] = {}  # index in the plan -> id
    granted: set[str] = set()  # with "always", which its children keep if that kernel ends
    draft: Draft = field(default_factory=Draft)
    board: Board | None = None
    move_untold: bool = False  # the model has not yet been told that the kernel changed
    paused: bool = False
    crashes: int = 0  # of the host, since the task last made progress
    ending: e.Ended | None = None
    ended_at: float | None = None
    request: e.Requested | None = None  # the one that is under way
    requested_at: float = 0.0
    order: tuple[int, ...] = ()  # the plan's indexes in input order, if a rerun changed that
    unstarted: bool = field(default=False, name="unborn")  # a child that has not left the queue
    relayed: list[Steer] = []  # in the request under way; they join `items` with its reply
    unheard: list[Steer] = []  # waiting for a request, or too late if the task has ended
    granted_until_end: set[str] = set()  # for this turn or this run
    writes: list[e.FileKept] = []
    cell_edits: list[e.CellsKept] = []
    undos: list[e.Undone] = []  # there are several if one left something to try again
    heard_by: dict[str, Heard] = {}  # by the name of an outside agent
    goals: tuple[e.Goal, ...] = ()
    tally: Tally | None = None  # this and the next four are a map's
    pulse: Pulse = Pulse()
    open_requests: int = 0  # sent, and not in the tally yet. Only the host counts them.
    wants_check: bool = False
    rejections: int = 0  # how often a kernel has sent answers back

    @classmethod
    def begin(cls, started: e.Started, time: float) -> "Task":
        assignments = started.plan.assignments if started.plan else ()
        done = {index: part.done_by for index, part in enumerate(assignments) if part.done_by}
        return cls(started, time, started.origin.kernel, started.mode, children=done)

    @classmethod
    def fold(cls, records: Iterable[e.Record]) -> "Task":
        first, *rest = records
        assert isinstance(first.event, e.Started)
        task = cls.begin(first.event, first.time)
        for record in rest:
            task.apply(record)
        return task

    @property
    def id(self) -> int:
        return self.started.task

    @property
    def is_tool_free(self) -> bool:
        """The kernel is busy with the step that asked. A child has a kernel of its own."""
        return self.started.origin.nested and self.started.kind == "turn"

    @property
    def replies(self) -> list[Reply]:
        return [item for item in self.items if isinstance(item, Reply)]

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.items if isinstance(item, Step)]

    @property
    def shown_steps(self) -> list[Step]:
        return [item for item in self.items if self.is_shown_step(item)]

    @property
    def notes(self) -> list[Note]:
        return [item for item in self.items if isinstance(item, Note)]

    @property
    def steers(self) -> list[Steer]:
        """All that the user told the turn, heard or not."""
        heard = [item for item in self.items if isinstance(item, Steer)]
        return [*heard, *self.relayed, *self.unheard]

    @property
    def steering(self) -> list[str]:
        """What the user told the turn and the model has heard, or is hearing now, in order."""
        return [item.text for item in (*self.items, *self.relayed) if isinstance(item, Steer)]

    @property
    def open_step(self) -> Step | None:
        return next((step for step in self.steps if step.holds_up_task), None)

    @property
    def text(self) -> str:
        """The answer: the text that was cut off, else that of the last reply."""
        if self.ending and self.ending.partial:
            return self.ending.partial
        return next((item.text for item in reversed(self.items) if isinstance(item, Reply)), "")

    @property
    def usage(self) -> Usage:
        if self.tally:
            return self.tally.usage
        own = sum((attempt.usage for attempt in self.attempts), Usage())
        return own + self.ending.delegated if self.ending else own

    @property
    def answerers(self) -> tuple[Answerer, ...]:
        """Who wrote the answer. For a run, all who wrote those of its children."""
        if self.tally:
            return tuple(who for who, _ in self.tally.answerers)
        if self.started.plan:
            summary = self.ending or self.board
            return summary.answerers if summary else ()
        if self.request and self.draft.text:
            return (self.request.to,)
        was_cut = self.ending and self.ending.partial and self.attempts
        writers = self.attempts[-1:] if was_cut else self.replies[-1:]
        return tuple(Answerer(last.provider, last.model) for last in writers)

    @property
    def has_answer(self) -> bool:
        """Whether the last message is a complete reply with no tool call, and none is owed."""
        if not self.ending and (self.relayed or self.unheard):
            return False
        last = next((item for item in reversed(self.items) if not isinstance(item, Note)), None)
        return isinstance(last, Reply) and last.stop not in ("length", "refusal")

    @property
    def awaits_judgement(self) -> bool:
        return bool(self.started.tries) and not self.ending and self.has_answer

    @property
    def reused_code(self) -> str | None:
        """The function that the user has approved for all of a run's items."""
        steps = self.steps if self.started.plan else ()
        return next((step.code for step in steps if step.is_approved), None)

    @property
    def subjects(self) -> set[str]:
        """The variables, cells and files that it changed or made."""
        effects = (step.result.effect for step in self.steps if step.result)
        return {
            *(subject("variable", name) for effect in effects for name in effect.names),
            *(subject("cell", cell) for edit in self.cell_edits for cell in edit.cells),
            *(subject("file", write.path) for write in self.writes),
        }

    @property
    def settled(self) -> set[str]:
        """The subjects that an undo has dealt with."""
        return {each for undone in self.undos for each in undone.report.settled}

    @property
    def lasting(self) -> tuple[str, ...]:
        """What it may have done that no undo takes back."""
        found: list[str] = []
        for step in self.steps:
            name, claim = step.call.name, step.claim
            found += step.result.effect.lasting if step.result else ()
            if own := step.call.own:
                found += [f"whatever {name} did: {own.title}"] * bool(claim and not own.only_looks)
            elif claim and not claim.kernel and name not in BUILT_IN:
                found.append(f"whatever the tool {name} did")
        if self.children:
            found.append("whatever the code of its children did")
        return tuple(dict.fromkeys(found))

    @property
    def is_undone(self) -> bool:
        return bool(self.undos) and not self.undos[-1].report.left

    @property
    def is_taken_back(self) -> bool:
        """Whether it has changed variables, cells or files, and all those are as before."""
        lost = {each for undone in self.undos for each in undone.report.lost}
        return self.is_undone and bool(self.subjects) and lost.issubset(self.lasting)

    @property
    def state(self) -> State:
        if self.unstarted:
            return "not started"
        if self.paused:
            return "paused"
        if self.ending:
            return self.ending.status
        step = self.open_step
        return "waiting" if step and step.card else "running"

    def is_shown_step(self, item: object) -> TypeGuard[Step]:
        """Whether a view draws this item as a step. A map's step only holds its card."""
        return isinstance(item, Step) and not self.started.map

    def step(self, call: str) -> Step:
        return next(step for step in reversed(self.steps) if step.call.id == call)

    def estimate(self, counted: Usage) -> Usage:
        """Fill in what a provider has not counted of the request that is under way."""
        sent = self.request.characters if self.request else 0
        streamed = sum(map(len, (*self.draft.text, *self.draft.reasoning)))
        return sizes.estimate(counted, sent, streamed)

    def cut_off(self, why: Failure, time: float) -> list[e.Attempted]:
        """Give the event that accounts for the request under way, if there is one."""
        if not self.request:
            return []
        to, began = self.request.to, self.requested_at
        usage, seconds = self.estimate(Usage()), max(time - began, 0)
        return [e.Attempted(self.id, Attempt(to.provider, to.model, seconds, usage, why, began))]

    def last_tally(self) -> Tally | None:
        """What a map has come to if it ends now. Its open requests' tokens are unknown."""
        if self.started.map is None:
            return None
        tally = self.tally or Tally()
        usage = replace(tally.usage, estimated=tally.usage.estimated or self.open_requests > 0)
        return replace(tally, requests=tally.requests + self.open_requests, usage=usage)

    def left_by_agent(self) -> list[e.Returned]:
        """Give the events that close an outside agent's own calls, once it is no longer at work."""
        return [
            e.Returned(self.id, Result(said, is_error=True, call=step.call.id))
            for step in self.steps
            if step.call.own and not step.result
            for said in [_UNREPORTED if step.claim else WITHDRAWN]
        ]

    def stream(self, delta: Delta) -> None:
        if delta.text:
            self.draft.text.append(delta.text)
        if delta.reasoning:
            self.draft.reasoning.append(delta.reasoning)
        if delta.status is not None:
            self.draft.status = delta.status
        if delta.board:
            self.board = delta.board
        if delta.tally and delta.pulse:
            self.tally, self.pulse = delta.tally, delta.pulse

    def apply(self, record: e.Record) -> None:
        time = record.time
        match event := record.event:
            case e.Requested():
                self.request, self.requested_at = event, time
            case e.Attempted():
                self.attempts.append(event.attempt)
                self.request = None
                if heard := self.heard_by.get(event.attempt.provider):
                    heard.cost += event.attempt.usage.least_cost
                if event.attempt.error:
                    self.draft = Draft()
            case e.Steered():
                self.unheard.append(Steer(event.text, event.ticket, time))
            case e.Relayed():
                self.relayed, self.unheard = self.relayed + self.unheard, []
            case e.Replied():
                self._settle_relayed(heard=True)
                self.items += [event.reply, *(Step(call, time) for call in event.reply.calls)]
                self.draft, self.crashes = Draft(), 0
                if heard := self.heard_by.get(event.reply.provider):
                    heard.has_replied = True
                    heard.items = heard.items if event.reply.calls else len(self.items)
            case e.Prompted():
                self.heard_by[event.provider] = Heard(event, len(self.items), event.cost)
            case e.Planned():
                self.goals = event.goals
            case e.Proposed():
                self.items.append(Step(event.call, time, proposed=True))
            case e.ReviewWanted():
                self.step(event.call).wants_review = True
            case e.Reviewed():
                step = self.step(event.call)
                step.wants_review, step.review = False, event
            case e.Raised():
                step = self.step(event.card.call)
                step.card, step.raised_at = event.card, time
            case e.Edited():
                step = self.step(event.call)
                step.card = step.card and replace(step.card, edit=event.text)
            case e.Decided():
                step = self.step(event.call)
                step.card, step.answer, step.decided_by = None, event.answer, event.by
                step.fingerprint, step.decided_at = event.fingerprint, time
            case e.Lapsed():
                self.step(event.call).lapse()
            case e.Offered():
                self.step(event.call).offered = True
            case e.Claimed():
                step = self.step(event.call)
                step.claim, step.claimed_at = event, time
            case e.Returned():
                step = self.step(event.result.call)
                step.card, step.result, step.returned_at = None, event.result, time
                self.crashes = 0
            case e.Told():
                self.items.append(event)
                self.move_untold &= not event.about_move
            case e.Noted():
                self.items.append(Note(event.text, event.kind, time))
            case e.Moved():
                self._move(event.kernel)
            case e.Paused():
                self.paused, self.draft, self.wants_check = True, Draft(), False
                self._settle_relayed(heard=False)
                self.crashes += event.crashed
            case e.Resumed():
                self.paused = False
            case e.ChildAdded():
                self.children[event.index] = event.child
                self.crashes = 0
            case e.Reordered():
                self.order = event.order
            case e.Advanced():
                self.crashes = 0
            case e.CheckWanted():
                self.wants_check = True
            case e.Checked():
                self.wants_check = False
                self.rejections += bool(event.rejected)
            case e.Granted():
                self.granted.add(event.tool)
            case e.GrantedForTask():
                self.granted_until_end.add(event.tool)
            case e.FileKept():
                self.writes.append(event)
            case e.CellsKept():
                self.cell_edits.append(event)
            case e.Undone():
                self.undos.append(event)
            case e.ModeSet():
                self.mode = event.mode
            case e.Ended():
                self.ending, self.ended_at, self.draft = event, time, Draft()
                self.paused, self.tally, self.wants_check = False, event.tally, False
                self._settle_relayed(heard=bool(event.partial))
                for step in self.steps:
                    step.card, step.offered = None, False

    def _settle_relayed(self, *, heard: bool) -> None:
        """A message counts as heard only once the model has written something after it."""
        if heard:
            self.items += self.relayed
        else:
            self.unheard = self.relayed + self.unheard
        self.relayed = []

    def _move(self, kernel: Process) -> None:
        self.kernel, self.move_untold = kernel, True
        if self.started.kind == "turn":
            self.granted_until_end.clear()
        for step in self.steps:
            if step.is_about_to_run:
                step.lapse()
