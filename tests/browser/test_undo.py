"""The Undo button, and taking back edits to cells."""

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from playwright.sync_api import expect

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Fail, call, run_python
from tests.browser.test_cells import BOTH, edit, ids, replace
from tests.support.kernels import until
from tests.undo.test_turns import FLIGHTS, LINE

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("cells")]

CLEAN = "flights.dropna(inplace=True)\nX = flights.pop('arr_delay')"


def button(page, index, name="Undo"):
    return page.output(index).get_by_role("button", name=name, exact=True)


@BOTH
def test_the_button_restores_a_frame_and_its_report_is_saved(server, open_page, setup, model, kind):
    model.add(run_python(CLEAN), "Cleaned.")
    check = "print('same:', flights.equals(original))"
    page = open_page(server.write(setup, FLIGHTS, "%%agent\nClean it.", check), kind)
    page.run_all()
    expect(page.card).to_contain_text("May change flights, alias in place.")
    page.button("Allow").click()
    expect(page.output(2)).to_contain_text(LINE)
    expect(page.output(3)).to_contain_text("same: False")
    page.save()
    page.reload()
    button(page, 2).dblclick()
    expect(page.output(2)).to_contain_text("Restored: flights, alias.")
    expect(button(page, 2)).to_have_count(0)
    page.run(3)
    expect(page.output(3)).to_contain_text("same: True")
    page.wait_until(lambda: str(server.read(page.name).cells[2].outputs).count("Undone:") == 2)


def test_new_warnings_do_not_move_the_button_from_under_a_slow_click(notebook, model):
    model.add(run_python("len(rows)"), "Done.")
    page = notebook("rows, n = [1], 1", "%%agent\nGo.")
    page.run_all()
    page.card.locator("textarea").fill("rows.clear(); n = 2; open('slow', 'w').close()")
    page.button("Allow").click(delay=400)
    expect(page.output(2)).to_contain_text("rows: 1 → 0 items")


def test_a_click_waits_for_a_busy_kernel_and_asks_before_it_overwrites(notebook, model, gate):
    model.add(run_python("rows.clear(); n = 2"), Fail(400, "No."))
    mine = f"{gate.code}\nrows.append('mine')"
    page = notebook("%consent mode allow\nrows, n = [1], 1", "%%agent\nGo.", mine, "print(rows, n)")
    page.run_all()
    expect(button(page, 2)).to_be_visible()
    expect(page.output(2)).to_contain_text("No.")
    page.run(3)
    gate.wait()
    button(page, 2).click()
    expect(page.output(2)).to_contain_text("Waiting for the kernel")
    gate.open()
    expect(page.output(2)).to_contain_text("rows: it has changed since")
    page.run(4)
    expect(page.output(4)).to_contain_text("['mine'] 1")
    button(page, 2, "Undo, and lose my later changes").click()
    expect(page.output(2)).to_contain_text("Restored: rows.")
    expect(page.output(2).locator(".kx-undo")).to_have_count(0)
    page.run(4)
    expect(page.output(4)).to_contain_text("[1] 1")


def test_an_undo_that_no_page_saw_is_reported_to_the_next(server, open_page, setup, model, gate):
    model.add(run_python("rows.clear()"), "Cleared.")
    cells = "%consent mode allow\nrows = [1]", "%%agent\nGo.", f"{gate.code}\n%outcome undo"
    page = open_page(server.write(setup, *cells))
    page.run_all()
    gate.wait()
    expect(button(page, 2)).to_be_visible()
    turn = page.save().cells[2].outputs[-1].metadata.kernel_ext.id
    page.close()
    gate.open()
    until(lambda: server.world.request(p.Read(turn)).undos)
    page = open_page(page.name)
    expect(page.output(2)).to_contain_text("Restored: rows.")
    expect(button(page, 2)).to_have_count(0)


def test_cells_come_back_whole_after_a_restart_and_the_users_edit_stays(
    server, open_page, setup, model
):
    shown = [new_output("stream", name="stdout", text="a dear result\n")]
    cells = [
        new_code_cell("a = 1", id="a", execution_count=7, outputs=shown),
        new_code_cell("b = 1", id="b", outputs=shown, metadata={"tags": ["keep"]}),
        new_markdown_cell("# c", id="c"),
        new_code_cell("d = 1", id="d"),
        new_code_cell("e = 1", id="e"),
    ]
    first = edit(
        replace("a", "a = 2; print('new')"),
        {"action": "delete", "cell": "b"},
        {"action": "move", "cell": "c", "after": "e"},
        {"action": "insert", "after": "a", "source": "made = 1"},
    )
    second = edit(replace("d", "d = 2"), replace("e", "e") | {"kind": "markdown"})
    model.add(first, second, call("run_cells", cells=["a"]), "Done.")
    page = open_page(server.write(f"{setup}\n%consent mode allow", "%%agent\nTidy.", *cells))
    before = page.cells()[2:]
    page.run(0)
    page.run(1)
    expect(page.output(1)).to_contain_text("Done.")
    page.fill_cell(ids(page).index("d"), "d = 'mine'")
    page.restart_kernel()
    page.wait_for_reply()
    button(page, 1).click()
    expect(page.output(1)).to_contain_text("cell 6: it has changed since")
    expect(page.output(1)).to_contain_text("a: the variables are gone")
    before[3].source = "d = 'mine'"
    assert page.cells()[2:] == before


def test_the_magic_tells_the_answers_cell_and_a_copys_button_undoes_nothing(
    server, open_page, setup, model
):
    model.add(run_python("n = 2"), "Done.")
    cells = f"{setup}\n%consent mode allow\nn = 1", "%%agent\nGo.", "%outcome undo"
    page = open_page(server.write(*cells))
    page.run(0)
    page.run(1)
    expect(button(page, 1)).to_be_visible()
    copy = open_page(server.write(*page.save().cells))
    button(copy, 1).click()
    expect(copy.output(1)).to_contain_text("not of this notebook's conversation")
    page.run(2)
    expect(page.output(1)).to_contain_text("Restored: n.")
    expect(button(page, 1)).to_have_count(0)
