import threading

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, call, run_python
from tests.support.browser import ClassicPage, Notebook7Page

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]


def echo(seen):
    return f"Told: {seen.results[-1]}"


def test_a_click_frees_a_blocking_cell_with_run_all_queued_behind_it(notebook, model):
    model.add(run_python("answer = 6 * 7\nprint('computed')"), "It is **42**.")
    page = notebook("answer = 0", "%%agent\nCompute it.", "print('after', answer)")
    page.run_all()
    expect(page.card).to_contain_text("Rebinds answer.")
    expect(page.output(3)).to_be_empty()
    page.button("Allow").click()
    expect(page.output(3)).to_have_text("after 42")

    kept = page.save()
    assert "widget" not in str(kept)
    assert [output.data.get("text/markdown") for output in kept.cells[2].outputs] == [
        "```python\nanswer = 6 * 7\nprint('computed')\n```\n\n> answer: 0 → 42",
        None,
        "It is **42**.\n\n*scripted · scripted-model*",
    ]


def test_the_code_that_was_typed_over_the_card_is_what_runs(notebook, model):
    model.add(run_python("print('theirs')\n" * 8), echo)
    page = notebook("%%agent\nPrint.")
    page.run_all()
    page.card.locator(".kx-listing").click()
    page.tab.keyboard.press("ControlOrMeta+a")
    page.tab.keyboard.type("word = 'mine'\nprint(word * 2)")
    page.button("Allow").click(delay=300)  # a slow press, during which the card is redrawn
    expect(page.output(1)).to_contain_text("Told:")
    expect(page.output(1)).to_contain_text("Edited before it ran")
    assert "minemine" in model.requests[-1].results[-1]
    expect(page.output(1)).not_to_contain_text("theirs")


def test_a_typed_reason_and_a_chosen_option_reach_the_model(notebook, model):
    question = call("ask_user", question="Which one?", options=["Adelie", "Gentoo"])
    model.add(run_python("denied = True"), question, "Noted.")
    page = notebook("%%agent\nGo.", "'denied' in globals()")
    page.run_all()
    page.card.get_by_placeholder("Reason").press_sequentially("use the median instead")
    page.button("Deny").click()
    page.button("Gentoo").click()
    expect(page.output(2)).to_contain_text("False")
    reason, option = model.requests[-1].results
    assert "use the median instead" in reason
    assert "Gentoo" in option


def test_reasoning_unfolds_and_stop_keeps_the_text_so_far(notebook, model):
    model.add(Say("So far. More.", reasoning="Pondering.", gate=threading.Event(), gate_at=7))
    page = notebook("%%agent\nGo.")
    page.run_all()
    expect(page.output(1)).to_contain_text("So far.")
    expect(page.output(1).get_by_text("Pondering.")).to_be_hidden()
    page.output(1).get_by_text("Reasoning").click()
    expect(page.output(1).get_by_text("Pondering.")).to_be_visible()
    page.button("Stop").click()
    expect(page.output(1)).to_contain_text("Stopped")
    expect(page.output(1)).to_contain_text("So far.")


@pytest.mark.parametrize("kind", [Notebook7Page, ClassicPage])
def test_a_click_works_in_the_other_front_ends(server, open_page, setup, model, kind):
    model.add(run_python("answer = 42"), "Done.")
    page = open_page(server.write(setup, "%%agent\nGo.", "print('after', answer)"), kind)
    page.run_all()
    page.button("Allow").click()
    expect(page.output(2)).to_contain_text("after 42")
    expect(page.output(1)).to_contain_text("Done.")
