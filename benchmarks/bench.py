"""What the benchmarks share: a lean kernel client, and a scripted model in a process of its own."""

import ast
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from kernel_ext.testing import Fail, Say, ScriptedProvider, Seen
from tests.support.world import World

MB = 2**20


@contextmanager
def scratch_world() -> Iterator[World]:
    with tempfile.TemporaryDirectory() as folder, World(Path(folder)) as world:
        yield world


def scripted_server() -> AbstractContextManager[str]:
    return server_process(_serve)


@contextmanager
def server_process(serve: Callable[[Connection], None]) -> Iterator[str]:
    """Run `serve`, which first sends its URL down the pipe."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,))
    process.start()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()


def _serve(pipe: Connection) -> None:
    def respond(seen: Seen) -> Say | Fail:
        provider.requests.clear()
        *_, last = seen.prompt.split()
        if last == "first":
            time.sleep(0.2)
            say = Say(f"T{time.time():.6f}T and then some more.", chunk=20, delay=0.5)
        else:
            say = Say("It is 42.")
        if seen.body.get("stream"):
            return say
        time.sleep(say.delay * ((len(say.text) - 1) // say.chunk))
        choice = {"index": 0, "message": {"role": "assistant", "content": say.text}}
        whole = {"id": "1", "model": "m", "choices": [choice | {"finish_reason": "stop"}]}
        return Fail(200, json.dumps(whole), {"Content-Type": "application/json"})

    provider = ScriptedProvider(respond)
    pipe.send(provider.url)
    pipe.recv()


class Kernel:
    """A real kernel, with a front end that does nothing but wait and count."""

    def __init__(self, python: Path | str, variables: dict[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.manager = KernelManager(transport="ipc", ip=f"{self._folder.name}/ipc")
        command = [
            str(python),
            "-Xfrozen_modules=off",
            "-m",
            "ipykernel",
            "-f",
            "{connection_file}",
        ]
        self.manager._kernel_spec = KernelSpec(argv=command, language="python")
        named = {"JPY_SESSION_NAME": f"{self._folder.name}/benchmark.ipynb"}
        self.manager.start_kernel(env=variables | named, cwd=self._folder.name)
        self.client = self.manager.client()
        self.client.start_channels(hb=False)
        self.client.wait_for_ready()
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.messages: list[tuple[float, list[bytes]]] = []  # of the last cell, with their arrival
        self.run("pass")

    def __enter__(self) -> "Kernel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
        self._folder.cleanup()

    def run(self, code: str) -> float:
        """Give the seconds from sending a cell until the kernel is idle again."""
        self.messages = []
        began = time.perf_counter()
        request = self.client.execute(code, allow_stdin=True).encode()
        while True:
            frames = self.client.iopub_channel.socket.recv_multipart()
            self.messages.append((time.time(), frames))
            if b'"idle"' in frames[-1] and request in frames[-3]:
                break
        seconds = time.perf_counter() - began
        reply = self.client.get_shell_msg()["content"]
        if reply["status"] != "ok":
            sys.exit("\n".join(reply["traceback"]))
        return seconds

    def value(self, expression: str) -> Any:
        reply = self.client.execute("", user_expressions={"it": expression}, reply=True)
        return ast.literal_eval(reply["content"]["user_expressions"]["it"]["data"]["text/plain"])
