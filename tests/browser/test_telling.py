"""The field in which the user tells an open turn something."""

import threading

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, run_python
from kernel_ext.values.dialogue import WHILE_WORKING

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

MARKUP = "<img src=x onerror=alert(1)> costs $5 or $6, **not** more"


def test_it_takes_several_messages_while_the_cell_blocks_and_is_not_saved(notebook, model, gate):
    reply, last = (Say(text, gate=threading.Event(), gate_at=4) for text in ("Half done.", "Done."))
    model.add(reply, run_python(gate.code), last)
    page = notebook("%%agent\nGo.")
    page.run_all()
    field, waiting = page.tab.locator(".kx-tell input"), page.tab.locator(".kx-unheard")
    field.fill(MARKUP)
    field.press("Enter")
    expect(waiting).to_contain_text(f"You: {MARKUP}Waiting to be heard")

    field.press_sequentially("Use ")
    reply.gate.set()
    expect(page.card).to_be_visible()
    page.tab.keyboard.type("metres.")
    expect(field).to_have_value("Use metres.")
    page.button("Allow").click()
    gate.wait()
    page.button("Tell").click()
    field.fill("And round.")
    field.press("Enter")
    expect(waiting).to_have_count(2)
    gate.open()

    expect(page.output(1)).to_contain_text("Done")
    said = [f"You: {text}" for text in (MARKUP, "Use metres.", "And round.")]
    expect(page.tab.locator(".kx-said")).to_have_text(said)
    expect(page.tab.locator(".kx-unheard, .kx-sending")).to_have_count(0)
    field.press_sequentially("And")
    last.gate.set()
    expect(page.tab.locator(".kx")).to_have_count(0)
    page.tab.keyboard.type("ddxx")  # commands that would delete cells, if the notebook got them
    heard = [seen.prompt.replace(f"{WHILE_WORKING} ", "") for seen in model.requests[1:]]
    assert heard == [MARKUP, "Use metres.\n\nAnd round."]
    expect(page.output(1).locator("blockquote").first).to_have_text(f"You: {MARKUP}")
    assert "widget" not in str(page.save().cells[1].outputs)

    model.add(following := Say("Next.", gate=threading.Event()))
    page.fill_cell(1, "%agent Go on.")
    page.run(1)
    expect(field).to_have_value("And")
    following.gate.set()
    expect(field).to_have_count(0)
