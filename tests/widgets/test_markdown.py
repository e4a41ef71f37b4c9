import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from nbconvert.filters.markdown_mistune import markdown2html_mistune

from kernel_ext_widgets.markdown import escape, html
from kernel_ext_widgets.markdown.document import safe_markdown
from kernel_ext_widgets.markdown.rewrite import rewrite
from tests.widgets import hostile

commonmark = MarkdownIt("js-default", {"html": True}).render


def live(text):
    return html.render(html.parse(text))


def shown(page):
    return BeautifulSoup(page, "html.parser")


@pytest.mark.parametrize(
    "draw",
    [
        pytest.param(live, id="live"),
        pytest.param(lambda text: markdown2html_mistune(safe_markdown(text)), id="nbconvert"),
        pytest.param(lambda text: markdown2html_mistune(escape.literal(text)), id="literal"),
        pytest.param(html.code, id="code"),
    ],
)
def test_hostile_markdown_can_neither_run_nor_fetch(draw):
    for text in hostile.samples(500):
        assert not hostile.dangers(draw(text)), text


def test_the_same_markdown_is_dangerous_untreated():
    caught = [text for text in hostile.PAYLOADS if hostile.dangers(markdown2html_mistune(text))]
    assert len(caught) >= 10


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(hostile.GLUE + hostile.PAYLOADS) | st.text(max_size=3)))
def test_a_renderer_without_math_finds_no_markup_either(pieces):
    page = shown(commonmark(safe_markdown("".join(pieces))))
    assert {tag.name for tag in page.find_all()} <= hostile.HARMLESS_TAGS


def test_prices_stay_prices_beside_a_formula():
    text = "from $5 to $10, with $x^2$"
    assert safe_markdown(text) == r"from \\$5 to \\$10, with $x^2$"
    assert (
        live(text) == "<p>from <span>$</span>5 to <span>$</span>10, with <span>$x^2$</span></p>\n"
    )


@pytest.mark.parametrize(
    ("written", "saved"),
    [
        ("It costs $5.", r"It costs \$5."),
        (r"so \(a<b\) holds", "so $a< b$ holds"),
        ("\\[\na\n- b\n\\]", "$$a - b$$"),
        ("Thus:\n$$\nx % why\n= 1\n$$", "Thus:\n\n$$x \\quad\\text{(why)}\\quad = 1$$"),
        (r"$\color{red}{x}$", r"$\color{red}{x}$"),
        (r"$\def\a{b}$", r"`$\def\a{b}$`"),
        ("<b>bold</b> if p < 0.05", "&lt;b>bold&lt;/b> if p < 0.05"),
        ("![plot](https://example.org/p.png)", "[plot](https://example.org/p.png)"),
        ('[docs](https://example.org/a_b "title")', "[docs](https://example.org/a_b) (title)"),
        ("Use `<div>` or `a[0]`", "Use `<div>` or <code>a&#91;0&#93;</code>"),
        ("```python\nif a<b: print('$')", "```python\nif a<b: print('$')\n```"),
        ("```mermaid\ngraph\n```", "```\ngraph\n```"),
    ],
)
def test_saved_form(written, saved):
    assert safe_markdown(written) == saved


@pytest.mark.parametrize(
    "text",
    [
        "# Title\n\nSome *light* and **heavy** ~~old~~ text, `code`, snake_case and 2 * 3.",
        "1. one\n   - a\n   - b\n2. two\n\nAfter.",
        "3. one\n\n   more\n\n4. two\n\n   ```sh\n   ls\n   ```",
        "> quoted\n>\n> - item\n\n---\n\nline  \nbreak, https://example.org/a_b and [x](y.csv)",
        "| a | b |\n|:-:|--:|\n| `x` | 1 \\| 2 |\n| | z |",
        "1\\. not a list\n\\# nor a heading\n\\- nor this",
    ],
)
def test_rewriting_keeps_what_is_shown(text):
    assert commonmark(rewrite(text)) == commonmark(text)


@pytest.mark.parametrize("code", ["<img src=x>", "a `b` $c$ \\(d\\)", "``` &amp; ![a](b)", "a|b"])
@pytest.mark.parametrize(
    "frame", ["see ```` {} ````", "````\n{}\n````", "- item\n\n  ````\n  {}\n  ````", ">     {}"]
)
def test_code_stays_intact(code, frame):
    text = frame.format(code)
    for page in (live(text), markdown2html_mistune(safe_markdown(text))):
        assert shown(page).find(["pre", "code"]).get_text().strip() == code


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.text(st.characters(min_codepoint=32, max_codepoint=126) | st.just("\n")))
def test_highlighting_changes_no_character(source):
    assert shown(html.code(source + ";", "python")).get_text() == f"\n{source};\n"


@pytest.mark.parametrize("unit", ["$a ", "\\(", "\\begin{a}", "[", "> ", "*a ", "`", "$$\n"])
def test_endless_unclosed_markup_is_survived(unit):
    assert not hostile.dangers(commonmark(safe_markdown(unit * 2000 + "<script>")))


@pytest.mark.parametrize("text", ["2*3*4 is 24", "width*height*depth", "x**2 + y**2"])
def test_arithmetic_keeps_its_signs(text):
    for page in (live(text), markdown2html_mistune(safe_markdown(text))):
        assert shown(page).get_text().strip() == text
