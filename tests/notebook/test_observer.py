import gc
import platform
import weakref
from datetime import date
from importlib.metadata import version

import pytest

from kernel_ext.kernel.context.observer import Observer
from kernel_ext.settings.context import Context

FRAME = "import pandas as pd\ndf = pd.DataFrame({'mass': [1.5, 2.5]})"


@pytest.fixture
def observer(shell):
    observer = Observer(shell)
    observer.start()
    return observer


@pytest.fixture
def news(observer):
    def news():
        briefing = observer.brief(Context(), 25)
        observer.commit(briefing)
        return briefing.changes

    return news


def test_an_empty_notebook_has_nothing_to_say(observer):
    briefing = observer.brief(Context(), 25)
    assert (briefing.changes, briefing.whole) == ("", "")


def test_the_first_briefing_has_cells_imports_and_variables(run, news):
    run(FRAME)
    assert news() == (
        "Cells the user already ran:\nIn [1]: import pandas as pd\n"
        "   ...: df = pd.DataFrame({'mass': [1.5, 2.5]})\n"
        "Imported: pandas as pd\n"
        "Variables that exist:\ndf: pandas DataFrame, 2 rows, 1 column: mass (float64)"
    )


def test_cells_have_the_numbers_that_the_notebook_shows(shell, run):
    for source in ("%config", "%config", "before = 3"):
        run(source)
    observer = Observer(shell)
    observer.start()
    for source in ("%config", "twice = 6", "twice = 6", "after = 7"):
        run(source)
    whole = observer.brief(Context(), 25).whole
    assert "In [3]: before = 3\nIn [6]: twice = 6\nIn [7]: after = 7\n" in whole


def test_later_briefings_have_only_what_changed(shell, run, news, observer):
    run(f"{FRAME}\nsame = 1\nold = 2")
    news()
    assert news() == ""
    run("del old")
    shell.user_ns["df"]["year"] = 2007
    assert news() == (
        "Cells the user just ran:\nIn [2]: del old\nNew or changed variables:\n"
        "df: pandas DataFrame, 2 rows, 2 columns: mass (float64), year (int64)\nDeleted: old"
    )
    assert "same: int = 1" in observer.brief(Context(), 25).whole


def test_news_is_repeated_until_it_is_committed(run, observer):
    run("x = 1")
    assert observer.brief(Context(), 25).changes == observer.brief(Context(), 25).changes != ""


def test_the_last_traceback_is_told_until_its_cell_succeeds(run, news, observer):
    run("d = {}")
    run("d['mass']")
    assert news().endswith("The last cell failed:\nLine 1: d['mass']\nKeyError: 'mass'")
    run("d['mass'] = 1")
    assert "KeyError" not in news()
    run("d['mass']")
    assert "KeyError" not in observer.brief(Context(), 25).whole


def test_a_syntax_error_is_told(run, news):
    run("x = = 1")
    assert "SyntaxError" in news()


def test_cells_from_before_the_start_are_known_once(shell, run):
    observer = shell.user_ns["_observer"] = Observer(shell)
    run("x = 1")
    run("x / 0")
    run("_observer.start()")
    whole = observer.brief(Context(), 25).whole
    assert "x = 1\nIn [2]: x / 0\n(failed)\nIn [3]: _observer.start()\nVariables" in whole
    assert whole.endswith("ZeroDivisionError: division by zero")
    observer.stop()
    run("x + 41")
    assert "41" not in observer.brief(Context(), 25).whole


def test_our_own_cells_and_errors_are_not_news(shell, run, news):
    for source in (
        "%%agent --bg\nx = 1",
        "%agent why?",
        "%session\n%consent allow",
        "o = %outcome",
    ):
        run(source)
    shell.run_cell("'run by a front end'")
    assert news() == ""
    run("import kernel_ext.values.errors as _e\nraise _e.AgentError('no provider')")
    assert "failed" not in news()


def test_the_setting_switches_it_off(run, observer):
    run("x = 1 / 0")
    briefing = observer.brief(Context(automatic=False), 25)
    assert (briefing.changes, briefing.whole) == ("", "")


def test_a_crowded_notebook_is_bounded_and_says_what_is_left_out(shell, run, news):
    run(FRAME)
    run("wide = pd.DataFrame(columns=[f'c{n}' for n in range(5000)])\nneedle = 1")
    shell.user_ns.update({f"v{number}": number for number in range(5000)})
    for number in range(100):
        run(f"{number}  # {'long ' * 100}")
    run("raise ValueError('x' * 10**6, needle)")
    text = news()
    assert len(text) < 6500
    for part in ("mass (float64)", "needle: int", "(4,973 more left out)", "earlier ones left out"):
        assert part in text
    assert "characters left out" in text
    run("late = 1")
    assert news().endswith("New or changed variables:\nlate: int = 1")


def test_no_user_object_is_kept_alive(shell, run, observer):
    run("class Big: pass\nbig = Big()")
    briefing = observer.brief(Context(), 25)
    observer.commit(briefing)
    reference = weakref.ref(shell.user_ns.pop("big"))
    gc.collect()
    assert reference() is None


def test_secrets_in_cells_variables_and_errors_are_masked(run, news, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "zq9-from-the-environment")
    run("import os\ncopy = os.environ['SERVICE_TOKEN']\napi_key = 'zq9-typed-in'")
    run("settings = dict(password='zq9', url='mysql://me:zq9@db', key='species')")
    run("raise ValueError(copy, api_key)")
    text = news()
    assert "zq9" not in text
    assert "copy: str = '[masked: SERVICE_TOKEN]'" in text
    assert "key='species'" in text


@pytest.fixture
def facts(observer):
    def facts(**settings):
        briefing = observer.brief(Context(**settings), 25)
        observer.commit(briefing)
        return briefing.fact_changes

    return facts


def test_the_facts_are_told_once_and_again_when_they_change(run, facts, tmp_path, monkeypatch):
    run("import json, matplotlib\nfrom polars import DataFrame\nfrom numpy import loadtxt")
    today, first = date.today(), facts()
    assert any(f"{day:%Y-%m-%d}" in first for day in (today, date.today()))
    versions = ", ".join(f"{name} {version(name)}" for name in ("matplotlib", "numpy", "polars"))
    assert f"Python {platform.python_version()} on {platform.system()}, {versions}\n" in first
    assert "up to 25 replies" in first
    monkeypatch.chdir(tmp_path)
    assert facts().endswith(f"Working folder: {tmp_path}")
    assert "Working folder" not in facts()


COLUMNS = (
    "{'sex': ['male', 'female', None] * N, 'id': [str(n) for n in range(3 * N)], 'n': [1] * 3 * N}"
)


@pytest.mark.parametrize(
    "frame",
    [
        f"pd.DataFrame({COLUMNS})",
        f"pd.DataFrame({COLUMNS}).astype(object)",
        f"pd.DataFrame({COLUMNS}).astype({{'sex': 'category'}})",
        f"pl.DataFrame({COLUMNS})",
    ],
)
def test_the_values_of_a_column_with_few_are_listed(run, facts, frame):
    run(f"import pandas as pd, polars as pl\nN = 2\ndf = {frame}")
    assert facts().startswith("Values in df: sex: 'female', 'male', and missing ones\n")


def test_a_rare_value_is_listed_or_the_list_says_that_it_is_a_sample(run, facts):
    run("import pandas as pd\ndf = pd.DataFrame({'a': ['x', 'rare'] + ['x'] * 40_000})")
    assert facts().startswith("Values in df: a: 'rare', 'x'\n")
    run("df = pd.concat([df] * 10)")
    assert facts().startswith("Values in df: a: 'x' (in a sample)")
    run("df['a'] = range(len(df))")
    assert facts().startswith("The values that were listed may have changed in: df")


@pytest.mark.parametrize("private", [{"cell_outputs": False}, {"category_values": 0}])
def test_no_values_are_listed_where_they_may_not_be_sent(run, facts, private):
    run("import pandas as pd\ndf = pd.DataFrame({'a': ['x', 'x']})")
    assert "Values" not in facts(**private)


def test_a_column_of_secrets_is_not_listed(run, facts):
    run("import pandas as pd\ndf = pd.DataFrame({'password': ['hunter2-Xq9z7'] * 2})")
    assert "hunter2" not in facts()
