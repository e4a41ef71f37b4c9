"""One piece of agent code, run by IPython itself as a cell that is kept out of the history."""

from __future__ import annotations

import ast
import asyncio
import inspect
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from types import FrameType
from typing import Any

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.kernel.compat.shell import forget_cell_number
from kernel_ext.kernel.steps import loop
from kernel_ext.kernel.steps.authors import Authors
from kernel_ext.kernel.steps.redirect import Redirect
from kernel_ext.kernel.steps.tracebacks import error_content
from kernel_ext.kernel.steps.values import Glance, LastValue, plain_glance
from kernel_ext.outputs.bundles import Emit

_OTHER_LOOP = "This ran on an event loop of its own, so it cannot await what cells have made."


class StepRunner:
    """Owns one step's patches to the shell. While it is entered, the code's output goes to `emit`.

    It runs one thing, once. A failure is emitted too. Only an interrupt is raised, on exit.
    """

    def __init__(self, shell: Any, emit: Emit, glance: Glance = plain_glance) -> None:
        self._shell, self._emit = shell, emit
        self._authors = Authors()
        self._patches = Patches(self._authors.is_ours)
        self._redirect = Redirect(shell, emit)
        self._values = LastValue(shell, self._redirect.show, glance)
        self._on_loop_of_cells = loop.is_loop_of_cells()
        self._completed: int | None = None  # how many statements have run to their end
        self._failed = self._interrupted = self._showed_interrupt = False

    def __enter__(self) -> StepRunner:
        shell, patches = self._shell, self._patches
        try:
            self._notice_interrupts()
            self._authors.watch(patches)
            patches.enter_context(shell.builtin_trap)
            self._redirect.capture(patches)
            self._values.capture(patches)
            patches.divert(shell, "showtraceback", self._show_current_error)
            patches.divert(shell, "showsyntaxerror", self._show_current_error)
        except BaseException:  # a fault here would leave the notebook without its output
            patches.close()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        with self._patches:
            if error is not None:
                self._show_error(error)
            self._interrupted |= isinstance(error, KeyboardInterrupt)
            self._authors.was_interrupted = self._interrupted
            if self._interrupted and not self._showed_interrupt:
                self._show_error(KeyboardInterrupt())
        if self._failed or self._interrupted or error is not None:
            self._emit("ended", {"failed": True, "statements": self._completed})
        if self._interrupted:
            raise KeyboardInterrupt from None
        return True

    def run_code(self, code: str, statements: int | None = None) -> None:
        """Run IPython code, or only so many of its top-level statements."""
        run_nodes = self._shell.run_ast_nodes

        async def run(nodes: list[ast.stmt], file: str, interactivity: str, **options: Any) -> bool:
            for count, node in enumerate(nodes[:statements], 1):
                self._redirect.tables.watch(self._patches)
                is_last = count == len(nodes)
                showing = interactivity if is_last or interactivity == "all" else "none"
                if self._interrupted or await run_nodes([node], file, showing, **options):
                    return True
                self._redirect.drain()
                if self._interrupted:  # the statement swallowed it, and may not have finished
                    return True
                self._completed = count
                if is_last:
                    self._redirect.tables.watch(self._patches)
                    self._values.show_assigned(node)
            return False

        self._completed = 0
        self._run_cell(code, run)

    def run_function(self, function: Callable[[], object]) -> None:
        """Call a function, sync or async, as if it were a cell. What it returns is shown last."""

        async def run(*_: object, result: Any, **__: object) -> bool:
            try:
                self._redirect.tables.watch(self._patches)
                value = function()
                if inspect.isawaitable(value):
                    value = self._wait_for(value)
                self._values.show_returned(value)
            except BaseException as error:
                result.error_in_exec = error
                self._show_error(error)
            return not result.success

        self._run_cell("# a tool of the agent", run)

    def _run_cell(self, code: str, run: Callable[..., Awaitable[bool]]) -> None:
        """Do what ipykernel does for a request, with `run` in place of `shell.run_ast_nodes`."""
        shell, run_nodes = self._shell, self._shell.run_ast_nodes

        def run_ours(nodes: list[ast.stmt], file: str, *args: Any, **options: Any) -> Any:
            info = getattr(options.get("result"), "info", None)
            if info is None or info.raw_cell is not code:  # a nested cell, as in `%%capture`
                return run_nodes(nodes, file, *args, **options)
            forget_cell_number(shell, file)
            return run(nodes, file, *args, **options)

        self._patches.divert(shell, "run_ast_nodes", run_ours)
        self._catch_up()
        result = None
        try:
            result = self._execute(code)
            self._failed |= not result.success
            self._interrupted |= isinstance(result.error_in_exec, KeyboardInterrupt)
            self._catch_up()
        finally:
            shell.events.trigger("post_execute")  # matplotlib shows its figures now
            if result is not None:
                shell.events.trigger("post_run_cell", result)

    def _execute(self, code: str) -> Any:
        shell = self._shell
        try:
            python, failure = shell.transform_cell(code), None
        except Exception:
            python, failure = code, sys.exc_info()
        self._values.source = python
        prepared = {"transformed_cell": python, "preprocessing_exc_tuple": failure}
        awaits = shell.should_run_async(code, **prepared)
        cell = shell.run_cell_async(code, store_history=False, **prepared)
        if not awaits:
            try:
                return _complete(cell)
            finally:
                cell.close()  # or an interrupt before it began would leave a warning
        if shell.loop_runner is not shell.loop_runner_map["asyncio"][0]:  # `%autoawait trio`
            return shell.loop_runner(cell)
        return self._wait_for(cell)

    def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        with self._authors.sharing_thread():
            return loop.wait_for(awaitable)

    def _catch_up(self) -> None:
        """Let waiting asyncio tasks run: the loop stands still between a blocking turn's steps."""
        if not self._interrupted and loop.has_waiting_tasks():
            self._wait_for(loop.catch_up())

    def _notice_interrupts(self) -> None:
        """Note each interrupt, so that the step stops even if a bare `except` swallows it."""
        previous = signal.getsignal(signal.SIGINT)
        if not callable(previous) or threading.current_thread() is not threading.main_thread():
            return

        def notice(number: int, frame: FrameType | None) -> None:
            self._interrupted = True
            previous(number, frame)

        self._patches.callback(signal.signal, signal.SIGINT, previous)
        signal.signal(signal.SIGINT, notice)

    def _show_current_error(self, exc_tuple: Any = None, *_args: Any, **_options: Any) -> None:
        kind, error, _ = exc_tuple if isinstance(exc_tuple, tuple) else sys.exc_info()
        if kind and not isinstance(error, kind):  # Colab passes its own page about an ImportError
            error = sys.exc_info()[1] or error
        if (error := error or getattr(sys, "last_value", None)) is not None:  # as for `%tb`
            self._show_error(error)

    def _show_error(self, error: BaseException) -> None:
        if self._interrupted and isinstance(error, asyncio.CancelledError):
            error = KeyboardInterrupt().with_traceback(error.__traceback__)
        self._failed = True  # even if the code runs on, as it does after a `%run` that fails
        self._showed_interrupt |= isinstance(error, KeyboardInterrupt)
        # `%debug` and `%tb` look here.
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        if sys.version_info >= (3, 12):
            sys.last_exc = error
        self._redirect.show("error", error_content(error, self._shell.user_global_ns))
        if isinstance(error, RuntimeError) and "loop" in str(error) and not self._on_loop_of_cells:
            self._redirect.note(_OTHER_LOOP)


def _complete(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that awaits nothing."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("The code awaited something although it has no `await` at its top level.")
