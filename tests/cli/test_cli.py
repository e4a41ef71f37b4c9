"""`jupyter agent`, with no notebook at hand."""

import json
import sqlite3
import sys
import threading
from contextlib import closing

import pexpect

from kernel_ext.testing import Say, call, run_python
from tests.support.kernels import until


def status(world):
    return json.loads(world.cli("status", "--json").stdout)


def test_status_and_stop_never_start_a_host(world):
    assert status(world) == {"pid": None, "sessions": []}
    assert "No host" in world.cli("stop").stdout
    assert not world.home.path.exists()


def test_a_card_is_shown_harmlessly_and_then_allowed(world, kernel, model):
    model.add(run_python("x = 1  # \x1b[2K\rharmless \u202e"), "Done.")
    run = kernel.start("%agent go")
    card = world.card()
    found = status(world)
    [session] = found["sessions"]
    assert found["pid"] == world.host().pid
    assert (session["name"], session["state"], session["cards"]) == (
        "analysis",
        "waiting",
        [card.id],
    )
    for shown in (world.cli("show").stdout, world.cli("allow", card.id).stdout):
        assert "x = 1  # ⟨U+001B⟩[2K⟨U+000D⟩harmless ⟨U+202E⟩" in shown
    assert "Done." in run.wait().text
    second = world.cli("deny", card.id)
    assert (second.returncode, "already answered" in second.stderr) == (1, True)
    assert "Done." in world.cli("show", card.work).stdout
    assert "completed" in world.cli("show", "analysis").stdout


def test_at_a_terminal_allowing_takes_a_yes(world, kernel, model):
    model.add(run_python("x = 1"), "Done.")
    run = kernel.start("%agent go")
    command = ["-m", "kernel_ext.cli", "allow", world.card().id]
    for typed, said in (("", "Left open"), ("y", "Allowed")):
        with pexpect.spawn(sys.executable, command, env=world.variables, timeout=60) as terminal:
            terminal.expect("x = 1.*Allow\\?")
            terminal.sendline(typed)
            terminal.expect(said)
    assert run.wait().status == "ok"


def test_deny_and_answer_reach_the_model(world, kernel, model):
    model.add(run_python("1"), call("ask_user", question="Why?"), "Fine.")
    run = kernel.start("%agent go")
    world.cli("deny", world.card().id, "--reason", "too risky")
    world.cli("answer", world.card().id, "just", "because")
    run.wait()
    assert model.requests[-1].results == ["The user denied this call. too risky", "just because"]


def test_stop_pauses_the_turn_and_no_kernel_brings_the_host_back(world, kernel, model):
    model.add(Say("Never.", gate=threading.Event()), "Resumed.")
    run = kernel.start("%agent go")
    until(lambda: model.requests)
    assert world.cli("stop").returncode == 0
    assert "%session attach" in run.wait().error
    assert world.host() is None
    assert [each["state"] for each in status(world)["sessions"]] == ["paused"]
    kernel.settle()
    assert "Resumed." in kernel.run("%session attach").text


def test_doctor_names_what_is_wrong(world):
    healthy = world.cli("doctor")
    assert (healthy.returncode, "FAIL" in healthy.stdout) == (0, False)
    world.configure(Providers={"fallbacks": ["groq:m"]})
    assert "GROQ_API_KEY" in world.cli("doctor").stdout
    world.configure(Consent={"mdoe": "ask"})
    sick = world.cli("doctor")
    assert (sick.returncode, "Did you mean `mode`" in sick.stdout) == (1, True)


def test_enable_loads_the_extension_beside_the_users_own(world, model, tmp_path):
    profile = tmp_path / "ipython" / "profile_default"
    profile.mkdir(parents=True)
    (profile / "ipython_config.py").write_text("c.InteractiveShellApp.extensions = ['mine']")
    (world.work / "mine.py").write_text("def load_ipython_extension(shell): pass")
    world.variables["PYTHONPATH"] = str(world.work)
    loaded = "sorted(get_ipython().extension_manager.loaded & {'mine', 'kernel_ext'})"
    assert world.cli("enable", "--user").returncode == 0
    kernel = world.kernel(load=False)
    assert kernel.value(loaded) == ["kernel_ext", "mine"]
    model.add(run_python("1"))
    kernel.run("%%agent --bg\ngo")
    world.card()
    kernel.restart()
    assert "1 open card" in kernel.run("1").text
    assert world.cli("disable").returncode == 0
    kernel.restart()
    assert kernel.value(loaded) == ["mine"]


def test_a_card_whose_id_has_only_digits_is_not_taken_for_a_turn(world, kernel, model):
    model.add(run_python("x = 1"))
    kernel.run("%%agent --bg\nGo.")
    card = world.card()
    world.cli("stop")
    with closing(sqlite3.connect(world.home.journal)) as journal, journal:
        journal.execute("UPDATE events SET record = replace(record, ?, '17532304')", [card.id])
    assert "x = 1" in world.cli("show", "17532304").stdout
    assert world.cli("cancel", "17532304").stdout == f"Cancelled {card.work}.\n"


def test_the_help_gives_each_commands_own_words(world):
    said = " ".join(world.cli("--help").stdout.split())
    assert "`%session share`" in said and "option_strings" not in said
