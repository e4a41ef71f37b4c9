"""The task set's answers and its marking. Plain `exec` stands in for the kernel."""

import io
from contextlib import redirect_stdout

import pandas as pd
import pytest

from benchmarks.tasks_loading import Prompt, load_multi_step, load_questions
from benchmarks.tasks_marking import attempt, is_right
from benchmarks.tasks_notebook import CellFailed

SITES = ("Morris", "Grand Rapids")
MULTI_STEP = load_multi_step()
each_task = pytest.mark.parametrize("task", MULTI_STEP, ids=lambda task: task.kind)


class PlainNotebook:
    """Its agent runs the next piece of code for each prompt, and answers with what that printed."""

    def __init__(self, folder, codes):
        self.folder, self.codes, self.variables, self.errors = folder, list(codes), {}, 0

    def limit(self, seconds):
        pass

    def run(self, code, hidden=False):
        try:
            exec(code, self.variables)
        except Exception as error:
            self.errors += 1
            raise CellFailed(repr(error)) from error

    def evaluate(self, expression):
        self.run(f"_value = {expression}")
        return self.variables["_value"]

    def ask(self, prompt):
        with redirect_stdout(io.StringIO()) as printed:
            self.run(self.codes.pop(0))
        return {"status": "completed", "text": printed.getvalue()}


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda codes: PlainNotebook(tmp_path, codes)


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
    assert is_right(text, Prompt("", answer, SITES)) == right


def test_every_question_can_be_answered_rightly():
    prompts = [task.prompts[0] for task in load_questions()]
    assert [p.text for p in prompts if not is_right(f"It is {p.answer}.", p)] == []


def test_sqlite_and_pandas_agree_on_every_answer():
    tasks = load_questions()
    read = {".json": pd.read_json, ".csv": pd.read_csv}
    paths = dict.fromkeys(task.path for task in tasks)
    cars, weather, barley, airports = (read[path.suffix](path) for path in paths)
    by_year = barley.groupby("year")["yield"].mean()
    assert [task.prompts[0].answer for task in tasks] == pytest.approx(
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


@each_task
def test_the_reference_solution_is_right(task, notebook):
    solved = notebook(prompt.solution for prompt in task.prompts)
    assert attempt(task, solved, "", 60).faults == []
    assert solved.errors == task.raises


@each_task
def test_the_naive_solution_runs_and_is_wrong(task, notebook):
    naive = notebook(prompt.naive or prompt.solution for prompt in task.prompts)
    (fault,) = attempt(task, naive, "", 60).faults
    assert fault.startswith(f"prompt {len(task.prompts)}: wrong")


@each_task
def test_repeating_the_prompt_and_doing_nothing_is_wrong_every_time(task, notebook):
    idle = notebook(f"print({prompt.text!r})" for prompt in task.prompts)
    faults = attempt(task, idle, "", 60).faults
    assert [": wrong" in fault for fault in faults] == [True] * len(task.prompts)


@each_task
def test_a_right_answer_that_changes_the_users_data_is_wrong(task, notebook):
    codes = [prompt.solution for prompt in task.prompts]
    if task.keep:
        frame = task.keep[0].partition("[")[0]
        codes[-1] += f"\n{frame} = {frame}.drop(index=0)"
    else:
        codes[-1] += "\nimport pathlib; next(pathlib.Path().iterdir()).write_text('')"
    faults = attempt(task, notebook(codes), "", 60).faults
    assert faults == [f"the user's {'frame' if task.keep else 'file'} was changed"]
