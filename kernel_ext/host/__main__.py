"""`python -m kernel_ext.host FOLDER`, as `ipc.launch` starts it.

It reads the settings from standard input. Its last line of output is "ready", or why it is not.
"""

# ruff: noqa: E402
import gc

# At Python's default, the imports bring on many collections, and the requests in flight full ones.
gc.set_threshold(20_000)

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from traitlets.config import Config

from kernel_ext.host.app import Host
from kernel_ext.host.process import lock, logs
from kernel_ext.host.runner.job import failure_of
from kernel_ext.ipc.home import Home
from kernel_ext.settings import Settings
from kernel_ext.system import processes, upgrade

_TIDYING_SECONDS = 1  # for tasks that outlive the services, once they are cancelled


def main() -> None:
    processes.leave_parent()
    upgrade.guard_imports()
    home = Home(Path(sys.argv[1]))
    settings = Settings(Config(msgspec.json.decode(sys.stdin.buffer.read())))
    runner = asyncio.Runner()  # never closed: that would wait for every stuck task and thread
    try:
        home.create()
        crashed_by = lock.lease_end(home)
        with lock.occupy(home, settings.host.start_seconds) as ours:
            if ours:
                logs.start(home.log, settings.host.log_bytes)
                runner.run(_serve(home, settings, crashed_by))
    except OSError as error:
        print(f"It cannot use {home.path}: {error.strerror or error}. See KERNEL_EXT_HOME.")
    except Exception as error:
        print(failure_of(error).message)
    sys.stdout.flush()
    os._exit(0)  # a thread that hangs in a tool must not keep the process


async def _serve(home: Home, settings: Settings, crashed_by: float) -> None:
    try:
        await Host(home, settings, crashed_by).run(_report_ready)
    finally:
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=_TIDYING_SECONDS)


def _report_ready() -> None:
    """Print "ready" and close the pipe, since the process that started us reads to its end."""
    with suppress(BrokenPipeError):
        os.write(1, b"\nready\n")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)


if __name__ == "__main__":
    main()
