"""What the user sees on a card is what runs, and each control acts when it is used."""

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import call, run_python
from tests.support.browser import ClassicPage, Notebook7Page

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]


def type_over(page, field, text):
    field.click()
    page.tab.keyboard.press("ControlOrMeta+a")
    page.tab.keyboard.type(text)
    page.card.locator(".kx-title").click()


def test_the_last_edit_runs_though_the_kernel_was_busy(notebook, model, gate):
    model.add(run_python("print('theirs')"), "Done.")
    page = notebook("%%agent --bg\nPrint.", gate.code)
    page.run(0)
    page.run(1)
    expect(page.card).to_be_visible()
    page.run(2)
    gate.wait()
    editor = page.card.locator("textarea")
    type_over(page, editor, "print('first')")
    type_over(page, editor, "print('last')")
    expect(page.card.locator(".kx-code")).to_be_hidden()
    expect(page.card.locator(".widget-textarea")).to_have_css("opacity", "1")
    expect(page.output(1).get_by_text("Waiting for you")).to_be_visible()
    page.button("Allow").click()
    expect(page.output(1).get_by_text("Waiting for you")).to_be_hidden()
    said = "error => getComputedStyle(error, '::after').content"
    assert "The kernel is busy" in page.card.locator(".kx-error").evaluate(said)
    expect(editor).to_have_css("pointer-events", "none")
    gate.open()
    expect(page.output(1)).to_contain_text("Done.")
    assert model.requests[-1].results[0].endswith("\nlast")


@pytest.mark.parametrize(
    ("asked", "button"), [(call("ask_user", question="Which?"), "Send"), (run_python("1"), "Deny")]
)
def test_so_does_the_last_reply_or_reason(notebook, model, gate, asked, button):
    model.add(asked, "Done.")
    page = notebook("%%agent --bg\nGo.", gate.code)
    page.run(0)
    page.run(1)
    expect(page.card).to_be_visible()
    page.run(2)
    gate.wait()
    for text in ("first", "last"):
        type_over(page, page.card.locator("input"), text)
    page.button(button).click()
    gate.open()
    expect(page.output(1)).to_contain_text("Done.")
    assert model.requests[-1].results[0].endswith("last")


@pytest.mark.parametrize("busy", [True, False])
def test_each_page_approves_the_text_that_it_shows(notebook, open_page, model, gate, busy):
    model.add(run_python("print('theirs')"), "Done.")
    first = notebook("%%agent --bg\nPrint.", gate.code)
    first.run(0)
    first.run(1)
    expect(first.card).to_be_visible()
    first.save()
    second = open_page(first.name)
    expect(second.card).to_be_visible()
    if busy:
        first.run(2)
        gate.wait()
    type_over(second, second.card.locator("textarea"), "print('edited')")
    expect(first.card.locator(".kx-code")).to_contain_text("theirs" if busy else "edited")
    first.button("Allow").click()
    gate.open()
    expect(first.output(1)).to_contain_text("Done.")
    assert model.requests[-1].results[0].split()[-1] == ("theirs" if busy else "edited")


def test_an_edit_is_there_after_a_reload_and_runs(notebook, model):
    model.add(run_python("print('theirs')"), "Done.")
    page = notebook("%%agent\nPrint.")
    page.run_all()
    type_over(page, page.card.locator("textarea"), "print('mine')")
    expect(page.card).to_contain_text("Edited.")
    page.save()
    page.reload()
    page.button("Allow").click()
    expect(page.output(1)).to_contain_text("Done.")
    assert model.requests[-1].results[0].endswith("\nmine")


def test_a_refused_click_can_be_made_again(notebook, model):
    model.add(call("ask_user", question="Which?"), "Done.")
    page = notebook("%%agent\nGo.")
    page.run_all()
    page.button("Send").click()
    expect(page.card).to_contain_text("Type an answer first.")
    type_over(page, page.card.locator("input"), " ")
    page.button("Send").click()
    type_over(page, page.card.locator("input"), "This one.")
    page.button("Send").click()
    expect(page.output(1)).to_contain_text("Answered: This one.")


def test_the_magic_does_not_allow_the_original_of_an_edited_card(notebook, model):
    model.add(run_python("print('theirs')"), "Done.")
    page = notebook("%%agent\nPrint.", "%consent allow")
    page.run(0)
    page.run(1)
    type_over(page, page.card.locator("textarea"), "print('mine')")
    page.run(2)
    expect(page.output(2)).to_contain_text("has been edited")
    page.button("Allow").click()
    expect(page.output(1)).to_contain_text("Done.")
    assert model.requests[-1].results[0].endswith("\nmine")


def test_stop_ends_a_step_that_is_running(notebook, model, gate):
    model.add(run_python(gate.code), "Never said.")
    page = notebook("%%agent\nWait.")
    page.run_all()
    page.button("Allow").click()
    gate.wait()
    page.button("Stop").click()
    expect(page.output(1)).to_contain_text("Stopped · scripted")
    assert len(model.requests) == 1


def test_revoke_acts_while_a_step_runs(notebook, model, gate):
    model.add(run_python(gate.code), run_python("'second'"), "Done.")
    page = notebook("%%agent\nGo.", "%consent revoke")
    page.run(0)
    page.run(1)
    page.button("Always allow").click()
    gate.wait()
    page.run(2)
    expect(page.output(2)).to_have_text("Revoked: run_python.")
    gate.open()
    expect(page.card).to_contain_text("'second'")
    page.button("Deny").click()
    expect(page.output(1)).to_contain_text("Done.")
    expect(page.output(2)).to_have_text("Revoked: run_python.")


def test_a_mode_that_run_all_has_queued_keeps_its_place(notebook, model):
    model.add(run_python("6 * 7"), lambda seen: f"Told {seen.results[0]}.")
    between = [f"x = {number}" for number in range(12)]
    last = "%consent mode\n%consent mode ask"
    page = notebook("%consent mode allow", "%%agent\nGo.", *between, "%consent mode deny", last)
    page.run_all()
    expect(page.output(16)).to_contain_text("`deny`")
    expect(page.output(2)).to_contain_text("Told 42.")


def test_running_a_blocked_cell_again_attaches(notebook, model):
    model.add(lambda seen: "Added." if seen.results else run_python("total += 10"))
    page = notebook("total = 0", "%%agent\nAdd ten.", "total")
    page.run_all()
    expect(page.card).to_be_visible()
    page.run(2)
    page.output(2).get_by_role("button", name="Always allow").click()
    expect(page.output(2)).to_contain_text("nothing was done twice")
    page.run(3)
    expect(page.output(3)).to_contain_text("10")
    assert len(model.requests) == 2
    assert str(page.save().cells[2].outputs).count("Added.") == 2  # as Markdown, and as plain text


def test_keys_on_a_focused_button_are_no_notebook_commands(notebook, model):
    model.add(run_python("1"), "Done.")
    page = notebook("%%agent\nGo.")
    page.run_all()
    page.button("Allow").focus()
    page.tab.keyboard.type("xbadd")
    expect(page.button("Allow")).to_be_focused()
    page.tab.keyboard.press("Enter")
    expect(page.output(1)).to_contain_text("Done.")
    assert [cell.source for cell in page.save().cells][1:] == ["%%agent\nGo."]


def test_nor_are_they_in_notebook_7(server, open_page, setup, model):
    model.add(run_python("1"), "Done.")
    page = open_page(server.write(setup, "%%agent\nGo."), Notebook7Page)
    page.run_all()
    page.button("Allow").focus()
    page.tab.keyboard.type("xbadd")
    page.button("Allow").click()
    expect(page.output(1)).to_contain_text("Done.")
    assert len(page.save().cells) == 2


def test_a_blocked_cell_attaches_in_the_classic_notebook_too(server, open_page, setup, model):
    model.add(lambda seen: "Added." if seen.results else run_python("total += 10"))
    page = open_page(server.write(f"{setup}\ntotal = 0", "%%agent\nAdd ten."), ClassicPage)
    page.run_all()
    expect(page.card).to_be_visible()
    page.tab.evaluate("Jupyter.notebook.get_cell(1).execute()")
    page.output(1).get_by_role("button", name="Always allow").click()
    expect(page.output(1)).to_contain_text("nothing was done twice")
    assert len(model.requests) == 2
