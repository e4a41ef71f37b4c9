"""Telling, without a parser, that a text can be saved as it was written.

A wrong "no" only costs a rewrite, so each check errs on that side.
"""

import re
from itertools import pairwise

ARITHMETIC = re.compile(r"(?<=\w)\*(?=\w)|(?<=\w)\*\*(?=\d)", re.ASCII)

# Without these there is no tag, link, formula or open code block, whoever parses the text.
_ACTIVE = re.compile(r"[<$\\]|&#?\w+;|\][(:\[]|```|~~~")
# Each list or quote that a line is in takes at least one of these parts of its margin.
_DEEP = re.compile(r"^(?:[ >]|[-+*] |\d+[.)] ){16}|^[ >*+\d.)-]*+\t", re.MULTILINE)
_QUOTE = re.compile(r"^[ *+\d.)-]*+>", re.MULTILINE)
_MOST_MARKS = 400  # emphasis that is nested by the hundred overflows a renderer's stack
_ITEM = re.compile(r"(?P<margin>[ >]*+)(?:[-+*]|(?P<number>\d{1,9})[.)])(?: +|$)")
_ROW = re.compile(r"\|(?:(?:[^|`]|`[^|`]++`)*+\|)++ *")


def is_plain(text: str) -> bool:
    """Say whether every renderer shows all of a text, and finds nothing active in it."""
    if _ACTIVE.search(text) or _DEEP.search(text) or ARITHMETIC.search(text):
        return False
    return _counts_from_one(text) and all(
        sum(map(block.count, "*_~")) <= _MOST_MARKS
        and _has_even_rows(block)
        and not _has_item_after_quote(block)
        for block in text.split("\n\n")
    )


def _has_item_after_quote(block: str) -> bool:
    """nbconvert can put a quote out of order if no blank line parts it from a list item."""
    quote = _QUOTE.search(block)
    return bool(quote and any(map(_ITEM.match, block[quote.end() :].split("\n")[1:])))


def _has_even_rows(block: str) -> bool:
    """Say whether all lines with a bar are rows of one width, with no bar in a code span."""
    rows = [line for line in block.split("\n") if "|" in line]
    return all(map(_ROW.fullmatch, rows)) and len({row.count("|") for row in rows}) <= 1


def _counts_from_one(text: str) -> bool:
    """Say whether each numbered item has the number that a renderer would count for it."""
    last: dict[str, int] = {}  # the number of the latest item behind each margin
    for before, line in pairwise(["", *text.split("\n")]):
        if item := _ITEM.match(line):
            margin, number = item["margin"], int(item["number"] or 0)
            skips = item["number"] and number != last.get(margin, 0) + 1
            if skips or _ITEM.match(line, item.end()):
                return False
            last = {outer: n for outer, n in last.items() if len(outer) < len(margin)}
            last[margin] = number
        elif not before and re.match(r"[^\s>]", line):
            last = {}  # an unindented paragraph ends every list
    return True
