"""A model hub on loopback, which speaks as much of Hugging Face's API as a download needs."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c0ffee00" * 5


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.downloads = []
        self.flowing = threading.Event()  # while clear, each download stalls half-way
        self.flowing.set()

    def handle_error(self, request, client_address):
        """A download that a test cancels breaks its connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._head(self._find()[1])

    def do_GET(self):
        file, body = self._find()
        self._head(body)
        if body is None:
            return
        self.wfile.write(body[: len(body) // 2])
        if file:
            self.server.downloads.append(file)
            self.server.flowing.wait()
        self.wfile.write(body[len(body) // 2 :])

    def _find(self):
        path = urlsplit(self.path).path
        for name, files in self.server.repositories.items():
            if path == f"/api/models/{name}":
                siblings = [{"rfilename": file} for file in files]
                return None, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode()
            if (file := path.removeprefix(f"/{name}/resolve/{COMMIT}/")) in files:
                return file, files[file]
        return None, None

    def _head(self, body):
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def log_message(self, *_):
        pass
