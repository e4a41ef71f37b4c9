"""What a client and the host say to each other. docs/protocol.md explains it.

A request may be sent again after a cut, so repeating one must do no harm.
"""

import re
from typing import Any, ClassVar, Generic, TypeVar, get_args

import msgspec

from kernel_ext.values import messages
from kernel_ext.values.base import STORED_NAMES, Json, Value
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.cells import Execution, Owed
from kernel_ext.values.choice import Choice, ProviderReport
from kernel_ext.values.conversations import Identity, Summary
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import Failure
from kernel_ext.values.events import Kind, Origin, Record, Reviewed, Undone
from kernel_ext.values.rows import Item, MapPlan, Part
from kernel_ext.values.runs import Parcel
from kernel_ext.values.services import Diagnostic, ServiceReport
from kernel_ext.values.state import Entry
from kernel_ext.values.storage import Removal, Storage
from kernel_ext.values.task import Delta, Task
from kernel_ext.values.undo import Report

PROTOCOL = 9

R = TypeVar("R")


class Hello(Value, frozen=True):
    """The first frame. Its first two fields are the same in every release."""

    protocol: int
    release: str
    identity: msgspec.Raw = msgspec.Raw(b"null")  # an `Identity`, or null for the command line

    def kernel(self) -> Identity | None:
        identity: Identity | None = msgspec.json.decode(self.identity, type=Identity | None)
        return identity

    def is_newer_than(self, protocol: int, release: str) -> bool:
        return (self.protocol, _numbers(self.release)) > (protocol, _numbers(release))


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:3]]


# From the host.


class Push(Value, frozen=True, tag=True, rename=STORED_NAMES):
    pass


class Welcome(Push, frozen=True):
    """The answer to a hello, sent again whenever the client's conversation changes."""

    pid: int
    release: str
    conversation: str | None = None
    persistent: bool = False
    cards: tuple[Card, ...] = ()
    owed: tuple[Owed, ...] = ()


class Refused(Push, frozen=True):
    """The other answer to a hello. The same in every release."""

    message: str


class Leaving(Push, frozen=True):
    """The host makes way for a newer release, or was told to stop. The same in every release."""

    successor: str | None = None


class Snapshot(Push, frozen=True):
    """A followed task as it stands. Its later records and deltas come after this."""

    task: Task


class CardsChanged(Push, frozen=True):
    opened: tuple[Card, ...] = ()
    closed: tuple[str, ...] = ()


class OwedChanged(Push, frozen=True):
    owed: tuple[Owed, ...] = ()


class Stuck(Push, frozen=True):
    """A task waits until the journal can be written again."""

    task: int
    error: Failure


class Response(Push, frozen=True):
    id: int
    value: msgspec.Raw = msgspec.Raw(b"null")
    error: Failure | None = None


News = Welcome | Leaving | Snapshot | CardsChanged | OwedChanged | Stuck | Record | Delta
FromHost = News | Refused | Response


# From a client.


class Request(Value, Generic[R], frozen=True, tag=True, rename=STORED_NAMES):
    """Answered by a `Response` whose value is an `R`."""

    uses_environment: ClassVar[bool] = True  # if so, a changed environment is sent before it

    @classmethod
    def response_type(cls) -> Any:
        return get_args(vars(cls)["__orig_bases__"][0])[0]


class Refresh(Request[None], frozen=True):
    """The environment for this client's later requests, and for its open turn."""

    environment: Environment


class Begun(Value, frozen=True, rename=STORED_NAMES):
    task: int
    fresh: bool = True  # False when a cell that ran again found its earlier task
    from_journal: bool = False
    note: str = ""  # what that cell should say about it
    repeated: bool = False  # the note says that running the cell once more asks anew


class Notebook(Value, frozen=True):
    """What the model may be told about the notebook."""

    changes: str = ""  # since the turn `since`
    since: int | None = None
    whole: str = ""  # for a model that has not seen that turn
    mentions: str = ""
    images: tuple[messages.Image, ...] = ()
    problems: tuple[str, ...] = ()  # for the user: what could not be passed on, and why
    outline: str = ""
    outline_changes: str = ""  # since the turn `since`
    facts: str = ""  # what only a model of the full tier is told
    fact_changes: str = ""  # since the turn `since`
    overview: str = ""  # see `Started`


class Ask(Request[Begun], frozen=True):
    """Begin a turn and follow it."""

    prompt: str
    origin: Origin
    notebook: Notebook = Notebook()
    provider: str | None = None
    aside: bool = False  # outside the conversation's context
    tries: int = 0  # see `Started`
    joins: tuple[int, ...] = ()  # the tasks that were blocking this cell when it was run again
    schema: Json | None = None  # see `Started`


class Delegate(Request[Begun], frozen=True, rename={"prompt": "task"}):
    """Begin a run and follow it."""

    prompt: str
    origin: Origin
    items: tuple[Parcel, ...] | None = None
    shared: Parcel | None = None
    parallel: int | None = None
    timeout: float | None = None
    kernelspec: str | None = None
    provider: str | None = None
    problems: tuple[str, ...] = ()  # see `Notebook`
    joins: tuple[int, ...] = ()  # see `Ask`
    reuse: bool = False  # this and the next two are as in `Plan`
    checked: bool = False
    shared_names: tuple[str, ...] = ()


class KeepItems(Request[str], frozen=True):
    """Store a part of a map's items ahead of its `AskMany`, and give the key."""

    items: list[Item]


class AskMany(Request[Begun], frozen=True):
    """Begin a map and follow it."""

    prompt: str
    origin: Origin
    plan: MapPlan
    layout: bytes  # see `MapPlan`
    notebook: Notebook = Notebook()
    schema: Json | None = None
    provider: str | None = None
    joins: tuple[int, ...] = ()  # see `Ask`


class ReadPart(Request[Part], frozen=True):
    uses_environment = False
    task: int
    key: str


class CheckRows(Request[None], frozen=True):
    """The answer to a `CheckWanted`."""

    uses_environment = False
    task: int
    rejections: int  # how many the map had by then
    rejected: dict[int, Failure]  # by the item's first row


class Follow(Request[None], frozen=True):
    """Follow a task. If it is paused it resumes, and if its kernel is dead this one takes over."""

    task: int


class Claim(Request[bool], frozen=True):
    uses_environment = False
    task: int
    call: str
    ticket: str


class HandIn(Request[None], frozen=True):
    uses_environment = False
    task: int
    result: messages.Result
    cancel: bool = False  # end the turn before the model is sent this result


class Review(Request[None], frozen=True):
    """The answer to a `ReviewWanted`."""

    uses_environment = False
    review: Reviewed


class Judge(Request[None], frozen=True):
    """The verdict on a turn's answer: its pickled value, or what is wrong with it."""

    uses_environment = False
    task: int
    replies: int  # how many the turn had by then
    value: bytes | None = None
    error: Failure | None = None
    correction: str = ""  # for the model, if it is to try again


class Saw(Request[None], frozen=True):
    task: int
    page: str
    collect: bool = False  # also take the task out of the outcome slot, as `Ack` does
    repeated: bool = False  # see `Followed`


class Confirm(Request[None], frozen=True):
    """Evidence of delivery: a page holds these, or the saved notebook does."""

    uses_environment = False
    tickets: tuple[str, ...]  # of answers
    page: str = ""
    saved: bool = False
    late: tuple[str, ...] = ()  # those of `tickets` that were put there from the journal
    executions: tuple[str, ...] = ()  # kept ones that are no longer needed, by their requests


class KeepExecution(Request[None], frozen=True):
    """Keep the outputs of a cell that no page saw, in place of any earlier ones of that cell."""

    execution: Execution


class ListExecutions(Request[list[Execution]], frozen=True):
    uses_environment = False


class Locate(Request[None], frozen=True):
    """The kernel's notebook was renamed, or has other cells by now."""

    uses_environment = False
    identity: Identity


class Edit(Request[None], frozen=True):
    uses_environment = False
    card: str
    text: str | None


class Respond(Request[Card], frozen=True):
    card: str
    answer: Answer


class Accepted(Value, frozen=True, rename=STORED_NAMES):
    task: int
    paused: bool = False  # so the model hears nothing until a kernel follows the turn again


class Tell(Request[Accepted], frozen=True):
    """Give an open turn a message, which its model gets before its next reply."""

    text: str
    ticket: str
    task: int | None = None  # None is the open turn of the client's conversation


class Cancel(Request[list[int]], frozen=True):
    uses_environment = False
    task: int | None = None  # None is every open task of the conversation


class Withdraw(Request[None], frozen=True):
    """Cancel what the request with this ticket began, if it began anything."""

    uses_environment = False
    ticket: str


class Read(Request[Task | None], frozen=True):
    uses_environment = False
    task: int | None = None  # None is the last to end


class Fetch(Request[bytes], frozen=True):
    uses_environment = False
    blob: str


class KeepCells(Request[None], frozen=True):
    """Keep what a call of `edit_cells` has overwritten."""

    uses_environment = False
    task: int
    call: str
    cells: tuple[str, ...]
    edits: bytes
    is_secret: bool


class FetchKept(Request[bytes | None], frozen=True):
    uses_environment = False
    key: str


class RestoreFiles(Request[Report], frozen=True):
    task: int
    force: bool


class RecordUndo(Request[None], frozen=True):
    undone: Undone


class Recall(Request[list[Entry]], frozen=True):
    """Each cell's latest completed turn for this source, unless undone; the newest first."""

    source: str


class Peek(Request[int | None], frozen=True):
    conversation: str | None = None  # here and below, None is the client's own


class Ack(Request[bool], frozen=True):
    task: int
    conversation: str | None = None


class ListTasks(Request[list[Entry]], frozen=True, tag="ListWork"):
    conversation: str | None = None


class ListCards(Request[list[Card]], frozen=True):
    """A kernel gets the open cards of its conversation, and the command line gets all."""


class ListRules(Request[list[str]], frozen=True):
    """The tools that are always allowed."""


class TaskGrant(Value, frozen=True, rename=STORED_NAMES):
    task: int
    kind: Kind
    tool: str


class ListTaskGrants(Request[list[TaskGrant]], frozen=True):
    """The tools that are allowed until an open turn or run ends."""


class Revoke(Request[None], frozen=True):
    tool: str | None = None


class Describe(Request[Summary], frozen=True):
    uses_environment = False


class ListConversations(Request[list[Summary]], frozen=True, tag="ListSessions"):
    pass


class Join(Request[Summary], frozen=True):
    name: str | None = None  # None is a new one


class Close(Request[Summary], frozen=True):
    pass


class Delete(Request[Removal], frozen=True):
    name: str


class Measure(Request[Storage], frozen=True):
    tidy: bool = False  # first give back all that nothing uses


class Prune(Request[Removal], frozen=True):
    shown: dict[str, float]  # conversations, each with its `used_at` as the user saw it
    only_figures: bool = False


class Preview(Request[messages.Request], frozen=True):
    """What the model would be sent for this prompt."""

    prompt: str
    notebook: Notebook


class Choose(Request[Choice], frozen=True):
    """Change the conversation's choice of providers, and give it. Parts that are not given stay."""

    primary: str | None = None
    fallbacks: tuple[str, ...] | None = None
    definitions: dict[str, Json] = {}  # the options to change; None takes one away
    trial: bool = False  # only check it, and give the choice that would come of it
    saved: bool = False  # leave to the settings whatever part of it they now hold

    @property
    def names(self) -> list[str]:
        """The providers that it mentions."""
        specs = filter(None, (self.primary, *(self.fallbacks or ()), *self.definitions))
        return list(dict.fromkeys(spec.partition(":")[0] for spec in specs))


class ListProviders(Request[list[ProviderReport]], frozen=True, tag="ListLinks"):
    every: bool = False  # every known provider, not just the chain


class CheckProviders(Request[list[ProviderReport]], frozen=True, tag="CheckLinks"):
    name: str | None = None


class StopWaiting(Request[None], frozen=True):
    """The client was interrupted, so its check or its listing of models is of no more use."""


class ListModels(Request[list[str]], frozen=True):
    name: str | None = None


class CheckAgents(Request[list[ProviderReport]], frozen=True):
    """Start each outside agent that is installed, to see if it is signed in. No prompt is sent."""


class Share(Request[None], frozen=True):
    """Lend the client's kernel to `jupyter agent mcp`, if its conversation still has this name."""

    conversation: str


class Unshare(Request[None], frozen=True):
    uses_environment = False


class Target(Value, frozen=True):
    """Whose kernel an MCP server uses. The first of these that is given counts."""

    agent: str = ""  # the mark of an outside agent that the host runs
    kernel: Identity | None = None  # the one that it has found before
    conversation: str | None = None


class Loan(Value, frozen=True):
    tools: tuple[messages.ToolSpec, ...]
    kernel: Identity | None = None
    undone: tuple[str, ...] = ()  # notes on the calls that were undone since the last one began


class Borrow(Request[Loan], frozen=True):
    target: Target


class Used(Value, frozen=True):
    result: messages.Result
    ran: bool


class UseTool(Request[Used], frozen=True):
    """An MCP client's call. The response comes when it has ended, also after a `Drop`."""

    target: Target
    ticket: str
    tool: str
    arguments: Json
    client: str  # as it names itself
    server: Process
    repeated: bool = False  # it is being sent again after a cut


class Drop(Request[None], frozen=True):
    """The MCP client no longer waits for the `UseTool` with this ticket."""

    ticket: str


class ListServices(Request[tuple[list[ServiceReport], list[Diagnostic]]], frozen=True):
    pass


class Stop(Request[None], frozen=True):
    pass


class Envelope(Value, frozen=True):
    id: int
    request: msgspec.Raw


REQUESTS: list[type[Request[Any]]] = Request.__subclasses__()
