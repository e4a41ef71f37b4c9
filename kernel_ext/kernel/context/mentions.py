"""What the user hands the model on purpose: `@name` and `@path` in a prompt, and AGENTS.md."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kernel_ext.kernel.context.describe import inspect_name
from kernel_ext.kernel.steps.objects import fitted
from kernel_ext.outputs.images import shrink
from kernel_ext.redaction import Mask
from kernel_ext.settings.context import Context
from kernel_ext.system.paths import is_hidden, restriction
from kernel_ext.values.messages import Image
from kernel_ext.values.text import LONGEST_SECRET

_MOST_MENTIONS = 10
_LARGEST_PICTURE = 32 * 2**20
_LONGEST_PATH = 1024
_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}

_MENTION = re.compile(r"""(?<![\w@/.+\\-])@(?:"([^"\n]+)"|'([^'\n]+)'|“([^“”\n]+)”|([^\s@,]+))""")
_DECORATORS = re.compile(r"(?:^[ \t]*@.*\n){1,8}[ \t]*(?:async +def|def|class) +\w+ *[(:\[]", re.M)
_NAME = re.compile(r"(\w++)(?![./\\-]\w)")
_PUNCTUATION = ".;:!?)]}>'\"`*’”…。，、？！"


class Added(NamedTuple):
    text: str
    images: tuple[Image, ...] = ()
    problems: tuple[str, ...] = ()  # for the user, who would otherwise think that all was sent


class _Unread(Exception):
    """A file was not read. The message says why, and is worded to follow the file's name."""


def mentions(
    prompt: str,
    namespace: Mapping[str, object],
    folder: Path,
    settings: Context,
    *,
    within: Path | None,
) -> Added:
    """Give the text and the images that a prompt's mentions add to it.

    `within` is for a prompt that a program may have put together from data: it reaches only
    the files of that folder that the model could read without a card.
    """
    found = dict(_targets(prompt, namespace, folder, within))
    shown = list(found.items())[:_MOST_MENTIONS]
    room = settings.mention_characters // max(1, len(shown))
    parts, images, problems = [], [], []
    for label, path in shown:
        if path is None:
            parts.append(f"Variable {inspect_name(namespace, label, room)}")
            continue
        try:
            text, image = _file(path, room, settings.image_pixels)
        except (_Unread, OSError) as error:
            text, image = f"{_cause(error)} Load it with code.", None
            problems.append(f"@{label} was not sent to the model: it {_cause(error)}")
        parts.append(f"@{label} {text}")
        images += [image] if image else []
    if len(found) > len(shown):
        parts.append(f"({len(found) - len(shown):,} more mentions left out)")
        problems.append(f"Only the first {_MOST_MENTIONS} mentions were sent to the model.")
    return Added("\n\n".join(parts), tuple(images), tuple(problems))


def instructions(folder: Path, settings: Context) -> Added:
    """Give the AGENTS.md beside the notebook, or nothing."""
    path = folder / "AGENTS.md"
    if not settings.instruction_characters or not _exists(path):
        return Added("")
    try:
        if restriction(path, folder):  # a cloned repository could link it to a key file
            raise _Unread("links to a hidden file, or one outside the folder.")
        return Added(_read_start(path, settings.instruction_characters))
    except (_Unread, OSError) as error:
        problem = f"AGENTS.md was not read: it {_cause(error)}"
        return Added(f"[{problem}]", problems=(problem,))


def _cause(error: _Unread | OSError) -> str:
    return f"could not be read: {error.strerror}." if isinstance(error, OSError) else str(error)


def _targets(
    prompt: str, namespace: Mapping[str, object], folder: Path, within: Path | None
) -> Iterator[tuple[str, Path | None]]:
    """Give each mention that names something, with its path unless it is a variable."""
    matches = _MENTION.finditer(_DECORATORS.sub("", prompt))
    for typed in dict.fromkeys(match[match.lastindex or 0] for match in matches):
        bare = typed.rstrip(_PUNCTUATION)
        if bare.isidentifier() and bare in namespace:
            yield bare, None
        elif file := _find(typed, folder):
            if not (within and restriction(file[1], within)):
                yield file
        elif (name := _NAME.match(typed)) and name[1].isidentifier() and name[1] in namespace:
            yield name[1], None


def _find(typed: str, folder: Path) -> tuple[str, Path] | None:
    if len(typed) > _LONGEST_PATH or not re.search(r"\w", typed):
        return None
    bare = typed.rstrip(_PUNCTUATION)
    for label in (typed, bare, re.sub("['’]s$", "", bare)):
        path = Path(label).expanduser() if label.startswith("~/") else folder / label
        if _exists(path):
            return label, path
    return None


def _exists(path: Path) -> bool:
    """Pipes and devices do not count: reading one may never end."""
    try:
        return path.is_file() or path.is_dir()
    except OSError:  # too long a name, or a folder that is closed to us
        return False


def _file(path: Path, room: int, pixels: int) -> tuple[str, Image | None]:
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if not is_hidden(entry.name))
        return f"is a folder that holds: {fitted(names, len(names), room) or 'nothing'}", None
    size = path.stat().st_size
    if kind := _PICTURES.get(path.suffix.lower()):
        fits = size <= _LARGEST_PICTURE
        image = shrink(path.read_bytes(), f"image/{kind}", pixels) if fits else None
        if image is None:
            raise _Unread("is an image too large or damaged to send.")
        return "is an image.", image
    text = _read_start(path, room)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"is a file that holds:\n{fence}\n{text}\n{fence}", None


def _read_start(path: Path, room: int) -> str:
    """Give up to `room` characters, masked."""
    not_text = _Unread(f"is a file of {path.stat().st_size:,} bytes that is not UTF-8 text.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(room + LONGEST_SECRET)
            more = bool(file.read(1))
    except UnicodeDecodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    text = Mask.of_kernel().source(text).rstrip()
    if len(text) <= room and not more:
        return text
    lines = text[:room].rpartition("\n")[0]
    start = lines if len(lines) > room // 2 else text[:room]
    return f"{start}\n[… the rest of {path.stat().st_size:,} bytes left out …]"
