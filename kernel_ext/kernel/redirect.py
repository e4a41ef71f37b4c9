"""Turning the shell's outputs, prompts and exits towards a transcript while agent code runs.

The private names of asyncio and ipykernel that running code needs are all in this file.
"""

import asyncio
import builtins
import getpass
import io
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import FrameType
from typing import Any, NoReturn

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.outputs.transcript import Transcript
from kernel_ext.running.tracebacks import short_traceback
from kernel_ext.values.base import Json


class Redirect(ExitStack):
    """While entered, what the code emits goes to the transcript instead of the notebook.

    Methods are replaced on the streams themselves, so that a logging handler from an earlier
    cell is captured, and one that the code makes works afterwards.
    """

    def __init__(
        self, shell: InteractiveShell, transcript: Transcript, on_output: Callable[[], None]
    ) -> None:
        super().__init__()
        self._shell, self._transcript, self._on_output = shell, transcript, on_output
        self._process, self._thread = os.getpid(), threading.current_thread()
        relays = {getattr(stream, "watch_fd_thread", None) for stream in (sys.stdout, sys.stderr)}
        self._bystanders = set(threading.enumerate()) - relays - {self._thread}
        self._active = self._drawing = False
        self.interrupted = False

    def __enter__(self) -> "Redirect":
        try:
            self.callback(setattr, self, "_active", False)
            self._active = True
            self.enter_context(self._shell.builtin_trap)
            self._divert_output()
            self._refuse_input()
            self._refuse_exit()
            self._notice_interrupts()
        except BaseException:  # a fault here would leave the notebook without its output
            self.close()
            raise
        return self

    def emit(self, msg_type: str, content: Json) -> None:
        self._transcript.add(msg_type, content)
        if threading.current_thread() is self._thread:
            self._drawing = True
            try:
                self._on_output()
            finally:
                self._drawing = False

    def emit_error(self, error: BaseException) -> None:
        lines = short_traceback(error, self._shell.user_global_ns)
        name = type(error).__name__
        value = next((line.partition(f"{name}: ")[2] for line in lines if f"{name}: " in line), "")
        self.emit("error", {"ename": name, "evalue": value, "traceback": lines})

    def _divert_output(self) -> None:
        shell = self._shell
        self._divert(sys.stdout, "write", lambda text: self._write("stdout", text))
        self._divert(sys.stderr, "write", lambda text: self._write("stderr", text))
        self.callback(_await_relays)
        self._divert(shell.display_pub, "publish", self._publish)
        self._divert(shell.display_pub, "clear_output", self._clear_output)
        self._divert(shell.hooks, "show_in_pager", self._page)
        # Magics such as %run and %time show an error themselves instead of raising it.
        self._divert(shell, "showtraceback", self._show_error)
        self._divert(shell, "showsyntaxerror", self._show_error)
        # In a terminal, `!command` would write straight to the screen.
        self._replace(shell, "system", shell.system_piped)

    def _refuse_input(self) -> None:
        self._divert(builtins, "input", _no_input)
        self._divert(getpass, "getpass", _no_input)
        self._replace(sys, "stdin", io.StringIO())
        if kernel := getattr(self._shell, "kernel", None):
            # An earlier `from getpass import getpass` holds the kernel's own method.
            self._replace(kernel, "_allow_stdin", False)

    def _refuse_exit(self) -> None:
        if hasattr(self._shell, "ask_exit"):
            self._divert(self._shell, "ask_exit", sys.exit)
        if hasattr(self._shell, "keepkernel_on_exit"):  # `exit(1)` sets it on the way
            self._replace(self._shell, "keepkernel_on_exit", self._shell.keepkernel_on_exit)

    def _notice_interrupts(self) -> None:
        """`!command` and a bare `except` swallow the interrupt, yet the user did mean to stop."""
        previous = signal.getsignal(signal.SIGINT)
        if not callable(previous) or self._thread is not threading.main_thread():
            return

        def notice(number: int, frame: FrameType | None) -> None:
            self.interrupted = True
            previous(number, frame)

        self.callback(signal.signal, signal.SIGINT, previous)
        signal.signal(signal.SIGINT, notice)

    def _replace(self, owner: object, name: str, value: object) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _divert(self, owner: object, name: str, ours: Callable[..., object]) -> None:
        theirs = getattr(owner, name)

        def either(*args: Any, **kwargs: Any) -> object:
            return (ours if self._from_code() else theirs)(*args, **kwargs)

        self._replace(owner, name, either)

    def _from_code(self) -> bool:
        """Threads that the code starts count. Older ones and forked processes do not."""
        thread = threading.current_thread()
        drawing = self._drawing and thread is self._thread
        elsewhere = thread in self._bystanders or os.getpid() != self._process
        return self._active and not drawing and not elsewhere

    def _write(self, name: str, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        self.emit("stream", {"name": name, "text": text})
        return len(text)

    def _publish(self, data: Json, metadata: Json | None = None, *_: Any, **options: Any) -> None:
        content = {"data": data, "metadata": metadata, "transient": options.get("transient")}
        self.emit("update_display_data" if options.get("update") else "display_data", content)

    def _clear_output(self, wait: bool = False) -> None:
        self.emit("clear_output", {"wait": wait})

    def _page(self, data: Json | str, *_: Any, **__: Any) -> None:
        self._write("stdout", data if isinstance(data, str) else data["text/plain"])

    def _show_error(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        if error := exc_tuple[1] if isinstance(exc_tuple, tuple) else sys.exception():
            self.emit_error(error)


def _no_input(*_: object, **__: object) -> NoReturn:
    raise RuntimeError("Nobody can type here. Use the ask_user tool to ask the user.")


def _await_relays() -> None:
    """Let ipykernel's threads pass on what a subprocess or C code wrote to the descriptors."""
    pipes = [pipe for stream in (sys.stdout, sys.stderr) if (pipe := getattr(stream, "_fid", None))]
    deadline = time.monotonic() + 0.25  # a process that was left running may never pause
    while pipes and time.monotonic() < deadline:
        drained = not select.select(pipes, [], [], 0)[0]
        time.sleep(0.001)
        if drained:
            return


def wait_for(awaitable: Awaitable[object]) -> object:
    """Await on this thread, although the kernel's loop is stuck further down its stack."""
    with _kernel_loop_parked():
        loop = _own_loop()
        task = asyncio.ensure_future(awaitable, loop=loop)
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():
                loop.run_until_complete(asyncio.wait([task], timeout=0.5))
            if task.done() and not task.cancelled():
                task.exception()  # or asyncio would log an interrupt as "never retrieved"


@cache
def _own_loop() -> asyncio.AbstractEventLoop:
    """One loop for all steps, so that a client opened in one still works in the next."""
    return asyncio.new_event_loop()


@contextmanager
def _kernel_loop_parked() -> Iterator[None]:
    """asyncio has no public way to nest loops. Python 3.14 hangs unless the task is left too."""
    loop = asyncio._get_running_loop()
    with ExitStack() as stack:
        if loop and (task := asyncio.current_task(loop)):
            asyncio.tasks._leave_task(loop, task)
            stack.callback(asyncio.tasks._enter_task, loop, task)
        stack.callback(asyncio._set_running_loop, loop)
        asyncio._set_running_loop(None)
        yield
