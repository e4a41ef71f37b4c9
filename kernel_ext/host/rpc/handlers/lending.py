"""Sharing a kernel, and the calls that `jupyter agent mcp` passes on."""

from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from kernel_ext.agent.tools.offer import LENT, in_full
from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.rpc.handlers.beginning import launch
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.host.runner import loans
from kernel_ext.ipc import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.values import dialogue
from kernel_ext.values import events as e
from kernel_ext.values.conversations import Identity
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Call, Reply, Result, new_call_id
from kernel_ext.values.task import Task
from kernel_ext.values.text import cut_middle, headline
from kernel_ext.values.tools import code_of

if TYPE_CHECKING:
    from kernel_ext.acp.inbox import KernelCall

_ASK = "Ask the user to run `%session share` in"
_LONGEST_PROMPT = 2000


@serve.register
def share(request: p.Share, peer: Peer) -> None:
    conversation = peer.conversation
    if conversation.name != request.conversation:
        raise AgentError("This kernel has another conversation now.", "not_shared")
    if (lender := conversation.lender) and lender.kernel != peer.kernel:
        raise AgentError(
            f"Another kernel of the conversation `{conversation.name}` is shared. "
            "Run `%session unshare` there first.",
            "not_shared",
        )
    conversation.lender = peer
    for task in conversation.state.roots:  # a host may have died before the kernel heard of one
        if task.started.kind == "call" and task.paused and task.kernel == peer.kernel:
            peer.follow(conversation, task)


@serve.register
def unshare(request: p.Unshare, peer: Peer) -> None:
    for conversation in peer.attached:
        if conversation.lender is peer:
            loans.unshare(conversation)


@serve.register
def borrow(request: p.Borrow, peer: Peer) -> p.Loan:
    if request.target.agent:
        return p.Loan(peer.host.agents.marked(request.target.agent).lend())
    lender = _lender(peer, request.target)
    tools = in_full(LENT.values(), Settings.of(lender.environment).context)
    return p.Loan(tools, lender.identity, tuple(lender.conversation.state.undone_calls()))


@serve.register
def use_tool(request: p.UseTool, peer: Peer) -> Awaitable[p.Used]:
    """The call begins at once, so that a `Drop` which follows it finds it."""
    if request.target.agent:
        call = peer.host.agents.marked(request.target.agent).call(request.tool, request.arguments)
        peer.drops[request.ticket] = call.dropped.set
        return _answer_to_agent(peer, request.ticket, call)
    if not (found := _begun_earlier(peer, request)):
        lender = _lender(peer, request.target)
        found = lender.conversation, _begin(lender, request)
    peer.drops[request.ticket] = partial(loans.withdraw, *found, loans.CLIENT_LEFT)
    return _answer_to_borrower(peer, request.ticket, *found)


@serve.register
def drop(request: p.Drop, peer: Peer) -> None:
    if withdraw := peer.drops.get(request.ticket):
        withdraw()


async def _answer_to_agent(peer: Peer, ticket: str, call: "KernelCall") -> p.Used:
    try:
        return p.Used(await call.answer(), call.ran)
    finally:
        peer.drops.pop(ticket)()  # the connection may have been cut


async def _answer_to_borrower(
    peer: Peer, ticket: str, conversation: Conversation, task: Task
) -> p.Used:
    while not task.ending:
        await conversation.changed()
    peer.drops.pop(ticket, None)
    step = task.steps[0]
    result = replace(dialogue.result_of(step, task), outputs=())
    if not step.result:
        error = task.ending.error
        result = Result(error.message if error else f"The user stopped it. {result.text}", True)
    return p.Used(result, bool(step.claim))


def _begun_earlier(peer: Peer, request: p.UseTool) -> tuple[Conversation, Task] | None:
    """Find the call of a request that is being sent again after a cut."""
    conversations = peer.host.conversations
    if number := request.repeated and conversations.journal.call_with(request.ticket):
        conversation = conversations.holding(number)
        return conversation, conversation.task(number)
    return None


def _begin(lender: Peer, request: p.UseTool) -> Task:
    conversation, client = lender.conversation, headline(lender.masked(request.client), 40)
    number, mode = conversation.journal.next_task(), Settings.of(lender.environment).consent.mode
    origin = e.Origin(lender.kernel_identity.process, ticket=request.ticket, background=True)
    code = code_of(request.tool, request.arguments)
    prompt = cut_middle(lender.masked(code or request.tool), _LONGEST_PROMPT)
    call = Call(new_call_id(), headline(request.tool), request.arguments)
    launch(
        lender,
        e.Started(number, "call", prompt, origin, client, mode=mode, borrower=request.server),
        (),
        e.Replied(number, Reply("", (call,), "tool_calls", provider=client)),
    )
    return conversation.state.open[number]


def _lender(peer: Peer, target: p.Target) -> Peer:
    """Give the one kernel that is meant, and never another in its place."""
    live = peer.host.conversations.live.values()
    shared = {each.name: cast(Peer, each.lender) for each in live if each.lender}
    if target.kernel:
        same = (each for each in shared.values() if _is_same(each.kernel_identity, target.kernel))
        if found := next(same, None):
            return found
        raise AgentError(
            f"The kernel of {target.kernel.path or 'this session'} has ended, was restarted or is "
            f"no longer shared, so nothing ran. {_ASK} it again. To use another notebook, "
            "restart this MCP server.",
            "not_shared",
        )
    names = ", ".join(f"`{name}`" for name in shared)
    if target.conversation is not None:
        if target.conversation in shared:
            return shared[target.conversation]
        raise AgentError(
            f"The conversation `{target.conversation}` has no shared kernel. {_ASK} its notebook."
            + f" These are shared: {names}." * bool(shared),
            "not_shared",
        )
    if len(shared) > 1:
        raise AgentError(
            f"Several kernels are shared: {names}. Ask the user to run `%session unshare` in all "
            "but one, or to start this server as `jupyter agent mcp --session NAME`.",
            "not_shared",
        )
    if not shared:
        raise AgentError(f"No kernel is shared. {_ASK} their notebook.", "not_shared")
    return shared.popitem()[1]


def _is_same(now: Identity, before: Identity) -> bool:
    """A notebook that the user shares again after a restart counts as the same."""
    return now.key == before.key or now.path == before.path != ""
