"""Telling the flags at the start of a `%agent` line from its prompt."""

import re

_SWITCHES = ("--bg", "--replay")
_WITH_VALUE = ("--var", "--provider")
_VALUE = r"""(?:"[^"]*"|'[^']*'|\{[^{}]*\}|\S)+"""
_FLAG = rf"(?:{'|'.join(_SWITCHES)})|(?:{'|'.join(_WITH_VALUE)})(?:(?:=|\s+){_VALUE}+)?"
_FLAGS = re.compile(rf"(?:\s*(?:{_FLAG})(?:\s+|$))*")
_LOOKS_LIKE_FLAG = re.compile(r"\s*(--[\w-]+)(?:[\s=]|$)")
_SPELLED_OUT = {"background": "--bg", "variable": "--var"}
_ALIKE = 0.8  # at 0.75, a question about `--replace` would be taken for a mistyped `--replay`


def split_flags(line: str) -> tuple[str, str]:
    """Give the known flags that begin the line, and the rest of it."""
    flags = _FLAGS.match(line)
    assert flags
    return flags[0], line[flags.end() :]


def mistyped_flag(prompt: str) -> tuple[str, str] | None:
    """If the prompt begins with nearly a known flag, give its first word and that flag."""
    if not (typed := _LOOKS_LIKE_FLAG.match(prompt)):
        return None
    from difflib import SequenceMatcher

    word = typed[1].lstrip("-").lower()
    names = {flag[2:]: flag for flag in (*_SWITCHES, *_WITH_VALUE)} | _SPELLED_OUT
    for name, flag in names.items():
        is_cut_short = len(word) > 2 and name.startswith(word)
        is_jumbled = sorted(word) == sorted(name)
        if is_cut_short or is_jumbled or SequenceMatcher(None, word, name).ratio() >= _ALIKE:
            return typed[1], flag
    return None
