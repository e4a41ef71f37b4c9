"""What is said of a step: on its card before it runs, and in its lines afterwards."""

import pandas as pd
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")

DATA = """
flights = pd.DataFrame({"day": range(6), "delay": [1.0, None, 3, 4, None, 6], "to": list("abcabc")})
alias = flights
polar = pl.DataFrame({"a": [1, 2, 3], "b": [1.0, float("nan"), None]})
grid = np.zeros((2, 3))
rows = [3, 1, 2]
tables = {"one": flights.copy(), "rows": [1]}
n = 1
records = {"all": [{"id": i} for i in range(100)]}
class Model:
    def __init__(self): self.depth = 1
    def train(self): self.weights = [0.5]
    def predict(self): return self.depth
model = Model()
def clean(table): table.dropna(inplace=True)
def look(table): return table.dropna()
def grow(): rows.append(4)
"""


@pytest.fixture
def bench(bench):
    bench.cell(DATA)
    return bench


@pytest.mark.parametrize(
    ("code", "line"),
    [
        (
            "flights.dropna(inplace=True); flights['day'] *= 2; flights.pop('to')",
            "flights: 6 → 4 rows; to removed; day changed in 3 rows",
        ),
        ("flights = flights.dropna()", "flights: 6 → 4 rows"),
        ("flights = flights.dropna().reset_index(drop=True)", "flights: 6 → 4 rows"),
        ("flights = flights.copy()", "flights: replaced by an equal one"),
        ("flights.fillna({'delay': 0}, inplace=True)", "flights: delay changed in 2 rows"),
        ("flights.loc[0, 'to'] = 'z'", "flights: to changed in 1 row"),
        ("flights['day'] = flights['day'] / 2", "flights: day int64 → float64"),
        ("flights.sort_values('to', inplace=True)", "flights: rows reordered"),
        ("flights.set_index('day', inplace=True)", "flights: index renamed; day removed"),
        ("flights.rename(columns={'to': 'x'}, inplace=True)", "flights: to removed; x added"),
        ("clean(alias)", "flights: 6 → 4 rows"),
        ("polar.drop_in_place('a')", "polar: a removed"),
        ("polar[0, 'b'] = 5", "polar: b changed in 1 row"),
        ("polar = polar.head(1)", "polar: 3 → 1 rows"),
        ("grid[0] = np.nan", "grid: 3 of 6 values changed"),
        ("grow()", "rows: 3 → 4 items"),
        ("rows.sort()", "rows: reordered"),
        ("tables['two'] = tables.pop('one')", "tables: 'one' removed; 'two' added"),
        ("del tables['one']['to']", "tables: tables['one'] to removed"),
        ("records['all'][7]['id'] = 0", "records: records['all'] 1 of 100 items changed"),
        ("model.train()", "model: weights added"),
        ("n += 1", "n: 1 → 2"),
        ("del n", "n: deleted"),
        ("def grow(): pass", "grow: redefined"),
    ],
)
def test_a_change_gets_its_line(bench, code, line):
    changes = bench.turn(code).changes
    assert [each for each in changes if not each.startswith("alias:")] == [line]


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("df['c'] = df.c.cat.reorder_categories(['b', 'a'])", "df: c has other categories"),
        ("df = df.assign(c=df.c.cat.reorder_categories(['b', 'a']))", "df: c has other categories"),
        ("df.columns.name = 'key'", "df: column index renamed"),
        ("df.columns = df.columns.astype('category')", "df: column index changed type"),
        ("df.index.freq = 'D'", "df: index has another frequency"),
        ("df.index = df.index.astype('category')", "df: index changed type"),
        ("df['s'].values[0] = 'z'", "df: s changed in 1 row"),
        ("raw = df['n'].values; raw[0] = 7", "df: n changed in 1 row"),
        ("df['c'].values[0] = 'b'", "df: c changed in 1 row"),
        ("df.attrs['unit'] = 'km'", "df: df.attrs 'unit' added"),
    ],
)
def test_a_change_that_pandas_calls_equal_or_does_not_guard_is_told_and_undone(bench, code, line):
    make = (
        "pd.DataFrame({'c': pd.Categorical(list('aba')), 's': list('xyz'),"
        " 'n': pd.array([1, 2, None])}, pd.to_datetime(['2020-01-01', '2020-01-02', '2020-01-03']))"
    )
    bench.cell(f"df = {make}")
    assert bench.turn(code).changes == (line,)
    assert bench.undo().restored == ("df",)
    df, original = bench.value(f"df, {make}")
    pd.testing.assert_frame_equal(df, original, check_freq=True)
    assert df.attrs == {}


def test_the_fields_of_an_array_get_their_names_back(bench):
    bench.cell("a = np.zeros(2, 'i4, i4')")
    changes = bench.turn("a['f0'] = 1; a.dtype.names = 'u', 'v'").changes
    assert changes == ("a: 2 of 2 values changed; fields renamed",)
    bench.undo()
    assert bench.value("a['f0'].tolist()") == [0, 0]


@pytest.mark.parametrize(
    "kind",
    ["KNeighborsRegressor(1)", "KNeighborsRegressor(1, algorithm='ball_tree')", "Boosting()"],
)
def test_asking_a_model_is_no_change(bench, kind):
    bench.cell(
        "from sklearn.neighbors import KNeighborsRegressor\n"
        "from sklearn.ensemble import GradientBoostingRegressor as Boosting\n"
        f"X = np.arange(20.0).reshape(-1, 2); fitted = {kind}.fit(X, X[:, 0])"
    )
    effect = bench.turn("fitted.predict(X)")
    assert (effect.changes, effect.lasting) == ((), ())


@pytest.mark.parametrize(
    "code",
    [
        "flights.describe(); flights.to.str.upper(); flights.groupby('to').day.sum(); flights.T",
        "polar.describe(); grid.sum(); model.predict(); look(flights); sorted(rows)",
        "import copy, pickle; copy.deepcopy(model); pickle.dumps(tables)",
        "n = 1; flights['day'] = flights['day']; import numpy as np",
        "new = flights.dropna(); new['day'] = 0",
    ],
)
def test_what_only_reads_or_makes_something_new_gets_no_line(bench, code):
    assert bench.turn(code).changes == ()


def test_many_changes_are_counted_and_all_undone(bench):
    bench.cell("globals().update({f'v{i}': i for i in range(500)})")
    changes = bench.turn("for i in range(500): globals()[f'v{i}'] = -1").changes
    assert (len(changes), changes[-1]) == (13, "… and 488 more variables")
    assert len(bench.undo().restored) == 500
    assert bench.value("v499") == 499


def test_a_secret_or_a_value_that_is_kept_from_the_model_is_in_no_line(bench):
    bench.cell("api_key = 'sk-' + 'a1b2c3d4' * 4")
    assert "a1b2" not in str(bench.turn("api_key = None").changes)
    bench.settings.context.cell_outputs = False
    assert bench.turn("n = 4711").changes == ("n: replaced",)


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("flights.dropna(inplace=True)", ["flights", "alias"]),
        ("flights.loc[0, 'day'] = 1; polar.drop_in_place('a')", ["flights", "polar", "alias"]),
        ("clean(flights)", ["flights", "alias"]),
        ("flights.pipe(clean)", ["flights", "alias"]),
        ("grow()", ["rows"]),
        ("other = rows\nother.sort()", ["rows"]),
        ("for table in tables.values(): table.pop('day')", ["tables"]),
        ("[each.clear() for each in (rows, tables)]", ["rows", "tables"]),
        ("def f(x): x[0] = 1\nf(grid)", ["grid"]),
        ("%%time\ngrid += 1", ["grid"]),
        ("np.add(grid, 1, out=grid); random.shuffle(rows)", ["grid", "rows"]),
        ("model.train()", ["model"]),
        ("flights.dropna(); look(flights); model.predict(); polar.sort('a'); np.sort(grid)", []),
        ("flights = flights.copy()\nflights['day'] = 0", []),
        ("late = flights[flights.day > 2]\nlate['x'] = 1; n += 1", []),
        ("flights.dropna(inplace=False); flights = (", []),
    ],
)
def test_the_card_names_what_may_change_in_place(bench, code, names):
    assert bench.forecast(code).in_place == names


@pytest.mark.parametrize(
    ("code", "calls"),
    [
        ("flights.to_csv('out.csv'); flights.to_csv()", ["flights.to_csv('out.csv')"]),
        ("open('a.txt', 'w').write('x'); open('b.txt').read()", ["open('a.txt', 'w')"]),
        ("db.execute('DROP TABLE t')", ["db.execute('DROP TABLE t')"]),
        ("requests.post(url); os.remove(name)", ["requests.post(url)", "os.remove(name)"]),
        ("!rm x\n%pip install y", ["!rm x", "%pip install y"]),
        ("rows.remove(1); flights.to_dict()", []),
    ],
)
def test_the_card_names_calls_that_act_outside_the_kernel(bench, code, calls):
    assert bench.forecast(code).outside == calls
