"""Wide tables, charts, images and databases on their way to the model, through real kernels."""

import json
import re
import sqlite3
from contextlib import closing

import PIL.Image
import pytest

from kernel_ext.kernel.document.reading import outputs_for_model
from kernel_ext.redaction import Mask
from kernel_ext.settings.context import Context
from kernel_ext.testing import call, run_python
from tests.support.steps import seen, start_agent, take_turn
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("what the user sees")

SECRET = "zq9-0123456789<abcdef"
SETUP = """
import numpy as np, pandas as pd, polars as pl
data = {f"c{n}": [n, 100 + n, 200 + n] for n in range(40)}
df, pf = pd.DataFrame(data), pl.DataFrame(data)
"""
PLOTLY = """
import plotly.express as px
figure = px.scatter(x=np.arange({0}) / 7, y=np.arange({0}), title="Mass", labels={{"x": "Age"}})
figure.show(renderer={1!r})
"""
ALTAIR = """
import altair as alt
alt.renderers.enable({1!r})
source = pd.DataFrame({{"age": np.arange({0}), "mass": np.arange({0}) / 7}})
alt.Chart(source, title="Mass").mark_bar().encode(x=alt.X("age", title="Age"), y="mean(mass)")
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("sees")) as world:
        yield world


@pytest.fixture(scope="module")
def kernel(world):
    kernel = start_agent(world, variables={"MY_API_KEY": SECRET})
    kernel.run(SETUP)
    return kernel


@pytest.fixture
def told(kernel, model):
    return lambda step: take_turn(kernel, model, step)[0]["text"]


def whole_columns(text):
    return len(re.findall(r"^c(\d+)(?: \(\w+\))? \| \1 \| 1\d\d \| 2\d\d", text, re.M))


def as_read(outputs):
    return outputs_for_model("", outputs, 4000, Context(), Mask({})).text


def as_a_page_sends(outputs):
    def short(value):
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        return (
            text if len(text) <= 100_000 else f"{text[:50_000]}\n[… left out …]\n{text[-50_000:]}"
        )

    return [out | {"data": {k: short(v) for k, v in out["data"].items()}} for out in outputs]


@pytest.mark.parametrize("name", ["df", "pf"])
@pytest.mark.parametrize("form", ["{}", "display({})", "print({})", "print(f'It is\\n{{{}}}.')"])
def test_the_model_gets_every_column_and_the_user_what_a_cell_shows(kernel, model, name, form):
    [result] = take_turn(kernel, model, code := form.format(name))
    assert whole_columns(model.requests[-1].results[0]) == 40
    assert seen(result["outputs"]) == seen(kernel.run(code).outputs)


def test_so_with_a_last_assignment_and_a_subclass(told):
    assert whole_columns(told("class Mine(pd.DataFrame): pass\nmine = Mine(data)")) == 40


def test_so_in_a_child_that_imports_the_library_in_that_step(kernel, model):
    model.add(run_python(f"{SETUP}\nprint(df)\npf"), run_python(PLOTLY.format(50, None)), "Done.")
    kernel.run("%%delegate\nGo.")
    tables, chart = model.requests[-1].results
    assert whole_columns(tables) == 80
    assert 'Plotly figure titled "Mass"' in chart


def test_a_step_leaves_options_and_methods_as_they_were(kernel, told):
    state = "repr([pd.options.display.max_columns, pl.Config.state(), pd.DataFrame.__repr__])"
    before = kernel.value(state)
    assert told(f"print(df, pf)\n{state}").count("[20, ") == 1
    assert kernel.value(state) == before


@pytest.mark.parametrize(
    "value",
    ["df[['c1']]", "pf[:, :3]", "df.c1", "pd.DataFrame({'a': ['x...'] * 99})", "df.iloc[:, :20]"],
)
def test_a_table_that_lacks_no_column_or_text_is_told_as_it_prints(kernel, told, value):
    assert told(value) == kernel.value(f"repr({value})").rstrip()


@pytest.mark.parametrize("library", ["pd", "pl"])
def test_long_texts_are_cut_only_for_lack_of_room(told, library):
    assert "a <b> " * 99 + "z" in told(f"{library}.DataFrame({{'t': ['a <b> ' * 99 + 'z']}})")
    text = told(f"{library}.DataFrame({{'t': ['w' * 10**6] * 4}})")
    assert re.match(r"\[4 rows × 1 column; texts cut at 1,9\d\d characters\]", text)


@pytest.mark.parametrize("library", ["pd", "pl"])
def test_rows_give_way_before_columns_and_both_are_counted(told, library):
    notes, *lines = told(f"{library}.DataFrame(np.full((1000, 120), 0.123456))").split("\n")
    assert len(lines) >= 120
    assert f"{1000 - lines[-1].count('0.123456')} rows left out" in notes
    text = told(f"{library}.DataFrame(np.full((2, 3000), 0.123456))")
    assert f"{3000 - text.count('0.123456') // 2:,} columns left out" in text
    assert len(text) <= 8000
    assert "characters left out" not in text


def test_frames_that_print_alike_keep_their_own_values(told):
    code = "for n in (7, 8, 9):\n    text = str(df.assign(c20=n))\n    if n > 7: print(text)"
    assert re.findall(r"c20 \| (\d+)", told(code)) == ["8", "9"]


def test_no_part_of_a_secret_in_a_hidden_column_is_told(told):
    secret = "__import__('os').environ['MY_API_KEY']"
    text = told(f"df.assign(c20=[{secret} * 9000, ' ' + {secret} * 9000, 'a'])")
    assert "[masked: MY_API_KEY]" in text
    assert "zq9" not in text


def test_reading_a_cell_gives_the_columns_of_its_html_table(kernel, model):
    outputs = kernel.run("pf", "wide").outputs
    assert whole_columns(as_read(as_a_page_sends(outputs))) == 40
    kernel.save()
    take_turn(kernel, model, call("read_cells", cells=["wide"]))
    assert whole_columns(model.requests[-1].results[0]) == 40


def test_a_wrapped_table_that_is_too_long_loses_rows_and_no_columns(kernel):
    kernel.run("long = pd.concat([df] * 20, keys=range(20))")
    shown = kernel.run("with pd.option_context('display.max_columns', None): display(long)")
    text = as_read(shown.outputs)
    assert all(f"\nc{n} | {n} | {100 + n} |" in text for n in range(40))
    assert re.match(
        r"\[60 rows × 40 columns.*; \d+ rows left out at …\]\n\(index\) \| 0 \| 0", text
    )


@pytest.mark.parametrize("renderer", ["plotly_mimetype+notebook", "plotly_mimetype", "colab"])
def test_a_plotly_figure_is_told_in_words(kernel, told, renderer):
    code = PLOTLY.format(50, renderer)
    for text in (told(code), as_read(as_a_page_sends(kernel.run(code).outputs))):
        assert 'Plotly figure titled "Mass".\nx axis: "Age"' in text
        assert "scatter markers; x: 50 values, from 0 to 7, first [0, 0.142857," in text
        assert len(text) < 500
    assert "markers; x: 50 values, from 0 to 7," in told(call("inspect", name="figure"))


def test_a_short_polars_frame_is_told_with_all_its_rows(told):
    assert told("pl.DataFrame({'month': range(1, 13)})").split()[-12:] == [*map(str, range(1, 13))]


@pytest.mark.parametrize("renderer", ["default", "mimetype"])
def test_an_altair_chart_is_told_in_words(kernel, told, renderer):
    code = ALTAIR.format(50, renderer)
    for text in (told(code), as_read(as_a_page_sends(kernel.run(code).outputs))):
        assert 'chart titled "Mass".\nMark bar, from 50 rows' in text
        assert 'x: age, quantitative, titled "Age"; in the data: 50 values, from 0 to 49' in text
        assert "y: mean(mass), quantitative; mass before that: 50 values" in text


@pytest.mark.parametrize(
    ("code", "part"),
    [
        (PLOTLY.format(50_000, "plotly_mimetype"), "of type scattergl"),
        (PLOTLY.format(50_000, "colab"), 'x axis: "Age"'),
        (ALTAIR.format(5000, "default"), "y: mean(mass)"),
        (ALTAIR.format(5000, "mimetype"), "y: mean(mass)"),
    ],
    ids=["plotly", "plotly page", "altair page", "altair"],
)
def test_a_figure_that_the_page_has_cut_keeps_its_titles(kernel, code, part):
    text = as_read(as_a_page_sends(kernel.run(code).outputs))
    assert all(each in text for each in ('titled "Mass"', part, "too large to read whole"))
    assert " values," not in text


def test_grids_slices_and_layers_are_told(told):
    text = told(
        "import altair as alt, plotly.express as px\n"
        "px.imshow(np.eye(4)).show()\n"
        "px.pie(names=['a', 'b'], values=[1, 2]).show()\n"
        "base = alt.Chart(df).encode(x='c1')\n"
        "(base.mark_line() + base.mark_point()).facet('c2')"
    )
    parts = ("z: 4 × 4 grid", "labels: ['a', 'b']; values: [1, 2]", "Layer of 2", "Mark point")
    assert [part for part in parts if part not in text] == []


@pytest.mark.parametrize("figure", [7, "{", {"data": [1]}, {"layout": {"xaxis": 1}}])
def test_a_malformed_figure_is_told_by_its_text(figure):
    data = {"application/vnd.plotly.v1+json": figure, "text/plain": "A figure"}
    assert as_read([{"output_type": "display_data", "data": data}]) == "A figure"


def test_files_mentions_and_instructions_in_a_project(tmp_path):
    with World(tmp_path) as world:
        definitions = {"m": {"base_url": world.model.url, "model": "m", "vision": True}}
        world.configure(Providers={"default": "m", "definitions": definitions})
        (tmp_path / ".git").mkdir()
        (tmp_path / "AGENTS.md").write_text("Answer in grams.")
        PIL.Image.new("RGB", (9, 9)).save(world.work / "a.png")
        with closing(sqlite3.connect(world.work / "db.sqlite")) as connection:
            connection.execute("CREATE TABLE birds (mass REAL)")
        kernel = world.kernel()
        kernel.run("import sqlite3\ndf2, conn = [1], sqlite3.connect('db.sqlite')")
        world.model.add(call("read_file", path="a.png"), "Done.")
        shown = kernel.run("%agent 请看@df2的列 @db.sqlite @conn @dff2").text
        first, second = world.model.requests
    assert "Did you mean @df2?" in shown
    assert first.messages[0]["content"].endswith("From ../AGENTS.md:\nAnswer in grams.")
    assert "Variable df2: list" in first.prompt
    assert first.prompt.count("table birds, 0 rows: mass (REAL)") == 2
    assert "data:image/png;base64," in json.dumps(second.messages)
