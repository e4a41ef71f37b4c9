"""Beginning a turn, rejoining or rewinding when its cell runs again, and previewing a request."""

from functools import partial

from msgspec.structs import replace

from kernel_ext.agent.model import compose
from kernel_ext.agent.tools.offer import in_full
from kernel_ext.host.rpc.handlers.beginning import launch, rejoin, repeated, started_by
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.host.runner.turns import gather_tools
from kernel_ext.ipc import protocol as p
from kernel_ext.settings import Settings
from kernel_ext.values import events as e
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Request
from kernel_ext.values.state import ConversationState, Entry
from kernel_ext.values.task import Task
from kernel_ext.values.text import count

_VARIABLES_GONE = "[This is a new kernel. The variables and imports of earlier turns are gone.]"
_CELLS_LISTED = "The list of cells is compacted too. read_cells with no ids gives it again."
_ANOTHER_IS_OPEN = (
    "Another turn is still open, so this answer is shown from the journal, and its code did not "
    "run again. To ask anew, run the cell when that turn has ended."
)


@serve.register
def ask(request: p.Ask, peer: Peer) -> p.Begun:
    state = peer.conversation.state
    if begun := repeated(peer, request.origin):
        return begun
    earlier = _earlier(state, request.origin)
    if earlier and (earlier.status is None or earlier.unseen_by(request.origin)):
        return rejoin(peer, earlier.id, request.joins)
    for task in state.entries.keys() & request.joins:
        if peer.conversation.task(task).started.prompt == peer.masked(request.prompt):
            return rejoin(peer, task, request.joins)
    if state.turn and earlier and earlier.status == "completed":
        return rejoin(peer, earlier.id, request.joins, ended_note=_ANOTHER_IS_OPEN)
    if state.turn and not request.aside:
        raise AgentError(
            "A turn is still open in this conversation. "
            "`%session attach` follows it, and `%session cancel` ends it.",
            "busy",
        )
    after, set_aside = (None, 0) if request.aside else _rewind(state, request.origin)
    started = _turn(peer, request, after)
    notes = []
    if set_aside:
        text = f"Asked again from here: {count(set_aside, 'later exchange')} set aside."
        notes.append(e.Noted(started.task, text, "rewind"))
    return launch(peer, started, request.notebook.problems, *notes)


@serve.register
async def preview(request: p.Preview, peer: Peer) -> Request:
    conversation, environment = peer.conversation, peer.environment
    state = conversation.state
    asked = p.Ask(request.prompt, e.Origin(peer.kernel_identity.process), request.notebook)
    task = Task.begin(peer.masked(_turn(peer, asked, state.head)), 0)
    tools = await gather_tools(peer.host.registry, environment, lambda note: None)
    provider = conversation.selector.select(state.choice, environment)
    history = conversation.history(task)
    if provider.room.outside:
        from kernel_ext.agent.outside.handover import Handover

        handover = Handover(task, history, provider.name, provider.room, environment)
        specs = in_full(tools.values(), Settings.of(environment).context)
        return peer.masked(Request("", (handover.prompt(is_new=not handover.earlier),), specs))
    return peer.masked(
        provider.request(partial(compose, task, history, tools.values(), environment))
    )


def _earlier(state: ConversationState, origin: e.Origin) -> Entry | None:
    """The latest task of this very cell, unless the cell has changed since."""
    entry = state.earlier(origin)
    return entry if entry and entry.origin.source == origin.source else None


def _rewind(state: ConversationState, origin: e.Origin) -> tuple[int | None, int]:
    """Give the exchange that a turn builds on, and how many later ones it sets aside."""
    if origin.cell and (earlier := _earlier(state, origin)):
        for later, entry in enumerate(reversed(state.thread(state.head))):
            if entry is earlier:
                return entry.after, later
    return state.head, 0


def _turn(peer: Peer, request: p.Ask, after: int | None) -> e.Started:
    notebook, entries = request.notebook, peer.conversation.state.entries
    new_kernel = after is not None and entries[after].kernel != request.origin.kernel
    started = started_by(peer, "turn", request.prompt, request.origin, request.provider)
    is_full = started.tier == "full"
    # A model of the other tier was told other things.
    follows_on = after is not None and (after, entries[after].tier) == (
        notebook.since,
        started.tier,
    )
    outline = notebook.outline_changes if follows_on else notebook.outline
    facts = notebook.fact_changes if follows_on else notebook.facts
    parts = (
        _VARIABLES_GONE if new_kernel else "",
        *peer.conversation.state.untold_undos(after),
        outline if is_full else "",
        notebook.changes if follows_on else notebook.whole,
        facts if is_full else "",
        notebook.mentions,
    )
    overview = (notebook.overview, notebook.facts, notebook.outline and _CELLS_LISTED)
    return replace(
        started,
        briefing="\n\n".join(filter(None, parts)),
        overview="\n".join(filter(None, overview if is_full else overview[:1])),
        images=notebook.images,
        after=after,
        aside=request.aside,
        tries=request.tries,
        schema=request.schema,
    )
