import pytest
from playwright.sync_api import expect

from kernel_ext.testing import run_python
from tests.support.rows import QUOTA, Holding, item_of

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

HOSTILE = "<img src=x onerror=alert(1)> $x$"


def test_a_map_asks_shows_its_progress_through_a_reload_and_stops(notebook, model):
    model.add(Holding(100))
    items = f"items = [f'w{{n}}' for n in range(300)] + [{HOSTILE!r}]\nitems.insert(0, None)"
    page = notebook(items, "%%agent --map items\nShout.")
    page.run_all()
    expect(page.card).to_contain_text("Ask about 296 more items?")
    expect(page.card).to_contain_text("→ W4")
    page.button("Allow").click()
    expect(page.output(2)).to_contain_text("101 of 302")
    page.reload()
    expect(page.output(2)).to_contain_text("100 answered · 1 missing")
    page.button("Stop").click()
    expect(page.output(2)).to_contain_text("302 rows: 100 answered, 1 missing, 201 not started")


def test_items_and_answers_stay_text(notebook, model):
    model.add(lambda seen: HOSTILE)
    items = f"%config Rows.preview_above = 5\nitems = [{HOSTILE!r} + str(n) for n in range(9)]"
    page = notebook(items, "%%agent --map items\nEcho.")
    page.run_all()
    expect(page.card).to_contain_text(f"{HOSTILE}0")
    expect(page.output(2).locator(".kx-values")).to_contain_text(HOSTILE)
    expect(page.output(2).locator("img, mjx-container")).to_have_count(0)
    expect(page.output(2).locator(".kx-share")).to_have_count(1)
    page.button("Allow").click()
    expect(page.output(2).locator(".jp-RenderedMarkdown table")).to_contain_text(HOSTILE)
    expect(page.output(2).locator("img, mjx-container")).to_have_count(0)


def test_the_agent_is_not_offered_as_the_fix_for_a_spent_quota(notebook, model):
    model.add(lambda seen: QUOTA)
    page = notebook("import kernel_ext\nkernel_ext.ask_many('Shout.', ['a'])", "1 / 0")
    page.run_all()
    expect(page.output(1)).to_contain_text("add a fallback")
    page.run(2)
    expect(page.cell(2).locator(".kx-fix")).to_be_visible()
    expect(page.cell(1).locator(".kx-fix")).to_have_count(0)


def test_a_restart_during_the_agents_own_map_is_explained_once(server, open_page, setup, model):
    held, step = Holding(1), "import kernel_ext\nkernel_ext.ask_many('Go.', ['w0', 'x'])"
    model.add(run_python(step), lambda seen: held(seen) if item_of(seen) else run_python("1"))
    page = open_page(server.write(f"{setup}\n%consent mode allow", "%%agent\nLabel."))
    page.run_all()
    expect(page.output(1)).to_contain_text("1 answered")
    page.restart_kernel()
    expect(page.output(1)).not_to_contain_text("1 answered")
    assert page.output(1).inner_text().count("no longer live") == 1
    held.release()


def test_a_threads_card_can_be_denied_with_a_reason_while_the_cell_waits(notebook, model):
    model.add(run_python("1"), lambda seen: seen.results[0])
    page = notebook(
        "import kernel_ext\nfrom concurrent.futures import ThreadPoolExecutor",
        "print('Heard:', ThreadPoolExecutor().submit(kernel_ext.ask, 'Go.').result().text)",
    )
    page.run_all()
    page.card.locator("input").fill("Not now.")
    page.button("Deny").click()
    expect(page.output(2)).to_contain_text("Heard: The user denied this call. Not now.")
