"""Generated answers in which each word occurs once, and a reader that finds the words on a page.

A word's place is the path to it, such as `("3.", "quote", "cell 1")`.
"""

import re
from html.parser import HTMLParser
from itertools import groupby

from tests.widgets import hostile

WORD = re.compile(r"w\d+x")

# Each `@` becomes a word.
SPANS = [
    *("@", "@ @ @", "@. @", "*@ @*", "**@ _@_ @**", "~~@~~", "*@ **@ *@* @** @*", "`@ @`"),
    *("`@|@`", "`` @ ` | @ ``", "$P(@|@)$", "$|@| + @$", "\\(@ | @\\)", "$50% of @ + @$"),
    *("$5 @", "@ \\| @", "<!-- @ -->", "<@>", "<b title=@>", "[^@]", "[@][@]", "&@;", "C:\\@"),
    *('[@ @](a.csv "@ @")', "![@ *@*](a.png '@')", "[![@](a.png)](b.csv (@))", "<https://a/@>"),
]
PLAIN_SPANS = ["@", "@ @ @", "*@ @*", "**@**", "`@ @`", "`@|@`"]
LINES = ["# @ #", '[@]: https://a/@ "@"', "[^@]: @ @", "<!--\n@\n-->", "$$\n@ % @\n- @\n$$"]
CODE = [
    *("@ = @", "  @", "@ \\n @", "$@ + $@", "<@>", "`@`", "- @", "@ | @", "&lt;@"),
    *("\\\\(@\\\\)", "\\begin{a} @ \\end{a}"),
]
INFO = ["", "python", "sh title=@", "@ @", "@"]

_HEADER, _CELLS = "| w1x | w2x |\n|---|---|\n", [("cell 0",), ("cell 1",)]
# Answers that lose words in some renderer when left as they are, each with its words' places.
NAMED = {
    "a bar in a formula": (_HEADER + "| $P(w3x|B)$ | w4x 0.25 |", _CELLS * 2),
    "a bar in a code span": (_HEADER + "| `a|w3x` | w4x |", _CELLS * 2),
    "a bar in a header": ("| $|w1x|$ | w2x |\n|---|---|\n| w3x | w4x |", _CELLS * 2),
    "a cell too many": (_HEADER + "| w3x | w4x | w5x |", [*_CELLS * 2, ("cell 1",)]),
    "a list twelve deep": (
        "".join(f"{'  ' * n}- w{n}x\n" for n in range(12)) + "\nw12x costs $5",
        [*(("-",) * (n + 1) for n in range(12)), ()],
    ),
    "fences in numbered items": (
        "1. w1x\n   ```\n   C:\\w2x\n   ```\n"
        "2. ```sh\n   echo $w3x <a\n     ls\n   ```\n   w4x\n3. w5x",
        [("1.",), ("1.", "code"), ("2.", "code"), ("2.",), ("3.",)],
    ),
    "numbers that jump": ("3. w1x\n2. w2x\n2019. w3x", [("3.",), ("2.",), ("2019.",)]),
    "an empty item": ("1. w1x $\n2.\n3. w2x", [("1.",), ("3.",)]),
    "an empty item after a quote": ("w1x\n> w2x\n- \n\nw3x", [(), ("quote",), ()]),
    "an item's number after a quote": ("1. w1x\n> w2x\n2. w3x", [("1.",), ("quote",), ("2.",)]),
    "a percent sign in a formula": ("$50% w1x$", [()]),
    "a title and alt text": ('[w1x](a.csv "w2x") ![w3x](a.png "w4x")', [()] * 4),
    "a remark on a fence": ("```python w1x\nw2x\n```", [(), ("code",)]),
    "TeX in highlighted code": ("```python\n\\begin{a} w1x \\end{a}\n```", [("code",)]),
    "an address in a label": ("[w1x <https://example.org/w2x> w3x](a.csv)", [()] * 3),
    "a link without a label": ("[](https://example.org/w1x)", [()]),
}


class Answer:
    """Markdown made by chance, and the place where each of its words should be shown."""

    def __init__(self, chance, blocks=3):
        self._chance = chance
        self._plain = chance.random() < 0.3  # so that some answers could be saved as written
        self.places = {}
        self.text = self._blocks((), chance.randint(1, blocks))
        if not self._plain and chance.random() < 0.2:
            self.text += "\n\n```\n" + self._fill("@ <@", ("code",))

    def _fill(self, template, place):
        def word(_):
            self.places[new := f"w{len(self.places)}x"] = place
            return new

        return re.sub("@", word, template)

    def _spans(self, place, most):
        spans = PLAIN_SPANS if self._plain else SPANS
        chosen = self._chance.choices(spans, k=self._chance.randint(0, most))
        return self._fill(" ".join(["@", *chosen]), place)

    def _blocks(self, place, count):
        kinds = [self._paragraph, self._table]
        if not self._plain:
            kinds += [self._line, self._fence]
        if len(place) < 3:
            kinds += [self._list, self._list, self._quote, self._tower]
        blocks, before = [], None
        for kind in self._chance.choices(kinds, k=count):
            if {kind, before} <= {self._list, self._tower}:
                blocks.append(self._paragraph(place))  # or the two lists would be one
            blocks.append(kind(place))
            before = kind
        return "\n\n".join(blocks)

    def _size(self, usual, large):
        return self._chance.randint(1, large if self._chance.random() < 0.1 else usual)

    def _paragraph(self, place):
        return "\n".join(self._spans(place, 4) for _ in range(self._size(2, 40)))

    def _line(self, place):
        return self._fill(self._chance.choice(LINES), place)

    def _fence(self, place):
        marks = self._chance.choice(["```", "~~~~"])
        info = self._fill(self._chance.choice(INFO), place)
        lines = self._chance.choices(CODE, k=self._size(3, 120))
        return "\n".join([marks + info, self._fill("\n".join(lines), (*place, "code")), marks])

    def _table(self, place):
        width = self._chance.randint(1, 3)

        def row(cells):
            columns = [min(column, width - 1) for column in range(cells)]
            return f"| {' | '.join(self._spans((*place, f'cell {n}'), 1) for n in columns)} |"

        header = row(width)
        sizes = self._chance.choices([width] * 4 + [width + 2], k=self._size(3, 40))
        return "\n".join([header, "|---" * width + "|", *map(row, sizes)])

    def _quote(self, place):
        return _behind("> ", self._blocks((*place, "quote"), self._size(2, 3)))

    def _list(self, place):
        count = self._size(3, 11 if not place else 3)
        written, shown = self._chance.choice(
            [
                (["-"] * count, ["-"] * count),
                (["1."] * count, [f"{n + 1}." for n in range(count)]),
                *(
                    [[f"{first + n * step}." for n in range(count)]] * 2
                    for first, step in [(1, 1), (1, 1), (9, 1), (0, 1), (2019, 2), (count, -1)]
                ),
            ]
        )
        items = [
            _behind(f"{marker} ", self._blocks((*place, label), self._size(2, 3)))
            for marker, label in zip(written, shown, strict=True)
        ]
        return self._chance.choice(["\n", "\n\n"]).join(items)

    def _tower(self, place):
        """Nest lists and quotes deeply. Past the twentieth, the rest is shown as code."""
        labels = self._chance.choices(["-", "1.", "quote"], k=self._chance.randint(4, 26))
        words = []
        for label in labels:
            place = (*place[:20], label if len(place) < 20 else "code")
            words.append(self._fill("@", place))
        text = ""
        for label, word in reversed([*zip(labels, words, strict=True)]):
            text = _behind("> " if label == "quote" else f"{label} ", f"{word}\n{text}".strip())
        return text


def _behind(marker, text):
    indent = marker if marker == "> " else " " * len(marker)
    return marker + text.replace("\n", "\n" + indent)


def jumble(chance):
    """Give words amid stray pieces of syntax, none of which makes a word a link's address."""
    glue = [piece for piece in hostile.GLUE if piece != "]("]
    if chance.random() < 0.5:
        glue = [piece for piece in glue if not re.search(r"[<$\\&\]]|```|~~~", piece)]
    glue += ["\n|-|\n", "\n-|-\n", " | ", "\n|", "\n2. ", "\n: ", "\n[", "]: "]
    pieces = chance.choices([*glue, *"@" * (len(glue) // 2)], k=chance.randint(1, 30))
    return "".join(f"w{n}x" if piece == "@" else piece for n, piece in enumerate(pieces))


def read(page, *, math=True):
    """Give each visible word of some HTML with its place, in order."""
    reader = _Reader(math)
    reader.feed(page)
    reader.close()
    return [
        (word, place)
        for place, texts in groupby(reader.texts, key=lambda pair: pair[1])
        for word in WORD.findall("".join(text for text, _ in texts))  # highlighting splits words
    ]


class _Reader(HTMLParser):
    def __init__(self, math):
        super().__init__()
        self.texts = []
        self._math = math
        self._open = [["body", None, 0]]  # each a tag, its label in a place, and a child count

    def handle_starttag(self, tag, attrs):
        parents = {"li": ("ul", "ol"), "td": ("tr",), "th": ("tr",), "tr": ("thead", "tbody")}
        while tag in parents and self._open[-1][0] not in parents[tag]:
            self._open.pop()  # a browser needs no end tags for these
        parent = self._open[-1]
        label = {"blockquote": "quote", "pre": "code"}.get(tag)
        if tag in ("li", "td", "th"):
            label = {"ul": "-", "ol": f"{parent[2]}.", "tr": f"cell {parent[2]}"}[parent[0]]
            parent[2] += 1
        self._open.append([tag, label, int(dict(attrs).get("start", 1)) if tag == "ol" else 0])

    def handle_endtag(self, tag):
        if tag in (name for name, _, _ in self._open):
            while self._open.pop()[0] != tag:
                pass

    def handle_data(self, data):
        if self._math and not any(tag in ("pre", "code") for tag, _, _ in self._open):
            data = hostile.FORMULA.sub(lambda tex: re.sub(r"(?<!\\)%.*", "", tex[0]), data)
        place = tuple(label for _, label, _ in self._open if label)
        self.texts.append((data, place))
