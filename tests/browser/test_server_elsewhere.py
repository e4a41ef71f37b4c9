"""The server is in another environment than the kernel, and lacks what kernel-ext brings."""

from contextlib import closing

import pytest
from nbformat.v4 import new_code_cell
from playwright.sync_api import expect

from kernel_ext.system import installation
from kernel_ext.testing import call, run_python
from tests.support.browser import Page, Server

pytestmark = pytest.mark.browser


def test_cards_are_prompts_and_the_user_is_told_what_to_install(world, context, tmp_path):
    change = {"action": "replace", "cell": "a", "source": "2"}
    world.model.add(run_python("6 * 7"), call("edit_cells", changes=[change]), "It is **done**.")
    with Server(world, f"--LabApp.labextensions_path={tmp_path / 'none'}") as server:
        name = server.write("%load_ext kernel_ext", new_code_cell("1", id="a"), "%%agent\nGo.")
        with closing(Page(context, server, name)) as page:
            page.run_all()
            answer = page.output(2)
            box = answer.locator(".jp-OutputArea-stdin-item:not(.jp-OutputArea-stdin-hiding) input")
            expect(answer).to_contain_text("This page cannot draw widgets")
            box.fill("y")
            box.press("Enter")
            expect(answer).to_contain_text("│ +2")
            box.fill("y")
            box.press("Enter")
            expect(answer.locator("strong")).to_have_text("done")
            expect(answer).to_contain_text("42")
            expect(answer).to_contain_text("pip install jupyterlab_widgets")
            expect(answer).to_contain_text(installation.command_for_copy())
