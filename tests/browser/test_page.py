"""The ways in which the page extension helps."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import call, run_python
from tests.support.browser import Notebook7Page, Page

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]


@pytest.mark.parametrize("kind", [Page, Notebook7Page])
def test_a_long_card_far_above_is_noticed_and_answered_by_keyboard(
    server, open_page, setup, model, kind
):
    model.add(run_python("\n".join(f"line_{number} = 1" for number in range(70))), "Done.")
    page = open_page(server.write(setup, "%%agent\nGo.", *["\n" * 5 + "1"] * 31), kind)
    page.tab.set_viewport_size({"width": 1100, "height": 700})
    page.run_all()
    expect(page.tab).to_have_title(re.compile("^●"))
    page.tab.locator(".jp-Notebook-footer:visible").scroll_into_view_if_needed()
    expect(page.banner).to_contain_text(f"The agent in {page.name} is waiting")
    page.tab.keyboard.press("Alt+Shift+A")
    expect(page.banner).to_have_count(0)
    expect(page.card).to_contain_text("70 lines")
    expect(page.card.locator(".kx-title")).to_be_in_viewport()
    expect(page.button("Allow")).to_be_in_viewport()
    for key in ("Tab", "Tab"):
        page.tab.keyboard.press(key)
    expect(page.button("Allow")).to_be_focused()
    page.tab.keyboard.press("Enter")
    expect(page.tab.get_by_text("Done.")).to_be_visible()
    assert not page.tab.title().startswith("●")


def test_a_card_is_noticed_from_another_of_jupyterlabs_tabs(server, open_page, setup, model):
    model.add(run_python("1"), "Done.")
    page = open_page(server.write(setup, "%%agent\nGo."))
    page.run_all()
    expect(page.card).to_be_visible()
    page.command("launcher:create")
    expect(page.tab.locator(".kx-waiting")).to_contain_text(page.name)
    page.banner.get_by_role("button", name="Show").click()
    page.button("Allow").click()
    expect(page.tab.locator(".kx-waiting")).to_have_count(0)


def test_the_banner_goes_at_a_click_that_a_busy_kernel_has_not_heard(notebook, model, gate):
    model.add(run_python("1"), "Done.")
    page = notebook("%%agent --bg\nGo.", gate.code)
    page.run_all()
    gate.wait()
    expect(page.card).to_be_visible()
    page.output(1).evaluate("output => output.style.display = 'none'")
    expect(page.banner).to_be_visible()
    page.card.locator("button", has_text="Deny").dispatch_event("click")
    expect(page.banner).to_have_count(0)
    expect(page.card).to_have_count(1)
    gate.open()
    expect(page.output(1)).to_contain_text("Done.")


def test_a_prompt_is_not_coloured_as_python(notebook):
    page = notebook("%%agent\nIt's 3 for all", "%agent Why is it not 3?", "for x in 3: pass")
    tokens = [page.cell(index).locator(".cm-line span") for index in (1, 2, 3)]
    expect(tokens[2]).not_to_have_count(0)
    expect(tokens[0].or_(tokens[1])).to_have_count(0)
    page.fill_cell(1, "for x in 3: pass")
    expect(tokens[0]).not_to_have_count(0)


def test_dead_ends_fold_away_and_a_step_can_be_copied_or_kept(notebook, context, model):
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    good = "x = '<b>' * 2\nprint(x)"
    model.add(
        call("inspect", name="In"), run_python("print('tried', 1 + 1)\n{}['key']"), run_python(good)
    )
    model.add(call("ask_user", question="More?"), "Done.")
    page = notebook("%consent mode allow", "%%agent\nGo.")
    page.run_all()
    output = page.output(2)
    for waits_for in ("More?", "Done."):
        expect(output).to_contain_text(waits_for)
        expect(output.get_by_role("button", name="inspect In", expanded=False)).to_be_visible()
        expect(output.get_by_text("tried 2")).to_be_hidden()
        expect(output.get_by_text("<b><b>", exact=True)).to_be_visible()
        output.get_by_role("button", name="Failed attempt. KeyError: 'key'").press("Enter")
        expect(output.get_by_text("tried 2")).to_be_visible()
        output.get_by_role("button", name="Copy").last.click()
        expect(output).to_contain_text("Copied")
        assert page.tab.evaluate("navigator.clipboard.readText()") == good
        output.get_by_role("button", name="Keep as cell").last.click()
        assert page.sources()[3:] == [good]
        if waits_for == "More?":
            page.button("Deny").click()
    assert "tried 2" in str(page.save().cells[2].outputs)


def test_outcome_code_leaves_one_cell_however_often_run_all_passes_it(notebook, model):
    model.add(run_python("x /= 10"), "Done.")
    page = notebook("%consent mode allow\nx = 100", "%agent Go.", "%outcome code", "print('x', x)")
    page.run_all()
    expect(page.output(4)).to_contain_text("x 10.0")
    page.fill_cell(2, "")
    for mark in ("first", "second"):
        page.fill_cell(4, f"print('{mark}', x)")
        page.run_all()
        expect(page.output(4)).to_contain_text(f"{mark} 10.0")
    assert page.sources()[3:-1] == ["x /= 10"]


def test_the_tutorial_fixes_its_cell_and_exports_itself(server, open_page):
    tutorial = Path(__file__).parents[2] / "notebooks" / "08_cells.ipynb"
    shutil.copy(tutorial, server.root)
    page = open_page(tutorial.name)
    page.command("notebook:clear-all-cell-outputs")
    page.run_all()
    page.wait_until(lambda: "are the same as here" in str(page.cells()[-2].outputs), page.cells)
    [fixed] = [cell for cell in page.cells() if cell.id == "mean"]
    assert ("> 0" in fixed.source, fixed.outputs[0].data["text/plain"]) == (True, "3.75")
