"""Shortening text, and escaping characters that could hide code or steer a terminal."""

from __future__ import annotations

import re

# Cutting text before masking can split a secret, so this many characters by a cut are not trusted.
LONGEST_SECRET = 8192
_NOT_PLAIN_ASCII = re.compile(r"[^\t\n -~]")
# Python calls these printable, but they draw nothing: fillers, joiners and variation selectors.
_BLANK = (
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def well_formed(text: str) -> str:
    """Give text that UTF-8 can hold: a surrogate pair is joined, and half of one becomes `?`.

    Text passes through this where it enters: from code, from a model, or as part of a value.
    """
    try:
        text.encode()
    except UnicodeEncodeError:
        joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return joined.encode(errors="replace").decode()
    return text


def visible(text: str) -> str:
    """Spell out each invisible or direction-changing character, for text that is being approved."""

    def spell(match: re.Match[str]) -> str:
        hidden = not match[0].isprintable() or re.match(_BLANK, match[0])
        return _code_point(match) if hidden else match[0]

    return _NOT_PLAIN_ASCII.sub(spell, text)


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal, and leave prose as it is."""
    return _CONTROL.sub(_code_point, text.replace("\r\n", "\n"))


def _code_point(match: re.Match[str]) -> str:
    return f"⟨U+{ord(match[0]):04X}⟩"


def cut_middle(text: str, limit: int) -> str:
    """Keep about `limit` characters from the two ends, and say how many were left out."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return text[:half] + gap_note(len(text) - 2 * half) + text[len(text) - half :]


def gap_note(characters: int) -> str:
    """The line that stands for the middle of a text."""
    return f"\n[… {characters:,} characters left out …]\n"


def headline(text: str, limit: int = 80) -> str:
    """Give the start of a text as one line of at most `limit` characters."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def count(number: int, noun: str, plural: str = "") -> str:
    """Give "1 card" or "2 cards"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dollars(amount: float) -> str:
    return "under $0.0001" if 0 < amount < 0.0001 else f"${amount:,.4f}"


def size_of(size: int) -> str:
    """Give a number of bytes as "12 kB", "3.4 MB" or "476 MB"."""
    if size < 999_500:
        return f"{size / 1e3:.0f} kB" if size >= 1000 else "under 1 kB"
    scaled, unit = (size / 1e6, "MB") if size < 999_500_000 else (size / 1e9, "GB")
    return f"{scaled:,.{int(scaled < 9.95)}f} {unit}"
