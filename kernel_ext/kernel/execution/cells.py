"""The kernel's side of `read_cells`, `edit_cells` and `run_cells`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import Requester
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.kernel.document import reading
from kernel_ext.kernel.document.changes import Plan, fingerprint
from kernel_ext.kernel.document.notebook import Contents, Notebook
from kernel_ext.kernel.document.outline import Outline, has_config, masked
from kernel_ext.kernel.document.reverting import CellEdit
from kernel_ext.kernel.execution.cell_runs import CellRun, Deliver
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.redaction import Mask
from kernel_ext.system import installation
from kernel_ext.values import cells as c
from kernel_ext.values.base import encode
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Reviewed
from kernel_ext.values.messages import Result
from kernel_ext.values.task import Step, Task
from kernel_ext.values.text import count
from kernel_ext.values.tools import EDIT_CELLS, READ_CELLS
from kernel_ext.values.undo import Effect

_DIFFERS = "a cell differs from what the card showed. Read it again."
_NO_EXTENSION = "The notebook was NOT changed, since its page lacks the kernel-ext page extension."


class CellCall:
    """One call of a cell tool, on the notebook as it is at this moment."""

    def __init__(
        self,
        shell: InteractiveShell,
        info: KernelInfo,
        notebook: Notebook,
        host: Requester,
        task: Task,
        step: Step,
    ) -> None:
        self._host = host
        self._shell, self._notebook, self._task, self._step = shell, notebook, task, step
        self._limits = info.settings.context
        self._mask = Mask.of_kernel(shell.user_ns)

    def review(self) -> Reviewed:
        """Write the card of an edit or a run."""
        reviewed = Reviewed(self._task.id, self._step.call.id)
        try:
            contents = self._contents()
            if self._step.call.name == EDIT_CELLS.name:
                plan = self._plan(contents)
                plan.check_seen(self._notebook.seen)
                title, detail, digest = plan.title, "\n".join(plan.diffs), plan.fingerprint
            else:
                cells = self._runnable(contents)
                title, digest = (
                    f"Run {count(len(cells), 'cell')} of {contents.name}",
                    _digest(cells),
                )
                detail = c.listing_of(
                    {contents.numbers[cell.id]: masked(cell.source, self._mask) for cell in cells}
                )
        except AgentError as error:
            return replace(reviewed, problem=f"Nothing was done. {error}")
        return replace(reviewed, title=title, detail=detail, fingerprint=digest)

    def perform(
        self,
        transcript: Transcript,
        deliver: Deliver,
        touch: Callable[[], None],
        watching: Callable[[Sequence[str]], AbstractContextManager[None]],
    ) -> None:
        contents = self._contents()
        if self._step.call.name == READ_CELLS.name:
            transcript.conclude(self._read(contents))
        elif self._step.call.name == EDIT_CELLS.name:
            transcript.conclude(self._edit(contents))
        else:
            with watching([cell.source for cell in self._runnable(contents)]):
                self._run(contents, transcript, deliver, touch)

    def _contents(self) -> Contents:
        return self._notebook.contents(self._task.started.origin.page)

    def _read(self, contents: Contents) -> Result:
        asked = c.parse(self._step.arguments, c.ReadArguments)
        outline, start = Outline(contents, self._shell, self._mask), max(asked.start, 1)
        if not asked.cells:
            return reading.listing(outline, start, self._limits.output_characters)
        ids = [contents.cell(id).id for id in dict.fromkeys(asked.cells)]
        cells = self._notebook.with_outputs(contents, ids)
        result, read = reading.in_full(outline, cells, start, self._limits, self._mask)
        self._notebook.seen.update((cell.id, cell.source) for cell in read)
        return result

    def _plan(self, contents: Contents) -> Plan:
        changes = c.parse(self._step.arguments, c.EditArguments).changes
        asking = contents.asking(self._task.started.origin.place)
        return Plan(contents, changes, asking, self._step.call.id, self._mask)

    def _edit(self, contents: Contents) -> Result:
        try:
            plan = self._plan(contents)
            if plan.fingerprint != self._step.fingerprint:
                raise AgentError(f"Since the card was made, {_DIFFERS}")
            if not self._notebook.pages.is_expected:
                return self._offer(plan)
            if not contents.page:
                raise AgentError("The page was closed just now. Call again.")
            wholes = self._notebook.pages.ask(
                contents.page, "edit", steps=plan.steps, expected=plan.expected
            )
        except AgentError as error:
            if error.kind == "no_page":
                raise AgentError(f"{error} Read the cells to learn whether they changed.") from None
            raise AgentError(f"Nothing was changed. {error}") from None
        self._notebook.seen.update((step["cell"], step["source"]) for step in plan.steps)
        said = ["These changes were made. Nothing has run.", *plan.done]
        return Result("\n".join(said), effect=self._keep(plan.edits(wholes or {})))

    def _keep(self, edits: Sequence[CellEdit]) -> Effect:
        """Have the host keep what was overwritten."""
        sources = [text[1] for edit in edits for text in (edit.before, edit.after) if text]
        data, ids = encode(edits), tuple(edit.cell for edit in edits)
        is_secret = self._mask.text(data.decode()) != data.decode() or any(
            masked(source, self._mask) != source for source in sources
        )
        try:
            self._host.request(p.KeepCells(self._task.id, self._step.call.id, ids, data, is_secret))
        except AgentError as error:
            return Effect(lasting=(f"the edits to {count(len(ids), 'cell')}: {error}",))
        return Effect()

    def _offer(self, plan: Plan) -> Result:
        """With no page to apply an edit, hand over its code as `%outcome code` does."""
        from kernel_ext_widgets.markdown.document import Document

        written = [step for step in plan.steps if step["action"] in ("replace", "insert")]
        page = Document()
        page.line("The notebook was not changed: that needs the page extension.")
        for step in written:
            page.code(step["source"], "python" if step["kind"] == "code" else "markdown")
        if Cell(self._shell).is_in_lab:
            page.line("To get it, run this where the Jupyter server is installed, and reload:")
            page.code(installation.command_for_copy(), "sh")
        code = [step["source"] for step in written if step["kind"] == "code"]
        offers = bool(code) and Cell(self._shell).has_widgets  # a background turn has no cell
        if offers:
            earlier = (
                self._shell.payload_manager.read_payload() if self._shell.payload_manager else []
            )
            offered = [each["text"] for each in earlier if each["source"] == "set_next_input"]
            self._shell.set_next_input("\n\n".join([*offered, *code]))
        shown = {"output_type": "display_data", "data": page.bundle(), "metadata": {}}
        also = ", and any new code is offered in a new cell" if offers else ""
        said = f"{_NO_EXTENSION} The changes are shown to the user{also}. Tell them so."
        return Result(said, outputs=(shown,))

    def _runnable(self, contents: Contents) -> list[c.NotebookCell]:
        ids = dict.fromkeys(c.parse(self._step.arguments, c.RunArguments).cells)
        cells = [contents.cell(id) for id in ids]
        for cell in cells:
            if cell.kind != "code":
                raise AgentError(f"Cell {cell.id} is {cell.kind}, and cannot be run.")
            if c.asks(cell.source) or "%session attach" in cell.source:
                raise AgentError(f"Cell {cell.id} asks the agent, so only the user can run it.")
            if has_config(cell.source):  # its card could not show that line
                raise AgentError(f"Cell {cell.id} has `%config`, so only the user can run it.")
            if cell.busy:
                raise AgentError(f"Cell {cell.id} is queued, and will run when you have answered.")
        return cells

    def _run(
        self,
        contents: Contents,
        transcript: Transcript,
        deliver: Deliver,
        touch: Callable[[], None],
    ) -> None:
        if _digest(cells := self._runnable(contents)) != self._step.fingerprint:
            raise AgentError(f"Nothing ran: {_DIFFERS}")
        if self._notebook.pages.is_expected and not contents.page:
            raise AgentError("Nothing ran: the page was closed just now. Call again.")
        run = CellRun(self._shell, self._limits, self._mask, deliver if contents.page else None)
        # If the page is closed meanwhile, the saved file says nothing of what it held.
        run.run(
            cells, lambda: now if (now := self._contents()).page else contents, transcript, touch
        )


def _digest(cells: Sequence[c.NotebookCell]) -> str:
    return fingerprint([(cell.id, cell.source) for cell in cells])
