"""How the fetching process talks to the host: one JSON line for each thing to say."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernel_ext.values.base import encode
from kernel_ext.values.errors import Failure

_REPORT_SECONDS = 0.5


def report(news: str | Failure) -> None:
    sys.stdout.buffer.write(encode(news) + b"\n")
    sys.stdout.buffer.flush()


def size(number: int) -> str:
    return f"{number / 1e9:.1f} GB" if number >= 1e9 else f"{number / 1e6:.0f} MB"


@contextmanager
def downloading(title: str, total: int, received: Callable[[], int]) -> Iterator[None]:
    """Report a download's size at once, and then its progress, until the block ends."""
    heading = f"Downloading {title} ({size(total)})"
    ended = threading.Event()

    def watch() -> None:
        shown = 0
        while not ended.wait(_REPORT_SECONDS):
            if (percent := min(100, 100 * received() // max(total, 1))) > shown:
                shown = percent
                report(f"{heading}: {percent}%")

    report(heading)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
