"""The widgets that agent code displays, in JupyterLab."""

import pytest
from playwright.sync_api import expect

from kernel_ext.testing import run_python

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

BAR = """
import os, time
from tqdm.auto import tqdm
for row in tqdm(range(30), mininterval=0, miniters=1):
    while row == 12 and not os.path.exists("go on"):
        time.sleep(0.01)
"""
SQUARES = "import ipywidgets\n@ipywidgets.interact(n='3')\ndef square(n): print('got', int(n) ** 2)"


def test_a_bar_moves_and_is_saved_as_text_and_interact_goes_on_working(notebook, model, server):
    model.add(run_python(BAR), run_python(SQUARES), "Done.")
    page = notebook("%consent mode allow", "%%agent\nGo.")
    page.run_all()
    expect(page.output(2)).to_contain_text("12/30")
    (server.root / "go on").touch()
    expect(page.output(2)).to_contain_text("scripted-model")
    expect(page.output(2)).to_contain_text("got 9")
    field = page.output(2).locator(".widget-text input")
    expect(field).to_have_count(1)  # until the turn has ended, its view has a field too
    field.fill("4")
    field.press("Enter")
    expect(page.output(2)).to_contain_text("got 16")

    saved = [output.data for output in page.save().cells[2].outputs if "data" in output]
    [bar] = [data for data in saved if "30/30" in data.get("text/plain", "")]
    assert not any("widget" in kind for kind in bar)
