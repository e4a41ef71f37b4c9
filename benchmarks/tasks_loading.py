"""Reading the tasks from their TOML files, and having SQLite work out the right answers."""

import csv
import importlib.util
import json
import math
import sqlite3
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    text: str
    answer: float | str | None = None  # what the reply must say
    rivals: tuple[str, ...] = ()  # the other values that a reply might name
    holds: Mapping[str, float] = field(default_factory=dict)  # expressions, and their due values
    solution: str = ""
    naive: str = ""


@dataclass(frozen=True)
class Task:
    """The head of tasks_multi_step.toml explains the fields."""

    kind: str
    path: Path
    cells: tuple[str, ...]
    prompts: tuple[Prompt, ...]
    prepare: str = ""
    raises: bool = False
    keep: tuple[str, ...] = ()

    @property
    def is_question(self) -> bool:
        return self.kind == "question"


def load_tasks() -> dict[int, Task]:
    """All tasks by their numbers: the questions from 1, and then the multi-step tasks."""
    return dict(enumerate([*load_questions(), *load_multi_step()], 1))


def load_questions() -> list[Task]:
    written, paths = _read("tasks.toml")
    tasks = []
    with _database(paths) as database:
        for task in written:
            path = paths[task["data"]]
            cell = f"import pandas as pd\n{task['data']} = pd.read_{path.suffix[1:]}({path.name!r})"
            prompt = _prompt({"text": task["question"], **task}, database)
            tasks.append(Task("question", path, (cell,), (prompt,)))
    return tasks


def load_multi_step() -> list[Task]:
    written, paths = _read("tasks_multi_step.toml")
    with _database(paths) as database:
        return [
            Task(
                task["kind"],
                paths[task["data"]],
                tuple(task.get("cells", ())),
                tuple(_prompt(prompt, database) for prompt in task["prompt"]),
                task.get("prepare", ""),
                task.get("raises", False),
                tuple(task.get("keep", ())),
            )
            for task in written
        ]


def _read(name: str) -> tuple[list[Json], dict[str, Path]]:
    """Give a file's tasks as they are written, and the path of each data set."""
    written = tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
    package = importlib.util.find_spec("vega_datasets")
    if not (package and package.origin):
        sys.exit("The data are in a package: run `pip install vega_datasets`.")
    folder = Path(package.origin).with_name("_data")
    return written["task"], {name: folder / data["file"] for name, data in written["data"].items()}


def _prompt(written: Json, database: sqlite3.Connection) -> Prompt:
    def column(sql: str) -> list[Any]:
        return [row[0] for row in database.execute(sql)]

    return Prompt(
        written["text"],
        column(written["sql"])[0] if "sql" in written else None,
        tuple(column(written.get("rivals", ""))),
        {expression: column(sql)[0] for expression, sql in written.get("holds", {}).items()},
        written.get("solution", ""),
        written.get("naive", ""),
    )


@contextmanager
def _database(paths: Mapping[str, Path]) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("sqrt", 1, math.sqrt)
        for name, path in paths.items():
            _add_table(database, name, path)
        yield database


def _add_table(database: sqlite3.Connection, name: str, path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    rows = json.loads(text) if path.suffix == ".json" else list(csv.DictReader(text.splitlines()))
    database.execute(f"create table {name} ({', '.join(f'{key} numeric' for key in rows[0])})")
    places = ", ".join(f":{key}" for key in rows[0])
    database.executemany(f"insert into {name} values ({places})", rows)
