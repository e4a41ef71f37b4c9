"""Which conversation a kernel gets, and what running a cell again means."""

import threading

import nbformat
import pytest

from kernel_ext.host.conversations.index import match
from kernel_ext.host.storage.journal import Binding
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Process
from tests.support.kernels import until


@pytest.fixture
def model(world):
    """It answers with the prompts that it can see."""

    def respond(seen):
        prompts = [each["content"].split()[-1] for each in seen.messages if each["role"] == "user"]
        return Say(f"Seen {'+'.join(prompts)}.", gate=gate if prompts[-1] == "slow" else None)

    gate = world.model.gate = threading.Event()
    world.model.add(respond)
    return world.model


def test_run_all_twice_does_not_double_the_context(kernel, model):
    for again in (False, True):
        first, second = (kernel.run(f"%%agent\n{name}", name).text for name in ("a", "b"))
        assert ("Seen a." in first, "Seen a+b." in second) == (True, True)
        assert ("1 later exchange set aside" in first) == again
    assert len(model.requests) == 4


def test_a_changed_cell_a_line_magic_and_a_cell_with_no_id_follow_up(kernel, model):
    for source, cell in [("%%agent\na", "1"), ("%%agent\nb", "1")] + [("%agent c", "2")] * 2:
        kernel.run(source, cell)
    kernel.run("%%agent\nd")
    assert "Seen a+b+c+c+d+d." in kernel.run("%%agent\nd").text


def test_an_end_that_no_kernel_saw_is_shown_once_from_the_journal(world, kernel, model):
    kernel.start("%%agent\nslow", "c")
    until(lambda: model.requests)
    kernel.restart()
    model.gate.set()
    until(lambda: world.request(p.Read(1)).ending)
    world.kill_host()
    assert "1 finished answer" in kernel.run("%load_ext kernel_ext\nimport kernel_ext").text
    shown = kernel.run("%%agent\nslow", "c").text
    assert ("Seen slow." in shown, "from the journal" in shown) == (True, True)
    assert (len(model.requests), kernel.value("kernel_ext.peek()")) == (1, None)
    assert "from the journal" not in kernel.run("%%agent\nslow", "c").text
    assert len(model.requests) == 2


def test_an_end_that_another_page_saw_is_shown_from_the_journal(kernel, model):
    kernel.run("%%agent\na", "c")
    kernel.new_page()
    assert "from the journal" in kernel.run("%%agent\na", "c").text
    assert len(model.requests) == 1


def test_after_a_restart_an_end_that_was_seen_is_asked_anew(kernel, model):
    kernel.run("%%agent\na", "1")
    kernel.run("%%agent\nb", "2")
    kernel.restart()
    assert kernel.run("%load_ext kernel_ext").text == ""
    assert "Seen a+b." in kernel.run("%%agent\nb", "2").text
    assert "variables and imports of earlier turns are gone" in model.requests[2].prompt


def test_batch_runs_and_kernels_with_no_notebook_start_afresh(world, kernel, model):
    kernel.run("%agent a")
    assert "Seen b." in world.kernel(batch=True).run("%agent b").text
    assert "Seen c." in world.kernel(None).run("%agent c").text
    assert "Seen a+d." in world.kernel().run("%agent d").text


def test_a_rename_is_followed_by_the_kernels_id(world):
    assert world.client("old.ipynb", key="kernel-1").welcome.conversation == "old"
    assert world.client("new.ipynb", key="kernel-1").welcome.conversation == "old"
    assert world.client("new.ipynb", key="kernel-2").welcome.conversation == "old"
    assert world.client("old.ipynb", key="kernel-3").welcome.conversation == "old-2"


@pytest.mark.parametrize(
    ("was", "now", "cell", "on_disk", "found"),
    [
        ("a", "a", "new", {}, 7),
        ("a", "b", "new", {}, None),
        ("Untitled", "Untitled", "new", {}, None),
        ("Untitled", "Untitled", "asked", {}, 7),
        ("Untitled", "Untitled", "new", {"Untitled": "first"}, 7),
        ("Untitled", "renamed", "new", {"renamed": "first"}, 7),
        ("a", "renamed", "new", {"renamed": "first"}, 7),
        ("a", "copy", "first", {"a": "first", "copy": "first"}, None),
    ],
)
def test_a_new_kernel_finds_its_notebooks_conversation(tmp_path, was, now, cell, on_disk, found):
    for name, saved in on_disk.items():
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(id=saved)])
        nbformat.write(notebook, tmp_path / f"{name}.ipynb")
    binding = Binding("kernel-1", str(tmp_path / f"{was}.ipynb"), "first", 7)
    kernel = Identity(Process(1, 0), "kernel-2", str(tmp_path / f"{now}.ipynb"), cell)
    assert match(kernel, [binding], lambda conversation: {"asked"}) == found
