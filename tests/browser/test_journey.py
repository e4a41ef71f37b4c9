"""A newcomer's first hour, in one notebook: the faults that this finds lie between features."""

import json
import threading

import pytest
from nbformat.v4 import new_code_cell, new_output
from playwright.sync_api import expect

from kernel_ext.testing import Say, call, run_python
from tests.browser.test_cells import edit, ids, replace
from tests.support.rows import asked, item_of

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

CSV = """shop,price,review
North,$3.50,Lovely
 north,n/a,Broke in a day
SOUTH , 6 ,
South,8,Lovely colour
south,n/a,Broke the box
"""
LOAD = "import pandas as pd\ndf = pd.read_csv('reviews.csv')\nprint(len(df), 'rows')"
CLEAN = "df['shop'] = df.shop.str.strip().str.title()\ndf['price'] = df.price.str.strip(' $')"
CLEAN += ".astype(float)"
LABEL = """from typing import Literal

moods = kernel_ext.ask_many("Good or bad?", df.review, returns=Literal["good", "bad"])
df["mood"] = moods.value"""
DATA = """shop,price,review,mood
North,3.5,Lovely,good
North,,Broke in a day,bad
South,6.0,,
South,8.0,Lovely colour,good
South,,Broke the box,bad

"""
TURNS = [
    call("read_cells", cells=["plot", "load", "clean"]),
    run_python("import pandas as pd\ndf = pd.read_csv('reviews.csv')\ndf.price.str.len().max()"),
    "It plots prices before it loads them, and `$3.50` is no number.",
    edit(replace("clean", CLEAN), {"action": "move", "cell": "plot", "after": "clean"}),
    call("run_cells", cells=["load", "clean", "plot"]),
    "Repaired.",
    run_python("df = df.dropna()"),
    "I dropped the rows with gaps.",
]


def messy_cells(setup):
    stale = new_output("stream", name="stdout", text="25 rows\n")
    failed = new_output("error", ename="ValueError", evalue="$3.50", traceback=["ValueError"])
    sources = {
        "setup": f"{setup}\nimport kernel_ext",
        "plot": "df.groupby('shop').price.mean().plot.bar(figsize=(4, 1.5));",
        "load": LOAD,
        "clean": "df['price'] = df.price.astype(float)",
        "explain": "%agent Explain this notebook.",
        "repair": "%%agent\nRepair it.",
        "gaps": "%%agent\nDeal with the gaps.",
        "label": LABEL,
        "data": "print(df.to_csv(index=False))",
        "export": "%session export handed-off.ipynb --plain --check",
    }
    outputs = {"load": [stale], "clean": [failed]}
    return [new_code_cell(code, id=id, outputs=outputs.get(id, [])) for id, code in sources.items()]


def run(page, *cells):
    """Run these cells, and give the output of the last."""
    for cell in cells:
        page.run(ids(page).index(cell))
    return output(page, cells[-1])


def output(page, cell):
    return page.output(ids(page).index(cell))


def test_a_messy_notebook_is_repaired_labelled_and_handed_off(server, open_page, setup, model):
    second_half = threading.Event()

    def label(seen):
        is_good = "Lovely" in item_of(seen)
        return Say(json.dumps("good" if is_good else "bad"), gate=None if is_good else second_half)

    model.add(*TURNS, label)
    (server.root / "reviews.csv").write_text(CSV)
    page = open_page(server.write(*messy_cells(setup)))
    explained = run(page, "setup", "explain")
    page.button("Allow").click()
    expect(explained).to_contain_text("before it loads them")

    # The tab is lost while the repair waits on its card.
    expect(run(page, "repair")).to_contain_text("Move cell 2 below cell 4")
    page.close()
    page = open_page(page.name)
    page.button("Allow").click()
    expect(page.card).to_contain_text("Run 3 cells")
    page.button("Allow").click()
    expect(output(page, "repair")).to_contain_text("Repaired.")
    expect(output(page, "load")).to_have_text("5 rows")
    expect(output(page, "plot").locator("img")).to_have_count(1)

    # A bad step is undone.
    gaps = run(page, "gaps")
    page.button("Allow").click()
    expect(gaps).to_contain_text("df: 5 → 2 rows")
    gaps.get_by_role("button", name="Undo", exact=True).click()
    expect(gaps).to_contain_text("Restored: df.")

    # Half way through the labels the tab is lost, and then the kernel.
    expect(run(page, "label")).to_contain_text("2 answered")
    page.close()
    page = open_page(page.name)
    expect(output(page, "label")).to_contain_text("2 answered")
    page.restart_kernel()
    page.wait_for_reply()
    expect(output(page, "label")).to_contain_text("and then this one again")
    second_half.set()
    expect(output(page, "label")).to_contain_text("5 rows: 4 answered, 1 missing")
    expect(output(page, "label")).to_contain_text("no variable has these results")
    expect(output(page, "label").locator("code")).to_contain_text("kernel_ext.outcome(")

    # The user does as the cell says, and pays for nothing twice.
    expect(run(page, "setup", "load", "clean", "label")).to_contain_text("0 requests")
    assert len(list(filter(None, asked(model)))) == 4

    # The copy runs without kernel-ext, and prints the same.
    said = run(page, "data", "export")
    expect(said).to_contain_text("Its text outputs are the same as here.")
    expect(said).to_contain_text("Left out, since you undid it: Deal with the gaps.")
    copy = server.read("handed-off.ipynb").cells
    assert [each.text for each in copy[-1].outputs] == [DATA]
    assert not [cell for cell in copy if "kernel_ext" in cell.source or "dropna" in cell.source]
