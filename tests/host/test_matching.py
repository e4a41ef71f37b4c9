"""Which conversation a kernel gets, when no page tells it of renames."""

import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from kernel_ext.system.matching import match
from kernel_ext.values.conversations import Binding, Identity
from kernel_ext.values.environment import Process


@pytest.fixture
def ask(world):
    """Asks in a kernel, and gives all the prompts that the model then sees, and what is shown."""
    world.model.add(lambda seen: "Noted.")

    def ask(kernel, prompt):
        shown = kernel.run(f"%%agent\n{prompt}", f"cell-{prompt}").text
        kernel.save()
        messages = world.model.requests[-1].messages
        return [each["content"].split()[-1] for each in messages if each["role"] == "user"], shown

    return ask


def rename(kernel, name):
    kernel.path = kernel.path.rename(kernel.path.with_name(name))


def test_a_rename_is_followed_by_the_kernels_id(world):
    assert world.client("old.ipynb", key="kernel-1").welcome.conversation == "old"
    assert world.client("new.ipynb", key="kernel-1").welcome.conversation == "old"
    assert world.client("new.ipynb", key="kernel-2").welcome.conversation == "old"
    assert world.client("old.ipynb", key="kernel-3").welcome.conversation == "old-2"


@pytest.mark.parametrize("name", ["sales-Copy1.ipynb", "other.ipynb"])
def test_a_copy_of_a_renamed_notebook_begins_afresh(world, ask, name):
    original = world.kernel("Untitled.ipynb")
    ask(original, "one")
    rename(original, "sales.ipynb")
    shutil.copy(original.path, world.work / name)
    copy = world.kernel(name)
    copy.cells = dict(original.cells)
    seen, shown = ask(copy, "copied")
    assert (seen, "`%session use Untitled`" in shown) == (["copied"], name == "other.ipynb")
    assert ask(original, "two")[0] == ["one", "two"]


@pytest.mark.parametrize("first_kernel", ["lives", "has ended"])
def test_a_new_notebook_under_an_old_name_leaves_the_history_to_the_renamed_one(
    world, ask, first_kernel
):
    renamed = world.kernel("a.ipynb")
    ask(renamed, "one")
    rename(renamed, "b.ipynb")
    nbformat.write(new_notebook(), world.work / "a.ipynb")
    new = world.kernel("a.ipynb")
    assert ask(new, "new")[0] == ["new"]
    world.kill_host()
    if first_kernel == "has ended":
        renamed.close()
        cells, renamed = renamed.cells, world.kernel("b.ipynb")
        renamed.cells = cells
    assert ask(renamed, "two")[0] == ["one", "two"]
    assert "The notebook is b.ipynb" in world.model.requests[-1].prompt
    assert ask(new, "more")[0] == ["new", "more"]
    listed = [line.split() for line in new.run("%session list").text.splitlines()[1:]]
    assert [(row[row.index("idle") - 1], row[-1].rpartition("/")[2]) for row in listed[:2]] == [
        ("a", "b.ipynb"),
        ("a-2", "a.ipynb"),
    ]


def test_the_list_has_the_name_of_a_notebook_that_was_renamed_while_closed(world, ask):
    kernel = world.kernel("a.ipynb")
    ask(kernel, "one")
    kernel.close()
    rename(kernel, "b.ipynb")
    assert "/b.ipynb" in world.kernel(None).run("%session list").text


def test_a_notebook_with_none_of_its_old_cells_is_told_how_to_join(world, ask):
    ask(world.kernel("my data.ipynb"), "one")
    ask(world.kernel("my data.ipynb"), "two")
    nbformat.write(new_notebook(cells=[new_code_cell()]), world.work / "my data.ipynb")
    seen, shown = ask(kernel := world.kernel("my data.ipynb"), "new")
    assert (seen, "%session use 'my data'" in shown) == (["new"], True)
    kernel.run("%session use 'my data'")
    assert ask(kernel, "three")[0] == ["one", "two", "three"]


VS_CODE = "vscode-notebook-cell:Untitled-1.ipynb?jupyter-notebook#W0sdW50aXRsZWQ%3D"


@pytest.mark.parametrize(
    ("was", "now", "cell", "on_disk", "found"),
    [
        ("a", "a", "new", {}, True),
        ("a", "a", "new", {"a": "other"}, True),
        ("a", "a", "new", {"a": "other", "b": "first"}, False),
        ("a", "b", "new", {}, False),
        ("Untitled", "Untitled", "new", {}, False),
        ("Untitled", "Untitled", "asked", {}, True),
        ("Untitled", "Untitled", "new", {"Untitled": "first"}, True),
        ("Untitled", "renamed", "new", {"renamed": "first"}, True),
        ("Untitled-1", "Untitled-1", VS_CODE, {}, False),
        ("a", "renamed", "new", {"renamed": "first"}, True),
        ("a", "renamed", "new", {"renamed": "first", "renamed-Copy1": "first"}, True),
        ("a", "renamed", "new", {"renamed": "first", "second": "first"}, False),
        ("a", "stripped", "0", {"stripped": "0"}, False),
        ("a", "copy", "first", {"a": "first", "copy": "first"}, False),
    ],
)
def test_a_new_kernel_finds_its_notebooks_conversation(tmp_path, was, now, cell, on_disk, found):
    for name, saved in on_disk.items():
        nbformat.write(new_notebook(cells=[new_code_cell(id=saved)]), tmp_path / f"{name}.ipynb")
    first = cell if cell in (VS_CODE, "0") else "first"
    binding = Binding("kernel-1", str(tmp_path / f"{was}.ipynb"), first, 7)
    kernel = Identity(Process(1, 0), "kernel-2", str(tmp_path / f"{now}.ipynb"), cell)
    assert (match(kernel, [binding], lambda _: {"asked", VS_CODE}).binding == binding) == found
