"""Taking a turn back: its files, its cell edits and its variables, and saying how far that went."""

import secrets
from collections.abc import Sequence

import msgspec

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import read
from kernel_ext.kernel import interrupts
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.document.reverting import CellEdit, Reversal
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.outcome import Undone
from kernel_ext.values import events as e
from kernel_ext.values.errors import AgentError
from kernel_ext.values.state import Entry
from kernel_ext.values.task import Task
from kernel_ext.values.text import count
from kernel_ext.values.undo import NOT_STORED, Report, subject
from kernel_ext_widgets import undoing

_NOTHING = "There is nothing to undo: no turn of this conversation has a change left to take back."
_RESTARTED = "the variables are gone, since the kernel that had them was restarted"
_RELOADED = "the old values are gone, since kernel-ext was loaded anew"


def take_back(extension: Extension, id: int | None, force: bool) -> Undone:
    client = extension.client
    with interrupts.held():
        entries = client.request(p.ListTasks())
        task = read(client, _choose(entries, id).id)
        if task.is_undone:
            _tell_pages(extension, task)
            return Undone(task, was_repeated=True)
        _check_order(extension, entries, task)
        report = client.request(p.RestoreFiles(task.id, force)) if task.writes else Report()
        report += _cells(extension, task, force)
        report = _variables(extension, task, force) + report + Report(lost=task.lasting)
        task.undos.append(e.Undone(task.id, report, secrets.token_hex(8)))
        try:
            client.request(p.RecordUndo(task.undos[-1]))
        except AgentError as error:
            said = undoing.bundle(task, len(task.undos) - 1)["text/plain"]
            raise AgentError(
                f"{said}\n\nThe model has not been told. {error}", error.kind
            ) from None
        _tell_pages(extension, task)
        return Undone(task)


def press(extension: Extension, id: int, ticket: str, force: bool) -> None:
    """The button may stand in a copy of the notebook, where its id would mean another turn."""
    entries = extension.client.request(p.ListTasks())
    if all((entry.id, entry.origin.ticket) != (id, ticket) for entry in entries):
        raise AgentError("This answer is not of this notebook's conversation. Nothing was undone.")
    take_back(extension, id, force)


def _choose(entries: Sequence[Entry], id: int | None) -> Entry:
    for entry in entries:
        if not entry.status and (entry.kind not in ("run", "map") or entry.id == id):
            raise AgentError(
                f"{entry.kind.title()} {entry.id} is still open. Let it end, or stop it with "
                "`%session cancel`, and then undo.",
                "busy",
            )
    if id is None:
        if not (
            waiting := [entry for entry in entries if entry.has_effect and not entry.is_undone]
        ):
            raise AgentError(_NOTHING, "not_found")
        return waiting[-1]
    if not (chosen := next((entry for entry in entries if entry.id == id), None)):
        message = f"This conversation has no turn or run {id}. `%outcome list` shows them."
        raise AgentError(message, "not_found")
    if not chosen.has_effect:
        message = f"No change of {chosen.kind} {id} is on record, so there is nothing to undo."
        raise AgentError(message, "not_found")
    return chosen


def _check_order(extension: Extension, entries: Sequence[Entry], task: Task) -> None:
    own = task.subjects - task.settled
    for entry in reversed(entries):
        if entry.id > task.id and entry.has_effect and not entry.undo_note:
            later = read(extension.client, entry.id)
            shared = own & later.subjects
            if later.kernel != task.kernel:  # variables of one name are not the same ones
                shared = {each for each in shared if not each.startswith(subject("variable", ""))}
            if shared:
                raise AgentError(
                    f"{entry.kind.title()} {entry.id} has changed {min(shared)} since. "
                    f"Undo that first, with `%outcome undo {entry.id}`."
                )


def _variables(extension: Extension, task: Task, force: bool) -> Report:
    report = extension.executor.history.restore(task.id, task.settled, force)
    known = {*task.settled, *report.settled}
    gone: dict[str, dict[str, None]] = {}
    here = extension.info.identity.process
    has_ledger = extension.executor.history.has(task.id)
    for step in task.steps:
        if step.result and step.claim and not (has_ledger and step.claim.kernel == here):
            why = _RELOADED if step.claim.kernel == here else _RESTARTED
            names = (n for n in step.result.effect.names if subject("variable", n) not in known)
            gone.setdefault(why, {}).update(dict.fromkeys(names))
    for why, lost in gone.items():
        settled = tuple(subject("variable", name) for name in lost)
        report += Report(
            lost=(f"{undoing.listed(list(lost))}: {why}",) * bool(lost), settled=settled
        )
    return report


def _cells(extension: Extension, task: Task, force: bool) -> Report:
    ids = {id for kept in task.cell_edits for id in kept.cells}
    if not (ids := {id for id in ids if subject("cell", id) not in task.settled}):
        return Report()
    what, calls = f"the edits to {count(len(ids), 'cell')}", []
    for kept in task.cell_edits:
        if (data := extension.client.request(p.FetchKept(kept.old))) is None:
            settled = tuple(subject("cell", id) for id in ids)
            return Report(lost=(f"{what}: {NOT_STORED}",), settled=settled)
        edits = msgspec.json.decode(data, type=list[CellEdit])
        calls.append([edit for edit in edits if edit.cell in ids])
    try:
        contents = extension.notebook.contents(Cell(extension.shell).page)
        if not contents.page:
            raise AgentError("No page with the page extension has the notebook open.")
        reversal = Reversal(contents, calls, force)
        extension.pages.ask(contents.page, "edit", steps=reversal.steps, expected=reversal.expected)
    except AgentError as error:
        is_typing = "is typing" in str(error)  # the page words that for a model
        return Report(left=(f"{what}: {'You are typing in one.' if is_typing else error}",))
    return reversal.report


def _tell_pages(extension: Extension, task: Task) -> None:
    """Have the reports put under the answer, which still tells of the changes."""
    if extension.pages.known:
        extension.courier.deliver_undos(task.started.origin.ticket, undoing.outputs(task))
