"""`%%agent --replay`: running a recorded turn's approved code again, with no model."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kernel_ext.kernel import user_tools
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.interrupts import brief_interrupt
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.kernel.screens import Screen
from kernel_ext.link.reading import gather, read
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.ledger import Entry
from kernel_ext.values.messages import Image, Result
from kernel_ext.values.work import Note, Step, Work

# What differs between two runs of the same code: object addresses, and the names of cells' files.
_INCIDENTAL = re.compile(r"0x[0-9a-fA-F]{6,}|ipykernel_\d+|<ipython-input-\d+")


def choose(extension: Extension, recorded: Sequence[Entry]) -> Work:
    """Of the turns with this prompt, give this very cell's, or else the newest."""
    cell = Cell(extension.shell).id
    entry = next((each for each in recorded if cell and each.origin.cell == cell), recorded[0])
    if not cell and len(recorded) > 1:
        if entry.id in extension.replayed:
            raise AgentError(
                "Several cells have this prompt, and this runner does not say which one it runs, "
                "so an earlier one may have replayed the wrong code. Give each its own prompt.",
                "replay",
            )
        extension.replayed.add(entry.id)
    return read(extension.window, entry.id)


def replay(extension: Extension, work: Work) -> Outcome:
    if extension.surroundings.settings.consent.mode == "deny":
        raise AgentError("Consent mode is `deny`, so nothing is replayed.", "consent")
    in_kernel = {"run_python", *(tool.spec.name for tool in user_tools.declared())}
    ran = [step for step in work.steps if step.claim and step.result]
    notes, broken = ["Replayed from the journal, with no model request."], None
    changed = False
    for step in ran:
        if step.call.name in in_kernel and not broken:
            recorded, step.result = step.result, _run_again(extension, step)
            assert recorded
            changed |= _gist(step.result) != _gist(recorded)
            broken = step.result if step.result.is_error and not recorded.is_error else None
    if changed:
        notes.append("The code's output differs from the record, so the answer may be stale.")
    if skipped := {step.call.name for step in ran} - in_kernel - {"inspect", "read_file"}:
        notes.append(f"Not repeated: {', '.join(sorted(skipped))}.")
    work.items += [Note(text, "note", work.ended_at or 0) for text in notes]
    children = gather(work, extension.window)
    Cell.flush()
    Screen(Cell(extension.shell), blocking=True).finish(work, children)
    outcome = Outcome(work, children)
    if broken:
        message = "The recorded code now raises an error. Run the cell without `--replay`."
        outcome.status, outcome.error = "failed", Failure("replay", message)
    return outcome


def _run_again(extension: Extension, step: Step) -> Result:
    executor = extension.follower.executor
    transcript = executor.transcript()
    try:
        executor.perform(step, transcript)
    except KeyboardInterrupt:
        raise brief_interrupt() from None
    return replace(transcript.result(), call=step.call.id)


def _gist(result: Result) -> tuple[str, tuple[Image, ...]]:
    return _INCIDENTAL.sub("", result.text), result.images
