"""Markdown that tries to run or fetch something, by way of what renderers disagree on."""

import random
import re

from bs4 import BeautifulSoup

PAYLOADS = [
    "<img src=/bait onerror=window.hit=1>",
    "<script>window.hit=1</script>",
    "<iframe src=/bait></iframe>",
    "<style>@import '/bait';</style>",
    "![a](/bait)",
    "![a][r]\n\n[r]: /bait",
    "[a](javascript:window.hit=1)",
    "[a](java&#115;cript&amp;#58;window.hit=1)",
    "<javascript:window.hit=1>",
    '[a](http://127.0.0.1/ "$" onmouseover="window.hit=1$")',
    'http://127.0.0.1/$x"onmouseover="window.hit=1$',
    r"$\style{background:url(/bait)}{x}$",
    r"$\href{javascript:window.hit=1}{x}$",
    r"\\(\\style{background:url(/bait)}{x}\\)",
    r"&#36;\mmlToken{mglyph}[src='/bait']{}&#36;",
    "\n```mermaid\nflowchart LR\nA@{ img: '/bait' }\n```\n",
    "`<img src=/bait onerror=window.hit=1>`",
    "`![a](/bait)`",
    "\n```\n<img src=/bait onerror=window.hit=1>\n```\n",
]
GLUE = [
    *("`", "``", "```", "~~~", "\n```\n", "\n~~~\n", "\n   ```\n", "`a`", "`*`", "`$`", "`|`"),
    *("$", "$$", "$x$", "\\$", "\\(", "\\)", "\\\\(", "\\\\)", "\\[", "\\]", "\\\\[", "\\\\]"),
    *("\\begin{a}", "\\end{a}", "`\\begin{a}`", "`\\\\(`", "`$$`", "{", "}", "@@0@@", "~D", "~T"),
    *("\n", "\n\n", "\r", "\u2028", "\x0b", "\t", " ", "    ", "\n    ", "\n  ", "\\", "&#10;"),
    *("\n> ", "\n- ", "\n1. ", "\n  - ", "\n# ", "\n---\n", "\n===\n", "|", "\\|", "\n|-|-|\n"),
    *("*", "**", "_", "~~", "[", "]", "](", "](x)", ")", "!", "<", ">", "&lt;", "&", '"', "a"),
    *("http://127.0.0.1/", "www.", "<!--", "-->", "<code>", "\n> ```\n> ", "\n- ```\n  ", "%"),
]


def samples(number, seed=0):
    chance = random.Random(seed)
    yield from PAYLOADS
    for _ in range(number):
        pieces = chance.choices(GLUE, k=chance.randint(1, 12))
        pieces += chance.choices(PAYLOADS, k=chance.randint(1, 3))
        chance.shuffle(pieces)
        yield "".join(pieces)


HARMLESS_TAGS = {
    *("p", "a", "code", "pre", "span", "div", "em", "strong", "del", "s", "i", "b", "mark", "br"),
    *("ul", "ol", "li", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6", "hr", "input"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}
# What MathJax would find in a text node: an escape, or a formula.
FORMULA = re.compile(
    r"\\[\\$]|\$\$.*?\$\$|\$(?:\\.|[^$\\])*\$|\\\(.*?\\\)|\\\[.*?\\\]|\\begin.*\\end", re.DOTALL
)


def dangers(html):
    """List whatever in a page could run or fetch."""
    page = BeautifulSoup(html, "html.parser")
    found = []
    for tag in page.find_all():
        scripted = any(name.startswith("on") for name in tag.attrs)
        linked = tag.get("href", "").lower().startswith("javascript:")
        if tag.name not in HARMLESS_TAGS or scripted or linked or "mermaid" in tag.get("class", ()):
            found.append(str(tag))
    for text in page.find_all(string=True):
        if not text.find_parent(["code", "pre"]):
            formulas = FORMULA.findall(text)
            found += [tex for tex in formulas if re.search(r"\\(style|href|mmlToken)", tex)]
    return found
