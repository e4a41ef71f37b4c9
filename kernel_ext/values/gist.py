"""What stays in memory of the user's own words in a turn, for when that turn is compacted."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kernel_ext.values.text import cut_middle

_LONGEST = 2000
_SEARCHED = 100_000
_MOST_RULES = 12
_SENTENCE = re.compile(r"\S.{0,300}?(?:[.!?](?=\s)|[。！？]|$)|\S.{0,300}", re.M)
_LASTING = re.compile(
    r"\b(always|never|from now on|going forward|do not|don['’]t|must|should|only|prefer|remember"
    r"|important|make sure|avoid|ignore|exclude|assume|treat|use)\b",
    re.I,
)


class Gist(NamedTuple):
    words: str  # the two ends, if they are long
    rules: tuple[str, ...]  # the sentences that are worded like lasting instructions, in English

    @classmethod
    def of(cls, said: Iterable[str]) -> "Gist":
        text = "\n".join(said).strip()
        sentences = dict.fromkeys(_SENTENCE.findall(cut_middle(text, _SEARCHED)))
        rules = list(filter(_LASTING.search, sentences))
        del rules[_MOST_RULES // 2 : -_MOST_RULES // 2]
        return cls(cut_middle(text, _LONGEST), tuple(rules))
