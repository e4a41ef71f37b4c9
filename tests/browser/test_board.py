import threading

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, call

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]


def test_childrens_cards_are_grouped_and_typing_goes_on_while_more_arrive(notebook, model):
    gate = threading.Event()

    def child(seen):
        if seen.results:
            return f"Printed {seen.results[-1]}"
        first = "early" in seen.prompt
        return Say(calls=[call("run_python", code="print(item)")], gate=None if first else gate)

    model.add(child)
    page = notebook("items = ['early', 'late', 'lost']", "%%delegate --map items --parallel 3\nGo.")
    page.run_all()
    page.card.locator("textarea").fill("print(item.up")
    gate.set()
    expect(page.output(2)).to_contain_text("1 of 3 waiting for run_python")
    page.tab.keyboard.type("per())")

    page.tab.locator(".kx-child", has_text="lost").get_by_role("button", name="Cancel").click()
    expect(page.output(2)).to_contain_text("1 of 2 waiting")
    expect(page.card).to_have_count(1)
    page.button("Allow for this run").click()
    rows = page.output(2).locator(".jp-RenderedMarkdown tbody tr")
    expect(rows).to_contain_text(["EARLY", "Printed late", "cancelled"])
