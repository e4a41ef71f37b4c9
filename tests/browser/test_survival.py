import secrets

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, call
from tests.support.browser import Notebook7Page
from tests.support.kernels import until
from tests.support.relay import Relay

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

WORDS = " ".join(f"w{number}" for number in range(600))


class Marks:
    """Code that leaves a mark on disk each time that it runs."""

    def __init__(self, folder):
        self._file = folder / f"{secrets.token_hex(4)}.txt"
        self.code = f"with open('{self._file.name}', 'a') as marks: marks.write('x')"

    def __len__(self):
        return len(self._file.read_text()) if self._file.exists() else 0


@pytest.fixture
def marks(server):
    return Marks(server.root)


@pytest.fixture
def card_up(notebook, model, marks):
    """Gives the shared page once its cell 1 waits on a card."""

    def card_up(flags=""):
        model.add(Say("Earlier text.", [call("run_python", code=marks.code)]), "All done.")
        page = notebook(f"%%agent {flags}\nGo.")
        page.run(0)
        page.run(1)
        expect(page.output(1)).to_contain_text("Always allow")
        return page

    return card_up


def test_a_saved_card_is_back_in_its_cell_after_a_reload(card_up, model, marks):
    page = card_up()
    page.save()
    page.reload()
    expect(page.output(1)).to_contain_text(marks.code)
    page.button("Allow").click()
    expect(page.output(1)).to_contain_text("All done.")
    expect(page.output(1)).to_contain_text("Earlier text.")
    assert (len(marks), page.banner.count()) == (1, 0)

    assert "All done." in page.save().cells[1].outputs[-1].data["text/markdown"]
    assert (len(marks), len(model.requests)) == (1, 2)


@pytest.mark.parametrize("flags", ["", "--bg"])
def test_a_card_that_no_cell_holds_comes_back_in_the_banner(card_up, model, marks, flags):
    page = card_up(flags)
    page.command("notebook:clear-cell-output")
    expect(page.banner).to_contain_text(page.name)
    expect(page.banner).to_contain_text(marks.code)
    page.button("Allow").click()
    expect(page.banner).to_have_count(0)
    expect(page.output(1)).to_contain_text("All done.")
    assert (len(marks), len(model.requests)) == (1, 2)


def test_with_no_page_extension_the_card_comes_under_the_next_cell_that_is_run(
    server, no_extension, open_page, setup, model, marks
):
    model.add(call("run_python", code=marks.code), "All done.")
    page = open_page(server.write(setup, "%%agent\nGo.", "print('next')"))
    page.run(0)
    page.run(1)
    expect(page.card).to_be_visible()
    page.reload()
    page.run(2)
    page.output(2).get_by_role("button", name="Allow", exact=True).click()
    expect(page.output(2)).to_contain_text("All done.")
    expect(page.output(2)).to_contain_text("next")
    expect(page.tab.locator(".jp-Dialog, .jupyter-widgets-error-widget")).to_have_count(0)
    assert len(marks) == 1


def test_two_pages_stay_in_step(card_up, open_page, marks):
    first = card_up()
    second = open_page(first.name, Notebook7Page)
    second.card.locator("textarea").fill(marks.code + "  # edited")
    assert first.banner.count() == 0
    second.button("Allow").click()
    expect(first.output(1)).to_contain_text("All done.")
    expect(first.output(1)).to_contain_text("# edited")
    expect(second.card).to_have_count(0)
    assert len(marks) == 1


def test_a_card_outlasts_a_kernel_restart_and_its_code_does_not_run_unasked(card_up, model, marks):
    page = card_up()
    page.command("notebook:clear-cell-output")
    expect(page.banner).to_be_visible()
    page.restart_kernel()
    expect(page.banner).to_have_count(0)
    page.fill_cell(0, "%load_ext kernel_ext")
    page.run(0)
    expect(page.output(0)).to_contain_text("card")
    page.run(1)
    expect(page.card).to_contain_text(marks.code)
    assert len(marks) == 0
    page.button("Allow").click()
    expect(page.output(1)).to_contain_text("All done.")
    assert (len(marks), len(model.requests)) == (1, 2)


def test_a_card_outlasts_a_restart_of_the_server(server, card_up, model, marks):
    page = card_up()
    page.fill_cell(0, "%load_ext kernel_ext")
    page.save()
    server.stop()
    server.start()
    page.reload()
    page.run_all()
    expect(page.card).to_contain_text(marks.code)
    assert len(marks) == 0
    page.button("Allow").click()
    expect(page.output(1)).to_contain_text("All done.")
    assert (len(marks), len(model.requests)) == (1, 2)


def test_text_and_buttons_outlast_a_websocket_that_keeps_dropping(
    server, open_page, setup, model, marks
):
    model.add(Say(WORDS, [call("run_python", code=marks.code)], delay=0.03), "All done.")
    with Relay(server.port) as relay:
        page = open_page(server.write(setup, "%%agent\nGo."), port=relay.port)
        page.run_all()
        for word in ("w20 ", "w200 ", "w400 "):
            expect(page.output(1)).to_contain_text(word)
            dropped = len(relay.websockets)
            relay.drop()
            until(lambda n=dropped: len(relay.websockets) > n, "the page did not reconnect")
        expect(page.card).to_be_visible()
        assert " ".join(page.tab.locator(".kx-prose").all_text_contents()).split() == WORDS.split()
        page.button("Allow").click()
        expect(page.output(1)).to_contain_text("All done.")
    assert len(marks) == 1
