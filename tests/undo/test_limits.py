"""What undo leaves alone, what it cannot do, and what it may cost."""

import gc
import threading
import tracemalloc
import weakref

import pandas as pd
import pytest

from kernel_ext.kernel.undo import memory
from kernel_ext.kernel.undo.ledger import Ledger
from tests.support.kernels import until

MB = 1_000_000
BIG = "np.zeros(2_500_000)"  # 20 MB
has_copy_on_write = pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 copies")


def traced(action):
    """Give the bytes that an action has left allocated, and the most that it had at once."""
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_a_fitted_estimator_is_restored_in_place(bench):
    bench.cell(
        "from sklearn.ensemble import RandomForestClassifier\n"
        "from sklearn.pipeline import make_pipeline\n"
        "from sklearn.preprocessing import StandardScaler\n"
        "X = np.random.default_rng(0).normal(size=(60, 3)); y = X[:, 0] > 0\n"
        "forest = RandomForestClassifier(5, random_state=np.random.RandomState(0))\n"
        "model = make_pipeline(StandardScaler(), forest).fit(X, y)\n"
        "scores = model.predict_proba(X).tolist()"
    )
    effect = bench.turn("model.predict(X); repr(model)")
    assert (effect.changes, effect.lasting) == ((), ())
    bench.turn("forest.estimators_[0].tree_.threshold[0] = 99", "model.fit(X * 2, ~y)")
    assert not bench.value("model.predict_proba(X).tolist() == scores")
    report = bench.undo()
    assert (set(report.restored), report.lost) == ({"model", "forest"}, ())
    assert bench.value("model.predict_proba(X).tolist() == scores and model[-1] is forest")


@pytest.mark.parametrize(
    "later",
    ["df.loc[0, 'b'] = 9", "df = df.head(1)", "other.pop('b')", "df['tags'][0].append(2)"],
)
def test_a_later_change_of_the_users_is_kept_unless_forced(bench, later):
    bench.cell("df = other = pd.DataFrame({'a': [1, 2], 'b': [3, 4], 'tags': [[1], []]}); n = 1")
    bench.turn("df.pop('a'); n = 2")
    bench.cell(later)
    theirs = bench.value("df.to_csv()")
    report = bench.undo()
    assert ("df: it has changed since" in report.left, "n" in report.restored) == (True, True)
    assert bench.value("df.to_csv(), n") == (theirs, 1)
    assert "df" in bench.undo(force=True).restored
    assert bench.value("df is other and df.a.tolist()") == [1, 2]


@pytest.mark.parametrize(
    ("made", "later"),
    [
        ("new = np.zeros(3)", "new[0] = 1"),
        ("new = {'a': [1]}", "new['a'].append(2)"),
        ("new = 5", "new = 5"),
        ("import json as new", "import json as new"),
        ("import sqlite3; new = sqlite3.connect(':memory:')", "new.execute('CREATE TABLE t (a)')"),
    ],
)
def test_a_new_variable_that_the_user_has_made_their_own_stays(bench, made, later):
    bench.turn(made)
    bench.cell(later)
    assert bench.undo().left[0].startswith("new:")
    assert "new" in bench.names


@pytest.mark.parametrize(
    "later",
    [
        "df['g'] = df.g.cat.reorder_categories(['b', 'a'])",
        "df['g'].values[0] = 'b'",
        "df['g'].array[0] = 'b'",
    ],
)
def test_a_later_change_that_pandas_calls_equal_or_does_not_guard_is_kept(bench, later):
    bench.cell("df = pd.DataFrame({'g': pd.Categorical(['a', 'b']), 'y': 1})")
    bench.turn("df['y'] = 0")
    bench.cell(later)
    assert [line[:3] for line in bench.undo().left] == ["df:"]


@pytest.mark.parametrize(("later", "room"), [("df['mine'] = 1", 10**9), ("", 10_000)])
def test_new_variables_stay_while_what_they_were_taken_from_is_not_restored(bench, later, room):
    bench.settings.undo.max_bytes = room
    bench.cell("df = pd.DataFrame({'x': range(5000), 'y': 1.5})")
    bench.turn("target = df.pop('y')[:9].tolist()")
    bench.cell(later)
    report = bench.undo()
    assert (report.left[-1], report.removed) == ("target: df is not restored, and may need it", ())
    assert bench.value("target[0]") == 1.5
    assert bench.undo(force=True).removed == ("target",)


def test_a_loop_variable_or_a_closed_file_that_is_used_again_holds_nothing_back(bench, tmp_path):
    opened = f"with open({str(tmp_path / 'a')!r}, 'w+') as file: "
    bench.cell(f"{opened}pass")
    bench.turn(f"{opened}text = file.read()\nfor i in range(3): pass")
    bench.cell("for i in range(5): pass")
    report = bench.undo()
    assert (report.removed, report.left, report.lost) == (
        ("text",),
        ("i: it has changed since",),
        (),
    )


def test_the_users_later_names_for_what_is_restored_are_named(bench):
    bench.cell("rows, grid = [1], np.zeros(4)")
    bench.turn("rows.clear(); grid += 1")
    bench.cell("saved = {'best': rows}; part = grid[:2]; own = [grid.copy(), list(rows)]")
    assert bench.undo().restored == (
        *("rows", "grid"),
        *("part (which shares their data)", "saved (which shares their data)"),
    )


def test_reading_is_no_later_change(bench):
    bench.cell("df = pd.DataFrame({'a': [1.0, None], 's': ['x', 'y']}); p = pl.Series([1])")
    bench.turn("df['b'] = 1.5; df['c'] = 2.5; p[0] = 2")
    bench.cell("df.describe(); df.take([0]); df.values; df.s.str.len(); repr(df); p.sum()")
    assert bench.undo().restored == ("df", "p")


def test_what_the_user_did_between_two_steps_of_a_background_turn_is_kept(bench):
    bench.cell("rows = []")
    bench.turn("rows.append('first')")
    bench.cell("rows.append('mine')")
    bench.step("rows.append('second')")
    assert bench.undo().left == ("rows: it has changed since",)
    assert bench.value("rows") == ["first", "mine"]


@has_copy_on_write
def test_reading_a_frame_copies_nothing_and_changing_a_column_keeps_only_that(bench):
    bench.cell("df = pd.DataFrame(np.ones((500_000, 10)))")
    bench.turn("df[0][0]")
    assert traced(lambda: bench.turn("df[0][0]"))[1] < 2 * MB
    bench.turn("df.loc[0, 3] = 2")
    assert 4 * MB <= bench.history.size < 5 * MB


def test_only_what_the_code_reaches_is_copied_and_only_what_it_changes_is_kept(bench):
    bench.cell(f"a = {BIG}; b = {BIG}; small = [1]")
    assert traced(lambda: bench.turn("small.append(2); b = 0"))[1] < 2 * MB
    assert traced(lambda: bench.turn("a.sum()"))[0] < 2 * MB
    kept, _ = traced(lambda: bench.turn("a += 1", "a += 1", "a += 1"))
    assert 20 * MB < kept < 21 * MB
    bench.undo()
    assert not bench.value("a.any()")


def test_what_is_too_large_is_said_before_and_after_and_costs_only_its_own_undo(bench):
    bench.settings.undo.max_bytes = 10 * MB
    bench.cell(f"big = {BIG}; small = [1]")
    code = "big[0] = 1; small.clear()"
    assert bench.forecast(code).unrestorable == {"big": "too large"}
    assert traced(lambda: bench.turn(code))[1] < 2 * MB
    effect = bench.turn(code)
    assert effect.changes == ("big: may have changed (no undo: too large)",)
    assert effect.lasting == ("any change to big: it is too large",)
    assert bench.undo(1).restored == ("small",)


def test_a_step_can_free_what_is_too_large_to_keep(bench):
    bench.settings.undo.max_bytes = 10 * MB
    bench.cell(f"import weakref; data = {{'big': {BIG}}}; ref = weakref.ref(data['big'])")
    changes = bench.turn("len(data); del data; assert ref() is None").changes
    assert changes == ("data: deleted (no undo: too large)",)


def test_a_file_that_a_step_lets_go_of_is_closed(bench, tmp_path):
    bench.cell(f"log = open({str(tmp_path / 'log')!r}, 'w'); log.write('kept')")
    bench.turn("log = None")
    assert (tmp_path / "log").read_text() == "kept"
    assert bench.undo().lost == ("log: it is a TextIOWrapper",)


def test_the_oldest_turns_make_room(bench):
    bench.settings.undo.max_bytes, bench.settings.undo.turns = 50 * MB, 3
    bench.cell(f"n = 0; a, b, c = ({BIG} for _ in range(3))")
    for code in ("n = 1", "a += 1", "b += 1", "c += 1"):
        bench.turn(code)
    assert [bench.undo(turn).restored for turn in (4, 3)] == [("c",), ("b",)]
    assert "Undo.max_bytes" in bench.undo(2).lost[0]
    assert "Undo.turns" in bench.undo(1).lost[0]


def test_a_turn_that_is_too_old_leaves_only_its_reason_behind(bench):
    def ledgers_after(turns):
        for _ in range(turns):
            bench.turn("rows.append(1)")
        gc.collect()
        return sum(type(each) is Ledger for each in gc.get_objects())

    bench.settings.undo.turns = 2
    bench.cell("rows = []")
    assert ledgers_after(5) >= ledgers_after(20)
    assert bench.undo(1).lost == ("rows: only the last 2 turns can be undone (Undo.turns)",)
    assert bench.history.restore(1, {"variable rows"}, False).lost == ()
    assert bench.history.has(1)


@pytest.mark.parametrize("make", [BIG, f"pd.DataFrame({BIG})"])
@pytest.mark.parametrize("step", ["big += 1", "big = big + 1", "big = big.copy(); big += 1"])
def test_the_users_del_frees_it_within_the_same_cell(bench, make, step):
    bench.cell(f"import gc, weakref; big = {make}; n = 1; refs = [weakref.ref(big)]")
    bench.turn(f"{step}; n = 2")
    bench.cell("refs = [*refs, weakref.ref(big)]")
    bench.cell("del big; gc.collect(); assert not any(ref() is not None for ref in refs)")
    report = bench.undo()
    assert (report.restored, report.lost[0][:19]) == (("n",), "big: you deleted it")


@pytest.mark.parametrize(
    ("step", "cell"),
    [("other = 1", "del big"), ("big += 1", "big = other = None")],
)
def test_the_user_is_told_once_when_undo_keeps_alive_what_they_let_go(bench, capsys, step, cell):
    bench.cell(f"big = other = {BIG}")
    ref = weakref.ref(bench.names["big"])
    bench.turn(step)
    bench.cell(cell)
    bench.cell("1")
    assert capsys.readouterr().err.count("Undo still holds the 20 MB") == 1
    assert ref() is not None
    bench.history.free()
    assert ref() is None


@pytest.mark.parametrize(
    ("make", "step"),
    [
        (BIG, "part = part * 2"),
        (f"pd.DataFrame({BIG})", "part = part.copy()"),
        (f"pd.Series({BIG})", "part = None"),
        (BIG, "other = part[:5]"),
    ],
)
def test_the_user_is_told_when_undo_keeps_a_slice_of_what_they_delete(bench, capsys, make, step):
    bench.cell(f"big = {make}; part = big[:100]; mine = big[:3]")
    bench.turn(step)
    bench.cell("part = other = None" if "other" in step else "")
    bench.cell("del big")
    assert "Undo" not in capsys.readouterr().err  # the user's own slice holds it too
    bench.cell("del mine")
    assert "Undo still holds the 20 MB that mine had" in capsys.readouterr().err


def test_short_memory_lowers_the_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_cgroup_folders", lambda: [tmp_path])
    monkeypatch.setattr(memory, "_cgroup_limits", memory._cgroup_limits.__wrapped__)
    files = {"max": 900 * MB, "current": 700 * MB, "stat": f"anon 1\ninactive_file {100 * MB}"}
    for name, text in files.items():
        (tmp_path / f"memory.{name}").write_text(f"{text}\n")
    assert memory.allowance(2000 * MB) == 100 * MB
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.allowance(200 * MB) == 200 * MB


def test_no_code_of_an_ordinary_object_is_run(bench):
    bench.cell(
        "def refuse(*_): raise SystemExit\n"
        "hooks = 'deepcopy reduce_ex getstate eq repr getattr setattr iter len sizeof'.split()\n"
        "Hostile = type('Hostile', (list,), {f'__{name}__': refuse for name in hooks})\n"
        "thing = Hostile([1]); vars(thing)['depth'] = 1"
    )
    bench.turn("vars(thing)['depth'] = 2; thing.append(2)")
    assert bench.undo().restored == ("thing",)
    assert bench.value("list.copy(thing), vars(thing)") == ([1], {"depth": 1})


@pytest.mark.parametrize(
    ("body", "said"), [("while True: pass", "hangs"), ("raise OSError", "raises OSError")]
)
def test_an_object_that_fails_or_hangs_when_copied_costs_only_its_own_undo(bench, body, said):
    bench.cell(
        f"class Bad(random.Random):\n    def getstate(self):\n        {body}\n"
        "bad = [Bad() for _ in range(50)]; rows = [1]"
    )
    effect = bench.turn("bad[0].random(); rows.clear()")
    assert effect.lasting == (f"any change to bad: it holds a Bad that {said} when it is copied",)
    assert bench.undo().restored == ("rows",)
    until(lambda: all(each.name != "kernel-ext copier" for each in threading.enumerate()))


def test_a_handle_is_named_and_what_is_beside_it_is_restored(bench):
    bench.cell("import sqlite3; app = {'db': sqlite3.connect(':memory:'), 'n': 1}; it = iter([1])")
    code = "app['n'] = 2; app['db'].execute('CREATE TABLE t (a)'); next(it)"
    problems = {"app": "holds a Connection", "it": "a list_iterator"}
    assert bench.forecast(code).unrestorable == problems
    assert bench.turn("app['db'].commit(); app.update()", code).lasting[1:] == (
        "any change to app: it holds a Connection",
        "any change to it: it is a list_iterator",
    )
    assert bench.undo().restored == ("app",)
    assert bench.value("app['n']") == 1


def test_watching_does_not_keep_an_array_from_being_resized(bench):
    bench.cell("a = np.zeros(2)")
    bench.turn("a += 1")
    assert "no undo" in bench.turn("a.resize(4)").changes[0]
    bench.turn("a += 1")
    bench.cell("a.resize(5)")
    assert bench.value("len(a)") == 5


def test_a_container_of_too_many_objects_can_still_be_rebound_and_undone(bench):
    bench.cell("rows = [set() for _ in range(400_000)]")
    bench.turn("rows = rows[:1]")
    assert bench.undo().restored == ("rows",)
    assert bench.value("len(rows)") == 400_000


def test_with_no_turns_to_keep_nothing_is_watched(bench):
    bench.settings.undo.turns = 0
    bench.cell("n = 1")
    assert (bench.forecast("n = 2").is_off, bench.turn("n = 2").changes) == (True, ())
