"""`%outcome code` and `%session export --plain` give code that does what the turn did."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell

from kernel_ext.testing import call, run_python

CLEAN = "def clean(rows):\n    rows.append('cleaned')\n    return rows[5]"
STEPS = {
    "defined, then raised": [f"{CLEAN}\nundefined", "log = [0] * 5\nclean(log)"],
    "raised half-way": [f"log = []\n{CLEAN}\nclean(log)\nlog.append('never')", "log.append(2)"],
    "semicolon": ["log = [1]; log.append(x); log.append(3)", "log.append(4)"],
    "timed": [
        "log = [1]",
        "%%time\nlog.append(2)",
        "%%capture\nlog.append(3)",
        "%time log.append(4)",
    ],
    "loop": ["log = []\nfor n in (1, 0, 2):\n    log.append(1 / n)", "log.append('''a\n b''')"],
    "no syntax": ["log = [1]", "log.append(", "log.append(2)"],
}


@pytest.fixture
def ask(kernel, model):
    kernel.run("%load_ext kernel_ext\nimport kernel_ext\n%consent mode allow", "load")

    def ask(source, cell, *steps):
        model.add(*(run_python(s) if isinstance(s, str) else s for s in steps), "**Done** <b>.")
        kernel.run(source, cell)

    return ask


def exported(world, kernel, flags="--check"):
    kernel.save(new_markdown_cell("The end."))
    run = kernel.start(f"%session export out.ipynb --plain {flags}").wait()
    notebook = nbformat.read(world.work / "out.ipynb", 4)
    nbformat.validate(notebook)
    return run, notebook.cells


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_the_kept_code_has_the_turns_effect_in_a_fresh_kernel(world, kernel, ask, steps):
    ask("%%agent\nGo.", "ask", *steps)
    [payload] = kernel.run("%outcome code").reply["payload"]
    fresh = world.kernel(load=False)
    fresh.run(payload["text"])
    assert (fresh.value("log"), payload["replace"]) == (kernel.value("log"), True)


def test_the_rest_of_its_cell_stays(kernel, ask):
    ask("%agent Go.", "ask", "x = 1")
    [payload] = kernel.run("# Kept\n%outcome code 1\nprint('after')").reply["payload"]
    assert payload["text"] == "# Kept\nx = 1\nprint('after')"


def test_a_plain_export_has_cells_code_and_answers_in_order_and_runs(world, kernel, ask):
    kernel.run("masses = [4200, 3800]\n%config Agent.max_steps = 9", "data")
    kernel.run("@kernel_ext.tool\ndef add(mass: int):\n    masses.append(mass)", "tool")
    ask(
        "%%agent --var turn\nIn kg.",
        "kg",
        "masses = [m / 1000 for m in masses]\noops",
        call("add", mass=5),
    )
    ask("print('before')\n%agent Sum it.\nprint(total)", "sum", "total = sum(masses)")
    kernel.run("print(turn.text, masses)", "print")
    kernel.run("%time pass", "timed")
    kernel.fail("1 / 0", "failing")
    run, cells = exported(world, kernel)
    assert ("It runs to its end" in run.text, "are the same" in run.text) == (True, True)
    answer = "**Done** &lt;b>.\n\n*scripted · scripted-model*"
    assert [
        cell.source.replace("\\<", "&lt;") for cell in cells if "SimpleNamespace" not in cell.source
    ] == [
        "masses = [4200, 3800]",
        "def add(mass: int):\n    masses.append(mass)",
        "> In kg.",
        "masses = [m / 1000 for m in masses]",
        "add(mass=5)",
        answer,
        "print('before')",
        "> Sum it.",
        "total = sum(masses)",
        answer,
        "print(total)",
        "print(turn.text, masses)",
        "%time pass",
        "1 / 0",
        "The end.",
    ]


def test_a_cell_that_was_asked_twice_counts_once_and_each_of_its_prompts_counts(world, kernel, ask):
    kernel.run("x = 8", "data")
    for prompt, code in (("Halve it.", "x /= 2"), ("Halve it.", "x /= 2"), ("Add one.", "x += 1")):
        ask(f"%%agent\n{prompt}", "ask", code)
        kernel.save()
    cells = exported(world, kernel, "")[1]
    assert [cell.source for cell in cells if cell.cell_type == "code"] == [
        "x = 8",
        "x /= 2",
        "x += 1",
    ]


def test_code_that_needs_kernel_ext_is_commented_out_and_named(world, kernel, ask):
    ask("a = 1\nsaid = kernel_ext.ask('Go.')\nprint(said.text)\nb = 2", "api")
    run, cells = exported(world, kernel)
    assert (run.status, "Cell 2 has code that needs kernel-ext" in run.text) == ("ok", True)
    assert [line for line in cells[0].source.splitlines() if line[0] != "#"] == ["a = 1", "b = 2"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("print(hidden)", "Cell 1 of the copy fails in a fresh kernel. NameError"),
        ("__import__('kernel' + '_ext')", "ModuleNotFoundError"),
        ("print(__import__('os').getpid())", "Cell 1 of the copy gives '"),
    ],
)
def test_the_check_fails_for_a_notebook_that_does_not_hold(world, kernel, source, said):
    kernel.run("hidden = 1")
    kernel.run(source, "cell")
    assert said in exported(world, kernel)[0].error


def test_with_no_notebook_the_kernels_history_is_exported(world, model):
    kernel = world.kernel(None)
    model.add(run_python("x += 1"), "Added.")
    for source in ("%consent mode allow", "x = 1", "%%agent\nAdd one.", "assert x == 2"):
        kernel.run(source)
    assert "It runs to its end" in kernel.run("%session export out.ipynb --plain --check").text
    assert "exists already" in kernel.fail("%session export out.ipynb --plain").error


def test_a_step_that_was_kept_as_a_cell_counts_once_and_a_key_is_pointed_out(world, kernel, ask):
    kernel.run("x = 8\napi_key = 'sk-Zx81hQp0vLm3Tn7Rw2Yb'", "data")
    ask("%%agent\nHalve it.", "ask", "x /= 2")
    kernel.save(new_code_cell("x /= 2"))
    said = kernel.run("%session export out.ipynb --plain").text
    assert (world.work / "out.ipynb").read_text().count("x /= 2") == 1
    assert "Cell 2 seems to hold a key" in said


@pytest.mark.parametrize("magic", ["%%agent\n", "%agent "])
def test_a_second_run_that_was_undone_or_did_nothing_leaves_the_first(world, kernel, ask, magic):
    kernel.run("x = 8", "data")
    for steps in (["x /= 2"], ["x /= 2"], []):
        ask(f"{magic}Halve it.", "ask", *steps)
        kernel.save()
    kernel.run("%outcome undo")
    assert kernel.run("print(x)", "print").text == "4.0\n"
    assert "are the same" in exported(world, kernel)[0].text


def test_a_turn_that_was_undone_after_a_restart_is_left_out(world, kernel, ask):
    kernel.run("rows = [1]", "data")
    ask("%%agent\nClear.", "ask", "rows.clear()")
    kernel.save()
    kernel.restart()
    kernel.run("%load_ext kernel_ext\nrows = [1]\n%outcome undo")
    kernel.run("print(rows)", "print")
    assert "are the same" in exported(world, kernel)[0].text


def test_steps_that_a_later_run_of_the_cells_above_has_overtaken_are_only_shown(world, kernel, ask):
    kernel.cells["load"] = "prices = ['$3', '$4']", kernel.run("")
    kernel.cells["clean"] = "prices = [int(each[1:]) for each in prices]", kernel.run("")
    looks = ["prices = ['$3', '$4']", "signs = [each[0] for each in prices]", "print(signs)"]
    ask("%%agent\nExplain.", "explain", *looks, "rate = len(prices)", "print('unrelated')")
    kernel.save()
    ask("%%agent\nRun them.", "repair", call("run_cells", cells=["load", "clean"]), "len(prices)")
    assert kernel.run("print(prices, rate)", "print").text == "[3, 4] 2\n"
    run, cells = exported(world, kernel)
    assert ("are the same" in run.text, run.text.count("only shown")) == (True, 1)
    steps = [cell.source for cell in cells if cell.metadata.get("tags") == ["from-agent"]]
    assert steps == ["rate = len(prices)", "print('unrelated')", "len(prices)"]
