"""How often a long answer is painted, and what that sends, near its start and near its end."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from typing import NamedTuple

from benchmarks.bench import Kernel, scratch_world
from tests.support.shapes import TOKEN, answer

_TOKENS, _RATE = 20_000, 200
_SECONDS = 7  # of each stretch that is measured
_ONE_PAINT_SECONDS = 0.05  # messages that are closer than this count as one paint
_CASES = (
    ("prose", ""),
    ("prose", "--bg"),
    ("one paragraph", ""),
    ("code", ""),
    ("table", ""),
    ("nested list", ""),
    ("formulas", ""),
    ("Chinese", ""),
)


class _Stretch(NamedTuple):
    began: float
    ended: float


class _Model(HTTPServer):
    """Writes both ends of `text` at a steady rate, and the middle at once."""

    text: str
    stretches: dict[str, _Stretch]


class _Handler(BaseHTTPRequestHandler):
    server: _Model
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        text, length = self.server.text, (1 + _SECONDS) * _RATE * TOKEN
        self.server.stretches = {"early": self._pace(text[:length])}
        for at in range(length, len(text) - length, 1000):
            self._send(text[at : min(at + 1000, len(text) - length)])
            time.sleep(0.02)
        self.server.stretches["late"] = self._pace(text[-length:])
        self._send("", "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _pace(self, text: str) -> _Stretch:
        """The first second is left out of the stretch: it opens the view, or ends the rush."""
        began = time.time()
        for number, at in enumerate(range(0, len(text), TOKEN)):
            time.sleep(max(0, began + number / _RATE - time.time()))
            self._send(text[at : at + TOKEN])
        return _Stretch(began + 1, time.time())

    def _send(self, text: str, finish: str | None = None) -> None:
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


@contextmanager
def _model() -> Iterator[_Model]:
    with _Model(("127.0.0.1", 0), _Handler) as model:
        threading.Thread(target=model.serve_forever).start()
        try:
            yield model
        finally:
            model.shutdown()


def _turn(kernel: Kernel, flags: str) -> list[tuple[float, list[bytes]]]:
    """Give the messages on iopub with their arrival, until the saved answer has come."""
    kernel.run(f"%%agent {flags}\nGo.")
    messages = kernel.messages
    while flags and b'"text/markdown"' not in messages[-1][1][-1]:
        frames = kernel.client.iopub_channel.socket.recv_multipart()
        messages.append((time.time(), frames))
    return messages


def _paints(messages: list[tuple[float, list[bytes]]]) -> list[float]:
    """Give the times at which the text changed. The footer's clock does not count."""
    pieces, times = set(), [0.0]
    for at, frames in messages:
        comm = json.loads(frames[-1]).get("comm_id")
        if comm and b'"kx-prose"' in frames[-1]:
            pieces.add(comm)
        if comm in pieces and at - times[-1] > _ONE_PAINT_SECONDS:
            times.append(at)
    return times[1:]


def _figures(messages: list[tuple[float, list[bytes]]], stretch: _Stretch) -> dict[str, float]:
    began, ended = stretch
    paints = [at for at in _paints(messages) if began <= at < ended]
    sent = sum(len(frame) for at, frames in messages if began <= at < ended for frame in frames)
    return {
        "paints a second": len(paints) / (ended - began),
        "longest gap, ms": max(b - a for a, b in pairwise([began, *paints, ended])) * 1000,
        "kB/s on iopub": sent / (ended - began) / 1000,
    }


def measure() -> dict[str, float]:
    found = {}
    with scratch_world() as world, _model() as model:
        paced = {"base_url": f"http://127.0.0.1:{model.server_port}/v1", "model": "m"}
        world.configure(Providers={"default": "paced", "definitions": {"paced": paced}})
        with Kernel(sys.executable, world.variables) as kernel:
            kernel.run("%load_ext kernel_ext")
            for shape, flags in _CASES:
                model.text = answer(shape, _TOKENS)
                kernel.run("%session new")
                messages = _turn(kernel, flags)
                for when, stretch in model.stretches.items():
                    for what, figure in _figures(messages, stretch).items():
                        found[f"{what}: {f'{shape} {flags}'.strip()}, {when}"] = figure
    return dict(sorted(found.items(), key=lambda pair: pair[0].partition(":")[0]))
