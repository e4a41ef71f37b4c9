"""What stays in memory of the user's own words in a turn, for when that turn is compacted."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kernel_ext.values.text import cut_middle

_LONGEST = 2000
_SEARCHED = 100_000
_MOST_RULES = 12
# Only the host uses these, so they are not compiled at `%load_ext`.
_SENTENCE = r"(?m)\S.{0,300}?(?:[.!?](?=\s)|[。！？]|$)|\S.{0,300}"
_LASTING = (
    r"(?i)\b(always|never|from now on|going forward|do not|don['’]t|must|should|only|prefer"
    r"|remember|important|make sure|avoid|ignore|exclude|assume|treat|use)\b"
)


class Gist(NamedTuple):
    words: str  # the two ends, if they are long
    rules: tuple[str, ...]  # the sentences that are worded like lasting instructions, in English

    @classmethod
    def of(cls, said: Iterable[str]) -> "Gist":
        text = "\n".join(said).strip()
        sentences = dict.fromkeys(re.findall(_SENTENCE, cut_middle(text, _SEARCHED)))
        rules = [sentence for sentence in sentences if re.search(_LASTING, sentence)]
        del rules[_MOST_RULES // 2 : -_MOST_RULES // 2]
        return cls(cut_middle(text, _LONGEST), tuple(rules))
