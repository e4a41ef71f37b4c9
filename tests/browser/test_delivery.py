"""Each answer reaches its cell and the saved file with nobody's help, and is paid for once."""

import json
import threading

import pytest
from nbformat.v4 import new_code_cell, new_output
from playwright.sync_api import expect

from kernel_ext.testing import Say, run_python
from tests.support.browser import Notebook7Page, Page
from tests.support.kernels import until
from tests.support.relay import Relay

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("delivery")]

ANSWER = "Half of it. The whole answer."


@pytest.fixture
def finish(model):
    """The model stops half-way through `ANSWER` until this is called."""
    gate = threading.Event()
    model.add(Say(ANSWER, gate=gate, gate_at=ANSWER.index(" The")))
    return gate.set


@pytest.fixture
def under_way(server, open_page, setup, finish):
    """Opens a page, and runs all its cells until the answer in cell 1 is half there."""

    def under_way(*cells, asking="%%agent\nGo.", **options):
        page = open_page(server.write(setup, asking, *cells), **options)
        page.run_all()
        expect(page.output(1)).to_contain_text("Half of it.")
        return page

    return under_way


def saved(page, index):
    return json.dumps(page.server.read(page.name).cells[index].outputs)


def is_saved(page, index, text):
    page.wait_until(lambda: text in saved(page, index), lambda: saved(page, index))


def leave(page):
    is_saved(page, 1, "widget-view")
    page.tab.goto("about:blank")


def is_idle(page):
    until(lambda: page.server.kernel_state(page.name) == "idle", "the cells did not end")


def has_ended(server):
    until(lambda: "Ended" in [event["type"] for event in server.world.events()[-3:]])


@pytest.mark.parametrize("kind", [Page, Notebook7Page])
def test_after_a_reload_the_stream_goes_on_and_queued_cells_get_their_outputs(
    under_way, finish, model, kind
):
    page = under_way("print('queued')\n6 * 7", kind=kind)
    page.reload()
    expect(page.output(1)).to_contain_text("Half of it.")
    # A saved view is drawn before the page has caught up with the cell that is running.
    expect(page.cell(1).locator(".jp-InputPrompt")).to_contain_text("*")
    finish()
    is_saved(page, 1, ANSWER)
    is_saved(page, 2, "42")
    cells = page.server.read(page.name).cells
    assert [cell.execution_count for cell in cells[1:]] == [2, 3]
    assert ([len(cell.outputs) for cell in cells[1:]], len(model.requests)) == ([1, 2], 1)

    model.add("Asked anew.")
    page.run(1)
    expect(page.output(1)).to_contain_text("Asked anew.")


@pytest.mark.parametrize(
    "asking", ["%%agent\nGo.", "%%agent --bg\nGo.", "print('above')\n%agent Go."]
)
@pytest.mark.parametrize("kernel", ["lives", "is shut down"])
def test_what_ended_with_the_tab_closed_is_there_on_return(
    server, under_way, finish, model, asking, kernel
):
    page = under_way("print('queued')", asking=asking)
    is_saved(page, 2 if "--bg" in asking else 1, "queued" if "--bg" in asking else "widget-view")
    leave(page)
    finish()
    has_ended(server)
    is_idle(page)
    if kernel == "is shut down":
        server.shut_down(page.name)
    page.reload()
    is_saved(page, 1, ANSWER)
    is_saved(page, 2, "queued")
    assert ("widget" not in saved(page, 1), "above" in saved(page, 1)) == (True, "above" in asking)

    page.run_all()
    expect(page.output(1)).to_contain_text("shown from the journal")
    assert len(model.requests) == 1
    assert ("already loaded" in page.output(0).inner_text()) == (kernel == "lives")


def test_a_restart_leaves_a_word_on_what_to_do_and_then_the_answer(under_way, finish, model):
    page = under_way("print(got.text)", asking="%%agent --var got\nGo.")
    page.restart_kernel()
    expect(page.output(1)).to_contain_text("run %load_ext kernel_ext, and then this cell again")
    finish()
    is_saved(page, 1, ANSWER)
    assert len(model.requests) == 1
    page.run(2)
    expect(page.output(2)).to_have_text(ANSWER)


def test_a_notebook_that_is_closed_inside_jupyterlab_catches_up_when_opened(under_way, finish):
    page = under_way("print('queued')")
    is_saved(page, 1, "widget-view")
    page.save()
    page.command("application:close")
    expect(page.tab.locator(".jp-Notebook")).to_have_count(0)
    finish()
    is_idle(page)
    page.command("docmanager:open", path=page.name)
    is_saved(page, 1, ANSWER)
    is_saved(page, 2, "queued")


def test_a_dead_view_from_somebody_else_makes_the_kernel_import_nothing(server, open_page):
    view = new_output("display_data", {"text/html": "<b>Theirs</b>"})
    view.metadata = {"kernel_ext": {"live": "gone", "task": 1}}
    theirs = new_code_cell("%%agent\nGo.", outputs=[view], metadata={"trusted": True})
    page = open_page(server.write(theirs, "'kernel_ext' in __import__('sys').modules"))
    expect(page.output(0)).to_contain_text("no longer live")
    page.run(1)
    expect(page.output(1)).to_contain_text("False")


def test_an_answer_outlasts_a_reboot(server, lab, under_way, finish, model):
    page = under_way()
    leave(page)
    finish()
    has_ended(server)
    server.stop()
    server.world.kill_host()
    server.start()
    lab.reload()
    page.reload()
    is_saved(page, 1, ANSWER)
    assert len(model.requests) == 1


def test_a_page_catches_up_after_the_network_has_lost_all_of_run_all(
    server, under_way, finish, model
):
    model.add("The second answer.")
    with Relay(server.port) as relay:
        page = under_way("print('between')", "%%agent\nAgain.", port=relay.port)
        is_saved(page, 1, "widget-view")
        relay.is_losing = True
        finish()
        until(lambda: len(model.requests) == 2)
        is_idle(page)
        page.run(0)  # this request is lost on its way
        relay.reset()
        for index, text in enumerate([ANSWER, "between", "The second answer."], 1):
            is_saved(page, index, text)
        expect(page.tab.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    assert len(model.requests) == 2


def test_a_save_whose_response_was_lost_does_not_end_the_saving(under_way, finish):
    def lose_response(route):
        if route.request.method == "PUT" and not lost:
            lost.append(route.fetch())
            return route.abort()
        return route.continue_()

    page, lost = under_way(), []
    is_saved(page, 1, "widget-view")
    page.save()
    page.tab.route("**/api/contents/*", lose_response)
    page.fill_cell(0, "# changed")
    page.command("docmanager:save")
    page.tab.get_by_role("button", name="Close", exact=True).click()
    finish()
    is_saved(page, 1, ANSWER)
    assert (len(lost), page.tab.locator(".jp-Dialog").count()) == (1, 0)


@pytest.fixture
def no_autosave(server, lab):
    server.configure("@jupyterlab/docmanager-extension:plugin", autosave=False)
    yield
    server.configure("@jupyterlab/docmanager-extension:plugin")


def test_with_autosave_off_nothing_is_saved_and_a_lost_cell_comes_back(
    server, no_autosave, open_page, setup, finish, model
):
    page = open_page(server.write(setup))
    before = (server.root / page.name).read_bytes()
    page.run(0)
    page.command("notebook:insert-cell-below")
    page.fill_cell(1, "%%agent\nGo.")
    page.run(1)
    expect(page.output(1)).to_contain_text("Half of it.")
    finish()
    expect(page.output(1)).to_contain_text(ANSWER)
    page.reload()
    expect(page.output(1)).to_contain_text(ANSWER)
    assert page.sources() == [setup, "%%agent\nGo."]
    assert ((server.root / page.name).read_bytes(), len(model.requests)) == (before, 1)


def test_an_answer_that_the_user_has_cleared_stays_away(under_way, finish):
    page = under_way("print('later')")
    finish()
    is_saved(page, 2, "later")
    page.command("notebook:clear-all-cell-outputs")
    page.save()
    page.reload()
    page.run(2)
    expect(page.output(2)).to_have_text("later")
    assert page.cells()[1].outputs == []


@pytest.mark.parametrize("kernel", ["lives", "is shut down"])
def test_a_file_with_no_cell_ids_gets_its_answer_too(
    server, open_page, setup, finish, model, kernel
):
    path = server.root / server.write(setup, "%%agent\nGo.")
    notebook = json.loads(path.read_text()) | {"nbformat_minor": 4}
    for cell in notebook["cells"]:
        del cell["id"]
    path.write_text(json.dumps(notebook))
    page = open_page(path.name)
    page.run_all()
    leave(page)
    finish()
    has_ended(server)
    if kernel == "is shut down":
        server.shut_down(page.name)
    page.reload()
    is_saved(page, 1, ANSWER)
    assert (len(page.cells()), len(model.requests)) == (2, 1)


def test_a_conversation_follows_a_rename_and_a_copy_begins_afresh(server, open_page, setup, model):
    model.add(lambda seen: f"Seen {sum(each['role'] == 'user' for each in seen.messages)}.")
    page = open_page(server.write(setup, "%agent Go.", "%session list", name="Untitled7.ipynb"))
    page.run_all()
    is_saved(page, 2, "Untitled7.ipynb")
    page.save()
    page.rename("sales.ipynb")
    copy = server.api.post("contents", json={"copy_from": "sales.ipynb"}).json()["name"]
    others = [open_page(copy), open_page(server.write(setup, "%agent Go.", name="Untitled7.ipynb"))]
    for other in others:
        other.command("notebook:clear-all-cell-outputs")
        other.run_all()
        expect(other.output(1)).to_contain_text("Seen 1.")
    server.shut_down(page.name)
    page.reload()
    page.run_all()
    expect(page.output(1)).to_contain_text("Seen 2.")
    expect(page.output(2).locator("tr", has_text="→")).to_contain_text("/sales.ipynb")


def test_what_a_thread_prints_after_its_cell_has_ended_still_reaches_it(notebook, gate):
    late = f"def late():\n    exec({gate.code!r})\n    print('late')"
    page = notebook(f"import threading\n{late}\nthreading.Thread(target=late).start()")
    page.run_all()
    expect(page.cell(1).locator(".jp-InputPrompt")).not_to_contain_text("*")
    page.save()
    gate.open()
    expect(page.output(1)).to_have_text("late")


class TestWithNoPageExtension:
    @pytest.fixture(autouse=True)
    def _(self, no_extension):
        pass

    def test_a_saved_view_shows_the_answer_and_how_to_keep_it(self, under_way, finish, model):
        page = under_way()
        page.save()
        leave(page)
        finish()
        is_idle(page)
        page.reload()
        expect(page.output(1)).to_contain_text(ANSWER)
        expect(page.output(1)).to_contain_text("Run the cell again to keep it")
        page.run(1)
        expect(page.output(1)).to_contain_text("shown from the journal")
        assert (ANSWER in str(page.save()), len(model.requests)) == (True, 1)

    def test_a_new_kernel_mentions_the_answer_and_shows_it_free(
        self, server, under_way, finish, model
    ):
        page = under_way()
        page.save()
        leave(page)
        finish()
        is_idle(page)
        server.shut_down(page.name)
        page.reload()
        page.run_all()
        expect(page.output(0)).to_contain_text("1 finished answer here. Run the cell again")
        expect(page.output(1)).to_contain_text(ANSWER)
        assert len(model.requests) == 1

    def test_a_view_whose_kernel_has_gone_says_so(self, server, open_page, setup, model):
        model.add(run_python("1"))
        page = open_page(server.write(setup, "%%agent\nGo."))
        page.run_all()
        expect(page.button("Allow")).to_be_visible()
        page.restart_kernel()
        expect(page.button("Allow")).to_be_hidden()
        said = "view => getComputedStyle(view, '::before').content"
        assert "and then this cell again" in page.tab.locator(".kx-task").evaluate(said)
