"""The Python functions that `kernel_ext` exports."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import gather, task_id
from kernel_ext.kernel.asking import start
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import current
from kernel_ext.kernel.following.follower import FollowOptions
from kernel_ext.kernel.outcome import Outcome, Undone, read_outcome
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Answer, Card
from kernel_ext.values.errors import AgentError


def ask(
    prompt: str,
    *,
    returns: Any = None,
    context: bool = False,
    provider: str | None = None,
    check: bool = True,
) -> Outcome:
    """Run one turn, and give its outcome.

    It starts from an empty context, so it can sit in a loop. With `context=True` it joins the
    conversation, as `%%agent` does. With `returns=T`, `.value` is a checked `T`. A turn that does
    not complete raises `AgentError`, unless `check=False`. For many rows, use `ask_many`.
    """
    extension, turn = current(), start.NewTurn(prompt, provider, aside=not context)
    if returns is None:
        result = start.ask(extension, turn, FollowOptions(quiet=True))
    else:
        from kernel_ext.kernel.asking.typed import ask_for

        result = ask_for(extension, turn, returns)
    if check:
        start.raise_unless_completed(result)
    return result


def ask_many(
    prompt: str,
    items: Iterable[object],
    *,
    returns: Any = None,
    provider: str | None = None,
    parallel: int | None = None,
    bg: bool = False,
    fresh: bool = False,
    check: bool = True,
) -> Outcome:
    """Ask the same about each item of a list, a column or a table, with no tools.

    `.value` is the list of answers in input order, `.rows` says what came of each row, and
    `.to_frame()` is that as a table with the input's index. With `returns=T` each value is a
    checked `T`. Every answer is kept, so a second call asks only about what is new or has failed,
    unless `fresh`. `parallel` is the most requests in flight. A row with no answer raises
    `AgentError`, unless `check=False`. With `bg=True` it returns at once.
    """
    from kernel_ext.kernel.asking import many

    new = many.NewMap(prompt, items, returns, provider, parallel, fresh)
    result = many.ask_many(current(), new, FollowOptions(background=bg))
    if check and not bg:
        start.raise_unless_completed(result)
    return result


def delegate(
    task: str,
    *,
    map: Iterable[object] | None = None,
    share: Mapping[str, object] | Iterable[str] = (),
    parallel: int | None = None,
    timeout: float | None = None,
    kernel: str | None = None,
    provider: str | None = None,
    bg: bool = False,
    reuse: bool = False,
    check: Callable[..., object] | None = None,
) -> Outcome:
    """Hand a task to child agents, as `%%delegate` does, and give the run's outcome.

    `map` makes one child for each element. `share` is values by name, or the names of the
    notebook's variables. Each call is a new run. Failed children raise nothing: look at
    `.children`. With `bg=True` it returns at once, and `outcome(run.id)` gives its latest state.
    `reuse` tries the code that completed one item on the others, and `check` tests each `result`.
    """
    extension = current()
    shared = share if isinstance(share, Mapping) else start.variables(extension, _names(share))
    run = start.NewRun(
        task, map, map is not None, shared, parallel, timeout, kernel, provider, "", reuse, check
    )
    return start.delegate(extension, run, FollowOptions(background=bg))


def outcome(id: int | str | None = None) -> Outcome | None:
    """The outcome of this id, or else of the last turn or run to end. None if none has."""
    client = current().client
    task = client.request(p.Read(None if id is None else task_id(id)))
    return Outcome(task, gather(task, client)) if task else None


def peek(conversation: str | None = None) -> Outcome | None:
    """The outcome of the latest prompt, until it is acked. Looking discards nothing."""
    client = current().client
    held = client.request(p.Peek(conversation))
    return read_outcome(client, held) if held else None


def ack(id: int | str, conversation: str | None = None) -> bool:
    """Empty the slot that `peek` shows, if it holds this id. Say whether it did."""
    return str(id).isdecimal() and current().client.request(p.Ack(task_id(id), conversation))


def undo(id: int | str | None = None, *, force: bool = False) -> Undone:
    """Take back a turn's changes to variables, its cell edits and its file tools' writes.

    With no id, that is the newest turn that changed something and is not undone yet. Whatever you
    have changed since is left as it is, unless `force`. The result says how far the undo went.
    """
    from kernel_ext.kernel.taking_back import take_back

    return take_back(current(), None if id is None else task_id(id), bool(force))


def press_undo(id: int, ticket: str, force: bool) -> None:
    """The page extension calls this for a click on Undo."""
    from kernel_ext.kernel.taking_back import press

    press(current(), id, ticket, force)


def cards() -> list[Card]:
    """The cards that wait for an answer."""
    return current().client.request(p.ListCards())


def answer(
    card: Card | str, decision: str = "allow", *, text: str = "", arguments: Json | None = None
) -> None:
    """Answer a card with "allow", "turn", "always", "deny" or "answer".

    `text` is the reason or the reply. `arguments` replaces the call's own, as an edit on the card
    does, or fills in a question as a form.
    """
    try:
        fields = {"decision": decision, "text": text, "arguments": arguments}
        given = msgspec.json.decode(msgspec.json.encode(fields), type=Answer)
    except (msgspec.ValidationError, TypeError) as error:
        raise AgentError(f"That is no answer: {error}. See `kernel_ext.answer?`.") from None
    extension = current()
    card_id = card.id if isinstance(card, Card) else str(card)
    extension.follower.answer(card_id, given, Cell(extension.shell))


def _names(share: object) -> list[str]:
    if isinstance(share, str):
        return share.replace(",", " ").split()
    is_table = hasattr(share, "columns")  # iterating over a table gives its columns' names
    names: list[Any] = list(share) if isinstance(share, Iterable) and not is_table else [share]
    if not all(isinstance(name, str) for name in names):
        raise AgentError('`share` takes values by name, as in `share={"df": df}`.')
    return names
