"""Undo as a user meets it, in a real kernel with a real host."""

import json
import sqlite3
from contextlib import closing

from kernel_ext.testing import Fail, Say, call, run_python
from tests.support.children import each_runs
from tests.support.kernels import until

FLIGHTS = """
import numpy as np, pandas as pd, warnings
warnings.simplefilter("ignore")
flights = pd.DataFrame({"day": np.arange(40_000), "arr_delay": 1.0})
flights.loc[:1113, "arr_delay"] = None
alias, original = flights, flights.copy()
"""
LINE = "flights: 40,000 → 38,886 rows; arr_delay removed"


def allowed(kernel, setup=""):
    kernel.run(f"%consent mode allow\n{setup}")


def write(path, content):
    return call("write_file", path=path, content=content)


def test_the_card_warns_the_step_tells_and_undo_restores_with_the_model_told(kernel, model):
    model.add(run_python("flights.dropna(inplace=True)\nX = flights.pop('arr_delay')"), "Cleaned.")
    kernel.run(FLIGHTS)
    run = kernel.start("%%agent\nClean it.", "ask")
    kernel.sees("May change flights, alias in place.")
    kernel.sees("Code can do more than its text shows.")
    kernel.click("Allow")
    assert LINE in run.wait().text
    assert "%outcome undo 1 takes these changes back." in run.text
    assert LINE in model.requests[1].results[0]
    assert kernel.value("kernel_ext.outcome().tool_calls[0].changes[0]") == LINE

    report = kernel.run("%outcome undo").text
    assert "Undone: turn 1, “Clean it.”\n\nRestored: flights, alias.\n\nRemoved: X." in report
    assert kernel.value("flights.equals(original), alias is flights, 'X' in dir()") == (1, 1, 0)
    assert "completed, undone" in kernel.run("%outcome list").text
    assert "undone earlier" in kernel.run("%outcome undo 1").text
    assert "nothing to undo" in kernel.fail("%outcome undo").error

    model.add("Noted.", "Yes.")
    kernel.run("%agent And now?")
    kernel.run("%agent Sure?")
    assert 'The user undid the turn "Clean it.". Restored' in model.requests[2].prompt
    assert "undid" not in model.requests[3].prompt


def test_turns_are_undone_newest_first_and_one_that_only_read_is_passed_over(kernel, model):
    allowed(kernel, "rows = []; other = 0")
    for code in ("rows.append(1)", "rows.append(2)", "other = 1", "len(rows)"):
        model.add(run_python(code), "Done.")
        kernel.run("%agent Go.")
    assert "Undo that first, with `%outcome undo 2`" in kernel.fail("%outcome undo 1").error
    assert "nothing to undo" in kernel.fail("%outcome undo 4").error
    assert "no turn or run 9" in kernel.fail("%outcome undo 9").error
    assert kernel.value("kernel_ext.undo(2).restored, rows, other") == (["rows"], [1], 1)
    assert kernel.value("[kernel_ext.undo().id for _ in 'ab'], rows, other") == ([3, 1], [], 0)


def test_a_failed_turn_and_a_stopped_one_are_undone_as_far_as_they_got(kernel, model, gate):
    allowed(kernel, "rows = []")
    model.add(run_python("rows.append(1); 1 / 0"), Fail(400, "No."))
    assert "rows: 0 → 1 items" in kernel.fail("%agent First.").text
    model.add(run_python(f"rows.append(2)\n{gate.code}"))
    run = kernel.start("%agent Second.")
    gate.wait()
    kernel.click("Stop")
    assert "rows: 1 → 2 items" in run.wait().text
    kernel.settle()
    assert kernel.value("kernel_ext.undo().id, rows") == (2, [1])
    assert kernel.value("kernel_ext.undo().id, rows") == (1, [])


def test_an_open_turn_is_not_undone_and_one_in_the_background_is_once_it_ends(world, kernel, model):
    model.add(run_python("n += 1"), run_python("n += 1"), "Done.")
    kernel.run("n = 0")
    kernel.run("%%agent --bg\nGo.")
    kernel.run(f"%consent allow {world.card().id}")
    until(lambda: len(model.requests) == 2)
    assert "still open" in kernel.fail("%outcome undo").error
    kernel.run(f"%consent allow {world.card().id}\n%session attach")
    assert kernel.value("n, kernel_ext.undo().restored, n") == (2, ["n"], 0)


def test_the_users_later_changes_stay_until_they_force_it(world, kernel, model):
    for name in "ab":
        (world.work / f"{name}.txt").write_text("old")
    allowed(kernel, "rows = [1]")
    model.add(Say(calls=[write("a.txt", "new"), write("b.txt", "new")]))
    model.add(run_python("rows.clear()"), "Done.")
    kernel.run("%agent Go.")
    kernel.run("rows.append('mine')")
    (world.work / "a.txt").write_text("all my own")
    report = kernel.run("%outcome undo").text
    assert "rows: it has changed since\nfile a.txt: it has changed since" in report
    assert "Restored: file b.txt." in report
    assert (kernel.value("rows"), (world.work / "a.txt").read_text()) == (["mine"], "all my own")

    (world.work / "b.txt").write_text("mine, after the undo")
    assert "Restored: rows, file a.txt." in kernel.run("%outcome undo --force").text
    texts = [(world.work / f"{name}.txt").read_text() for name in "ab"]
    assert (kernel.value("rows"), texts) == ([1], ["old", "mine, after the undo"])


def test_after_a_restart_and_a_killed_host_files_come_back_and_variables_are_gone(
    world, kernel, model
):
    notes = world.work / "notes.txt"
    notes.write_bytes(b"\xef\xbb\xbfone\r\n")
    notes.chmod(0o640)
    allowed(kernel, "rows = [1]")
    model.add(write("notes.txt", "two\n"), call("edit_file", path="notes.txt", old="two", new="3"))
    model.add(
        write("made.txt", "x"), run_python("rows.clear(); open('by_code', 'w').close()"), "OK"
    )
    kernel.run("%agent Go.")
    world.kill_host()
    kernel.restart(kill=True)
    report = kernel.run("%load_ext kernel_ext\nrows = [5]\n%outcome undo").text
    assert "Restored: file notes.txt.\n\nRemoved: file made.txt." in report
    assert "rows: the variables are gone, since the kernel that had them was restarted" in report
    assert "whatever open('by_code', 'w') did" in report
    assert (notes.read_bytes(), notes.stat().st_mode & 0o777) == (b"\xef\xbb\xbfone\r\n", 0o640)
    assert [(world.work / name).exists() for name in ("made.txt", "by_code")] == [False, True]
    assert kernel.value("rows") == [5]


def test_a_file_with_a_key_is_restored_from_memory_and_never_stored(world, model):
    key = "k3y-" + "9f8e7d6c" * 4
    kernel = world.kernel(variables={"SOME_API_KEY": key})
    allowed(kernel)
    for name in "ab":
        (world.work / name).write_text(f"{key}\nport 1\n")
        model.add(call("edit_file", path=name, old="port 1", new="port 2"), "Done.")
        kernel.run("%agent Go.")
    with closing(sqlite3.connect(world.home.journal)) as journal:
        assert journal.execute("SELECT count(*) FROM blobs").fetchone() == (0,)
    assert kernel.value("kernel_ext.undo().restored") == ["file b"]
    assert (world.work / "b").read_text() == f"{key}\nport 1\n"
    world.kill_host()
    assert "may hold a secret" in kernel.value("kernel_ext.undo().lost")[0]
    assert "port 2" in (world.work / "a").read_text()


def test_a_run_takes_back_its_childrens_files(world, kernel, model):
    model.add(lambda seen: "Done." if seen.results else write("child.txt", "x"))
    allowed(kernel)
    kernel.run("%%delegate\nWrite.")
    assert (world.work / "child.txt").exists()
    assert "whatever the code of its children did" in kernel.run("%outcome undo").text
    assert not (world.work / "child.txt").exists()


def test_a_tool_of_the_users_is_foreseen_and_undone(kernel, model):
    kernel.run("rows = []\n@kernel_ext.tool\ndef add(n: int):\n    rows.append(n)")
    model.add(call("add", n=3), "Done.")
    run = kernel.start("%agent Go.")
    kernel.sees("May change rows in place.")
    kernel.click("Allow")
    assert "rows: 0 → 1 items" in run.wait().text
    assert kernel.value("kernel_ext.undo().restored, rows") == (["rows"], [])


def export_after(kernel, model, asking, undoing):
    """Give what a plain export says of a turn that cleared `rows`, once `undoing` has run."""
    kernel.run("%consent mode allow\nrows = [1]", "setup")
    model.add(run_python("rows.clear()"), "Done.")
    kernel.run(asking, "ask")
    kernel.run(undoing, "undo")
    kernel.save()
    return kernel.run("%session export plain.ipynb --plain").text


def test_an_undone_turn_is_neither_replayed_nor_handed_off(world, kernel, model):
    said = export_after(kernel, model, "%%agent --replay\nClear.", "%outcome undo")
    assert "since you undid it" in said
    cells = json.loads((world.work / "plain.ipynb").read_text())["cells"]
    assert [cell["source"] for cell in cells] == ["rows = [1]"]
    model.add("Asked anew.")
    assert "Asked anew." in kernel.run("%%agent --replay\nClear.", "ask").text
    assert kernel.value("rows") == [1]


def test_a_turn_whose_variables_were_not_restored_is_still_handed_off(world, kernel, model):
    said = export_after(kernel, model, "%%agent\nClear.", "%outcome free\n%outcome undo")
    assert "could not be undone" in said
    assert "rows.clear()" in (world.work / "plain.ipynb").read_text()


def test_the_quickest_turn_says_how_to_undo_it_and_an_undo_with_no_work_says_so(
    world, kernel, model
):
    allowed(kernel)
    for id in range(1, 6):
        model.add(write(f"{id}.txt", "x"), "Done.")
        assert f"%outcome undo {id} takes these changes back." in kernel.run("%agent Go.").text
    (world.work / "5.txt").unlink()
    assert "was as before already" in kernel.run("%outcome undo").text


def test_a_replay_shows_its_changes_and_can_be_undone_in_the_new_kernel(kernel, model):
    allowed(kernel, "rows = [1]")
    model.add(run_python("rows.clear()"), "Done.")
    kernel.run("%%agent --replay\nClear.", "ask")
    kernel.restart()
    kernel.run("%load_ext kernel_ext\nimport kernel_ext\nrows = [1, 2]")
    assert "rows: 2 → 0 items" in kernel.run("%%agent --replay\nClear.", "ask").text
    assert kernel.value("kernel_ext.undo().lost, rows") == ([], [1, 2])


def test_freeing_and_reloading_say_why_there_is_no_undo(kernel, model):
    allowed(kernel, "import numpy as np; big = np.ones(2_500_000); n = 0")
    model.add(run_python("del big"), "Done.", run_python("n = 1"), "Done.")
    assert "undo keeps its 20 MB" in kernel.run("%agent Go.").text
    assert "let go of all" in kernel.run("%outcome free").text
    assert "Not undone" in kernel.run("%outcome undo").text
    assert "completed, not undone" in kernel.run("%outcome list").text
    kernel.run("%agent Go.")
    assert "The user tried to undo" in model.requests[-1].prompt
    assert "loaded anew" in kernel.run("%reload_ext kernel_ext\n%outcome undo").text


def test_a_grant_for_the_turn_ends_with_it_and_can_be_revoked(world, kernel, model):
    model.add(run_python("1"), run_python("2"), "Done.")
    run = kernel.start("%agent Go.")
    kernel.sees("takes either back")
    kernel.click("Allow for this turn")
    assert "Allowed for this turn" in run.wait().text
    decisions = kernel.value(
        "[(c.decision, c.decided_by) for c in kernel_ext.outcome().tool_calls]"
    )
    assert decisions == [("turn", "user"), ("allow", "rule")]

    model.add(run_python("3"), write("a", "x"), run_python("4"), "Done.")
    run = kernel.start("%agent Again.")
    said = world.cli("allow", "--turn", world.card().id).stdout
    assert "run_python until this turn ends, also for its children. `%consent revoke`" in said
    until(lambda: [card.tool for card in world.cards()] == ["write_file"])
    rules = kernel.start("%consent rules\n%consent revoke run_python\n%consent turn")
    until(lambda: "Allowed until turn 2 ends: run_python." in rules.text)
    until(lambda: [card.arguments for card in world.cards()] == [{"code": "4"}])
    world.cli("cancel")
    run.wait()


def test_a_grant_for_the_turn_does_not_reach_a_new_kernel_or_a_hidden_path(world, kernel, model):
    model.add(write("a", "x"), write(".hidden", "x"), write("b", "x"), "Done.")
    kernel.start("%%agent\nGo.", "ask")
    kernel.click("Allow for this turn")
    card = until(lambda: next((card for card in world.cards() if card.guarded), None))
    assert "never covers a hidden" in world.cli("allow", "--turn", card.id).stderr
    kernel.restart(kill=True)
    kernel.run(f"%load_ext kernel_ext\n%consent deny {card.id}")
    assert world.card().arguments["path"] == "b"


def test_a_grant_for_a_run_frees_its_children_and_nothing_else(world, kernel, model):
    child = each_runs("result = 1")
    own = [call("delegate", tasks=["one", "two"]), call("run_python", code="mine = 1")]
    own.append(call("delegate", tasks=["three"]))
    model.add(lambda seen: own[len(seen.results)] if "Split" in seen.prompt else child(seen))
    run = kernel.start("%%agent\nSplit it.")
    kernel.sees("Always allow, in my kernel too")
    kernel.click("Allow for this run")
    card = until(lambda: next((card for card in world.cards() if not card.label), None))
    assert card.arguments == {"code": "mine = 1"}
    world.cli("allow", card.id)
    until(lambda: [card.label for card in world.cards()] == ["three"])
    world.cli("cancel")
    run.wait()
