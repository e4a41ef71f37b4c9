"""Everything that the journal records. The tags and fields here are the journal's format."""

from typing import Literal

from kernel_ext.values.base import STORED_NAMES, Free, Json, Value
from kernel_ext.values.cards import Answer, Card, Mode
from kernel_ext.values.choice import Choice
from kernel_ext.values.environment import Process
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Answerer, Attempt, Call, Image, Reply, Result, Tier, Usage
from kernel_ext.values.rows import MapPlan, Tally
from kernel_ext.values.runs import Plan
from kernel_ext.values.undo import Report

Kind = Literal["turn", "run", "child", "call", "map"]  # a call is one use of a shared kernel
Status = Literal["completed", "failed", "cancelled"]
Decider = Literal["user", "rule", "mode", "policy"]


class Origin(Value, frozen=True):
    """Where a task was asked for."""

    kernel: Process
    page: str = ""  # the front end's session id
    cell: str = ""  # the cell's id, for a cell that can be run again
    source: str = ""  # a digest of the cell's source and mapped inputs
    unattended: bool = False  # nobody can answer a card, so needing one is a failure
    ticket: str = ""  # the request's id, the same when it is sent again after a reconnect
    variable: str = ""  # the variable that is to hold the task's outcome
    background: bool = False
    place: str = ""  # the id of the cell that is to hold the ending, also for a `%agent` line
    passing_id: bool = False  # the notebook does not save that id, so the next page has another
    nested: bool = False  # the code of a running step asked for it


class Event(Value, frozen=True, rename=STORED_NAMES):
    task: int  # the turn, run or child that it is about; 0 for the conversation itself


class Started(Event, frozen=True, tag="Started"):
    kind: Kind
    prompt: Free[str]
    origin: Origin
    provider: str = ""  # the chosen name
    model: str = ""
    override: str | None = None  # `--provider`
    briefing: Free[str] = ""  # what the model is told about the notebook, ahead of the prompt
    images: tuple[Image, ...] = ()
    after: int | None = None  # the exchange that precedes it in the model's context
    aside: bool = False  # later turns do not build on it
    mode: Mode = "ask"
    parent: int | None = None  # a child's run, or the turn that called for a run
    call: str = ""  # the `delegate` call that a run serves
    label: Free[str] = ""
    plan: Plan | None = None
    tries: int = 0  # how many answers the asking kernel will judge, if it wants a typed value
    tier: Tier = "full"  # of the model that `briefing` was written for
    overview: Free[str] = ""  # all the variables, for when the earlier briefings are compacted
    schema: Free[Json | None] = None  # of the typed value, for a provider that can enforce it
    borrower: Process | None = None  # the MCP server that waits for a call
    map: MapPlan | None = None


class Requested(Event, frozen=True, tag="Requested"):
    """A request is on its way to a provider. It counts as an attempt, however it ends."""

    to: Answerer
    characters: int


class Attempted(Event, frozen=True, tag="Attempted"):
    attempt: Attempt


class Replied(Event, frozen=True, tag="Replied"):
    reply: Reply


class Prompted(Event, frozen=True, tag="Prompted"):
    """An outside agent's session is about to be sent all that it has not heard of the turn."""

    provider: str
    session: str
    last_words: Free[str]  # by which to tell later whether it arrived
    cost: float = 0  # of the session so far, in US dollars
    instructions: str = ""  # a digest of ours, as it has them from now on


class Goal(Value, frozen=True):
    text: Free[str]
    status: str  # "pending", "in_progress" or "completed"


class Planned(Event, frozen=True, tag="Planned"):
    """An outside agent's plan, in place of its earlier one."""

    goals: tuple[Goal, ...]


class Proposed(Event, frozen=True, tag="Proposed"):
    """A step that no model asked for: the card of a run or a map, or code that a child reuses."""

    call: Call


class ReviewWanted(Event, frozen=True, tag="ReviewWanted"):
    """A call's card depends on the notebook's cells, which only the task's kernel can see."""

    call: str


class Reviewed(Event, frozen=True, tag="Reviewed"):
    """What that card is to show, or else what is wrong with the call."""

    call: str
    title: Free[str] = ""
    detail: Free[str] = ""
    fingerprint: str = ""
    problem: Free[str] = ""


class Raised(Event, frozen=True, tag="Raised"):
    card: Card


class Edited(Event, frozen=True, tag="Edited"):
    """The user has typed over an open card, or with None has put its own text back."""

    call: str
    text: Free[str | None]


class Decided(Event, frozen=True, tag="Decided"):
    call: str
    answer: Answer
    by: Decider
    fingerprint: str = ""


class Lapsed(Event, frozen=True, tag="Lapsed"):
    """A call's approval was taken back before the call was claimed."""

    call: str


class Offered(Event, frozen=True, tag="Offered"):
    """An approved call waits for the executing kernel to claim it."""

    call: str


class Claimed(Event, frozen=True, tag="Claimed"):
    """A call is about to run, and will never be offered again."""

    call: str
    kernel: Process | None = None  # None when the host, or a child's kernel, runs it
    ticket: str = ""


class Returned(Event, frozen=True, tag="Returned"):
    result: Result


class FileKept(Event, frozen=True, tag="FileKept"):
    """A file tool is about to write, for this turn or run or for one of its children."""

    path: str
    name: Free[str]
    before: str  # the file's fingerprint, and the one that it will have
    after: str
    size: int
    old: str = ""  # the key of what it holds; empty if there is no such file


class CellsKept(Event, frozen=True, tag="CellsKept"):
    """`edit_cells` has changed these cells."""

    call: str
    cells: tuple[str, ...]
    old: str  # the key of what they were


class Undone(Event, frozen=True, tag="Undone"):
    """The user has taken an ended task back, as far as the report says."""

    report: Report
    ticket: str


class Told(Event, frozen=True, tag="Told"):
    """A message to the model that the user did not write, and does not see."""

    text: Free[str]
    about_move: bool = False
    after_result: bool = False  # it ends the tool result before it, and is no message of its own


class Steered(Event, frozen=True, tag="Steered"):
    """The user has said something to an open turn. It waits for the model's next request."""

    text: Free[str]
    ticket: str = ""  # the request's id, the same when it is sent again after a reconnect


class Relayed(Event, frozen=True, tag="Relayed"):
    """All that the user has said so far goes into the request that is about to be made."""


class Summarized(Event, frozen=True, tag="Summarized"):
    """A model's summary of the exchanges up to `through`. It is empty if none could be had."""

    through: int
    text: Free[str] = ""


class Noted(Event, frozen=True, tag="Noted"):
    """A line for the user that the model does not see."""

    text: Free[str]
    kind: str = "note"  # or "fallback", "rewind", "recovery", "input", "value", "check"


class Moved(Event, frozen=True, tag="Moved"):
    """Another kernel executes from here on. Approvals that were not claimed lapse."""

    kernel: Process


class Paused(Event, frozen=True, tag="Paused"):
    crashed: bool = False


class Resumed(Event, frozen=True, tag="Resumed"):
    """A paused task is being driven again."""


class ChildAdded(Event, frozen=True, tag="Born"):
    """A run has a child for one of its assignments, or a turn has a run."""

    child: int
    index: int


class Reordered(Event, frozen=True, tag="Reordered"):
    """A run's cell was run again, with the same items in this order of their indexes."""

    order: tuple[int, ...]


class Advanced(Event, frozen=True, tag="Advanced"):
    """A map has settled an item since the host last crashed."""


class CheckWanted(Event, frozen=True, tag="CheckWanted"):
    """A map's answers fit their schema, and wait for a kernel to check them against the type."""


class Checked(Event, frozen=True, tag="Checked"):
    rejected: int


class Ended(Event, frozen=True, tag="Ended"):
    status: Status
    error: Failure | None = None
    partial: Free[str] = ""  # text that was streaming at that moment
    value: str | None = None  # the key of a child's pickled `result`, or of a typed answer
    delegated: Usage = Usage()  # what its children used
    answerers: tuple[Answerer, ...] = ()  # who answered a run's children, the commonest first
    tally: Tally | None = None  # of a map


class Followed(Event, frozen=True, tag="Followed"):
    """A kernel sent the task's ending to this front-end page."""

    kernel: Process
    page: str
    unconfirmed: bool = False  # it counts as delivered only after a `Delivered`
    repeated: bool = False  # the cell said that running it once more asks anew


class Delivered(Event, frozen=True, tag="Delivered"):
    """A page has confirmed that the task's cell holds its ending, or the saved file has."""

    kernel: Process
    page: str
    saved: bool = False
    late: bool = False  # it was put there from the journal, with no run of the cell


class Acked(Event, frozen=True, tag="Acked"):
    """The user has collected a task's outcome, so it no longer waits for them."""


class Chosen(Event, frozen=True, tag="Chosen"):
    choice: Choice


class Granted(Event, frozen=True, tag="Granted"):
    """A tool is always allowed: for as long as this kernel lives, and for `task` until it ends."""

    tool: str
    kernel: Process


class GrantedForTask(Event, frozen=True, tag="GrantedForTask"):
    """A tool is allowed for a turn or a run, and for its children, until it ends."""

    tool: str


class Revoked(Event, frozen=True, tag="Revoked"):
    tool: str | None


class ModeSet(Event, frozen=True, tag="ModeSet"):
    mode: Mode


ModelEvent = Requested | Attempted | Replied | Told | Steered | Relayed | Summarized
AgentEvent = Prompted | Planned
CardEvent = ReviewWanted | Reviewed | Raised | Edited | Decided | Lapsed
CallEvent = CardEvent | Proposed | Offered | Claimed | Returned
MapEvent = Advanced | CheckWanted | Checked
TaskEvent = Started | Noted | Moved | Paused | Resumed | ChildAdded | Reordered | MapEvent | Ended
ChoiceEvent = Chosen | Granted | GrantedForTask | Revoked | ModeSet
UndoEvent = FileKept | CellsKept | Undone
DeliveryEvent = Followed | Delivered | Acked
AnyEvent = ModelEvent | AgentEvent | CallEvent | TaskEvent | ChoiceEvent | UndoEvent | DeliveryEvent


class Record(Value, frozen=True, tag="Record"):
    """An event in its place in a conversation."""

    number: int
    time: float
    event: AnyEvent
