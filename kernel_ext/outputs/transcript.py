"""What running code emits, kept within bounds: as outputs for the user, and text for the model."""

import base64
import html
import re
import threading
from typing import Any

import msgspec

from kernel_ext.outputs.images import PIXELS, shrink
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json, encode
from kernel_ext.values.messages import Image, Result
from kernel_ext.values.text import count, cut_middle

_MOST_OUTPUTS = 100
_MOST_BYTES = 8 * 2**20  # of all displays together; a single one may take half
_MOST_IMAGES = 3
_TEXT_CHARACTERS = 20_000  # of one stream or traceback, unless the model is to get more
_BATCH_CHARACTERS = 16_384

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ANSI = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))?")
_BASE64 = re.compile(r"(?<=;base64,)[\w+/=]{64,}")
_BARE_REPR = re.compile(r"(<[\w.]+( object)?( at 0x\w+)?>)?")
_MARKUP = re.compile(r"<(?:style|script)\b[^<]*|<[^<>]*>")


class Transcript:
    """Collects iopub-shaped messages. Any thread may add to it or read it."""

    def __init__(self, limit: int, mask: Mask, pixels: int = PIXELS) -> None:
        self._limit, self._mask, self._pixels = limit, mask, pixels
        self._room = max(limit, _TEXT_CHARACTERS)
        self._lock = threading.RLock()  # a finalizer may print in the middle of an `add`
        self._failed = False
        self._clear()

    def add(self, msg_type: str, content: Json) -> None:
        with self._lock:
            match msg_type:
                case "stream" if content["text"]:
                    self._stream(content["name"]).write(content["text"])
                case "display_data" | "execute_result":
                    self._append(self._display(msg_type, content))
                case "update_display_data":
                    self._update(self._display("display_data", content))
                case "error":
                    self._failed = True
                    self._append(self._error(content))
                case "clear_output" if content.get("wait"):
                    self._stale = True
                case "clear_output":
                    self._clear()

    @property
    def outputs(self) -> tuple[Json, ...]:
        """The outputs so far, as in an .ipynb file."""
        with self._lock:
            return tuple(entry.output for entry in self._entries)

    def result(self) -> Result:
        with self._lock:
            images = self._images()
            ends = _Ends(self._limit)
            for entry in self._entries:
                entry.tell(ends)
            # Taking colours out may have joined the halves of a secret.
            text = self._mask.text(str(ends)).strip("\n").rstrip()
            return Result(text or "(no output)", self._failed, images, self.outputs)

    def _clear(self) -> None:
        self._entries: list[_Stream | _Display | _Gap] = []
        self._gap = _Gap()
        self._stale = False

    def _stream(self, name: str) -> "_Stream":
        last = self._entries[-1] if self._entries and not self._stale else None
        if not (isinstance(last, _Stream) and last.name == name):
            last = _Stream(name, self._room, self._mask)
            self._append(last)
        return last

    def _append(self, entry: "_Stream | _Display") -> None:
        if self._stale:
            self._clear()
        self._entries.append(entry)
        self._trim()

    def _update(self, new: "_Display") -> None:
        for index, entry in enumerate(self._entries):
            if isinstance(entry, _Display) and new.id and entry.id == new.id:
                self._entries[index] = new
        self._trim()

    def _trim(self) -> None:
        """Widen a gap in the middle until the rest fits. The newest output always stays."""
        entries = self._entries
        while len(entries) > _MOST_OUTPUTS or sum(entry.size for entry in entries) > _MOST_BYTES:
            if not self._gap.outputs:
                entries.insert(len(entries) // 2, self._gap)
            gap = entries.index(self._gap)
            self._gap.swallow(entries.pop(gap + 1 if gap + 2 < len(entries) else gap - 1))

    def _display(self, output_type: str, content: Json) -> "_Display":
        parts = [content.get("data") or {}, content.get("metadata") or {}]
        encoded = encode(msgspec.to_builtins(parts, enc_hook=_builtin, str_keys=True))
        data, metadata = self._mask.value(msgspec.json.decode(encoded))
        if len(encoded) > _MOST_BYTES // 2:
            note = f"[An output of {len(encoded) / 2**20:,.0f} MB was too large to keep.]"
            data, metadata = {"text/plain": f"{_words(data)}\n{note}"}, {}
        if "text/plain" in data:
            data["text/plain"] = cut_middle(str(data["text/plain"]), self._room)
        output: Json = {"output_type": output_type, "data": data, "metadata": metadata}
        if output_type == "execute_result":
            output["execution_count"] = None
        return _Display(output, (content.get("transient") or {}).get("display_id"))

    def _error(self, content: Json) -> "_Display":
        def kept(text: str) -> str:
            return cut_middle(self._mask.text(_encodable(text)), self._room)

        name, value = kept(content["ename"]), kept(content["evalue"])
        lines = kept("\n".join(content.get("traceback") or [f"{name}: {value}"])).split("\n")
        return _Display(
            {"output_type": "error", "ename": name, "evalue": value, "traceback": lines}
        )

    def _images(self) -> tuple[Image, ...]:
        """The last few figures: a later one tends to be the corrected one."""
        figures = [e for e in self._entries if isinstance(e, _Display) and e.picture_type]
        images = (figure.image(self._pixels) for figure in figures[-_MOST_IMAGES:])
        return tuple(image for image in images if image)


class _Ends:
    """The two ends of a text that may grow without limit."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self.head = self.tail = ""
        self.left_out = 0

    def add(self, text: str) -> None:
        room = 0 if self.left_out else self._half - len(self.head)
        self.head += text[:room]
        tail = self.tail + text[room:]
        excess = max(0, len(tail) - self._half)
        self.tail, self.left_out = tail[excess:], self.left_out + excess

    def skip(self, characters: int) -> None:
        self.tail, self.left_out = "", self.left_out + len(self.tail) + characters

    def __len__(self) -> int:
        return len(self.head) + self.left_out + len(self.tail)

    def __str__(self) -> str:
        note = f"\n[… {self.left_out:,} characters left out …]\n" if self.left_out else ""
        return self.head + note + self.tail


class _Stream:
    """Consecutive writes to stdout or stderr. They are masked and cut a batch at a time."""

    size = 0

    def __init__(self, name: str, limit: int, mask: Mask) -> None:
        self.name, self._mask = name, mask
        self._ends = _Ends(limit)
        self._batch: list[str] = []
        self._batched = 0

    def write(self, text: str) -> None:
        self._batch.append(text)
        self._batched += len(text)
        if self._batched > _BATCH_CHARACTERS:
            settled, unsure = self._mask.split("".join(self._batch))
            self._batch, self._batched = [unsure], 0
            self._ends.add(_encodable(settled))

    @property
    def output(self) -> Json:
        text = _overwritten(str(self._ends) + self._unsettled())
        return {"output_type": "stream", "name": self.name, "text": text}

    def tell(self, ends: _Ends) -> None:
        start = self._ends.head
        if self._ends.left_out:
            ends.add(_plain(start))
            ends.skip(self._ends.left_out)
            start = ""
        ends.add(_plain(start + self._ends.tail + self._unsettled()).removesuffix("\n") + "\n")

    def _unsettled(self) -> str:
        return _encodable(self._mask.text("".join(self._batch)))


class _Display:
    """A display, a value or an error."""

    def __init__(self, output: Json, display_id: str | None = None) -> None:
        self.output, self.id = output, display_id
        self.size = len(encode(output))
        self._data: Json = output.get("data", {})
        self.picture_type = next((kind for kind in _PICTURES if kind in self._data), None)

    def tell(self, ends: _Ends) -> None:
        lines = self.output.get("traceback") or [_words(self._data)]
        ends.add(_plain("\n".join(lines)) + "\n")

    def image(self, pixels: int) -> Image | None:
        assert self.picture_type
        try:
            picture = base64.b64decode(str(self._data[self.picture_type]))
        except ValueError:
            return None
        return shrink(picture, self.picture_type, pixels)


class _Gap:
    """Stands for the outputs that were dropped."""

    size = 0

    def __init__(self) -> None:
        self.outputs = self._characters = 0

    def swallow(self, entry: "_Stream | _Display | _Gap") -> None:
        ends = _Ends(0)
        entry.tell(ends)
        self.outputs += 1
        self._characters += len(ends)

    @property
    def output(self) -> Json:
        note = f"[… {count(self.outputs, 'output')} left out …]\n"
        return {"output_type": "stream", "name": "stdout", "text": note}

    def tell(self, ends: _Ends) -> None:
        ends.skip(self._characters)


def _words(data: Json) -> str:
    """Say what a display holds, as well as text can."""
    plain = str(data.get("text/plain", ""))
    if any(kind.startswith("image/") for kind in data):
        return f"[The user sees this figure: {plain or 'an image'}]"
    if not _BARE_REPR.fullmatch(plain):
        return plain
    for kind in ("text/markdown", "text/latex", "application/json"):
        if kind in data:
            return str(data[kind])
    page = html.unescape(_MARKUP.sub(" ", str(data.get("text/html", ""))))
    return " ".join(page.split()) or plain or f"[The user sees {', '.join(data) or 'nothing'}]"


def _plain(text: str) -> str:
    return _BASE64.sub("…", _ANSI.sub("", _overwritten(text)))


def _overwritten(text: str) -> str:
    """Keep the last state of each line that a progress bar redrew."""
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _builtin(value: Any) -> Any:
    """Libraries leave numpy's numbers and arrays in their bundles."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
