"""An outcome says what happened, and says the same wherever it is read."""

import ast
import threading

import pytest

from kernel_ext.kernel.asking.replay import extent
from kernel_ext.testing import Fail, Say, run_python
from kernel_ext.values.messages import Result
from tests.support.kernels import until

SAME = "(r.to_dict() == (again := kernel_ext.outcome(r.id)).to_dict(), r.value == again.value)"
ATTEMPTS = "[(a.error_kind, a.seconds > 0, a.usage.estimated) for a in r.attempts]"


@pytest.mark.parametrize(
    ("answers", "ending"),
    [(["many", "lots", "heaps"], ("failed", None)), (["many", "12"], ("completed", 12))],
)
def test_a_typed_question_has_one_outcome(world, model, answers, ending):
    world.configure(Agent={"value_retries": 2})
    model.add(*answers)
    kernel = world.kernel()
    kernel.run("r = kernel_ext.ask('How many?', returns=int, check=False)")
    assert kernel.value("r.status, r.value, len(r.attempts)") == (*ending, len(answers))
    assert kernel.value(SAME) == (True, True)
    assert ending[0] in kernel.run("%outcome list").text


def test_a_value_of_the_notebooks_own_class_is_kept_and_the_class_unharmed(kernel, model):
    model.add('[{"mass": 1, "sex": "f"}]')
    kernel.run(
        "import dataclasses, enum\nSex = enum.Enum('Sex', {'F': 'f'})\n"
        "@dataclasses.dataclass\nclass Bird:\n    mass: int\n    sex: Sex\n"
        "r = kernel_ext.ask('Which?', returns=list[Bird])"
    )
    assert kernel.value("kernel_ext.outcome(r.id).value == [Bird(1, Sex.F)]")
    kernel.run("import cloudpickle\ncloudpickle.dumps(Bird);")


def test_a_typed_question_fails_once_the_kernel_that_could_check_it_is_gone(world, kernel, model):
    model.add(Say("12", gate=(gate := threading.Event())))
    kernel.start("kernel_ext.ask('How many?', returns=int)")
    until(lambda: model.requests)
    kernel.restart(kill=True)
    gate.set()
    kernel.run("%load_ext kernel_ext\nimport kernel_ext")
    until(lambda: kernel.value("kernel_ext.outcome(1).status") == "failed")
    kernel.run("%session")


@pytest.mark.parametrize("cut", ["stop", "host killed", "connection lost"])
def test_an_attempt_that_was_cut_is_counted(world, kernel, model, cut):
    gate = threading.Event()
    model.add(Say("A word. " * 50, gate=gate, gate_at=200, cut=True), "Done.")
    run = kernel.start("%%agent --var r\nGo.")
    kernel.sees("A word.")
    if cut == "stop":
        kernel.click("Stop")
    elif cut == "host killed":
        world.kill_host()
    else:
        gate.set()
    run.wait()
    kernel.settle()
    kind = {"stop": "cancelled", "host killed": "interrupted", "connection lost": "server"}[cut]
    assert kernel.value(ATTEMPTS) == [(kind, True, True), *[(None, True, False)] * (cut != "stop")]
    assert kernel.value("r.attempts[0].usage.input_tokens") > 100
    assert (kernel.value("r.attempts[0].usage.output_tokens") > 0) == (cut != "host killed")
    assert kernel.value(SAME) == (True, True)
    assert "about" in kernel.run("r").text


def test_text_that_a_fallback_was_writing_is_not_put_down_to_the_primary(world, kernel, model):
    spare = world.provider(Say("So far. More.", gate=threading.Event(), gate_at=7))
    model.add(lambda seen: Fail(401))
    kernel.run(f"%provider add spare --base-url {spare.url} --model m\n%provider fallback spare")
    run = kernel.start("%%agent --var r\nGo.")
    kernel.sees("So far.")
    kernel.click("Stop")
    assert "Stopped · spare · m, in place of scripted" in run.wait().text
    kernel.settle()
    assert kernel.value("r.answered_by") == "spare"
    assert "spare" in kernel.run("%outcome list").text


def test_a_variable_never_passes_an_earlier_outcome_off_as_the_latest(kernel, model):
    model.add("First.", Say("Second.", gate=(gate := threading.Event())))
    kernel.run("%%agent --bg --var r\nGo.")
    until(lambda: kernel.value("'r' in globals()"))
    kernel.run("%%agent --bg --var r\nAgain.")
    assert kernel.value("r.status, r.text") == ("running", "")
    gate.set()
    until(lambda: kernel.value("r.status, r.text") == ("completed", "Second."))


def test_an_error_in_a_step_is_saved_as_one(kernel, model):
    model.add(run_python("print('before')\n{}['a']"), "It failed.")
    run = kernel.run("%consent mode allow\n%agent Go.")
    [error] = [output["text"] for output in run.outputs if output.get("name") == "stderr"]
    assert error == "Line 2: {}['a']\nKeyError: 'a'\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("how", ["%agent See @notes.txt", "kernel_ext.ask('See @notes.txt');"])
def test_the_user_is_told_of_a_file_that_is_not_utf_8(world, kernel, model, encoding, how):
    model.add("Done.")
    for name in ("AGENTS.md", "notes.txt"):
        (world.work / name).write_text("Temperatures are in °C.", encoding=encoding)
    lines = [line for line in kernel.run(how).text.splitlines() if "not UTF-8" in line]
    assert [line.split()[0] for line in lines] == ["AGENTS.md", "@notes.txt"]
    assert "Temperatures" not in str(model.requests[0].body)


def test_a_turn_with_more_output_than_a_backlog_holds_is_attached_to(world, model):
    world.configure(Host={"backlog_bytes": 2**20})
    large = run_python("display({'text/plain': 'large', 'text/html': 'x' * 900_000}, raw=True)")
    model.add(*[large] * 4, Say("Done.", gate=(gate := threading.Event())))
    kernel = world.kernel()
    kernel.run("%consent mode allow")
    kernel.start("%%agent\nGo.", "c")
    until(lambda: len(model.requests) == 5)
    kernel.restart()
    gate.set()
    kernel.run("%load_ext kernel_ext")
    text = kernel.run("%%agent\nGo.", "c").text
    assert (text.count("\nlarge\n"), "Done." in text, len(model.requests)) == (4, True, 5)


def test_an_export_that_fails_leaves_no_file_in_the_way(world, kernel, model):
    model.add("Done.")
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, ({}, resource.RLIM_INFINITY))"
    kernel.run("import resource\n%agent Go.")
    attempt = "try:\n    get_ipython().run_line_magic('session', 'export out.md')\nfinally:\n    "
    failed = kernel.fail(f"{limit.format(1)}\n{attempt}{limit.format('resource.RLIM_INFINITY')}")
    assert "Cannot write out.md" in failed.error
    kernel.run("%session export out.md")
    assert "Done." in (world.work / "out.md").read_text()


SAVE, DIVIDE = "open('out/mass', 'w').close()", "mass /= 1000"
MEND = f"import os; os.makedirs('out', exist_ok=True)\n{SAVE}\n{DIVIDE}"


@pytest.mark.parametrize(
    ("steps", "mass"),
    [
        ([f"{SAVE}\n{DIVIDE}", MEND], 4.2),
        ([f"{SAVE}; {DIVIDE}", MEND], 4.2),
        ([f"with open('out/mass', 'w'):\n    {DIVIDE}", MEND], 4.2),
        ([f"mass *= 2\n{SAVE}\n{DIVIDE}", MEND], 8.4),
        (["for by in (2, 0, 5):\n    mass /= by", DIVIDE], 2.1),
        ([f"import os\nif not os.path.isdir('out'):\n    raise SystemError\n{DIVIDE}", MEND], 4.2),
        (["all = []\nall.extend(map(float, '2x'))", f"mass *= all[0]\n{DIVIDE}"], 8.4),
        (["mass *= (", DIVIDE], 4.2),
    ],
)
def test_a_replay_has_the_effect_that_a_failed_step_had(kernel, model, steps, mass):
    model.add(*map(run_python, steps), "Done.")
    for _ in range(2):
        kernel.run("mass = 4200\n%consent mode allow")
        shown = kernel.run("%%agent --replay\nConvert it.", "c").text
        assert kernel.value("mass") == mass
    assert "only as far as it got" in shown


def test_a_replay_fails_where_a_loop_that_broke_off_now_runs_on(kernel, model):
    model.add(run_python(f"for _ in 'ab':\n    {SAVE}\n    {DIVIDE}"), run_python(MEND), "Done.")
    kernel.run("mass = 4200\n%consent mode allow")
    kernel.run("%%agent --replay\nConvert it.", "c")
    assert "ends otherwise" in kernel.fail("%%agent --replay\nConvert it.", "c").error


def test_so_does_one_where_the_loop_now_breaks_off_later(world, kernel, model):
    loop = "for name in 'ab':\n    open(f'{name}/mass', 'w').close()\n    mass /= 10"
    model.add(run_python(loop), run_python("import os; os.makedirs('a', exist_ok=True)"), "Done.")
    kernel.run("mass = 4200\n%consent mode allow")
    kernel.run("%%agent --replay\nConvert it.", "c")
    assert "ends otherwise" in kernel.fail("%%agent --replay\nConvert it.", "c").error


def test_a_step_of_the_first_release_is_repeated_up_to_its_tracebacks_line():
    error = {"output_type": "error", "traceback": [f"Line 2: {SAVE}", "FileNotFoundError"]}
    statements = ast.parse(f"mass *= 2\n{SAVE}\n{DIVIDE}").body
    assert extent(Result("", True, outputs=(error,)), statements) == (1, False)


def test_a_replay_does_not_add_the_steps_of_a_dead_kernel_to_those_that_redid_them(kernel, model):
    cell, setup = "%%agent --replay\nConvert it.", "mass = 4200\n%consent mode allow"
    gate = threading.Event()
    model.add(run_python(DIVIDE), Say(calls=run_python(DIVIDE).calls, gate=gate), "Done.")
    kernel.run(setup)
    kernel.start(cell, "c")
    until(lambda: len(model.requests) == 2)
    kernel.restart()
    gate.set()
    kernel.run("%load_ext kernel_ext")
    for _ in range(2):
        kernel.run(setup)
        kernel.run(cell, "c")
        assert kernel.value("mass") == 4.2
