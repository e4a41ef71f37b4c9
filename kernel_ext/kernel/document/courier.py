"""Bringing each page the outputs and answers that it lacks.

The kernel says what there is, a page asks for what it lacks, and then says what it holds and has
saved. So a lost message costs nothing: the same happens again when the page connects.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial

import msgspec
from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import gather, read
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.kernel.document.evidence import Evidence
from kernel_ext.kernel.document.pages import Pages
from kernel_ext.kernel.document.recorder import Recorder, Recording
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.cells import Execution, asks, is_prompt
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Task

log = logging.getLogger(__name__)

_UNCONFIRMED_SECONDS = 1


class Courier:
    """Owns the recorder, and a thread that lives while there is something to do for a page."""

    def __init__(
        self,
        shell: InteractiveShell,
        pages: Pages,
        client: HostClient,
        evidence: Evidence,
        live_views: Callable[[], Sequence[str]],
    ) -> None:
        self._shell, self._pages, self._client = shell, pages, client
        self._evidence, self._live_views = evidence, live_views
        self._recorder = Recorder(getattr(shell, "kernel", None), self.wake)
        self._tap: ExitStack | None = None
        self._changed = threading.Condition()
        self._jobs: deque[Callable[[], None]] = deque()
        self._undos: dict[str, Sequence[Json]] = {}  # the reports, by their answers' tickets
        self._thread: threading.Thread | None = None
        self._context = copy_context()  # ipykernel 7.0 keeps the running request in there
        self._doubted_at = 0.0
        self._is_due = self._closed = self._has_fetched = False
        pages.listeners.append(self._take)
        client.listeners.append(self.wake)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        if thread := self._thread:
            thread.join(5)
        if self._tap:
            self._tap.close()

    def notice_cell(self, cell: Cell, *, has_begun: bool = False) -> None:
        """Record a cell that is about to run, and tell the pages which cell that is."""
        if not (self._pages.known and cell.id and cell.has_widgets):
            return
        self._start_recording()
        if has_begun and not asks(cell.source):  # what it has put out so far would be missing
            return
        # A page that was reloaded before it had saved a question puts that cell back.
        facts = {"asked_in": cell.tag} if asks(cell.source) else {}
        if recording := self._recorder.begin(
            Execution(cell.request_id, cell.id, cell.source), facts
        ):
            self._pages.send("began", **_described(recording, recording.head))
            self.wake()

    def keep_recording(self, cell: Cell | None) -> None:
        """This cell gets outputs long after its end. Each page that connects is to get them all."""
        self._recorder.lasting = cell.request_id if cell else ""
        if cell:
            self.notice_cell(cell)

    def deliver(self, execution: Execution, has_ended: bool) -> None:
        """Give a cell the outputs of code that ran under another request."""
        recording = self._recorder.add(execution, {}, has_ended=has_ended)
        self._pages.send("execution", **_described(recording, execution))
        self.wake()

    def deliver_undos(self, ticket: str, reports: Sequence[Json]) -> None:
        """Put these under the answer with this ticket, also in what a later page may be given."""
        self._recorder.add_undos(ticket, reports)
        self._undos[ticket] = reports
        self._pages.send("undone", ticket=ticket, outputs=reports)

    def wake(self, job: Callable[[], None] | None = None) -> None:
        with self._changed:
            if self._closed or not self._pages.known:
                return
            self._jobs += [job] if job else []
            self._is_due = True
            self._changed.notify()
            if self._thread is None:
                run = partial(self._context.copy().run, self._run)
                self._thread = threading.Thread(target=run, name="kernel-ext courier", daemon=True)
                self._thread.start()

    def _start_recording(self) -> None:
        with self._changed:
            if self._tap is None and not self._closed:
                self._tap = ExitStack()
                self._tap.enter_context(self._recorder.tapping())

    def _take(self, page: str, data: Json) -> None:
        if data.get("is_new"):
            self._start_recording()
            self.wake(partial(self._greet, page))
        match data["verb"]:
            case "want":
                self.wake(partial(self._supply, page, data["executions"], data["answers"]))
            case "holds":
                self._evidence.add(page, data["answers"], saved=data["saved"])
                self.wake(partial(self._settle, data["executions"], saved=data["saved"]))
            case _:
                self.wake()

    def _run(self) -> None:
        while self._wait_for_work():
            while self._jobs:
                _attempt(self._jobs.popleft())
            _attempt(self._state_what_is_owed)
            if self._client.is_connected:
                _attempt(self._evidence.report)
            _attempt(self._safeguard)

    def _wait_for_work(self) -> bool:
        with self._changed:
            times = [self._pages.roll_call_ends, self._doubt_begins()]
            due = min((each for each in times if each is not None), default=None)
            if self._closed or (due is None and not self._is_due):
                self._thread = None
                return False
            if due and not self._is_due:
                self._changed.wait(due - time.monotonic())
            self._is_due = False
            return True

    def _greet(self, page: str) -> None:
        self._pages.call_roll()  # this page may have taken the place of one that is gone
        if lasting := self._recorder.lasting:
            self._supply(page, [lasting], ())
        self._list_executions(page)
        for ticket, reports in list(self._undos.items()):  # it adds only those that it lacks
            self._pages.send("undone", to=page, ticket=ticket, outputs=reports)
        self._client.announce()  # an edit may have waited for a page
        if not self._has_fetched and (self._client.was_connected or self._evidence.notice()):
            self._has_fetched = True
            recorded = {each.head.cell for each in self._recorder.recordings()}
            for execution in self._client.request(p.ListExecutions()):
                if execution.cell not in recorded:
                    self._recorder.add(execution, {"earlier": True}).is_kept = True
            self._list_executions(page)

    def _list_executions(self, page: str) -> None:
        requests = [each.head.request for each in self._recorder.recordings()]
        self._pages.send("listing", to=page, executions=requests, views=self._live_views())

    def _supply(self, page: str, requests: Sequence[str], answers: Sequence[int]) -> None:
        from kernel_ext_widgets import saved

        for recording in self._recorder.recordings(requests):
            # Its state is read first, so that it never counts as ended with outputs missing.
            described = _described(recording, recording.head)
            outputs = self._recorder.whole(recording).outputs
            self._pages.send("execution", to=page, **described | {"outputs": outputs})
        for task in (read(self._client, answer) for answer in answers):
            children = gather(task, self._client)
            outputs = tuple(saved.outputs(task, children, with_error=True))
            outputs += self._hand_back(task, children)
            self._evidence.late.add(task.started.origin.ticket)
            self._pages.send("answer", to=page, task=task.id, outputs=outputs)

    def _hand_back(self, task: Task, children: Sequence[Task]) -> tuple[Json, ...]:
        """The kernel that asked may have gone. Bind a `--var`, or say where the values are."""
        from kernel_ext_widgets import saved

        origin = task.started.origin
        if origin.variable:
            self._shell.user_ns.setdefault(origin.variable, Outcome(task, children))
        is_lost = not origin.source and origin.kernel.pid != os.getpid()
        return (saved.where_values_are(task),) if is_lost else ()

    def _settle(self, requests: Sequence[str], *, saved: bool) -> None:
        recordings = self._recorder.recordings(requests)
        kept = tuple(each.head.request for each in recordings if each.is_kept)
        for recording in recordings:
            recording.is_held, recording.is_kept = True, False
        if saved:
            self._recorder.drop(requests)
        if kept:
            self._client.request(p.Confirm((), executions=kept))

    def _state_what_is_owed(self) -> None:
        with self._client.lock:  # a task that is followed here is about to be drawn
            owed = [each for each in self._client.owed if each.task not in self._client.tasks]
        listed = [msgspec.structs.asdict(each) for each in owed]
        self._pages.state("owed", lead=self._pages.lead, owed=listed)

    def _unconfirmed(self) -> list[Recording]:
        """The recordings that would die with this kernel, if there is a host to keep them."""
        return [
            each
            for each in (self._recorder.recordings() if self._client.is_connected else ())
            if each.ended_at and each.outputs and not (each.is_held or each.is_kept)
            if not is_prompt(each.head.source)  # its answer is in the journal
        ]

    def _doubt_begins(self) -> float | None:
        """When to ask whether the pages are still there, since they have not confirmed a cell."""
        ends = (each.ended_at or 0 for each in self._unconfirmed())
        first = min((end for end in ends if end > self._doubted_at), default=None)
        return first and first + _UNCONFIRMED_SECONDS

    def _safeguard(self) -> None:
        """A page that is only slow answers a roll call, and then the host gets no outputs."""
        if (due := self._doubt_begins()) and due <= time.monotonic():
            self._doubted_at = time.monotonic()
            self._pages.call_roll()
        for recording in () if self._pages.present else self._unconfirmed():
            _attempt(partial(self._keep, recording))

    def _keep(self, recording: Recording) -> None:
        recording.is_kept = True
        execution, mask = self._recorder.whole(recording), Mask.of_kernel(self._shell.user_ns)
        if "%config" not in execution.source:  # it may show the keys of an MCP server
            source = mask.source(execution.source)
            self._client.request(p.KeepExecution(replace(execution, source=source)))


def _described(recording: Recording, execution: Execution) -> Json:
    state = {"ended": recording.ended_at is not None, "clears_next": recording.clears_next}
    return msgspec.structs.asdict(execution) | recording.facts | state


def _attempt(job: Callable[[], None]) -> None:
    """The answer stays owed if a job fails, and running its cell then reports the cause."""
    try:
        job()
    except AgentError as error:
        log.info("kernel-ext could not serve a page: %s", error)
    except Exception:
        log.exception("kernel-ext could not serve a page")
