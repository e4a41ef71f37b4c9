"""Keys that a command prints, such as tokens that expire. They live in memory only."""

import re
import secrets
import subprocess
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import Process

from kernel_ext.providers.faults import Fault
from kernel_ext.redaction import Mask
from kernel_ext.system.processes import DETACHED
from kernel_ext.values.environment import Environment

T = TypeVar("T")
Command = str | tuple[str, ...]  # for the shell, or a program and its arguments

_KEY = re.compile(rb"[!-~]{4,}")
_MOST_BYTES = 64 * 1024
_MOST_REMEMBERED = 16
_FLUSH_SECONDS = 0.25  # for output that is still in the pipe when the command has ended
_SHARED_SECONDS = 1  # for so long a failure also stands for the requests that were waiting
_RUN_VARIABLE = "KERNEL_EXT_KEY_COMMAND"
_NOT_FOUND = 127
_ADVICE = "Run it in a terminal to see why. Its output is never shown here."


def named(keys: Iterable[str]) -> dict[str, str]:
    """Give keys the names by which they are masked."""
    return {f"key_command_{number}": key for number, key in enumerate(keys, 1)}


@dataclass(repr=False)
class _Source:
    variables: dict[str, str]
    key: str = ""
    problem: str = ""  # of the latest run
    ran_at: float = 0.0
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class CommandKeys:
    """Owns the keys of one conversation. Requests that need one at the same time share one run."""

    def __init__(self) -> None:
        self._sources: dict[Command, _Source] = {}
        self.known: deque[str] = deque(maxlen=_MOST_REMEMBERED)  # to be masked

    def masked(self, value: T) -> T:
        names = named(self.known)
        return Mask(names, names).value(value) if names else value

    def at_hand(self, command: Command, environment: Environment) -> str:
        return self._source(command, environment).key

    async def fetch(
        self, command: Command, environment: Environment, seconds: float, refused: str = ""
    ) -> str:
        """Run the command, unless another request has done so meanwhile."""
        source = self._source(command, environment)
        async with source.lock:
            has_just_failed = source.problem and time.monotonic() < source.ran_at + _SHARED_SECONDS
            if source.key in ("", refused) and not has_just_failed:
                try:
                    source.key, source.problem = await _run(command, source.variables, seconds), ""
                except Fault as fault:
                    source.key, source.problem = "", fault.message
                source.ran_at = time.monotonic()
        if source.problem:
            raise Fault("auth", f"Its `key_command` {source.problem}.", advice=_ADVICE)
        if source.key not in self.known:
            self.known.append(source.key)
        return source.key

    def _source(self, command: Command, environment: Environment) -> _Source:
        """A variable such as AWS_PROFILE decides whose key it is, so a change starts afresh."""
        source = self._sources.get(command)
        if not source or source.variables != environment.variables:
            source = self._sources[command] = _Source(environment.variables)
        return source


async def _run(command: Command, variables: dict[str, str], seconds: float) -> str:
    """It runs in the home folder, so a notebook's folder cannot supply the program."""
    mark = secrets.token_hex(8)
    try:
        # Cancelled in here, asyncio would kill the command but not what that has started.
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=Path.home(),
                env={**variables, _RUN_VARIABLE: mark},
                **DETACHED,
            )
    except (OSError, ValueError) as error:
        raise Fault("auth", f"could not be started ({type(error).__name__})") from None
    try:
        with anyio.fail_after(seconds):
            output = await _output_of(process)
    except TimeoutError:
        problem = f"gave no key in {seconds:g} s (`Providers.key_command_seconds`)"
        raise Fault("auth", problem) from None
    finally:
        with anyio.CancelScope(shield=True):
            if process.returncode is None:
                await anyio.to_thread.run_sync(_kill, process.pid, mark)
            await process.aclose()
    return _key_in(output, process.returncode)


async def _output_of(process: Process) -> bytes:
    """Wait for the command, not for the end of its pipe: it may leave a sign-in agent running."""
    output = bytearray()

    async def read() -> None:
        assert process.stdout
        async for piece in process.stdout:
            output.extend(piece[: _MOST_BYTES - len(output)])

    async with anyio.create_task_group() as group:
        group.start_soon(read)
        await process.wait()
        group.cancel_scope.deadline = anyio.current_time() + _FLUSH_SECONDS
    return bytes(output)


def _key_in(output: bytes, status: int | None) -> str:
    """The key is the first line. A password manager may put notes below it."""
    if status:
        cause = "names no program on PATH" if status == _NOT_FOUND else "failed"
        raise Fault("auth", f"{cause} (exit status {status})")
    line = output.lstrip().partition(b"\n")[0].strip().strip(b'"')
    if not _KEY.fullmatch(line) or len(line) >= _MOST_BYTES // 2:
        raise Fault("auth", "must print the key alone on its first line, and did not")
    return line.decode()


def _kill(pid: int, mark: str) -> None:
    from kernel_ext.system import orphans  # psutil is slow to import

    orphans.kill_marked(_RUN_VARIABLE, mark, orphans.family(pid))
