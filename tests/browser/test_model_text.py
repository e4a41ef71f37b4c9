import random
import threading

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, call
from kernel_ext_widgets.markdown.document import safe_markdown
from tests.widgets import hostile
from tests.widgets.answers import NAMED, WORD, Answer, jumble, read

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

RENDER = """async texts => {
    const registry = jupyterapp.shell.currentWidget.content.rendermime, pages = [];
    for (const text of texts) {
        const renderer = registry.createRenderer("text/markdown");
        const data = {"text/markdown": text};
        await renderer.renderModel(registry.createModel({trusted: true, data}));
        pages.push(renderer.node.innerHTML);
        renderer.dispose();
    }
    return pages;
}"""


def test_markup_from_the_model_neither_runs_nor_fetches_live_on_a_card_or_saved(notebook, model):
    markup = "\n\n".join(hostile.PAYLOADS) + "\n\nThe end: $y^2$"
    model.add(Say(markup, [call("run_python", code=markup)], reasoning=markup), "Finished.")
    bait = "from IPython.display import HTML\nHTML('<img src=/control onerror=window.control=1>')"
    page = notebook("%%agent\nGo.", bait)
    fetched = []
    page.tab.on("request", lambda request: fetched.append(request.url))

    def assert_inert():
        last = page.output(1).locator("p", has_text="The end").last
        expect(last.locator("mjx-container")).to_have_count(1)
        expect(page.output(1)).to_contain_text(hostile.PAYLOADS[0])
        active = "img, script, iframe, [onmouseover], [href^=javascript], [style*=bait]"
        expect(page.output(1).locator(active)).to_have_count(0)

    page.run_all()
    expect(page.card).to_contain_text(hostile.PAYLOADS[0])
    assert_inert()
    page.button("Deny").click()
    page.tab.wait_for_function("window.control")
    assert_inert()
    assert page.tab.evaluate("window.hit") is None
    assert {url.rpartition("/")[2] for url in fetched} & {"bait", "control"} == {"control"}


def test_prices_stay_prices_and_the_formula_is_typeset_live_and_saved(notebook, model):
    gate, text = threading.Event(), "from $5 to $10, with $x^2$"
    model.add(Say(text, gate=gate, gate_at=len(text)))
    page = notebook("%%agent\nGo.")
    page.run_all()
    for form in (".kx-prose", ".jp-RenderedMarkdown"):
        paragraph = page.output(1).locator(f"{form} p").first
        expect(paragraph.locator("msup")).to_have_count(1)
        expect(paragraph).to_contain_text("from $5 to $10, with")
        gate.set()


def test_jupyterlabs_own_renderer_finds_nothing_active_in_hostile_markdown(lab):
    texts = list(hostile.samples(1500, seed=2))
    for text, page in zip(
        texts, lab.tab.evaluate(RENDER, [*map(safe_markdown, texts)]), strict=True
    ):
        assert not hostile.dangers(page), text
    assert hostile.dangers(lab.tab.evaluate(RENDER, ["<iframe></iframe>"])[0])


def test_jupyterlab_shows_every_word_of_a_saved_answer_in_its_place(lab):
    def draw(texts):
        return map(read, lab.tab.evaluate(RENDER, [*map(safe_markdown, texts)]))

    chance = random.Random(1)
    answers = [Answer(chance) for _ in range(100)]
    for answer, words in zip(answers, draw(each.text for each in answers), strict=True):
        assert words == list(answer.places.items()), answer.text
    jumbles = [jumble(chance) for _ in range(500)]
    for text, words in zip(jumbles, draw(jumbles), strict=True):
        assert [word for word, _ in words] == WORD.findall(text), text


def test_known_traps_lose_nothing_once_typeset_live_and_saved(notebook, model):
    gate, text = threading.Event(), "\n\nNext:\n\n".join(text for text, _ in NAMED.values())
    model.add(Say(text, gate=gate, gate_at=len(text)))
    page = notebook("%%agent\nGo.")
    page.run_all()
    for form in (".kx-prose", ".jp-RenderedMarkdown"):
        drawn = page.output(1).locator(form)
        expect(drawn.last).to_contain_text("example.org/w1x")
        expect(drawn.locator("mjx-container")).to_have_count(3)
        # MathJax keeps each formula's characters in its MathML.
        assert WORD.findall("".join(drawn.all_text_contents())) == WORD.findall(text)
        gate.set()
