"""Running the calls that the host offers to this kernel, each at most once."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel import interrupts, user_tools
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.client.info import KernelInfo
from kernel_ext.kernel.document.notebook import Notebook
from kernel_ext.kernel.execution.tools import KernelCall, is_cell_tool, run_tool
from kernel_ext.redaction import Mask
from kernel_ext.system import processes
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.cells import Execution, cells_in
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Result
from kernel_ext.values.task import Step, Task
from kernel_ext.values.undo import Effect, Forecast

if TYPE_CHECKING:
    from kernel_ext.kernel.execution.cells import CellCall
    from kernel_ext.kernel.undo.history import History
    from kernel_ext.outputs.transcript import Transcript

# Both outlive `%reload_ext`. If a call is claimed with this ticket but is not in `_BEGUN`, the
# host's answer to the claim was lost on the way, and the call has not run.
_TICKET = secrets.token_hex(8)
_BEGUN: dict[str, Result | None] = {}  # None while it runs; gone once the host has the result

# Jupyter interrupts a kernel before it restarts it. The order to shut down follows within this.
_RESTART_SECONDS = 0.4
_ON_A_THREAD = Effect(lasting=("whatever its code did, on a thread beside your own code",))
_NO_JUDGE = Failure("invalid_value", "The call that wanted a value from this turn has gone.")


def is_restarting(shell: InteractiveShell) -> bool:
    """Whether Jupyter sent the last interrupt as the first step of a restart or a shutdown."""
    deadline = time.monotonic() + (_RESTART_SECONDS if hasattr(shell, "kernel") else 0)
    while not shell.exit_now and time.monotonic() < deadline:
        time.sleep(0.005)
    return bool(shell.exit_now)


class Executor:
    """Owns the transcripts of running calls, the judges of typed answers, and the undo history."""

    def __init__(
        self,
        shell: InteractiveShell,
        client: HostClient,
        info: KernelInfo,
        notebook: Notebook,
        deliver: Callable[[Execution, bool], None],
    ) -> None:
        self._notebook, self._deliver = notebook, deliver
        self._shell = shell
        self._client = client
        self._info = info
        self.judges: dict[str, Callable[[Task], p.Judge]] = {}  # by the ticket of their turn
        self._running: dict[int, Transcript] = {}
        self._askers: dict[str, int] = {}  # by ticket, the one thread that serves a task
        self._outer_tasks: dict[str, int] = {}  # by ticket, the task whose step waits for it
        self._stepping = threading.RLock()  # a step patches the shell, so only one may run
        self._interruptible: int | None = None
        self._history: History | None = None
        client.listeners += self._interrupt_if_cancelled, self._cancel_with_outer_task

    @property
    def history(self) -> History:
        """Made on first need, to keep `%load_ext` quick."""
        if self._history is None:
            from kernel_ext.kernel.undo.history import History

            self._history = History(self._shell, lambda: self._info.settings)
        return self._history

    def hand_back(self) -> None:
        """The user's own code may run from here on."""
        if self._history and not self._running:
            self._history.seal()

    @property
    def is_called_by_step(self) -> bool:
        """Whether the caller is the code of a step that is running."""
        if not self._running:
            return False
        from kernel_ext.kernel.steps.authors import is_agents_code

        return is_agents_code()

    @contextmanager
    def serving(self, ticket: str) -> Iterator[None]:
        """A thread or a step that waits for a task serves that task alone, and nobody else does."""
        outer = next(iter(self._running.copy()), None) if self.is_called_by_step else None
        if self._is_cancelled(outer) if outer else self._outlives_its_step:
            raise AgentError("The turn whose code asks this was stopped.", "cancelled")
        if outer:
            self._outer_tasks[ticket] = outer
        if outer or not interrupts.on_main_thread():
            self._askers[ticket] = threading.get_ident()
        try:
            yield
        finally:
            self._askers.pop(ticket, None)
            self._outer_tasks.pop(ticket, None)

    @property
    def _outlives_its_step(self) -> bool:
        """A pool goes on with its queue after the step that filled it has been stopped."""
        if interrupts.on_main_thread():
            return False
        from kernel_ext.kernel.steps.authors import outlives_stopped_step

        return outlives_stopped_step()

    def _cancel_with_outer_task(self) -> None:
        """An interrupt reaches only the main thread, and none that a step has started."""
        for ticket, outer in self._outer_tasks.copy().items():
            if (task := self._client.tasks.get(outer)) and task.state == "cancelled":
                self._client.notify(p.Withdraw(ticket))

    def _served_tasks(self) -> list[Task]:
        """The open tasks that the calling thread is to serve."""
        askers, me = self._askers.copy(), threading.get_ident()
        wanted = me if me in askers.values() else None
        return [
            task
            for task in self._client.open_tasks()
            if task.kernel == self._info.identity.process
            and askers.get(task.started.origin.ticket) == wanted
        ]

    def close(self) -> None:
        if self._history:
            self._history.close()

    def forecast(self, card: Card, text: str) -> Forecast | None:
        """Say what a card's call would do, if it runs in this kernel. Any thread may ask."""
        from kernel_ext.kernel.undo.survey import forecast

        task = self._client.tasks.get(card.root)
        if task and task.started.origin.ticket in self._askers:
            return None
        tool = user_tools.function_of(card.tool) if card.kind == "tool" else None
        code = {"code": [text], "run": cells_in(text)}.get(card.kind, [])
        return forecast(self._shell, code, tool, self._info.settings.undo) if code or tool else None

    @property
    def is_needed(self) -> bool:
        return not self._running and bool(self._offer() or self._unreviewed() or self._unjudged())

    def _unjudged(self) -> Task | None:
        """A turn whose answer waits for this kernel to check its type."""
        with self._client.lock:
            return next((task for task in self._served_tasks() if task.awaits_judgement), None)

    def _unreviewed(self) -> tuple[Task, Step] | None:
        """A call whose card waits for this kernel to look at the notebook."""
        with self._client.lock:
            return next((pair for pair in self._open_steps() if pair[1].wants_review), None)

    def _open_steps(self) -> Iterator[tuple[Task, Step]]:
        for task in self._served_tasks():
            if step := task.open_step:
                yield task, step

    def _offer(self) -> tuple[Task, Step] | None:
        """A call that waits for this kernel to run it, or to hand in its result."""
        with self._client.lock:
            for task, step in self._open_steps():
                ours = step.offered and (step.claim is None or step.claim.ticket == _TICKET)
                must_wait = self._needs_page(step) and not self._notebook.pages.best(
                    task.started.origin.page
                )
                if ours and _BEGUN.get(step.call.id, True) and not must_wait:
                    return task, step
        return None

    def _needs_page(self, step: Step) -> bool:
        """An edit or a run of cells is not claimed until a page is open, if there can be one."""
        return bool(step.review) and not step.claim and self._notebook.pages.is_expected

    def outputs(self, task: int) -> tuple[Json, ...] | None:
        """What the running call of this task has put out so far. None if none is running."""
        transcript = self._running.get(task)
        return transcript.outputs if transcript else None

    def run_offers(
        self, cancels: Callable[[int], bool], serve_arrivals: Callable[[], None]
    ) -> None:
        """Run all that is on offer. `cancels` says whether an interrupt ends a given turn.

        `serve_arrivals` precedes each claim and result, so that a stop or revoke is heard first.
        """
        if self._offer() and self._stepping.acquire(blocking=False):
            try:
                self._run_steps(cancels, serve_arrivals)
            finally:
                self._stepping.release()
                if self._askers:
                    self._client.announce()
        if unreviewed := self._unreviewed():
            with self._abandoning(unreviewed[0]):
                self._client.request(p.Review(self._cell_call(*unreviewed).review()))
        while unjudged := self._unjudged():
            with self._abandoning(unjudged):
                self._judge(unjudged)

    def _run_steps(
        self, cancels: Callable[[int], bool], serve_arrivals: Callable[[], None]
    ) -> None:
        while offer := self._offer():
            interrupts.check()
            serve_arrivals()
            task, step = offer
            with self._abandoning(task):
                if step.call.id in _BEGUN:
                    self._hand_in(task.id, step.call.id)
                elif self._claim(task, step):
                    with self._transcribing(task.id) as transcript:
                        self._run(task, step, transcript, cancels)
                        serve_arrivals()
                        self._hand_in(task.id, step.call.id)

    @contextmanager
    def _abandoning(self, task: Task) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            self._client.abandon(task.id, error.failure)

    @contextmanager
    def _transcribing(self, task: int) -> Iterator[Transcript]:
        self._running[task] = self.transcript()
        try:
            yield self._running[task]
        finally:
            del self._running[task]
            self._client.touch()

    def _cell_call(self, task: Task, step: Step) -> CellCall:
        from kernel_ext.kernel.execution.cells import CellCall

        return CellCall(self._shell, self._info, self._notebook, self._client, task, step)

    def perform(
        self, task: Task, step: Step, transcript: Transcript, statements: int | None = None
    ) -> None:
        """Run a call, or so many statements of its code. Only an interrupt is raised."""
        tool, touch = step.call.name, self._client.touch

        def watching(code: Sequence[str], function: object = None) -> AbstractContextManager[None]:
            if not code and not function:
                return nullcontext()
            if not interrupts.on_main_thread():  # the user's own changes would pass for the step's
                transcript.note_effect(_ON_A_THREAD)
                return nullcontext()
            return self.history.watching(task.id, code, function, transcript.note_effect)

        try:
            if is_cell_tool(tool):
                self._cell_call(task, step).perform(transcript, self._deliver, touch, watching)
                return
            with watching([step.code] if step.code else [], user_tools.function_of(tool)):
                run_tool(
                    KernelCall(self._shell, tool, step.arguments, transcript, touch, statements)
                )
        except AgentError as error:
            transcript.add("error", {"ename": "Error", "evalue": str(error), "traceback": []})

    def transcript(self) -> Transcript:
        from kernel_ext.outputs.transcript import Transcript  # a plain turn needs none

        limits = self._info.settings.context
        mask = Mask.of_kernel(self._shell.user_ns)
        return Transcript(limits.output_characters, mask, limits.image_pixels)

    def _judge(self, task: Task) -> None:
        judge = self.judges.get(task.started.origin.ticket)
        verdict = judge(task) if judge else p.Judge(task.id, len(task.replies), error=_NO_JUDGE)
        self._client.request(verdict)

    def _claim(self, task: Task, step: Step) -> bool:
        if self._needs_page(step) and not self._notebook.pages.choose(task.started.origin.page):
            return False
        self._tell_changes()
        return self._client.request(p.Claim(task.id, step.call.id, _TICKET))

    def _tell_changes(self) -> None:
        """Code may have changed the folder or the consent mode, or have defined a tool."""
        with suppress(AgentError):
            self._client.refresh()

    def _run(
        self, task: Task, step: Step, transcript: Transcript, cancels: Callable[[int], bool]
    ) -> None:
        call, interrupt = step.call.id, None
        try:
            _BEGUN[call] = None
            try:
                self._allow_interrupt(task.id)
                self.perform(task, step, transcript)
            finally:
                self._allow_interrupt(None)
            interrupts.check()
        except KeyboardInterrupt as error:
            interrupt = None if self._is_cancelled(task.id) else error
        finally:
            _BEGUN[call] = replace(transcript.result(), call=call)
        if interrupt is None:
            return
        # On a restart, hand nothing in: the host sees the process die, and tells the model so.
        if not is_restarting(self._shell):
            self._hand_in(task.id, call, cancel=cancels(task.id))
        raise interrupt

    def _hand_in(self, task: int, call: str, *, cancel: bool = False) -> None:
        if not (result := _BEGUN.get(call)):  # another waiting thread has handed the result in
            return
        self._tell_changes()
        self._client.request(p.HandIn(task, result, cancel))
        _BEGUN.pop(call, None)
        if not cancel and task in self._client.tasks and self._is_cancelled(task):
            self._client.request(p.Follow(task))  # our copy of the task ended without this result

    def _allow_interrupt(self, task: int | None) -> None:
        with self._client.lock:
            self._interruptible = task if interrupts.on_main_thread() else None
            self._interrupt_if_cancelled()

    def _interrupt_if_cancelled(self) -> None:
        """Stop the code of a turn that was cancelled from elsewhere, such as a terminal."""
        if self._interruptible and self._is_cancelled(self._interruptible):
            self._interruptible = None
            processes.interrupt_main_thread()

    def _is_cancelled(self, task: int) -> bool:
        found = self._client.tasks.get(task)
        return found is None or found.state == "cancelled"
