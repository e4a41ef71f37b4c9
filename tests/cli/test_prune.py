"""`jupyter agent prune` removes what the user chooses, after showing it, and nothing else."""

import json
import sqlite3
from contextlib import closing

import pytest

from kernel_ext.host.storage.figures import PRUNED
from kernel_ext.ipc import protocol as p
from kernel_ext.testing import call, run_python
from tests.support.figures import FIGURE_BYTES, SHOW, draw, encoded, figures_in, on_disk
from tests.support.kernels import until


def names(world):
    return [each.name for each in world.request(p.ListConversations())]


@pytest.fixture
def several(world, model):
    """`old` and `asking` were last used 100 days ago, and the notebook of `lost` is gone."""
    model.add("Fine.", "Fine.", "Fine.", call("ask_user", question="Which year?"))
    for name in ("old", "new", "lost"):
        client = world.client(f"{name}.ipynb")
        client.request(p.Ack(client.ended(client.ask()).id))
        client.cut()
    (asking := world.client("asking.ipynb")).ask()
    world.card()
    asking.cut()
    world.stop_host()
    for name in ("old", "new", "asking"):
        (world.work / f"{name}.ipynb").touch()
    aged = "json_set(record, '$.time', json_extract(record, '$.time') - 100 * 86400)"
    with closing(sqlite3.connect(world.home.journal)) as journal, journal:
        journal.execute(f"UPDATE events SET record = {aged} WHERE conversation IN (1, 4)")
    return ["old", "new", "lost", "asking"]


def test_nothing_is_removed_without_a_choice_and_a_yes(world, several):
    listed = world.cli("prune", "--yes").stdout
    assert all(name in listed for name in several) and "lost.ipynb (missing)" in listed
    assert "Nothing was removed. To choose:" in listed
    for stdin in ("", "n\n"):
        asked = world.cli("prune", "old", stdin=stdin)
        assert "old.ipynb" in asked.stdout.partition("Remove 1 conversation for good?")[0]
        assert (asked.returncode, asked.stdout.endswith("Nothing was removed.\n")) == (1, True)
    assert "would remove 1 conversation" in world.cli("prune", "old", "-n", stdin="y\n").stdout
    assert "Did you mean `new`?" in world.cli("prune", "old", "nev", "-y").stderr
    assert "invalid days value" in world.cli("prune", "--older-than", "nan", "-y").stderr
    assert names(world) == several


def test_a_rule_spares_what_waits_or_is_in_use_and_a_name_does_not(world, several):
    said = world.cli("prune", "--older-than", "90", stdin="y\n").stdout
    assert "`asking` is kept: it has 1 open card" in said and "Removed 1 conversation." in said
    assert names(world) == ["new", "lost", "asking"]
    client = world.client("lost.ipynb")
    assert "it has a running kernel" in world.cli("prune", "--missing-notebook", "-y").stdout
    client.cut()
    until(lambda: not any(each.has_kernel for each in world.request(p.Measure()).conversations))
    world.cli("prune", "--missing-notebook", "-y")
    assert names(world) == ["new", "asking"]
    assert "1 open card" in world.cli("prune", "asking", "-y").stdout
    assert (names(world), world.cards()) == (["new"], [])


def test_a_conversation_that_was_used_after_it_was_shown_is_kept(world, model):
    model.add("One.", "Two.")
    client = world.client()
    client.ended(client.ask())
    shown = world.request(p.Measure()).conversations[0].used_at
    client.ended(client.ask())
    assert world.request(p.Prune({"analysis": shown})).spared == ("analysis",)
    assert names(world) == ["analysis"]


def test_figures_go_from_ended_turns_and_the_conversation_goes_on(world, kernel, model):
    draw(world, kernel, 1, 2, 3)
    model.add(run_python(SHOW.format(3)), call("ask_user", question="Is it right?"), "Good.")
    run = kernel.start("%agent Show it again.")
    card = world.card()
    said = world.cli("prune", "analysis", "--figures", "-y").stdout
    assert "Removed the figures of 1 conversation." in said
    assert FIGURE_BYTES < on_disk(world) < 2 * FIGURE_BYTES
    world.cli("answer", card.id, "Yes.")
    assert "Good." in run.wait().text
    sent = json.dumps(model.requests[-1].body)
    assert (encoded(2) in sent, encoded(3) in sent, "That is figure 2." in sent) == (0, 1, 1)
    assert [figures_in(world.request(p.Read(id))) for id in (3, 4)] == [[], [encoded(3)]]
    kernel.run("%session export all.md")
    assert (world.work / "all.md").read_text().count(PRUNED) == 3


def test_a_replay_counts_as_use_and_does_not_miss_pruned_figures(world, kernel, model):
    def used_at():
        return world.request(p.Measure()).conversations[0].used_at

    draw(world, kernel, 1)
    model.add(run_python(SHOW.format(1)), "There.")
    kernel.run("%%agent\nOnce more.", "c")
    until(lambda: world.events()[-1]["type"] == "Followed")
    world.cli("prune", "analysis", "--figures", "-y")
    before, replayed = used_at(), kernel.run("%%agent --replay\nOnce more.", "c").text
    assert "Replayed" in replayed and "stale" not in replayed
    assert used_at() > before
