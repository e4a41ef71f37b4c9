"""Running the notebook's own cells from inside the cell that asks, for `run_cells`."""

import secrets
from collections.abc import Callable, Sequence

from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.document.notebook import Contents
from kernel_ext.kernel.document.reading import outputs_for_model
from kernel_ext.kernel.execution.tools import run_code
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.redaction import Mask
from kernel_ext.settings.context import Context
from kernel_ext.values.base import Json
from kernel_ext.values.cells import Execution, NotebookCell
from kernel_ext.values.messages import Image, Result, last_error

# Takes an execution, and whether it has ended.
Deliver = Callable[[Execution, bool], None]

_MOST_IMAGES = 3


class CellRun:
    """Owns the report on one call. `deliver` is None if there is no page to take the outputs."""

    def __init__(
        self, shell: InteractiveShell, limits: Context, mask: Mask, deliver: Deliver | None
    ) -> None:
        self._shell, self._limits, self._mask, self._deliver = shell, limits, mask, deliver
        self._counter = _Counter(shell)
        self._lines = [] if deliver else ["With no page, the outputs are not in their cells."]
        self._outputs: list[Json] = []  # for the user, under the prompt
        self._images: list[Image] = []
        self._failed = False

    def run(
        self,
        cells: Sequence[NotebookCell],
        look: Callable[[], Contents],
        live: Transcript,
        touch: Callable[[], None],
    ) -> None:
        """Run the cells up to one that fails, or that the user has changed or run meanwhile."""
        waiting, room = list(cells), self._limits.output_characters // len(cells)
        try:
            while waiting and not self._failed and self._is_untouched(waiting[0], look()):
                self._run_cell(waiting.pop(0), room, _CellTranscript(live, self._mask), touch)
        finally:
            self._counter.close()
            if waiting:
                self._lines.append(f"Not run: {', '.join(cell.id for cell in waiting)}")
            text, images = "\n".join(filter(None, self._lines)), self._images[-_MOST_IMAGES:]
            live.conclude(Result(text, self._failed, tuple(images), tuple(self._outputs)))

    def _is_untouched(self, cell: NotebookCell, contents: Contents) -> bool:
        now = contents.cell(cell.id) if cell.id in contents.numbers else None
        if now and now.source == cell.source and not now.busy:
            return True
        said = f"The user has changed or queued cell {cell.id} meanwhile, so the run ends here."
        self._lines.append(said)
        self._outputs.append({"output_type": "stream", "name": "stderr", "text": said})
        return False

    def _run_cell(
        self, cell: NotebookCell, room: int, transcript: Transcript, touch: Callable[[], None]
    ) -> None:
        number = self._counter.next(cell.source)
        execution = Execution(secrets.token_hex(8), cell.id, cell.source, number)
        if self._deliver:
            self._deliver(execution, False)
        try:
            run_code(self._shell, cell.source, transcript, touch)
        finally:
            result = transcript.result()
            outputs = tuple(_counted(output, number) for output in result.outputs)
            error, self._failed = last_error(result), result.is_error
            if self._deliver:
                self._deliver(replace(execution, outputs=outputs), True)
            self._outputs += filter(None, [error]) if self._deliver else outputs
            told = outputs_for_model(cell.source, outputs, room, self._limits, self._mask)
            how = f"failed with {error['ename']}" if error else "ran"
            self._lines += [f"=== The cell with id {cell.id} {how} as In [{number}].", told.text]
            self._images += told.images


class _CellTranscript(Transcript):
    """One cell's outputs, which also show in the live view while the cell runs."""

    def __init__(self, live: Transcript, mask: Mask) -> None:
        super().__init__(0, mask)
        self._live = live

    def add(self, msg_type: str, content: Json) -> None:
        if not (content.get("transient") or {}).get("is_assignment"):  # only a step shows those
            super().add(msg_type, content)
            self._live.add(msg_type, content)


class _Counter:
    """Gives cells their execution counts and their entries in `In`, from inside another cell."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell, self._has_counted = shell, False

    def next(self, source: str) -> int:
        shell, history = self._shell, self._shell.history_manager
        assert history
        # Older IPythons move the count on only when the running cell ends.
        number = shell.execution_count + (len(history.input_hist_raw) > shell.execution_count)
        history.store_inputs(number, shell.transform_cell(source), source)
        shell.execution_count += 1
        self._has_counted = True
        return number

    def close(self) -> None:
        """The kernel gives the asking cell the latest count when it ends, so it needs a new one."""
        if self._has_counted and not (asking := Cell(self._shell)).is_silent:
            self.next(asking.source)


def _counted(output: Json, number: int) -> Json:
    return output | {"execution_count": number} if "execution_count" in output else output
