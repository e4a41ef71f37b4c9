"""Keeping each cell's latest outputs until a page has saved them.

Jupyter gives a page only the outputs of the cells that it ran itself, while it is connected.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.values.base import Json, dig
from kernel_ext.values.cells import Execution

_MOST_BYTES = 32 * 2**20  # of all recordings together
_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_HEEDED = (*_OUTPUTS, "update_display_data", "clear_output", "execute_input", "status")
_TOO_LARGE = "[Earlier output of this cell was too large to keep while no page showed it.]\n"


class Recording(Struct, eq=False):
    head: Execution  # without its outputs
    facts: Json = {}  # what else a page needs to find its cell
    ended_at: float | None = None
    is_held: bool = False  # by some page
    is_kept: bool = False  # by the host
    size: int = 0
    outputs: list[Json] = []  # a stream's text is a list of pieces
    clears_next: bool = False

    def add(self, kind: str, content: Json, size: int) -> None:
        if self.clears_next:
            self.clear()
        self.size += size
        if kind != "stream":
            self.outputs.append({"output_type": kind, **content})
        elif self.outputs and self.outputs[-1].get("name") == content["name"]:
            self.outputs[-1]["text"].append(content["text"])
        else:
            self.outputs.append({"output_type": kind, **content, "text": [content["text"]]})

    def update(self, content: Json) -> None:
        for output in self.outputs:
            if output.get("transient") == content["transient"]:
                output.update(content)

    def clear(self) -> None:
        self.outputs, self.size, self.clears_next = [], 0, False


class Recorder:
    """Owns the recordings, one for each cell, and fills them from what the kernel publishes."""

    def __init__(self, kernel: Any, on_end: Callable[[], None]) -> None:
        self._kernel, self._on_end = kernel, on_end
        self._lock = threading.RLock()  # a finalizer may print in the middle of a message
        self._recordings: dict[str, Recording] = {}  # by request, oldest first
        self._counts: dict[str, int] = {}  # of the request that is running
        self.lasting = ""  # a request whose outputs go on after its end, so that it is not dropped
        self._size = 0  # at least that of all recordings

    @contextmanager
    def tapping(self) -> Iterator[None]:
        thread, pid = self._kernel.iopub_thread, os.getpid()
        send = thread.send_multipart

        def tap(frames: list[bytes], *args: Any, **options: Any) -> Any:
            result = send(frames, *args, **options)
            with suppress(Exception):  # the user's cell must not fail because of this
                self._read(frames)
            return result

        with Patches(lambda: os.getpid() == pid) as patches:  # a fork may copy the lock as held
            patches.divert(thread, "send_multipart", tap)
            yield

    def begin(self, head: Execution, facts: Json) -> Recording | None:
        """Record a request that has just begun. None if it is being recorded already."""
        with self._lock:
            if head.request in self._recordings:
                return None
            counted = replace(head, count=self._counts.get(head.request))
            return self._store(Recording(counted, facts))

    def add(self, execution: Execution, facts: Json, *, has_ended: bool = True) -> Recording:
        """Add an execution whose outputs were not published."""
        ended_at = time.monotonic() if has_ended else None
        recording = Recording(replace(execution, outputs=()), facts, ended_at)
        for output in execution.outputs:
            recording.add(output["output_type"], output, len(str(output)))
        with self._lock:
            self._size += recording.size
            return self._store(recording)

    def add_undos(self, ticket: str, reports: Iterable[Json]) -> None:
        with self._lock:
            for recording in self._recordings.values():
                marks = [_mark(output) for output in recording.outputs]
                if any(dig(mark, "ticket") == ticket for mark in marks):
                    recording.outputs += [each for each in reports if _mark(each) not in marks]

    def recordings(self, requests: Iterable[str] | None = None) -> list[Recording]:
        with self._lock:
            found = self._recordings
            return [
                found[each] for each in (found if requests is None else requests) if each in found
            ]

    def whole(self, recording: Recording) -> Execution:
        with self._lock:
            outputs = [
                output | {"text": "".join(output["text"])} if "text" in output else dict(output)
                for output in recording.outputs
            ]
        return replace(recording.head, outputs=tuple(outputs))

    def drop(self, requests: Iterable[str]) -> None:
        with self._lock:
            for request in set(requests) - {self.lasting}:
                self._recordings.pop(request, None)

    def _store(self, recording: Recording) -> Recording:
        cell = recording.head.cell
        self._recordings = {
            r: each for r, each in self._recordings.items() if each.head.cell != cell
        }
        self._recordings[recording.head.request] = recording
        return recording

    def _read(self, frames: list[bytes]) -> None:
        session = self._kernel.session
        _, (_, header, parent, _, packed, *_) = session.feed_identities(frames)
        if (kind := session.unpack(header)["msg_type"]) not in _HEEDED:
            return
        request, content = session.unpack(parent).get("msg_id"), session.unpack(packed)
        with self._lock:
            recording = self._recordings.get(request)
            if kind == "execute_input":
                self._counts = {request: content["execution_count"]}
            elif kind == "update_display_data":  # it may be for another cell
                for each in self._recordings.values():
                    each.update(content)
            elif recording is None:
                return
            elif kind in _OUTPUTS:
                recording.add(kind, content, len(packed))
                self._make_room(len(packed))
            elif kind == "clear_output":
                recording.clears_next = True
                if not content["wait"]:
                    recording.clear()
            elif content["execution_state"] == "idle":
                recording.ended_at = time.monotonic()
        if kind == "status" and recording and recording.ended_at:
            self._on_end()

    def _make_room(self, added: int) -> None:
        """Forget what a page holds already, and then the outputs of the largest."""
        self._size += added
        if self._size <= _MOST_BYTES:
            return
        self._size = sum(each.size for each in self._recordings.values())
        for each in sorted(self.recordings(), key=lambda each: (not each.is_held, -each.size)):
            if self._size <= _MOST_BYTES:
                return
            self._size -= each.size
            each.clear()
            each.add("stream", {"name": "stderr", "text": _TOO_LARGE}, 0)
            if each.is_held:
                self.drop([each.head.request])


def _mark(output: Json) -> object:
    return dig(output, "metadata", "kernel_ext")
