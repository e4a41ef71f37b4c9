"""Running the calls that the host offers to this kernel, each at most once."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from IPython.core.interactiveshell import InteractiveShell
from msgspec.structs import replace

from kernel_ext.kernel import interrupts, user_tools
from kernel_ext.kernel.capture import run_code, run_function
from kernel_ext.kernel.notebook import inspect_name
from kernel_ext.kernel.surroundings import Surroundings
from kernel_ext.kernel.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.link import system
from kernel_ext.outputs.transcript import Transcript
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.messages import Result
from kernel_ext.values.work import Step, Work

# Both outlive `%reload_ext`. A claim with this ticket, of a call that is not in `_BEGUN`, is one
# whose grant was lost on the way: it has not run.
_TICKET = secrets.token_hex(8)
_BEGUN: dict[str, Result | None] = {}  # None while it runs; gone once the host has the result

# Jupyter interrupts a kernel before it restarts it. The order to shut down follows within this.
_RESTART_SECONDS = 0.4
_NO_JUDGE = Failure("invalid_value", "The call that wanted a value from this turn has gone.")


def is_restarting(shell: InteractiveShell) -> bool:
    """After an interrupt: whether it was only the herald of a restart or a shutdown."""
    deadline = time.monotonic() + (_RESTART_SECONDS if hasattr(shell, "kernel") else 0)
    while not shell.exit_now and time.monotonic() < deadline:
        time.sleep(0.005)
    return bool(shell.exit_now)


class Executor:
    def __init__(self, shell: InteractiveShell, window: Window, surroundings: Surroundings) -> None:
        self._shell = shell
        self._window = window
        self._surroundings = surroundings
        self.judges: dict[str, Callable[[Work], p.Judge]] = {}  # by the ticket of their turn
        self._running: dict[int, Transcript] = {}
        self._interruptible: int | None = None
        window.listeners.append(self._interrupt_if_cancelled)

    @property
    def is_needed(self) -> bool:
        return bool(self._offer() or self._unjudged())

    def _unjudged(self) -> Work | None:
        """A turn whose answer waits for this kernel to check its type."""
        with self._window.lock:
            for work in self._window.open_works():
                if work.awaits_judgement and work.kernel == self._surroundings.identity.process:
                    return work
        return None

    def _offer(self) -> tuple[Work, Step] | None:
        """A call that waits for this kernel to run it, or to hand in its result."""
        with self._window.lock:
            for work in self._window.open_works():
                step = work.open_step
                if step and step.offered and work.kernel == self._surroundings.identity.process:
                    ours = step.claim is None or step.claim.ticket == _TICKET
                    if ours and _BEGUN.get(step.call.id, True):
                        return work, step
        return None

    def outputs(self, work: int) -> tuple[Json, ...] | None:
        """What the running call of this work has put out so far. None if none is running."""
        transcript = self._running.get(work)
        return transcript.outputs if transcript else None

    def run_offers(self, cancels: Callable[[int], bool], listen: Callable[[], None]) -> None:
        """Run all that is on offer. `cancels` says whether an interrupt ends a given turn.

        `listen` comes before each claim and each result, so that a stop or a revoke is heard first.
        """
        while offer := self._offer():
            interrupts.check()
            listen()
            work, step = offer
            with self._abandoning(work):
                if step.call.id in _BEGUN:
                    self._hand_in(work.id, step.call.id)
                elif self._claim(work.id, step.call.id):
                    with self._transcribing(work.id) as transcript:
                        self._run(work.id, step, transcript, cancels)
                        listen()
                        self._hand_in(work.id, step.call.id)
        while unjudged := self._unjudged():
            with self._abandoning(unjudged):
                self._judge(unjudged)

    @contextmanager
    def _abandoning(self, work: Work) -> Iterator[None]:
        try:
            yield
        except AgentError as error:
            self._window.abandon(work.id, error.failure)

    @contextmanager
    def _transcribing(self, work: int) -> Iterator[Transcript]:
        self._running[work] = self.transcript()
        try:
            yield self._running[work]
        finally:
            del self._running[work]
            self._window.touch()

    def perform(self, step: Step, transcript: Transcript, statements: int | None = None) -> None:
        """Run a call, or so many statements of its code. Only an interrupt is raised."""
        shell, touch = self._shell, self._window.touch
        name, arguments = step.call.name, step.arguments
        try:
            if name == "run_python":
                run_code(shell, arguments["code"], transcript, touch, statements)
            elif name == "inspect":
                text = interrupts.allowing(lambda: inspect_name(shell.user_ns, arguments["name"]))
                transcript.add("stream", {"name": "stdout", "text": text})
            else:
                run_function(shell, user_tools.bind(name, arguments), transcript, touch)
        except AgentError as error:
            transcript.add("error", {"ename": "Error", "evalue": str(error), "traceback": []})

    def transcript(self) -> Transcript:
        limits = self._surroundings.settings.context
        mask = Mask.of_kernel(self._shell.user_ns)
        return Transcript(limits.output_characters, mask, limits.image_pixels)

    def _judge(self, work: Work) -> None:
        judge = self.judges.get(work.started.origin.ticket)
        verdict = judge(work) if judge else p.Judge(work.id, len(work.replies), error=_NO_JUDGE)
        self._window.request(verdict)

    def _claim(self, work: int, call: str) -> bool:
        self._tell_changes()
        return self._window.request(p.Claim(work, call, _TICKET))

    def _tell_changes(self) -> None:
        """Code may have changed the folder or the consent mode, or have defined a tool."""
        with suppress(AgentError):
            self._window.refresh()

    def _run(
        self, work: int, step: Step, transcript: Transcript, cancels: Callable[[int], bool]
    ) -> None:
        call, interrupt = step.call.id, None
        try:
            _BEGUN[call] = None
            try:
                self._allow_interrupt(work)
                self.perform(step, transcript)
            finally:
                self._allow_interrupt(None)
            interrupts.check()
        except KeyboardInterrupt as error:
            interrupt = None if self._is_cancelled(work) else error
        finally:
            _BEGUN[call] = replace(transcript.result(), call=call)
        if interrupt is None:
            return
        # With a restart on its way the host sees the process die, and tells the model so.
        if not is_restarting(self._shell):
            self._hand_in(work, call, cancel=cancels(work))
        raise interrupt

    def _hand_in(self, work: int, call: str, *, cancel: bool = False) -> None:
        if not (result := _BEGUN.get(call)):  # another thread that waits has handed it in
            return
        self._tell_changes()
        self._window.request(p.HandIn(work, result, cancel))
        _BEGUN.pop(call, None)
        if not cancel and work in self._window.works and self._is_cancelled(work):
            self._window.request(p.Follow(work))  # its ending came first, and so lacks this result

    def _allow_interrupt(self, work: int | None) -> None:
        with self._window.lock:
            self._interruptible = work if interrupts.on_main_thread() else None
            self._interrupt_if_cancelled()

    def _interrupt_if_cancelled(self) -> None:
        """Stop the code of a turn that was cancelled from elsewhere, such as a terminal."""
        if self._interruptible and self._is_cancelled(self._interruptible):
            self._interruptible = None
            system.interrupt_main_thread()

    def _is_cancelled(self, work: int) -> bool:
        found = self._window.works.get(work)
        return found is None or found.state == "cancelled"
