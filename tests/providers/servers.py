"""A loopback server that sends exact bytes, for what `ScriptedProvider` will not do."""

import json
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from kernel_ext.testing import Seen

HANG_UP = object()


@dataclass
class Raw:
    body: bytes | Iterable[bytes]
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # drop the connection in place of the body's last chunk


class RawServer(ThreadingTCPServer):
    """Plays each entry, then repeats the last. A function is given the handler."""

    daemon_threads = True

    def __init__(self, *script, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.tls = list(script), tls
        self.requests, self.connections = [], []
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def finish_request(self, request, address):
        self.connections.append(request)
        with suppress(OSError):
            if self.tls:
                request = self.tls.wrap_socket(request.dup(), server_side=True)
            with request:
                super().finish_request(request, address)

    def __exit__(self, *exception):
        self.closed.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append(Seen(self.path, headers, json.loads(body or "{}")))
        script = self.server.script
        entry = script.pop(0) if len(script) > 1 else script[0]
        entry = entry(self) if callable(entry) else entry
        if entry is HANG_UP:
            raise ConnectionAbortedError
        self._send(entry if isinstance(entry, Raw) else Raw(entry))

    do_GET = do_CONNECT = do_POST

    def _send(self, raw):
        self.send_response(raw.status)
        for name, value in {**raw.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in filter(None, [raw.body] if isinstance(raw.body, bytes) else raw.body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if raw.cut:
            raise ConnectionAbortedError
        self.wfile.write(b"0\r\n\r\n")
