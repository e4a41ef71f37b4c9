"""An outside agent's turn, and a shared kernel's calls, as a page shows them."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import Say, call
from tests.browser.test_cells import BOTH, ids
from tests.browser.test_undo import button
from tests.support.outside import McpClient, SmallAgent, said

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("cells")]

MARKUP = "<b id='bold'>bold</b>"


def test_a_plan_and_a_card_for_its_own_tool_outlive_the_page(server, open_page):
    agent = SmallAgent(server.world)
    shell = call("shell", command=f'echo "{MARKUP}"')
    agent.model.add(call("plan", **{MARKUP: "in_progress"}), Say("First this.", [shell]), "Done.")
    setup = f'%load_ext kernel_ext\n%provider add a --command "{agent.command()}"\n%provider use a'
    page = open_page(server.write(setup, "%%agent\nGo.", "%session close"))
    page.run_all()
    expect(page.card).to_contain_text("Let a run this command?")
    page.reload()
    expect(page.output(1)).to_contain_text(f"▶ {MARKUP}")
    expect(page.card).to_contain_text(f'echo "{MARKUP}"')
    expect(page.card.locator("textarea")).to_have_count(0)
    page.button("Allow").click()
    expect(page.output(2)).to_contain_text("Closed")
    expect(page.output(1)).to_contain_text("Done.")
    expect(page.tab.locator("#bold")).to_have_count(0)
    agent.await_end()


@BOTH
def test_a_borrower_edits_and_runs_cells_across_a_reload_and_is_undone(server, open_page, kind):
    page = open_page(server.write("%load_ext kernel_ext\n%session share", "n = 1"), kind)
    page.run_all()
    expect(page.output(0)).to_contain_text("This kernel is shared")
    cell = ids(page)[1]
    with closing(McpClient(server.world, "--session", page.name.removesuffix(".ipynb"))) as client:
        change = {"action": "replace", "cell": cell, "source": "n = 2\nn"}
        used = client.start("edit_cells", changes=[change])
        expect(page.card).to_contain_text("some-agent asks")
        expect(page.button("Allow for this turn")).to_have_count(0)
        page.button("Allow").click()
        expect(button(page, 0)).to_have_count(1)
        assert ("changes were made" in said(used), page.sources()[1]) == (True, "n = 2\nn")

        page.save()
        page.reload()
        used = client.start("run_cells", cells=[cell])
        page.output(0).get_by_role("button", name="Allow", exact=True).click()
        expect(page.output(1)).to_contain_text("2")
        expect(button(page, 0)).to_have_count(2)
        assert "n: 1 → 2" in said(used)
        button(page, 0).last.click()
        expect(page.output(0)).to_contain_text("Restored: n.")
        button(page, 0).click()
        page.wait_until(lambda: page.sources()[1] == "n = 1")
        page.wait_until(lambda: str(server.read(page.name).cells[0].outputs).count("Undone:") == 4)
        page.reload()
        client.call("inspect", name="n")
        expect(page.output(0)).to_contain_text("inspect n")
        expect(button(page, 0)).to_have_count(0)

        page.fill("'the cell is gone'")
        used = client.start(code="n")
        page.banner.get_by_role("button", name="Allow", exact=True).click()
        page.wait_until(used.done)
        assert said(used) == "1"


# The next copy of a cell's outputs is sent only once it is out of date.
STALE_COPY = """
import pathlib, time
from kernel_ext.kernel.document.recorder import Recorder
def stale(self, recording, whole=Recorder.whole):
    Recorder.whole, copy = whole, whole(self, recording)
    pathlib.Path("copied").touch()
    while whole(self, recording) == copy:
        time.sleep(0.01)
    return copy
Recorder.whole = stale
print("Ready")"""


def test_a_card_that_comes_as_the_page_catches_up_gets_into_its_cell(server, open_page):
    page = open_page(server.write("%load_ext kernel_ext\n%session share", STALE_COPY))
    page.run_all()
    expect(page.output(1)).to_contain_text("Ready")
    page.save()
    with closing(McpClient(server.world, "--session", page.name.removesuffix(".ipynb"))) as client:
        page.reload()
        page.wait_until((server.root / "copied").exists)
        used = client.start(code="6 * 7")
        page.output(0).get_by_role("button", name="Allow", exact=True).click()
        expect(page.output(0)).to_contain_text("42")
        assert said(used) == "42"


def test_a_restart_withdraws_a_borrowers_card_and_the_cell_says_so(server, open_page):
    page = open_page(server.write("%load_ext kernel_ext\n%session share"))
    page.run_all()
    expect(page.output(0)).to_contain_text("This kernel is shared")
    with closing(McpClient(server.world, "--session", page.name.removesuffix(".ipynb"))) as client:
        used = client.start(code="1")
        expect(page.card).to_be_visible()
        page.restart_kernel()
        expect(page.output(0)).to_contain_text("is not shared until you run this cell again")
        assert said(used).endswith("Nothing ran.")
