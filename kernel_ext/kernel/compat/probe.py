"""Checking, in a real kernel, that the private names which this package uses are all there."""

import asyncio
import sys
from ast import literal_eval
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from subprocess import DEVNULL
from types import SimpleNamespace
from typing import Any

from kernel_ext.kernel.compat.inbox import Pump

_SECONDS = 60
_NO_HISTORY = ["--HistoryManager.enabled=False"]
_TRACEBACKS = "tracebacks through the agent's code"
# The names that each ability needs, as attribute paths from `roots` in `missing`.
NEEDS = {
    "noticing a reloaded page, or a queued cell": "kernel.shell_handlers inbox._recv_callback",
    "a card's buttons while other code runs": "widget._handle_msg",
    "`await` in the agent's code": "loop._run_once loop._ready handle._callback handle._args "
    "handle._context asyncio._get_running_loop asyncio._set_running_loop "
    "asyncio.tasks._enter_task asyncio.tasks._leave_task",
    "refusing `getpass` in the agent's code": "kernel._allow_stdin",
    _TRACEBACKS: "shell.compile._filename_map",
    "showing what the workers of earlier cells print": "stdout._fid stdout.watch_fd_thread",
}


def missing(shell: Any) -> dict[str, str]:
    """Give each ability that this kernel lacks, with the reason. Call it from a cell."""
    from IPython import version_info
    from ipywidgets import Widget

    kernel, loop = shell.kernel, asyncio.get_running_loop()
    roots = SimpleNamespace(shell=shell, kernel=kernel, inbox=kernel.shell_stream, asyncio=asyncio)
    roots.loop, roots.handle, roots.stdout = loop, asyncio.Handle(print, (), loop), sys.stdout
    roots.widget = Widget
    checks = {ability: attrgetter(*names.split()) for ability, names in NEEDS.items()}
    if version_info[0] < 8:  # its tracebacks number no cells, so there is nothing to correct
        del checks[_TRACEBACKS]
    clicks = {"buttons while a cell waits": lambda roots: Pump(roots.kernel)}
    lacking = {}
    for ability, check in (clicks | checks).items():
        try:
            check(roots)
        except (AttributeError, LookupError, TypeError) as error:
            lacking[ability] = str(error)
    return lacking


@contextmanager
def trial_kernel(**options: Any) -> Iterator[tuple[Any, Any]]:
    """Give the manager and a blocking client of a new kernel on this Python."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(extra_arguments=_NO_HISTORY, stdout=DEVNULL, stderr=DEVNULL, **options)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(_SECONDS)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def probe() -> dict[str, str]:
    """Start a kernel on this Python, and give what is `missing` there."""
    with trial_kernel() as (_, client):
        asked = {"it": f"__import__({__name__!r}, fromlist=['_']).missing(get_ipython())"}
        reply = client.execute("", True, user_expressions=asked, reply=True, timeout=_SECONDS)
    answer = reply["content"]["user_expressions"]["it"]
    if answer["status"] != "ok":
        raise RuntimeError(f"{answer['ename']}: {answer['evalue']}")
    return dict(literal_eval(answer["data"]["text/plain"]))
