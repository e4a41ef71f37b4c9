"""An answer that streams is drawn in many widgets, which must look like one."""

import json
import threading

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say
from kernel_ext_widgets.markdown import html
from tests.support.shapes import answer

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

SHAPES = (
    *("prose", "one paragraph", "table", "Chinese", "code", "list", "quote"),
    *("nested list", "numbers", "list with code"),
)
# Gives each character with its place, first as it is drawn, and then with all in one widget.
PLACES = """(column, whole) => {
    const places = () => {
        const walker = document.createTreeWalker(column, NodeFilter.SHOW_TEXT), found = [];
        const range = new Range(), origin = column.getBoundingClientRect();
        while (walker.nextNode()) {
            for (const { 0: character, index } of walker.currentNode.data.matchAll(/\\S/g)) {
                range.setStart(walker.currentNode, index);
                range.setEnd(walker.currentNode, index + 1);
                const { x, y, height } = range.getBoundingClientRect();
                if (height) found.push([character, x - origin.x, y - origin.y]);
            }
        }
        return found;
    };
    const drawn = places();
    const pieces = [...column.querySelectorAll(".kx-prose > div")];
    pieces.forEach((piece, index) => piece.innerHTML = index ? "" : whole);
    return JSON.stringify([drawn, places()]);
}"""


def test_each_character_stands_where_it_would_in_an_answer_that_was_drawn_whole(notebook, model):
    text = "\n\nNext:\n\n".join(answer(shape, 900) + "```" * (shape == "code") for shape in SHAPES)
    text, gate = f"{text}The end.", threading.Event()
    model.add(Say(text, chunk=100, delay=0.02, gate=gate, gate_at=len(text)))
    page = notebook("%%agent\nGo.")
    page.run_all()
    column = page.output(1).locator(".kx-column")
    expect(column).to_contain_text("The end.")
    assert column.locator(".kx-from").count() > 5
    drawn, whole = json.loads(column.evaluate(PLACES, html.render(html.parse(text))))
    gate.set()
    for index, (ours, theirs) in enumerate(zip(drawn, whole, strict=True)):
        before = "".join(character for character, _, _ in drawn[max(0, index - 40) : index + 1])
        assert ours == pytest.approx(theirs, abs=1), before
