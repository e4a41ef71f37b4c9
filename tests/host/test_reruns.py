"""What running a cell again means, in a front end that has no page extension."""

import threading

import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Fail, Say, run_python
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
        kernel.save()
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
    kernel.save()
    kernel.restart()
    assert kernel.run("%load_ext kernel_ext").text == ""
    assert "Seen a+b." in kernel.run("%%agent\nb", "2").text
    assert "variables and imports of earlier turns are gone" in model.requests[2].prompt


def test_batch_runs_and_kernels_with_no_notebook_start_afresh(world, kernel, model):
    kernel.run("%agent a")
    assert "Seen b." in world.kernel(batch=True).run("%agent b").text
    assert "Seen c." in world.kernel(None).run("%agent c").text
    assert "Seen a+d." in world.kernel().run("%agent d").text


@pytest.mark.parametrize("asking", ["%%agent\na", "%%delegate\na"])
def test_an_answer_counts_as_delivered_only_once_the_saved_file_holds_it(kernel, model, asking):
    kernel.run(asking, "c")
    assert "from the journal" in kernel.run(asking, "c").text
    kernel.restart()
    assert "1 finished answer" in kernel.run("%load_ext kernel_ext").text
    assert ("from the journal" in kernel.run(asking, "c").text, len(model.requests)) == (True, 1)
    kernel.save()
    kernel.restart()
    assert kernel.run("%load_ext kernel_ext").text == ""
    assert ("from the journal" in kernel.run(asking, "c").text, len(model.requests)) == (False, 2)


def test_a_failure_is_tried_again_at_once(world, kernel):
    world.model.add(Fail(400), "Now.")
    kernel.fail("%%agent\na", "c")
    assert "Now." in kernel.run("%%agent\na", "c").text


def test_an_answer_that_attach_has_shown_is_free_in_its_own_cell(world, kernel, model):
    kernel.start("%%agent\nslow", "c")
    until(lambda: model.requests)
    kernel.restart()
    model.gate.set()
    assert "Seen slow." in kernel.run("%load_ext kernel_ext\n%session attach", "attach").text
    kernel.save()
    assert "Seen slow." in kernel.run("%%agent\nslow", "c").text
    assert len(model.requests) == 1


def test_attach_shows_an_answer_that_the_notebook_lacks_once(kernel, model):
    kernel.run("%agent a", "c")
    assert kernel.run("%session attach").text == "Nothing is open.\n"
    kernel.new_page()
    assert "Seen a." in kernel.run("%session attach").text
    assert kernel.run("%session attach").text == "Nothing is open.\n"


def test_a_line_magic_whose_answer_was_lost_is_not_paid_for_again(kernel, model):
    kernel.run("%agent a", "c")
    kernel.new_page()
    assert "from the journal" in kernel.run("%agent a", "c").text
    assert "Seen a+a." in kernel.run("%agent a", "c").text


def test_restart_and_run_all_gets_past_a_finished_cell_to_the_one_whose_card_is_up(world, kernel):
    world.model.add("First.", run_python("x = 1"), "Second.")
    kernel.run("%%agent\na", "1")
    kernel.start("%%agent\nb", "2")
    kernel.button("Allow")
    kernel.save()
    kernel.restart()
    sources = {"0": "%load_ext kernel_ext", "1": "%%agent\na", "2": "%%agent\nb", "3": "x"}
    _, first, second, last = (kernel.start(code, cell, pause=0) for cell, code in sources.items())
    kernel.click("Allow")
    assert (last.wait().text, len(world.model.requests)) == ("1", 3)
    assert all(text in first.text for text in ("First.", "its code did not run again"))
    assert "Second." in second.text


def test_vs_code_finds_an_answer_though_the_cells_id_is_another_by_then(kernel, model):
    uri = "vscode-notebook-cell:/analysis.ipynb#{}".format
    kernel.run("%%agent\na", uri("X12"))
    assert "Seen a+a." in kernel.run("%%agent\na", uri("X13")).text
    kernel.restart()
    kernel.run("%load_ext kernel_ext")
    assert ("Seen a+a." in kernel.run("%%agent\na", uri("W2")).text, len(model.requests)) == (
        True,
        2,
    )
