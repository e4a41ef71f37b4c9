"""A journal is never the worse for a fault, and what is deleted is gone."""

import sqlite3
import threading
from contextlib import closing

import psutil
import pytest

from kernel_ext.host.storage.database import Database
from kernel_ext.host.storage.migrations import MIGRATIONS
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import Say, run_python
from kernel_ext.values.errors import AgentError
from tests.support.kernels import until


def alter(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def replace_with_another_programs(path):
    path.unlink()
    alter(path, "CREATE TABLE recipes (name)")


@pytest.fixture
def written(world, model):
    model.add("Kept.")
    client = world.client()
    client.ended(client.ask())
    world.stop_host()
    return world.home.journal


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda path: path.write_bytes(b"no database " * 500), "is damaged"),
        (truncate, "is damaged"),
        (lambda path: alter(path, "UPDATE events SET record = '{' WHERE number = 2"), "is damaged"),
        (replace_with_another_programs, "some other program's database"),
        (lambda path: alter(path, "PRAGMA user_version = 99"), "newer kernel-ext.*Upgrade"),
    ],
    ids=["overwritten", "truncated", "one event", "foreign", "newer"],
)
def test_a_journal_that_cannot_be_used_is_named_and_left_as_it_is(world, written, harm, said):
    harm(written)
    before = written.read_bytes()
    with pytest.raises(AgentError, match=said) as refusal:
        world.client()
    assert str(written) in str(refusal.value)
    world.stop_host()
    assert written.read_bytes() == before


def test_a_damaged_conversation_costs_no_other(world, model, written):
    alter(written, "UPDATE events SET record = '{' WHERE number = 2; UPDATE works SET open = 1")
    model.add("Fine.")
    client = world.client("other.ipynb")
    assert client.ended(client.ask()).text == "Fine."


def test_a_migration_is_made_whole_or_not_at_all(written):
    def open_with(*later):
        with closing(Database(written, (*MIGRATIONS, *later))) as database:
            database.open()
            tables = database.one("SELECT count(*) FROM sqlite_master WHERE name = 'tags'")
            events = database.one("SELECT count(*) FROM events")
            return database.one("PRAGMA user_version") - len(MIGRATIONS), tables, events

    *_, events = open_with()
    with pytest.raises(AgentError):
        open_with("CREATE TABLE tags (name); DELETE FROM events; DROP TABLE missing")
    assert open_with() == (0, 0, events)
    assert open_with("CREATE TABLE tags (name)") == (1, 1, events)
    assert open_with("CREATE TABLE tags (name)") == (1, 1, events)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="It limits another process")
@pytest.mark.parametrize("moment", ["streaming", "card up", "code running"])
def test_a_disk_that_takes_no_more_pauses_the_turn_and_loses_nothing(world, kernel, model, moment):
    def limit(size):
        world.host().rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    gate, ran = threading.Event(), world.work / "ran"
    code = (
        "import os\nprint('.', file=open('ran', 'a'))\nwhile not os.path.exists('go'): pass\n6 * 7"
    )
    asking = Say("Wait.", calls=run_python(code).calls, gate=gate)
    model.add(lambda seen: f"It is {seen.results[0]}." if seen.results else asking)
    run = kernel.start("%%agent\nGo.", "c")
    until(lambda: model.requests)
    if moment == "streaming":
        limit(1)
        gate.set()
        assert "disk is full" in run.wait().error
    elif moment == "card up":
        gate.set()
        card = world.card()
        limit(1)
        assert "disk is full" in world.cli("allow", card.id).stderr
        assert (world.cards(), ran.exists()) == ([card], False)
    else:
        gate.set()
        kernel.click("Allow")
        until(ran.exists)
        limit(1)
        (world.work / "go").touch()
        assert "disk is full" in run.wait().error
    limit(psutil.RLIM_INFINITY)
    (world.work / "go").touch()
    if run.done:
        kernel.settle()
        run = kernel.start("%%agent\nGo.", "c")
    if moment != "code running":
        world.cli("allow", world.card().id)
    assert "It is 42." in run.wait().text
    assert ran.read_text() == ".\n"


def test_deleting_a_conversation_leaves_none_of_its_bytes(world, model):
    model.add("The diagnosis is confidential. " * 500, "Unrelated.")
    secret, other = world.client("patient-4711.ipynb"), world.client()
    secret.ended(secret.ask("A confidential question."))
    kept = other.ended(other.ask())
    other.request(p.Delete("patient-4711"))
    for path in filter(lambda path: path.is_file(), world.home.path.rglob("*")):
        assert not any(word in path.read_bytes() for word in (b"confidential", b"patient")), path
    assert other.ended(kept.id).text == "Unrelated."
