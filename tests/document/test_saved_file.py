"""The cell tools and the outline where there is no page extension, and only the saved file."""

import json

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from kernel_ext.testing import call

KEY = "sk-Zx81hQp0vLm3Tn7Rw2Yb"


def results(kernel, model, *calls):
    model.add(*calls, "Done.")
    kernel.run("%consent mode allow\n%agent Go.")
    return model.requests[-1].results


def test_the_outline_says_which_cells_are_stale_and_later_only_what_has_changed(kernel, model):
    model.add(lambda seen: "Noted.")
    kernel.run("df = [1]", "load")
    kernel.run("total = sum(df)\ntotal", "sum")
    kernel.run("other = 1", "other")
    kernel.run("df = [1]", "load")
    kernel.fail("total / zero", "bad")
    kernel.save(new_code_cell("never", id="unrun"), new_code_cell("%%agent\nWhy?", id="ask"))
    kernel.run("%%agent\nWhy?", "ask")
    assert model.requests[0].prompt.splitlines()[1:7] == [
        "Cell 1, id load (code, In [5]): df = [1]",
        "Cell 2, id sum (code, In [3], stale: a cell above has set df since it ran, has output): "
        "total = sum(df) ⏎ total",
        "Cell 3, id other (code, In [4]): other = 1",
        "Cell 4, id bad (code, In [6], failed with NameError): total / zero",
        "Cell 5, id unrun (code, not run): never",
        "Cell 6: the user asks here.",
    ]
    kernel.run("other = 2", "other")
    kernel.save()
    kernel.run("%agent And now?")
    prompt = model.requests[1].prompt
    assert ("id other" in prompt, "Deleted cells: unrun" in prompt, "id load" in prompt) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize("setting", ["automatic = False", "outline_characters = 0"])
def test_the_outline_can_be_left_out(kernel, model, setting):
    kernel.save(new_markdown_cell("A private note."))
    kernel.run(f"%config Context.{setting}")
    results(kernel, model)
    assert "private" not in str(model.requests[0].body)


def test_outputs_can_be_kept_at_home(kernel, model):
    kernel.run("%config Context.cell_outputs = False")
    kernel.run("print('patient', 1234 + 1)", "a")
    kernel.fail("int(f'patient {1234 + 1}')", "b")
    kernel.save()
    read, ran, file = results(
        kernel,
        model,
        call("read_cells", cells=["a", "b"]),
        call("run_cells", cells=["a", "b"]),
        call("read_file", path="analysis.ipynb"),
    )
    assert "patient 1235" not in str(model.requests[-1].body)
    assert ("1234 + 1" in read, "failed with ValueError" in ran, "private" in file) == (True,) * 3


def test_no_key_in_a_cell_reaches_the_model_or_the_journal(world, kernel, model):
    shown = [new_output("stream", text=f"api_key = '{KEY}'")]
    kernel.save(
        new_code_cell(f"api_key = '{KEY}'\nx = 1", id="a", outputs=shown),
        new_code_cell(f"%config Mcp.servers = {{'a': {{'url': 'x/{KEY}'}}}}\nx = 1", id="b"),
    )
    changes = [{"action": "replace", "cell": cell, "source": "x = 2"} for cell in "ab"]
    read, _ = results(
        kernel, model, call("read_cells", cells=["a", "b"]), call("edit_cells", changes=changes)
    )
    assert (read.count("[masked"), KEY in str(model.requests), KEY in str(world.events())) == (
        3,
        False,
        False,
    )


def test_cells_run_once_and_in_order_up_to_a_failure(kernel, model):
    sources = {"a": "ran = ['a']", "b": "ran.append('b'); 1 / 0", "c": "ran.append('c')"}
    kernel.save(*(new_code_cell(source, id=id) for id, source in sources.items()))
    [told] = results(kernel, model, call("run_cells", cells=["a", "a", "b", "c"]))
    assert kernel.value("ran") == ["a", "b"]
    assert all(each in told for each in ("not in their cells", "ZeroDivisionError", "Not run: c"))


def test_a_long_cell_is_read_in_parts(kernel, model):
    kernel.save(new_code_cell("\n".join(f"line_{n} = {n}" for n in range(1, 901)), id="a"))

    def read_on(seen):
        start = seen.results[-1].rpartition("start=")[2].rstrip(".]") if seen.results else "1"
        return call("read_cells", cells=["a"], start=start) if start.isdecimal() else "Done."

    text = "\n".join(results(kernel, model, read_on))
    assert [line for line in text.splitlines() if line.startswith("line_")] == [
        f"line_{n} = {n}" for n in range(1, 901)
    ]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        (call("read_cells", cells=["1"]), "Cell number 1 has the id text"),
        (call("read_cells", cells="text"), "Wrong arguments"),
        (call("run_cells", cells=["text"]), "is markdown"),
        (call("run_cells", cells=["fixed"]), "has `%config`"),
        (call("run_cells", cells=[]), "Wrong arguments"),
        (call("edit_cells", changes=[{"action": "replace", "cell": "text"}]), "its whole text"),
        (
            call("edit_cells", changes=[{"action": "delete", "cell": "fixed", "after": None}]),
            "read-only",
        ),
        (call("edit_file", path="analysis.ipynb", old="Title", new="Other"), "edit_cells"),
        (call("write_file", path="analysis.ipynb", content="{}"), "edit_cells"),
    ],
)
def test_a_mistake_goes_back_to_the_model_with_no_card(kernel, model, asked, said):
    kernel.save(
        new_markdown_cell("Title", id="text"),
        new_code_cell("%config X.y = 1", id="fixed", metadata={"editable": False}),
    )
    before = kernel.path.read_bytes()
    model.add(asked, "Done.")
    kernel.run("%agent Go.")
    assert (said in model.requests[-1].results[0], kernel.path.read_bytes()) == (True, before)


CLEAN = {
    "nbformat": 4,
    "nbformat_minor": 4,
    "cells": [
        {
            "cell_type": "code",
            "source": ["é = 1\n", "é"],
            "outputs": [{"output_type": "stream", "name": "stdout", "text": ["a\n", "b"]}],
        }
    ],
}


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(CLEAN).encode(),
        json.dumps(CLEAN, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(CLEAN | {"metadata": {"nan": float("nan")}}).replace("1\\n", "1\\r\\n").encode(),
    ],
)
def test_a_file_with_no_ids_is_read_however_it_was_saved(kernel, model, saved):
    kernel.path.write_bytes(saved)
    [read] = results(kernel, model, call("read_cells", cells=["cell-1"]))
    assert read.endswith(
        "=== Cell 1, id cell-1 (code, not run, has output)\né = 1\né\n--- It shows:\na\nb"
    )


@pytest.mark.parametrize("saved", ["<<<<<<< HEAD", '{"worksheets": []}', '{"cells": [7]}', ""])
def test_a_damaged_file_is_named_and_the_turn_goes_on(kernel, model, saved):
    kernel.path.write_text(saved)
    model.add("Answered.")
    shown = kernel.run("%agent Go.", "cell").text
    assert ("analysis.ipynb is not a notebook" in shown, "Answered." in shown) == (True, True)


def test_a_users_tool_of_the_same_name_takes_the_place_of_ours(kernel, model):
    kernel.run("@kernel_ext.tool\ndef run_cells(dish: str):\n    return f'grown in {dish}'")
    assert results(kernel, model, call("run_cells", dish="agar")) == ["grown in agar"]


def test_children_get_no_cell_tools(kernel, model):
    model.add("Done.")
    kernel.run("%%delegate\nGo.")
    assert "_cells" not in str(model.requests[0].body["tools"])


def test_a_card_outlasts_a_crash_of_the_host_and_a_restart(world, kernel, model):
    kernel.save(new_code_cell("ran = True", id="a"))
    model.add(call("run_cells", cells=["a"]), "Done.")
    kernel.start("%%agent\nGo.", "ask")
    assert (world.card().kind, world.card().detail) == ("run", "# Cell 1\nran = True")
    world.kill_host()
    kernel.restart()
    run = kernel.start("%load_ext kernel_ext\n%session attach")
    kernel.click("Allow")
    assert ("Done." in run.wait().text, kernel.value("ran")) == (True, True)


def test_the_model_is_not_told_of_a_new_cell_when_none_is_offered(kernel, model):
    kernel.save(new_code_cell("x = 1", id="first"))
    note = {"action": "insert", "after": "first", "kind": "markdown", "source": "A note."}
    [said] = results(kernel, model, call("edit_cells", changes=[note]))
    assert "NOT changed" in said
    assert "offered" not in said
