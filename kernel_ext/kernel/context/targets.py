"""Finding the mentions in a prompt, and the variable or file that each names or nearly names."""

import builtins
import os
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from types import ModuleType

from kernel_ext.kernel.context.files import exists
from kernel_ext.system.paths import is_hidden

_LONGEST_PATH = 1024
_LONGEST_UNSPACED = 80  # of a name that the next word follows without a space
_MOST_CHECKED = 20  # mentions, for their spelling
_MOST_NEIGHBOURS = 5000  # in a folder, that a mistyped file is compared with
_LIKENESS = 0.75
_OF_IPYTHON = ("In", "Out", "exit", "quit", "get_ipython", "open")

# Scripts that put no space around a name: Thai, Lao, Tibetan, Myanmar, Khmer, Chinese, Japanese,
# Korean (for its particles), and their punctuation.
_UNSPACED = (
    r"\u0e00-\u109f\u1780-\u17ff\u3001-\u9fff\uac00-\ud7af\uf900-\ufaff"
    r"\uff01-\uff0f\uff1a-\uff1f\uff61-\uff9f\U00020000-\U0003ffff"
)
_START = rf"(?:(?<![\w@/.+\\-])|(?<=[{_UNSPACED}]))[@＠]"
_MENTION = rf"""{_START}(?:"([^"\n]+)"|'([^'\n]+)'|“([^“”\n]+)”|([^\s@＠,]+))"""
_DECORATORS = re.compile(r"(?:^[ \t]*@.*\n){1,8}[ \t]*(?:async +def|def|class) +\w+ *[(:\[]", re.M)
_NAME = re.compile(r"(\w++)(?![./\\-]\w)")
_DOTTED = re.compile(r"[\w-]++\.\w")  # a domain, or a file
_PUNCTUATION = ".;:!?)]}>'\"`*’”…。，、？！"


def typed_mentions(prompt: str) -> list[str]:
    """Give what follows each `@` that may be a mention."""
    if "@" not in prompt and "＠" not in prompt:  # the pattern takes a while to compile
        return []
    matches = re.finditer(_MENTION, _DECORATORS.sub("", prompt))
    return list(dict.fromkeys(match[match.lastindex or 0] for match in matches))


def target(
    typed: str, namespace: Mapping[str, object], folder: Path
) -> tuple[str, Path | None] | None:
    """Give the name that a mention begins with, and its path unless it is a variable."""
    for text in (typed, *_shortened(typed)):
        bare = text.rstrip(_PUNCTUATION)
        # Not the start of a domain, as in an e-mail address that is written in Chinese.
        if len(text) < len(typed) and "." not in text and _DOTTED.match(typed):
            continue
        if bare.isidentifier() and bare in namespace:
            return bare, None
        if file := _find(text, folder):
            return file
        if (name := _NAME.match(text)) and name[1].isidentifier() and name[1] in namespace:
            return name[1], None
    return None


def misspellings(unknown: list[str], namespace: Mapping[str, object], folder: Path) -> list[str]:
    """Give a note for each mention that names nothing, but is close to something."""
    notes = []
    for typed in unknown[:_MOST_CHECKED]:
        for text in (typed, *_shortened(typed)[-1:]):
            text = re.sub("['’]s$", "", text.rstrip(_PUNCTUATION))
            if len(text) <= _LONGEST_PATH and (meant := _meant(text, namespace, folder)):
                notes.append(f"@{text} names no variable or file. Did you mean @{meant}?")
                break
    return list(dict.fromkeys(notes))


def _shortened(typed: str) -> list[str]:
    """Give each start of a text that may be followed by a new word, longest first."""
    ends = [match.start() for match in re.finditer(f"[{_UNSPACED}]", typed[:_LONGEST_UNSPACED])]
    return [typed[:end] for end in reversed(ends) if end and typed[end - 1] not in "/\\"]


def _find(typed: str, folder: Path) -> tuple[str, Path] | None:
    if len(typed) > _LONGEST_PATH or not re.search(r"\w", typed):
        return None
    bare = typed.rstrip(_PUNCTUATION)
    for label in (typed, bare, re.sub("['’]s$", "", bare)):
        if exists(path := _path(label, folder)):
            return label, path
    return None


def _path(label: str, folder: Path) -> Path:
    return Path(label).expanduser() if label.startswith("~/") else folder / label


def _meant(text: str, namespace: Mapping[str, object], folder: Path) -> str | None:
    if text.isidentifier():
        # Such as the decorator `@property`, when the prompt only speaks of it.
        return None if hasattr(builtins, text) else _nearest(text, _variables(namespace))
    if not re.fullmatch(r"[\w ./~-]+", text) or not re.search("[./]", text):
        return None
    parent, slash, name = text.rpartition("/")
    try:
        with os.scandir(_path(parent + slash, folder)) as entries:
            names = [entry.name for entry in islice(entries, _MOST_NEIGHBOURS)]
    except OSError:
        return None
    nearest = _nearest(name, (each for each in names if each != name and not is_hidden(each)))
    if nearest is None:
        return None
    meant = parent + slash + nearest
    return f'"{meant}"' if " " in meant else meant


def _variables(namespace: Mapping[str, object]) -> list[str]:
    return [
        name
        for name, value in list(namespace.items())
        if type(name) is str and name[:1] != "_" and name not in _OF_IPYTHON
        if not issubclass(type(value), ModuleType)
    ]


def _nearest(typed: str, names: Iterable[str]) -> str | None:
    import difflib

    folded = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(typed.casefold(), folded, 1, _LIKENESS)
    return folded[close[0]] if close else None
