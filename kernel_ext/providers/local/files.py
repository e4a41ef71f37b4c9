"""Finding a model and a llama-server, and having what is missing fetched."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import anyio
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from kernel_ext.providers.local.server import LlamaCommand, error_line, kill_process, start_process
from kernel_ext.providers.local.store import HubModel, Store, other_choices, own_file
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, Failure

_LONGEST_REPORT = 2**16


class ModelFiles:
    """Owns the paths of one model's weights and llama-server, and the process that fetches them."""

    def __init__(self, model: str, environment: Environment) -> None:
        self._model = model
        self._environment = environment
        self._store = Store.of(environment)
        self._source = own_file(model, environment) or HubModel.named(model)

    @property
    def title(self) -> str:
        return self._source.name if isinstance(self._source, Path) else self._source.title

    def command_if_present(self) -> LlamaCommand | None:
        program, weights = self._program(), self._weights()
        return LlamaCommand.of(program, weights, self._environment) if program and weights else None

    async def fetch(self, status: Callable[[str], None]) -> LlamaCommand:
        # The model goes first: a mistyped name should not cost the download of a runtime.
        if not self._weights():
            await self._run_fetcher(status, "model", self._model)
        if not self._program():
            await self._run_fetcher(status, "runtime")
        if command := self.command_if_present():
            return command
        raise AgentError(
            f"Files are missing from {self._store.folder}. Delete that folder and ask again.",
            "setup",
        )

    def _program(self) -> Path | None:
        own = shutil.which("llama-server", path=self._environment.variables.get("PATH", ""))
        return Path(own).absolute() if own else self._store.server()

    def _weights(self) -> Path | None:
        source = self._source
        return source if isinstance(source, Path) else self._store.weights(source)

    async def _run_fetcher(self, status: Callable[[str], None], *what: str) -> None:
        """Fetch in the asking kernel's Python, so that its extras and proxies count."""
        environment = self._environment
        command = [environment.python, "-P", "-m", f"{__package__}.fetch", str(self._store.folder)]
        with tempfile.TemporaryFile() as errors:
            process = await start_process(
                [*command, *what], stderr=errors, env=environment.variables
            )
            try:
                assert process.stdout
                failure = await _relay(BufferedByteReceiveStream(process.stdout), status)
                if await process.wait() == 0:
                    return
            finally:
                await kill_process(process)
            errors.seek(0)
            cause = (
                failure.message if failure else f"A download failed: {error_line(errors.read())}."
            )
        raise AgentError(
            f"{cause} {other_choices(self._model)}", failure.kind if failure else "setup"
        )


async def _relay(
    reports: BufferedByteReceiveStream, status: Callable[[str], None]
) -> Failure | None:
    """Pass on the fetcher's progress until it fails or ends."""
    while True:
        try:
            line = await reports.receive_until(b"\n", _LONGEST_REPORT)
        except anyio.IncompleteRead:
            return None
        try:
            report = msgspec.json.decode(line, type=str | Failure)
        except msgspec.DecodeError:
            continue  # a library, or the user's sitecustomize, printed something
        if isinstance(report, Failure):
            return report
        status(report)
