"""The agent reads, edits and runs the cells of the notebook that is open."""

import base64
import io
import re

import PIL.Image
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from playwright.sync_api import expect

from kernel_ext.kernel.document.pages import VERSION
from kernel_ext.testing import call
from tests.support.browser import Notebook7Page, Page
from tests.support.kernels import until

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("cells")]

BOTH = pytest.mark.parametrize("kind", [Page, Notebook7Page])


def picture():
    data = io.BytesIO()
    PIL.Image.new("RGB", (40, 30), "red").save(data, "png")
    return base64.b64encode(data.getvalue()).decode()


def edit(*changes):
    return call("edit_cells", changes=list(changes))


def replace(cell, source):
    return {"action": "replace", "cell": cell, "source": source}


def told(seen):
    return f"Told: {seen.results[-1]}"


def ids(page):
    return [cell.id for cell in page.cells()]


def test_the_model_knows_the_unsaved_cells_and_reads_outputs_and_images(
    server, open_page, setup, model
):
    note = new_markdown_cell("# Slopes\n![plot](attachment:plot.png)", id="note")
    note.attachments = {"plot.png": {"image/png": picture()}}
    figure = new_output("display_data", {"image/png": picture(), "text/plain": "<Figure>"})
    old = new_code_cell("plot()", id="old", execution_count=9, outputs=[figure])
    slope = new_code_cell("print('slope', -0.42)", id="slope")
    seeing = setup.replace("--model", "--vision --model")
    page = open_page(server.write(seeing, note, old, slope, "x = 1", "%%agent\nWhy?", "later"))
    model.add(call("read_cells", cells=["note", "old", "slope"]), "Because.")
    for index in (0, 3, 4):
        page.run(index)
    expect(page.cell(4)).to_contain_text("[3]")
    page.fill_cell(4, "x = 2  # unsaved")
    page.run(5)
    expect(page.output(5)).to_contain_text("Because.")

    prompt = model.requests[0].prompt
    assert f"The notebook is {page.name}, with 7 cells. The user asks from cell 6" in prompt
    assert "id note (markdown, has an image): # Slopes" in prompt
    assert "(code, In [9], stale: this kernel has not run this text, shows a figure)" in prompt
    assert "(code, In [3], stale: edited since it ran): x = 2 # unsaved" in prompt
    assert "(code, not run): later" in prompt
    assert "slope -0.42" not in prompt
    sent = str(model.requests[1].messages)
    assert ("slope -0.42" in sent, sent.count("data:image/png;base64")) == (True, 2)
    assert page.card.count() == 0


@BOTH
def test_the_button_on_a_failed_cell_has_it_repaired_and_run(server, open_page, setup, model, kind):
    def repair(seen):
        cell = re.search(r"id (\S+) \(.*failed with NameError", seen.prompt)[1]
        steps = [
            edit(replace(cell, "total = 6 * 7\nprint('ran')\ntotal")),
            call("run_cells", cells=[cell]),
        ]
        return [*steps, "Repaired."][len(seen.results)]

    model.add(repair)
    page = open_page(server.write(setup, "total = 6 * sevn", "In[3], len(In)"), kind)
    page.run(0)
    page.run(1)
    page.cell(1).get_by_role("button", name="Fix with the agent").click()
    expect(page.card.locator(".minus")).to_have_text("-total = 6 * sevn")
    assert page.sources()[1] == "total = 6 * sevn"
    page.button("Allow").click()
    expect(page.card).to_contain_text("Run 1 cell")
    page.button("Allow").click()
    expect(page.output(2)).to_contain_text("Repaired.")
    expect(page.tab.get_by_role("button", name="Fix with the agent")).to_have_count(0)
    page.run(3)
    expect(page.output(3)).to_contain_text("7)")

    _, repaired, asking, last = page.save().cells
    assert [output.get("text") or output.data["text/plain"] for output in repaired.outputs] == [
        "ran\n",
        "42",
    ]
    assert [cell.execution_count for cell in (repaired, asking, last)] == [4, 5, 6]
    assert "ran as In [4].\nran\n42" in model.requests[-1].results[-1]


@BOTH
def test_each_kind_of_change_is_made_and_the_notebooks_undo_takes_it_back(
    server, open_page, setup, model, kind
):
    hostile = "<img src=x onerror='window.ran = 1'><script>window.ran = 1</script>"
    cells = [new_code_cell(f"{name} = 1", id=name) for name in "abc"]
    page = open_page(server.write(setup, *cells, "%%agent\nTidy."), kind)
    before = page.sources()
    changes = (
        {"action": "insert", "after": "start", "source": f"# Title {hostile}", "kind": "markdown"},
        {"action": "insert", "after": "a", "source": "first"},
        {"action": "insert", "after": "a", "source": "second"},
        {"action": "delete", "cell": "b"},
        {"action": "move", "cell": "a", "after": "c"},
        replace("c", f"c = '{hostile}'"),
    )
    model.add(edit(*changes), told)
    page.run(0)
    page.run(4)
    expect(page.card).to_contain_text("Change 6 cells")
    assert page.card.inner_text().count("@@") == 12
    page.button("Allow").click()
    page.wait_until(lambda: "Told" in str(server.read(page.name).cells[-1].get("outputs")))
    after = [f"# Title {hostile}", setup, "first", "second", f"c = '{hostile}'", "a = 1", before[4]]
    assert [cell.source for cell in server.read(page.name).cells] == after
    assert page.tab.evaluate("window.ran") is None

    page.command("notebook:undo-cell-action")
    page.wait_until(lambda: len(page.sources()) == 5)
    page.tab.locator(".cm-content", has_text="c = '<img").click()
    page.tab.keyboard.press("ControlOrMeta+z")
    page.wait_until(lambda: page.sources() == before, page.sources)


@pytest.mark.parametrize("tool", ["edit_cells", "run_cells"])
def test_a_cell_that_differs_from_its_card_is_left_alone(notebook, model, tool):
    page = notebook("ran = []", "ran.append('shown')", "%%agent\nGo.", "ran")
    cell = ids(page)[2]
    model.add(
        edit(replace(cell, "theirs")) if tool == "edit_cells" else call(tool, cells=[cell]), told
    )
    for index in (0, 1, 3):
        page.run(index)
    expect(page.card).to_be_visible()
    page.fill_cell(2, "ran.append('mine')")
    page.button("Allow").click()
    expect(page.output(3)).to_contain_text("differs from what the card showed")
    page.run(4)
    expect(page.output(4)).to_contain_text("[]")
    assert page.sources()[2] == "ran.append('mine')"


def test_a_cell_that_the_user_is_typing_in_is_not_overwritten_even_unasked(notebook, model):
    page = notebook("draft = ", "%consent mode allow", "%%agent --bg\nGo.")
    cell, typed = ids(page)[1], []

    def respond(seen):
        until(lambda: typed)
        steps = [edit(replace(cell, "theirs")), call("read_cells", cells=[cell])]
        return [*steps, steps[0], "Left alone."][len(seen.results)]

    model.add(respond)
    for index in (0, 2, 3):
        page.run(index)
    page.wait_until(lambda: model.requests)
    page.cell(1).locator(".cm-content").click()
    page.tab.keyboard.type("12")
    typed.append(True)
    expect(page.output(3)).to_contain_text("Left alone.")
    unread, _, read = model.requests[-1].results
    assert ("has just changed" in unread, "is typing in" in read) == (True, True)
    assert page.sources()[1] == "draft = 12"


def test_a_cell_that_run_all_has_queued_does_not_run_twice(notebook, model):
    page = notebook("%consent mode allow\nruns = 0", "%%agent\nGo.", "runs += 1\nruns")
    model.add(
        call("run_cells", cells=[ids(page)[3]]), call("run_cells", cells=[ids(page)[2]]), "Done."
    )
    page.run_all()
    expect(page.output(3)).to_contain_text("1")
    queued, own = model.requests[-1].results
    assert ("is queued" in queued, "only the user can run it" in own) == (True, True)


@pytest.mark.parametrize("meanwhile", ["runs", "edits"])
def test_a_cell_that_the_user_touches_while_an_earlier_one_runs_is_left_to_them(
    notebook, model, gate, meanwhile
):
    page = notebook("%consent mode allow\nran = []", gate.code, "ran += [1]", "%%agent\nGo.", "ran")
    model.add(call("run_cells", cells=ids(page)[2:4]), "Done.")
    for index in (0, 1, 4):
        page.run(index)
    gate.wait()
    expect(page.cell(2).locator(".jp-InputPrompt")).to_contain_text("*")
    if meanwhile == "runs":
        page.run(3)
    else:
        page.fill_cell(3, "ran += [2]")
    gate.open()
    expect(page.output(4)).to_contain_text("so the run ends here")
    expect(page.cell(2).locator(".jp-InputPrompt")).not_to_contain_text("*")
    page.run(5)
    expect(page.output(5)).to_contain_text("[1]" if meanwhile == "runs" else "[]")


def test_of_two_pages_only_the_one_that_asked_applies_an_edit(server, open_page, setup, model):
    model.add(edit({"action": "insert", "source": "new"}), "Done.")
    first = open_page(server.write(setup, "%%agent\nGo."))
    first.run(0)
    expect(first.cell(0)).to_contain_text("[1]")
    second = open_page(first.name, Notebook7Page)
    first.run(1)
    second.button("Allow").click()
    expect(second.output(1)).to_contain_text("Done.")
    first.wait_until(lambda: "Done." in str(server.read(first.name)))
    assert [len(each) for each in (first.cells(), second.cells(), first.save().cells)] == [3, 2, 3]
    assert first.tab.locator(".jp-Dialog").count() + second.tab.locator(".jp-Dialog").count() == 0


def test_with_no_page_open_an_edit_waits_for_one(server, open_page, setup, model):
    model.add(edit(replace("a", "a = 2")), told)
    page = open_page(server.write(setup, new_code_cell("a = 1", id="a"), "%%agent\nGo."))
    page.run(0)
    page.run(2)
    expect(page.card).to_be_visible()
    card = page.card.inner_text().split()[-1]
    page.tab.goto("about:blank")
    server.world.cli("allow", card)
    until(lambda: server.world.events()[-1]["type"] == "Offered")
    assert server.read(page.name).cells[1].source == "a = 1"
    page.reload()
    expect(page.output(2)).to_contain_text("These changes were made")
    assert page.sources()[1] == "a = 2"


def test_a_large_notebook_gives_a_bounded_outline_and_readable_outputs(
    server, open_page, setup, model
):
    text = "first line\n" + "x" * 25_000_000 + "\nlast line"
    data = {"text/plain": "<object at 0x1>", "application/x-large": "y" * 25_000_000}
    outputs = [
        new_output("display_data", {"text/plain": text, "text/html": "<b>cut</b>"}),
        new_output("display_data", data),
    ]
    cells = [new_code_cell(f"value_{number} = {number}") for number in range(997)]
    large = new_code_cell("show()", id="large", outputs=outputs)
    model.add(call("read_cells", cells=["large"]), call("read_cells", start=990), "Read.")
    page = open_page(server.write(setup, "%%agent\nGo.", *cells, large))
    page.run(0)
    page.run(1)
    expect(page.output(1)).to_contain_text("Read.")
    assert "with 1,000 cells." in model.requests[0].prompt
    assert len(model.requests[0].prompt) < 7000
    read, listed = model.requests[-1].results
    assert ("first line" in read, "last line" in read, len(read) < 16_000) == (True, True, True)
    assert (listed.count("\nCell "), "saved file" in listed) == (11, False)


def test_with_no_page_extension_the_saved_file_is_read_and_new_code_is_offered(
    server, no_extension, open_page, setup, model
):
    model.add(edit(replace("a", "a = 2")), told)
    page = open_page(server.write(setup, new_code_cell("a = 1", id="a"), "%%agent\nGo."))
    before = (server.root / page.name).read_bytes()
    page.run(0)
    page.run(2)
    page.button("Allow").click()
    expect(page.output(2)).to_contain_text("The notebook was not changed")
    page.wait_until(lambda: page.sources()[1:] == ["a = 1", "%%agent\nGo.", "a = 2"])
    assert "This is the saved file" in model.requests[0].prompt
    assert (server.root / page.name).read_bytes() == before


@pytest.mark.parametrize("version", [VERSION - 1, VERSION + 1])
def test_a_page_extension_of_another_release_is_named_and_not_used(
    server, context, open_page, setup, model, version
):
    def alter(route):
        script = route.fetch().text().replace(f"VERSION = {VERSION};", f"VERSION = {version};")
        route.fulfill(body=script, content_type="text/javascript")

    model.add("Answered.")
    with context.route("**/kernel-ext/static/link.js", alter):
        page = open_page(server.write(setup, "%%agent\nGo."))
    page.run_all()
    expect(page.output(1)).to_contain_text("Answered.")
    expect(page.output(1)).to_contain_text("Install the same kernel-ext where Jupyter runs")
    assert "This is the saved file" in model.requests[0].prompt


@pytest.fixture
def auto_loading(server, lab):
    assert server.world.cli("enable", "--user").returncode == 0
    yield
    server.world.cli("disable")


def test_a_kernel_that_loads_the_extension_at_its_start_hears_the_page_and_its_stop(
    server, auto_loading, open_page, setup, model, gate
):
    model.add(edit(replace("a", gate.code)), call("run_cells", cells=["a"]))
    first = setup.replace("%load_ext kernel_ext", "%consent mode allow")
    page = open_page(server.write(first, new_code_cell(id="a"), "%%agent\nGo."))
    page.run_all()
    gate.wait()
    page.button("Stop").click()
    expect(page.output(2)).to_contain_text("Stopped")
    assert ("saved file" in model.requests[0].prompt, page.sources()[1]) == (False, gate.code)
