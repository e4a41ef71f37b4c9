"""Getting a background turn's code onto the main thread."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from queue import Empty

_CODE = (
    "__import__('kernel_ext.kernel.extension', fromlist=['_'])"
    ".current().follower.serve_background()"
)
_PATIENCE_SECONDS = 0.5


class Waker:
    """Owns the thread that sends our own kernel a silent execute request, to get the main thread.

    The request waits its turn behind the user's cells, also those that `await`, and can be
    interrupted like any of them.
    """

    def __init__(self, is_needed: Callable[[], bool], lock: AbstractContextManager[object]) -> None:
        self._is_needed = is_needed
        self._lock = lock  # held while `is_needed` is called, and by whoever calls `wake`
        self._thread: threading.Thread | None = None
        self._closed = False

    def wake(self) -> None:
        if self._thread is None and not self._closed and self._is_needed():
            self._thread = threading.Thread(target=self._run, name="kernel-ext waker", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed = True
        if thread := self._thread:
            thread.join()

    def _run(self) -> None:
        import zmq
        from ipykernel.kernelapp import IPKernelApp
        from jupyter_client.blocking.client import BlockingKernelClient

        with zmq.Context() as context:
            client = BlockingKernelClient(context=context)
            # Not from the connection file, which may have been cleaned away since the start.
            client.load_connection_info(IPKernelApp.instance().get_connection_info())
            try:
                # A request behind a cell that fails is aborted, and then simply sent again.
                while self._still_needed():
                    client.execute(_CODE, True, False, allow_stdin=False, stop_on_error=False)
                    while not self._closed:
                        with suppress(Empty):
                            client.get_shell_msg(timeout=_PATIENCE_SECONDS)
                            break
            finally:
                client.shell_channel.close()

    def _still_needed(self) -> bool:
        with self._lock:
            if self._closed or not self._is_needed():
                self._thread = None
            return self._thread is not None
