"""Score a model on the questions in tasks.toml. Its code runs WITHOUT asking, with your rights."""

import argparse
import csv
import importlib.util
import json
import math
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.manager import run_kernel

from kernel_ext.values.base import Json

_NUMBER = re.compile(r"(?<![\w.])\d[\d,]*(?:\.\d+)?")

# A model that cannot find the data may try the web. This stops that accident; it is no sandbox.
_STAY_OFFLINE = """
def _stay_offline(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise PermissionError("This notebook has no network.")
__import__("sys").addaudithook(_stay_offline)
"""


@dataclass(frozen=True)
class Task:
    data: str
    path: Path
    question: str
    answer: float | str
    rivals: tuple[str, ...] = ()  # the other values that an answer might name


def load_tasks() -> list[Task]:
    written = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    package = importlib.util.find_spec("vega_datasets")
    if not (package and package.origin):
        sys.exit("The data are in a package: run `pip install vega_datasets`.")
    folder = Path(package.origin).with_name("_data")
    paths = {name: folder / data["file"] for name, data in written["data"].items()}
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("sqrt", 1, math.sqrt)
        for name, path in paths.items():
            _add_table(database, name, path)

        def column(sql: str) -> list[Any]:
            return [row[0] for row in database.execute(sql)]

        return [
            Task(
                task["data"],
                paths[task["data"]],
                task["question"],
                column(task["sql"])[0],
                tuple(column(task.get("rivals", ""))),
            )
            for task in written["task"]
        ]


def _add_table(database: sqlite3.Connection, name: str, path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    rows = json.loads(text) if path.suffix == ".json" else list(csv.DictReader(text.splitlines()))
    database.execute(f"create table {name} ({', '.join(f'{key} numeric' for key in rows[0])})")
    places = ", ".join(f":{key}" for key in rows[0])
    database.executemany(f"insert into {name} values ({places})", rows)


def is_right(text: str, task: Task) -> bool:
    """A number may be rounded, by up to 1%. A name must be the first of its rivals to be named."""
    if isinstance(task.answer, str):
        names = sorted({task.answer, *task.rivals}, key=len, reverse=True)
        first = re.search(rf"\b({'|'.join(map(re.escape, names))})\b", text, re.IGNORECASE)
        return first is not None and first[0].lower() == task.answer.lower()
    return any(_rounds_to(task.answer, said.replace(",", "")) for said in _NUMBER.findall(text))


def _rounds_to(answer: float, said: str) -> bool:
    decimals = len(said.partition(".")[2])
    return abs(float(said) - answer) <= min(0.51 * 10**-decimals, 0.01 * answer)


@contextmanager
def own_host() -> Iterator[None]:
    """Have the kernels share a host that is not the user's, and stop it afterwards."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["KERNEL_EXT_HOME"] = home
        try:
            yield
        finally:
            stop = [sys.executable, "-m", "kernel_ext.cli", "stop"]
            subprocess.run(stop, stdout=subprocess.DEVNULL, check=False)


def run(client: BlockingKernelClient, code: str) -> str:
    """Run a cell, and give what it printed."""
    messages: list[Json] = []
    reply = client.execute_interactive(code, allow_stdin=False, output_hook=messages.append)
    if reply["content"]["status"] != "ok":
        sys.exit(reply["content"]["evalue"])
    return "".join(message["content"].get("text", "") for message in messages)


def ask(task: Task, setup: str) -> Json:
    """Ask in a new notebook that has just loaded the data, and give the outcome."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(task.path, folder)
        with run_kernel(cwd=folder, stderr=subprocess.DEVNULL) as client:
            client.execute(_STAY_OFFLINE, silent=True)
            run(client, f"%load_ext kernel_ext\n{setup}")
            read = f"pd.read_{task.path.suffix[1:]}({task.path.name!r})"
            run(client, f"import pandas as pd\n{task.data} = {read}")
            question = f"__import__('kernel_ext').ask({task.question!r}, context=True, check=False)"
            run(client, f"_outcome = {question}")
            return json.loads(run(client, "import json; print(json.dumps(_outcome.to_dict()))"))


def score(tasks: list[Task], options: argparse.Namespace, context: str) -> int:
    setup = (
        f"%provider use {options.provider}\n%consent mode allow\n"
        f"%config Context.automatic = {context == 'on'}\n%config Agent.max_steps = {options.steps}"
    )
    right = 0
    for task in tasks:
        outcome = ask(task, setup)
        passed = outcome["status"] == "completed" and is_right(outcome["text"], task)
        right += passed
        said = outcome["error"]["message"] if outcome["error"] else outcome["text"]
        print(f"{'right' if passed else 'WRONG'}  {task.question}  [{task.answer}]")
        for call in outcome["tool_calls"]:
            print(f"       {call['name']} {call['arguments']!r:.200}")
        print(f"       {said!r:.300}", flush=True)
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("provider", help="as `%%provider use` takes it, such as local:tiny")
    parser.add_argument("--context", choices=["on", "off", "both"], default="on")
    parser.add_argument("--steps", type=int, default=4, help="model replies for each question")
    options, tasks = parser.parse_args(), load_tasks()
    for context in ["on", "off"] if options.context == "both" else [options.context]:
        with own_host():
            right = score(tasks, options, context)
        print(f"\n{options.provider}, automatic context {context}: {right} of {len(tasks)}\n")


if __name__ == "__main__":
    main()
