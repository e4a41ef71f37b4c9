"""Each relative link in the README and the manual leads to a file, and to a heading in it."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    for block in tokens(page):
        for token in block.children or ():
            if address := token.attrGet("href") or token.attrGet("src"):
                yield address


def anchors(page):
    """Name the headings as GitHub does, which numbers those that repeat."""
    blocks, seen = tokens(page), Counter()
    for index, block in enumerate(blocks):
        if block.type == "heading_open":
            title = "".join(token.content for token in blocks[index + 1].children)
            name = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def broken_links(page):
    for address in links(page):
        url = urlsplit(address)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        names_heading = url.fragment and target.suffix == ".md"
        if not target.exists() or (names_heading and unquote(url.fragment) not in anchors(target)):
            yield address


def test_no_link_is_broken():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    assert len(pages) > 10
    assert [f"{page.name}: {link}" for page in pages for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# Is `it` here?\n# Twice\n# Twice\n```\n# Code\n```")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](other.md#is-it-here) [b](other.md#twice-1) [c](#top) [d](https://example.org/x)\n"
        "`[e](in-code.md)` [f](other.md#code) [g](#bottom) ![h](gone.png)\n\n"
        "| Head |\n|---|\n| [i](gone.md) |\n"
    )
    assert list(broken_links(page)) == ["other.md#code", "#bottom", "gone.png", "gone.md"]
