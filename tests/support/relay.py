"""A TCP relay in front of a Jupyter server, which can drop the kernel's websocket as proxies do."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self.websockets = []  # both ends of each kernel websocket so far
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.is_losing = False  # while set, whatever is sent either way vanishes
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        _cut(self._sockets)
        for each in self._sockets:
            each.close()

    def drop(self):
        for ends in self.websockets.copy():
            _cut(ends)

    def reset(self):
        """End an outage as a real one ends: every connection is reset, and new ones work."""
        broken, self.is_losing = self._sockets[1:], False
        _cut(broken)

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if data.startswith(b"GET /api/kernels/") and b"/channels" in data:
                    self.websockets.append((source, sink))
                if not self.is_losing:
                    sink.sendall(data)
        _cut((source, sink))


def _cut(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
