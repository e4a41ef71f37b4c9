"""Each word of an answer is shown, in order and in its place, however the answer is drawn."""

import random
import re
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from nbconvert.filters.markdown_mistune import markdown2html_mistune

from kernel_ext_widgets.markdown import html
from kernel_ext_widgets.markdown.document import Document, safe_markdown
from kernel_ext_widgets.parts import Box, Column, Html, MathHtml
from kernel_ext_widgets.prose import Prose
from tests.support.shapes import answer
from tests.widgets.answers import NAMED, WORD, Answer, jumble, read

commonmark = MarkdownIt("js-default", {"html": True}).render
seeds = st.integers(0, 2**32).map(random.Random)


def seeded(examples):
    return settings(derandomize=True, deadline=None, max_examples=examples)


def pieces(text, sizes):
    """Stream a text in parts of these sizes, and give the HTML of each widget."""
    column, parts, at = Column(), [], 0
    prose, sizes = Prose(column), cycle(sizes)
    while at < len(text):
        parts.append(text[at : (at := at + next(sizes))])
        prose.show(parts)
    prose.finish()

    def values(widget):
        if not isinstance(widget, Box):
            return [widget.value]
        return [value for child in widget.children for value in values(child)]

    drawn = values(column.widget)
    column.widget.close()
    return drawn


def live(text):
    return read(html.render(html.parse(text)))


def streamed(text, sizes=(37,)):
    words = read("".join(pieces(text, sizes)))
    # Each piece of a table in a list or a quote repeats its header.
    cells = [word for word in words if any("cell" in label for label in word[1])]
    assert len(words) - len(set(words)) == len(cells) - len(set(cells))
    return list(dict.fromkeys(words))


def github(text):
    return read(commonmark(safe_markdown(text)), math=False)


def nbconvert(text):
    return read(markdown2html_mistune(safe_markdown(text)))


def without_nested_cells(words):
    """nbconvert draws a table in a list or a quote as lines of text, bars and all."""
    return [
        (word, place[:-1] if len(place) > 1 and "cell" in place[-1] else place)
        for word, place in words
    ]


every_way = pytest.mark.parametrize("draw", [live, streamed, github, nbconvert])


@seeded(100)
@given(seeds)
def test_every_word_is_shown_in_order_and_in_its_place(chance):
    answer = Answer(chance)
    expected = list(answer.places.items())
    assert live(answer.text) == expected
    assert github(answer.text) == expected
    assert nbconvert(answer.text) == without_nested_cells(expected)


@seeded(40)
@given(seeds, st.lists(st.integers(1, 900), max_size=5))
def test_streaming_moves_no_word_from_its_place(chance, sizes):
    answer = Answer(chance, blocks=6)
    assert streamed(answer.text, [*sizes, 400]) == list(answer.places.items())


@every_way
@seeded(200)
@given(seeds)
def test_broken_markdown_loses_no_word(draw, chance):
    text = jumble(chance)
    assert [word for word, _ in draw(text)] == WORD.findall(text)


@seeded(100)
@given(seeds, st.sampled_from(["line", "heading", "aside", "note", "quote", "code", "table"]))
def test_a_document_shows_every_word_that_it_is_given(chance, method):
    text, page = jumble(chance), Document()
    arguments = (["a", "b"], [[text, "c"]]) if method == "table" else (text,)
    getattr(page, method)(*arguments)
    place = {"quote": ("quote",), "code": ("code",), "table": ("cell 0",)}.get(method, ())
    saved = page.bundle()["text/markdown"]
    for words in (read(commonmark(saved), math=False), read(markdown2html_mistune(saved))):
        assert words == [(word, place) for word in WORD.findall(text)]


@every_way
@pytest.mark.parametrize("name", NAMED)
def test_a_known_trap_loses_nothing(draw, name):
    text, places = NAMED[name]
    assert draw(text) == list(zip(WORD.findall(text), places, strict=True))


@every_way
@pytest.mark.parametrize("unit", ["> ", "- ", "*@ ", "**@ _@ ", "[@ ", "![@ ", "|@", "\n|@|\n|-|"])
def test_nesting_without_end_loses_no_word(draw, unit):
    numbers = iter(range(10_000))
    closers = unit.replace("@ ", "")[::-1] if "*" in unit else "](a)" * ("[" in unit)
    template = f"{unit * 300}@{closers * 300}\n\n@"
    text = re.sub("@", lambda _: f"w{next(numbers)}x", template)
    assert [word for word, _ in draw(text)] == WORD.findall(text)


@pytest.mark.parametrize(
    "span",
    [
        *("$a + b + c$", "$2 a + b$", "\\(a + b\\)", "$\\begin{a} b \\end{a} + c + d$"),
        *("`a b c`", "**a b c**", "[a b c](d.csv)"),
    ],
)
def test_streaming_cuts_no_span_in_two(span):
    text = f"so {span} and " * 300
    drawn = pieces(text, [7])
    assert len(drawn) > 2
    whole = html.render(html.parse(span))[len("<p>") : -len("</p>\n")]
    assert "".join(drawn).count(whole) == 300


def test_streaming_waits_for_the_end_of_a_formula_that_looks_like_a_list():
    text = "word " * 200 + "\n\n$$\na\n" + "- b + c + d + e + f + g\n" * 50 + "$$\n"
    assert "<li>" not in "".join(pieces(text, [20]))


@pytest.mark.parametrize("shape", ["one paragraph", "code", "table", "nested list", "Chinese"])
def test_no_letter_that_is_on_the_page_moves_to_another_widget(front, shape):
    column, parts, before = Column(), [], 0
    prose = Prose(column)
    for part in re.findall(".{1,20}", answer(shape, 900), re.DOTALL):
        parts.append(part)
        prose.show(parts)
        first = front.widgets(column.widget, MathHtml)[0]
        letters = sum(map(str.isalpha, front.text(first)))
        assert letters >= before
        assert not front.widgets(column.widget, Html)
        before = letters
    assert len(column.widget.children) > 1


def test_streaming_does_not_wait_for_a_formula_that_can_no_longer_be_one():
    assert len(pieces("- $$$ is dear\n" + "- `a` is cheap\n" * 200, [100])) > 3


def test_a_formula_too_long_to_send_at_each_paint_is_shown_as_it_comes_and_then_whole(front):
    column, tex = Column(), " + ".join(f"w{n}x" for n in range(450))
    prose, parts = Prose(column), []
    for part in re.findall(".{1,90} ", f"$$ {tex} $$ "):
        parts.append(part)
        prose.show(parts)
        assert WORD.findall(front.text(column.widget)) == WORD.findall("".join(parts))
    assert max(map(len, front.sent)) < 3000
    prose.finish()
    assert front.html(column.widget) == f"<p><span>$${tex}$$</span></p>\n"


@pytest.mark.parametrize(
    ("language", "opening", "closing"), [("python", 'x = f"""', '"""'), ("c", "/*", "*/")]
)
def test_code_keeps_its_colours_across_a_cut_in_a_string_or_a_comment(language, opening, closing):
    source = (f"{opening}\n" + "if {a} else\n" * 300 + f"{closing}\nreturn 1\n") * 2

    def colours(page):
        runs = re.findall(r"<i class=(\w+)>([^<]*)", page)
        return [(name, character) for name, run in runs for character in run]

    drawn = pieces(f"```{language}\n{source}```", [130])
    assert len(drawn) > 4
    assert colours("".join(drawn)) == colours(html.code(source, language))


def test_a_list_item_that_is_cut_bears_its_number_once():
    page = "".join(pieces("7. " + "word " * 1000, [50]))
    assert page.count("<li") - 1 == page.count('<li class="kx-from') > 1
    assert "<h1>" not in page


@pytest.mark.parametrize("start", ["", "- ```\n  ", "|a|\n|-|\n|"])
def test_a_line_without_end_is_not_sent_whole_again_and_again(start):
    drawn = pieces(start + "1 " * 10_000, [200])
    assert "".join(drawn).count("1 ") + "".join(drawn).count("1<") == 10_000
    assert max(map(len, drawn)) < 6000


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        ("|5$|6$|", ["5$", "6$"]),
        ("| cost ($) | gain ($) |", ["cost ($)", "gain ($)"]),
        ("| ` | a ` |", ["`", "a `"]),
        ("|`a|b`|c|", ["`a|b`", "c"]),
        ("| `a|b` |", ["`a|b`", ""]),
        ("| a | b | c |", ["a", "b | c"]),
    ],
)
def test_a_bar_parts_cells_where_the_writer_meant_it_to(row, cells):
    tokens = html.parse(f"|x|y|\n|-|-|\n{row}")
    assert [token.content for token in tokens if token.type == "inline"][2:] == cells


@pytest.mark.parametrize(
    "text",
    [
        "## Steps\n\n1. One\n   1. a\n   2. b\n2. Two\n   1. c\n\nThen _again_:\n\n1. One ~2 s",
        "| name | n |\n|---|--:|\n| `a` | 1 |",
    ],
)
def test_ordinary_lists_and_tables_are_saved_as_written(text):
    assert safe_markdown(text) == text


def test_harmless_code_in_a_list_stays_a_fence():
    text = "1. Run:\n\n   ```python\n   print('a\\n')\n   ```\n\n2. Done."
    assert safe_markdown(text) == text


def test_a_note_shows_what_to_type_as_code_and_keeps_markup_as_text():
    page = Document()
    page.note("`%provider check` finds <b> out, or `<img src=x>`.")
    assert commonmark(page.bundle()["text/markdown"]) == (
        "<p><em><code>%provider check</code> finds &lt;b&gt; out, "
        "or <code>&lt;img src=x&gt;</code>.</em></p>\n"
    )
