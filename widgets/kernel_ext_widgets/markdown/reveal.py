"""Turning into text what Markdown keeps out of sight: titles, alt text and a fence's remarks."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from markdown_it.token import Token

_FIRST_WORD = re.compile(r"[\w+#-]*")
# Models often name these languages, for which Pygments has no lexer.
_OTHER_LANGUAGES = {"csv", "jsonc", "log", "math", "mermaid", "plain", "plaintext", "tsv", "txt"}
_EMPHASIS = {"em", "strong", "s"}


def reveal(tokens: Iterable[Token]) -> Iterator[Token]:
    """Give tokens with no images and no titles, whose fences name a language and nothing else."""
    for token in tokens:
        if token.type == "fence":
            written, token.info = token.info.strip(), _language(token.info)
            if written != token.info:
                yield from _caption(written)
        elif token.children:
            token.children = list(_single_emphasis(_plain_links(token.children)))
        yield token


def _language(info: str) -> str:
    word = _FIRST_WORD.findall(info.strip())[0]
    return word if word and word.lower() in _languages() else ""


@functools.cache
def _languages() -> set[str]:
    from pygments.lexers import get_all_lexers

    return _OTHER_LANGUAGES.union(*(names for _, names, _, _ in get_all_lexers(plugins=False)))


def _caption(words: str) -> Iterator[Token]:
    yield Token("paragraph_open", "p", 1, block=True)
    yield Token("inline", "", 0, children=[_text(words)])
    yield Token("paragraph_close", "p", -1, block=True)


def _plain_links(tokens: Iterable[Token]) -> Iterator[Token]:
    """Make each image a link, give each link a label, and put its title after it."""
    link: list[Token] = []
    for token in tokens:
        if token.type == "image":
            label = _text(token.content.strip() or "image")
            if link:
                link += [label, *_title(token)]
            else:
                yield from _link(token, "src", [label])
        elif link and token.markup == "autolink" and link[0].markup != "autolink":
            continue  # links do not nest, so an address inside a label is only text
        elif token.type == "link_close":
            yield from _link(link[0], "href", link[1:])
            link = []
        elif link or token.type == "link_open":
            link.append(token)
        else:
            yield token


def _link(source: Token, attribute: str, label: list[Token]) -> Iterator[Token]:
    address = str(source.attrGet(attribute))
    yield Token("link_open", "a", 1, attrs={"href": address})
    yield from label if any(token.content.strip() for token in label) else [_text(address)]
    yield Token("link_close", "a", -1)
    yield from _title(source)


def _title(token: Token) -> list[Token]:
    title = token.attrGet("title")
    return [_text(f" ({title})")] if title else []


def _single_emphasis(tokens: Iterable[Token]) -> Iterator[Token]:
    """Drop emphasis inside its own kind. It looks no different, and too much breaks a renderer."""
    depths: Counter[str] = Counter()
    for token in tokens:
        if token.tag in _EMPHASIS:
            before = depths[token.tag]
            depths[token.tag] += token.nesting
            if before and depths[token.tag]:
                continue
        yield token


def _text(content: str) -> Token:
    return Token("text", "", 0, content=content)
