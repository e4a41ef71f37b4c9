"""The task set's answers and its marking, and the notebook that a question is asked in."""

from pathlib import Path

import pandas as pd
import pytest

from benchmarks.tasks import Task, ask, is_right, load_tasks
from kernel_ext.testing import run_python

SITES = ("Morris", "Grand Rapids")


@pytest.mark.parametrize(
    ("answer", "text", "right"),
    [
        (1232.8, "It was 1,232.8 mm.", True),
        (105.0825, "about **105**", True),
        (105.0825, "105.5", False),
        (0.9325, "It is 1.", False),
        (84, "There are 840, or 0.84, or 85.", False),
        ("Morris", "morris, ahead of Grand Rapids", True),
        ("Morris", "Grand Rapids, ahead of Morris", False),
    ],
)
def test_marking_allows_rounding_and_nothing_more(answer, text, right):
    assert is_right(text, Task("", Path(), "", answer, SITES)) == right


def test_a_question_is_asked_with_its_data_loaded_and_the_web_refused(world, monkeypatch):
    for name, value in world.variables.items():
        monkeypatch.setenv(name, value)
    url = world.model.url.replace("127.0.0.1", "localhost")
    fetch = f"import urllib.request; urllib.request.urlopen({url!r})"
    world.model.add(run_python("len(cars)"), run_python(fetch), "Done")

    rows, fetched = ask(load_tasks()[0], "%consent mode allow")["tool_calls"]

    assert rows["result"].strip() == "406"
    assert "This notebook has no network." in fetched["result"]


def test_sqlite_and_pandas_agree_on_every_answer():
    tasks = load_tasks()
    read = {".json": pd.read_json, ".csv": pd.read_csv}
    paths = {task.data: task.path for task in tasks}
    cars, weather, barley, airports = (read[path.suffix](path) for path in paths.values())
    by_year = barley.groupby("year")["yield"].mean()
    assert [task.answer for task in tasks] == pytest.approx(
        [
            cars.Horsepower.mean(),
            (cars.Cylinders == 6).sum(),
            cars.groupby("Origin").Miles_per_Gallon.mean().idxmax(),
            cars.Name[cars.Weight_in_lbs.idxmax()],
            cars.Miles_per_Gallon.isna().sum(),
            cars.Weight_in_lbs.corr(cars.Displacement),
            weather.temp_max.max(),
            (weather.precipitation > 20).sum(),
            weather.precipitation[weather.date.str.startswith("2014")].sum(),
            (weather.temp_max - weather.temp_min).mean(),
            weather.wind[weather.weather == "snow"].mean(),
            barley["yield"].median(),
            barley.variety.nunique(),
            barley.groupby("site")["yield"].mean().idxmin(),
            by_year[1931] - by_year[1932],
            barley.variety[barley["yield"][barley.site == "Morris"].idxmax()],
            (airports.state == "TX").sum(),
            airports.set_index("iata").city["BTV"],
            airports.iata[airports.latitude.idxmax()],
            100 * airports.name.str.contains("Municipal").mean(),
        ]
    )
