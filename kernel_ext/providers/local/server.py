"""The command for a llama-server, the running server, and starting and ending processes."""

import re
import secrets
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import Process

from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import headline

_POLL_SECONDS = 0.05
_LOOPBACK = "127.0.0.1"
_PROGRESS_LINE = re.compile(rb"^[\d.]+ I .*\n?", re.MULTILINE)  # a time, and I for information


@dataclass(frozen=True)
class Served:
    """How to reach a model that is ready."""

    base_url: str  # without /v1
    socket: str | None  # the Unix socket to connect to, whatever host the URL names
    key: str = field(repr=False)


@dataclass(frozen=True)
class LlamaCommand:
    """What a server is started with. Callers with equal commands share one server."""

    program: Path
    weights: Path
    options: tuple[str, ...]

    @classmethod
    def of(cls, program: Path, weights: Path, environment: Environment) -> "LlamaCommand":
        local = Settings.of(environment).local
        options = {
            "--ctx-size": local.context_tokens,
            "--n-predict": local.reply_tokens,
            "--parallel": 1,
            "--cache-ram": 512,  # MiB for the prompts of other conversations; the default is 8192
            "--sleep-idle-seconds": local.idle_seconds,
        }
        flat = [str(word) for option in options.items() for word in option]
        return cls(program, weights, (*flat, *local.server_arguments))


# Set as variables, since llama-server ignores an unknown variable but exits on an unknown flag.
_PREFERENCES = {
    "LLAMA_OFFLINE": "1",
    "LLAMA_ARG_UI": "0",
    "LLAMA_ARG_REASONING": "off",  # on a CPU, thinking takes minutes
    # The portable build converts 16-bit floats in software, and writes several times slower.
    "LLAMA_ARG_CACHE_TYPE_K": "q8_0",
    "LLAMA_ARG_CACHE_TYPE_V": "q8_0",
    "OMP_WAIT_POLICY": "PASSIVE",  # the user's kernel needs the same cores
}


class LlamaServer:
    """Owns one llama-server process, with the address and the key that reach it."""

    def __init__(self, process: Process, address: Path | int, key: str) -> None:
        self._process = process
        self._address = address
        self.served = (
            Served("http://localhost", str(address), key)
            if isinstance(address, Path)
            else Served(f"http://{_LOOPBACK}:{address}", None, key)
        )

    @classmethod
    async def spawn(
        cls, command: LlamaCommand, environment: Environment, sockets: Path | None, log: Path
    ) -> "LlamaServer":
        """Start the process: on a socket in the folder `sockets`, or on loopback without one."""
        key = secrets.token_urlsafe(32)
        address = sockets / f"{secrets.token_hex(4)}.sock" if sockets else _free_port()
        listen = (
            ["--host", str(address)] if sockets else ["--host", _LOOPBACK, "--port", f"{address}"]
        )
        try:
            with log.open("wb") as output:
                process = await start_process(
                    [command.program, "--model", command.weights, *command.options, *listen],
                    stdout=output,
                    stderr=output,
                    cwd=log.parent,
                    env={**_PREFERENCES, **environment.variables, "LLAMA_API_KEY": key},
                )
        except OSError as error:
            raise AgentError(f"{command.program} could not be run: {error}.", "setup") from error
        return cls(process, address, key)

    async def load(self) -> bool:
        """Wait until the model is ready. False means that the process ended first."""
        while not await self._serves("/props"):  # unlike /health, it takes our key
            if self._process.returncode is not None:
                return False
            await anyio.sleep(_POLL_SECONDS)
        return True

    def why_ended(self, log: bytes) -> str:
        """A thread writes the log, so on a busy machine the process can end before its errors."""
        if complaints := _PROGRESS_LINE.sub(b"", log).strip():
            return error_line(complaints)
        return f"it ended with status {self._process.returncode}, and logged no error"

    async def is_ready(self) -> bool:
        return self._process.returncode is None and await self._serves("/health")

    async def stop(self) -> None:
        await kill_process(self._process)

    async def _serves(self, path: str) -> bool:
        request = f"GET {path} HTTP/1.0\r\nAuthorization: Bearer {self.served.key}\r\n\r\n"
        try:
            async with await self._connect() as stream:
                await stream.send(request.encode())
                response = b"".join([chunk async for chunk in stream])
        except (OSError, anyio.BrokenResourceError):
            return False
        return response.split()[1:2] == [b"200"]

    async def _connect(self) -> anyio.abc.SocketStream:
        if isinstance(self._address, Path):
            return await anyio.connect_unix(self._address)
        return await anyio.connect_tcp(_LOOPBACK, self._address)


async def start_process(command: Sequence[str | Path], **options: Any) -> Process:
    """Start a process, even when cancelled: a spawn that is cut short leaves nothing to kill."""
    with anyio.CancelScope(shield=True):
        process = await anyio.open_process(command, stdin=subprocess.DEVNULL, **options)
    return process  # noqa: RET504  (mypy takes any scope to swallow exceptions)


async def kill_process(process: Process) -> None:
    """Kill and reap a process, even when cancelled. Ours hold nothing that needs saving."""
    with anyio.CancelScope(shield=True):
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
        await process.aclose()


def error_line(output: bytes) -> str:
    """Give the line of a failed program's output that most likely says why."""
    text = output.decode(errors="replace").strip() or "it printed nothing"
    error = re.search(r"\berror\b.*: .+", text)
    return headline(error[0] if error else text.splitlines()[-1], 300).rstrip(".")


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])
