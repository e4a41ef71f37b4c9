"""Getting a background turn's code onto the main thread."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

_CODE = (
    "__import__('kernel_ext.kernel.extension', fromlist=['_'])"
    ".current().follower.serve_background()"
)
_REQUEST = {
    "code": _CODE,
    "silent": True,
    "store_history": False,
    "user_expressions": {},
    "allow_stdin": False,
    "stop_on_error": False,
}
_PATIENCE_MILLISECONDS = 500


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
        from jupyter_client.connect import ConnectionFileMixin

        # Not a whole client: that of jupyter_client 7 needs an event loop, and patches asyncio.
        kernel = ConnectionFileMixin()
        # Not from the connection file, which may have been cleaned away since the start.
        kernel.load_connection_info(IPKernelApp.instance().get_connection_info())
        with zmq.Context() as kernel.context, kernel.connect_shell() as socket:
            socket.linger = 0
            # A request behind a cell that fails is aborted, and then simply sent again.
            while self._still_needed():
                kernel.session.send(socket, "execute_request", _REQUEST)
                while not self._closed:
                    if socket.poll(_PATIENCE_MILLISECONDS):
                        socket.recv_multipart()
                        break

    def _still_needed(self) -> bool:
        with self._lock:
            if self._closed or not self._is_needed():
                self._thread = None
            return self._thread is not None
