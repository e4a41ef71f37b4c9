"""Upgrading from the first release, whose own code is taken from the repository's history."""

import itertools
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import anyio
import psutil
import pytest

from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.journal import Journal
from kernel_ext.host.storage.upkeep import Upkeep
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, run_python
from tests.release.test_journals import narrowed
from tests.support.children import each_runs
from tests.support.figures import FIGURE_BYTES, draw, encoded, figures_in, on_disk
from tests.support.kernels import until
from tests.support.world import World

ROOT = Path(__file__).parents[2]
RELEASED = "f6494be"
SEEDS = [1, 2, 3] * 4  # enough for several steps of the move into blobs
RUN, CARD = len(SEEDS) + 1, len(SEEDS) + 4
SET_UP = "items, big = [1, 2], __import__('random').Random(0).randbytes(300_000)"
DELEGATE = "%%delegate --bg --map items --share big --parallel 1 --var job\nAdd them, in `result`."
OUTCOMES = f"[kernel_ext.outcome(id).to_dict() for id in range(1, {RUN})]"

pytestmark = pytest.mark.xdist_group("upgrading")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    tar = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True, check=False)
    if tar.returncode:
        pytest.skip(f"This clone has no commit {RELEASED}")
    subprocess.run(["tar", "-x"], cwd=folder, input=tar.stdout, check=True)
    return folder


def install(source, site):
    """Put a release's packages in place of any that are there, as pip does."""
    shutil.rmtree(site, ignore_errors=True)
    for package in ("kernel_ext", "widgets/kernel_ext_widgets"):
        shutil.copytree(source / package, site / Path(package).name)
    return {"PYTHONPATH": str(site)}


@pytest.fixture(scope="module")
def left_behind(released, tmp_path_factory):
    """A journal with figures, an unfinished run and an open card, and the outcomes as they were."""
    folder = tmp_path_factory.mktemp("left")
    with World(folder) as world:
        kernel = world.kernel(None, variables=install(released, folder / "site"))
        assert kernel.value("kernel_ext.__version__") == "0.1.0"
        kernel.run(f"%session use thesis\n{SET_UP}")
        draw(world, kernel, *SEEDS)
        said = kernel.value(OUTCOMES)
        asked = len(world.model.requests)
        world.model.add(run_python("result = len(big) + item"), "Done.")
        world.model.add(Say("Never.", gate=threading.Event()), run_python("answer = 6 * 7"))
        kernel.run(DELEGATE, "run")
        until(lambda: len(world.model.requests) == asked + 3)
        kernel.run("%consent mode ask")
        kernel.run("%%agent --bg\nWhat is 6 × 7?", "card")
        until(lambda: kernel.value("len(kernel_ext.cards())"))
        world.host().suspend()
        kernel.close()
        world.kill_host()
        shutil.copytree(world.home.path, folder / "kept", ignore=shutil.ignore_patterns("children"))
    return folder / "kept", said


@pytest.fixture
def upgraded(world, left_behind):
    shutil.copytree(left_behind[0], world.home.path)
    assert on_disk(world) > 2 * len(SEEDS) * FIGURE_BYTES
    return world


def assert_whole_and_small(world):
    client = world.client("other.ipynb")
    until(lambda: on_disk(world) < 8 * FIGURE_BYTES, "the journal did not shrink")
    shown = [figures_in(client.request(p.Read(id))) for id in range(1, RUN)]
    assert shown == [[encoded(seed)] for seed in SEEDS]
    assert [card.arguments for card in world.cards()] == [{"code": "answer = 6 * 7"}]
    plan = client.request(p.Read(RUN)).started.plan
    assert len(client.request(p.Fetch(plan.shared))) > 300_000
    with closing(sqlite3.connect(world.home.journal)) as journal:
        assert journal.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_its_journal_opens_whole_and_its_card_and_its_run_go_on(upgraded, left_behind, model):
    assert_whole_and_small(upgraded)
    kernel = upgraded.kernel(None)
    kernel.run(f"%session use thesis\n{SET_UP}\n%provider add scripted --base-url {model.url}")
    assert narrowed(kernel.value(OUTCOMES), left_behind[1]) == left_behind[1]

    model.add("It is 42.", each_runs("result = len(big) + item"))
    kernel.run("%%agent --bg\nWhat is 6 × 7?", "card")
    kernel.run(f"%consent allow {upgraded.card().id}")
    until(lambda: upgraded.request(p.Read(CARD)).ending)
    assert kernel.value(f"answer, kernel_ext.outcome({CARD}).text") == (42, "It is 42.")
    assert "data:image/png" in json.dumps(model.requests[0].body)

    kernel.run("%consent mode allow")
    kernel.run(DELEGATE, "run")  # it follows the run, whose second child died with its host
    until(lambda: kernel.value("job.status") == "failed")
    kernel.run(DELEGATE, "run")
    until(lambda: kernel.value("job.status") == "completed")
    assert (kernel.value("job.value"), len(model.requests)) == ([300_001, 300_002], 3)


DIE_AT = """
import os, sys, anyio
from pathlib import Path
from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.journal import Journal
from kernel_ext.host.storage.upkeep import Upkeep
import sqlite3

left, connect = int(sys.argv[2]), sqlite3.connect

def count():
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), 9)

def counting(*given, **named):
    (connection := connect(*given, **named)).set_progress_handler(count, 1)
    return connection

sqlite3.connect = counting
(database := Database(Path(sys.argv[1]))).open()
upkeep = Upkeep(Journal(database))
anyio.run(upkeep.catch_up)
anyio.run(upkeep.give_back)
"""


def test_kills_in_the_middle_of_its_statements_lose_nothing(upgraded):
    """Each try gets further, by SQLite's count of its own steps, until one is not killed."""
    for kills in itertools.count():
        steps = str(int(200 * 1.45**kills))
        command = [sys.executable, "-c", DIE_AT, upgraded.home.journal, steps]
        if (status := subprocess.run(command, check=False).returncode) != -signal.SIGKILL:
            break
    assert status == 0 and kills > 5
    assert_whole_and_small(upgraded)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits another process")
def test_a_disk_that_fills_at_any_stage_loses_nothing(upgraded):
    def show_with_room(room):
        limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
        code = (
            f"import resource, sys, kernel_ext.cli as cli; {limit}; sys.exit(cli.main(['prune']))"
        )
        given = {"env": upgraded.variables, "capture_output": True, "text": True, "check": False}
        ended = subprocess.run([sys.executable, "-B", "-c", code], **given)
        upgraded.stop_host()
        return ended.stdout + ended.stderr

    with closing(sqlite3.connect(upgraded.home.journal)) as journal:
        journal.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert "Nothing in it is lost. Check whether its disk is full" in show_with_room(33_000)
    for room in (500_000, 6_000_000):
        assert "thesis" in show_with_room(room)
        assert on_disk(upgraded) > 2 * len(SEEDS) * FIGURE_BYTES
    assert_whole_and_small(upgraded)


def test_the_last_room_on_a_disk_is_left_for_new_work(upgraded, monkeypatch):
    usage = shutil.disk_usage(upgraded.work)._replace(free=10_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with closing(Database(upgraded.home.journal)) as database:
        database.open()
        before, upkeep = database.size(), Upkeep(journal := Journal(database))
        anyio.run(upkeep.catch_up)
        anyio.run(upkeep.give_back)
        assert (on_disk(upgraded) - before < 100_000, database.size()) == (True, before)
        assert figures_in(journal.task(RUN - 1)) == [encoded(SEEDS[-1])]


def test_its_running_kernel_is_told_what_to_do_when_a_new_one_takes_the_host(world, released):
    old = world.kernel(variables=install(released, world.work / "site"))
    world.model.add(run_python("answer = 6 * 7"), "It is 42.")
    run = old.start("%%agent\nWhat is 6 × 7?", "c")
    old.button("Allow")
    new = world.kernel("other.ipynb")
    new.run("%session")
    assert "restart the kernel. Your conversation is kept." in run.wait().error
    old.settle()
    world.stop_host()
    assert "newer kernel-ext (format" in old.fail("%agent Again.").error

    shutil.rmtree(world.work / "site")
    old.restart()
    old.run("%load_ext kernel_ext")
    run = old.start("%%agent\nWhat is 6 × 7?", "c")
    old.click("Allow")
    assert ("It is 42." in run.wait().text, len(world.model.requests)) == (True, 2)


LATE_IMPORTS = (
    "%%delegate\nWork.",
    "kernel_ext.ask('Seven?', returns=int)",
    "%%agent --replay\nGo.",
    "%session export all.md",
    "%session list",
    "%outcome list",
)


@pytest.mark.parametrize("has_asked", [False, True])
def test_its_running_kernel_is_told_to_restart_after_pip(world, released, model, has_asked):
    site = world.work / "site"
    old = world.kernel(variables=install(released, site))
    model.add("Before.", "Meanwhile.")
    if has_asked:
        old.run("%agent Go.")
    install(ROOT, site)
    if has_asked:
        assert "Meanwhile." in old.run("%agent Go on.").text
        world.stop_host()
    for code in ("%agent Go on.", *LATE_IMPORTS):
        assert "restart the kernel." in old.fail(code).error.lower(), code


def test_so_is_a_kernel_of_this_release(world, model):
    site = world.work / "site"
    kernel = world.kernel(variables=install(ROOT, site))
    (site / "kernel_ext" / "values" / "release.py").write_text('RELEASE = "999.0.0"')
    assert "Restart the kernel." in kernel.fail("%session export all.md").error


def test_its_tutorials_run_unchanged(world, released):
    notebooks = sorted((released / "notebooks").glob("[0-9]*.ipynb"))
    (world.config / "jupyter_agent_config.json").unlink()
    command = [sys.executable, "-m", "pytest", "-q", "--nbval-lax", "--nbval-current-env"]
    variables = {k: v for k, v in world.variables.items() if not k.startswith("PYTEST_")}
    ended = subprocess.run(
        [*command, "-c", os.devnull, "-p", "no:cacheprovider", *notebooks],
        cwd=world.work,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (len(notebooks), ended.returncode) == (7, 0), ended.stdout
