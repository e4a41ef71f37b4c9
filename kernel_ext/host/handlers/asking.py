"""Beginning a turn, and what it means to run its cell again."""

from functools import partial

from msgspec.structs import replace

from kernel_ext.agent.turn import compose
from kernel_ext.host.handlers.beginning import launch, rejoin, repeated, started_by
from kernel_ext.host.handlers.dispatch import serve
from kernel_ext.host.toolset import gather_tools
from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.errors import AgentError
from kernel_ext.values.ledger import Entry, Ledger
from kernel_ext.values.messages import Request
from kernel_ext.values.text import count
from kernel_ext.values.work import Work

_VARIABLES_GONE = "[This is a new kernel. The variables and imports of earlier turns are gone.]"


@serve.register
def ask(request: p.Ask, window: Window) -> p.Begun:
    ledger = window.conversation.ledger
    if begun := repeated(window, request.origin):
        return begun
    earlier = _earlier(ledger, request.origin)
    if earlier and (earlier.status is None or earlier.unseen_by(request.origin)):
        return rejoin(window, earlier.id, request.joins)
    for work in ledger.entries.keys() & request.joins:
        if window.conversation.work(work).started.prompt == window.masked(request.prompt):
            return rejoin(window, work, request.joins)
    if ledger.turn:
        raise AgentError(
            "A turn is still open in this conversation. "
            "`%session attach` follows it, and `%session cancel` ends it.",
            "busy",
        )
    after, set_aside = (None, 0) if request.aside else _rewind(ledger, request.origin)
    started = _turn(window, request, after)
    notes = []
    if set_aside:
        text = f"Asked again from here: {count(set_aside, 'later exchange')} set aside."
        notes.append(e.Noted(started.work, text, "rewind"))
    return launch(window, started, request.notebook.problems, *notes)


@serve.register
async def preview(request: p.Preview, window: Window) -> Request:
    conversation, environment = window.conversation, window.environment
    ledger = conversation.ledger
    asked = p.Ask(request.prompt, e.Origin(window.me.process), request.notebook)
    work = Work.begin(window.masked(_turn(window, asked, ledger.head)), 0)
    tools = await gather_tools(window.host.registry, environment, lambda note: None)
    past = ledger.thread(ledger.head)
    fit = partial(compose, work, past, conversation.retell, tools.values(), environment)
    return window.masked(conversation.roster.select(ledger.choice, environment).request(fit))


def _earlier(ledger: Ledger, origin: e.Origin) -> Entry | None:
    """The latest work of this very cell, unless the cell has changed since."""
    entry = ledger.cells.get(origin.cell)
    return entry if entry and entry.origin.source == origin.source else None


def _rewind(ledger: Ledger, origin: e.Origin) -> tuple[int | None, int]:
    """Give the exchange that a turn builds on, and how many later ones it sets aside."""
    if earlier := _earlier(ledger, origin):
        for later, entry in enumerate(reversed(ledger.thread(ledger.head))):
            if entry is earlier:
                return entry.after, later
    return ledger.head, 0


def _turn(window: Window, request: p.Ask, after: int | None) -> e.Started:
    notebook, entries = request.notebook, window.conversation.ledger.entries
    new_kernel = after is not None and entries[after].kernel != request.origin.kernel
    parts = (
        _VARIABLES_GONE if new_kernel else "",
        notebook.changes if after is not None and after == notebook.since else notebook.whole,
        notebook.mentions,
    )
    return replace(
        started_by(window, "turn", request.prompt, request.origin, request.provider),
        briefing="\n\n".join(part for part in parts if part),
        images=notebook.images,
        after=after,
        aside=request.aside,
        tries=request.tries,
    )
