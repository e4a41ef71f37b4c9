"""Ending every process that a host of this folder started, and all that those started."""

import os
from contextlib import suppress

from kernel_ext.link.home import Home
from kernel_ext.values.environment import OWNER_VARIABLE


def end_strays(home: Home) -> None:
    """They are known by a variable that they inherit: a list of pids would miss grandchildren."""
    import psutil

    ended = {os.getpid()}
    while True:  # until none has forked meanwhile
        before = len(ended)
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                owner = process.environ().get(OWNER_VARIABLE)
                if owner == str(home.path) and process.pid not in ended:
                    process.kill()
                    ended.add(process.pid)
        if len(ended) == before:
            return
