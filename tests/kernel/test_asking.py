"""A turn, as a user asks for one."""

import json
import threading

import pytest

from kernel_ext.testing import Fail, Say, call, run_python
from tests.support.kernels import until

AWKWARD = r"{v:k for k,v in d.items()} \frac{x}{2} \d{3} $HOME {"


@pytest.mark.cold
def test_loading_is_silent_starts_nothing_and_imports_nothing_heavy(world):
    kernel = world.kernel(load=False)
    assert kernel.run("%load_ext kernel_ext").outputs == []
    kernel.run("import sys, psutil")
    heavy = {"httpx", "anyio", "ipywidgets", "kernel_ext.host", "kernel_ext.providers"}
    heavy |= {"difflib", "kernel_ext.kernel.context.describe", "kernel_ext.kernel.document.outline"}
    assert not heavy & set(kernel.value("list(sys.modules)"))
    assert kernel.value("len(psutil.Process().children())") == 0
    assert not world.home.path.exists()
    assert not world.model.requests


def test_the_answer_streams_and_then_stays_as_markdown_with_no_widget(kernel, model):
    gate = threading.Event()
    model.add(Say("First part, **second** part.", gate=gate, gate_at=11))
    run = kernel.start("%%agent --var answer\nTell me.")
    kernel.sees("First part")
    assert not run.done
    gate.set()
    [output] = run.wait().outputs
    assert "First part, **second** part." in output["data"]["text/markdown"]
    assert "scripted-model" in output["data"]["text/markdown"]
    assert output["metadata"]["kernel_ext"]["id"] == kernel.value("answer.id")
    assert "First part" not in json.dumps(kernel.widgets)


def test_a_flag_on_a_line_gets_a_hint(kernel, model):
    model.add(lambda seen: "Fine.")
    for line, flag in {"--bg --var r Go.": "--bg", "--provder=x Go.": "--provder"}.items():
        shown = kernel.run(f"%agent {line}").text
        assert f"{flag} is sent as part of the prompt" in shown
        assert "use `%%agent`" in shown
    for line in ("--force: what is it?", "-- a comment in SQL?", "What is --bg for?"):
        assert "%%agent" not in kernel.run(f"%agent {line}").text


def test_prompts_reach_the_model_byte_for_byte(kernel, model):
    model.add(lambda seen: "Fine.")
    kernel.run("%config Context.automatic = False")
    for prompt in (AWKWARD, "what is df?", "why??", "it's (open", "a \\", "--bg is a flag"):
        for cell in (f"%agent {prompt}", f"%%agent\n{prompt}", f"if 1:\n    %agent {prompt}\n"):
            kernel.run(cell)
            assert model.requests[-1].prompt == prompt
    for prompt in (">>> 1 + 1\n... 2", "  indented\n\n  twice  ", "In [1]: x", "%agent so?"):
        kernel.run(f"%%agent\n{prompt}")
        assert model.requests[-1].prompt == prompt


def test_a_previewed_prompt_is_literal_too(kernel):
    assert kernel.run("%session context what is {this}?").text.endswith("what is {this}?\n")


def test_the_magic_is_left_alone_inside_a_string(kernel):
    kernel.run('text = """\n%agent why?\n"""')
    assert kernel.value("text") == "\n%agent why?\n"


def test_a_line_magic_keeps_the_other_output_of_its_cell(kernel, model):
    model.add(Say("One.", delay=0.05, chunk=1), "Two.")
    run = kernel.run("print('before')\n%agent a\nprint('between')\n%agent b")
    words = [word for word in run.text.split() if word in ("before", "One.", "between", "Two.")]
    assert words == ["before", "One.", "between", "Two."]
    assert not run.has_widget


def test_bad_input_gets_a_short_message_and_costs_nothing(kernel, model):
    for cell, said in {
        "%%agent --gb\nhi": "Did you mean `--bg`",
        "%%agent --var\nhi": "expected one argument",
        "%%agent --var 1x\nhi": "Python name",
        "%%agent what is this?\nhi": "lines below",
        "%%agent --provider 'open\nhi": "closing quotation",
        "%%agent --provider scriptd\nhi": "Did you mean `scripted`",
        "%%agent\n": "prompt is empty",
        "%%agent\n  \n": "prompt is empty",
        "%agent": "prompt is empty",
        "kernel_ext.ask(None)": "must be a string",
        "kernel_ext.ask('hi', provider=3)": "takes a name",
        "kernel_ext.delegate('hi', parallel='2')": "must be a number",
        "kernel_ext.delegate('hi', share=[[1]])": "values by name",
        "kernel_ext.delegate('hi', share=__import__('pandas').DataFrame({'a': [1]}))": "by name",
        "%%delegate --map df.site\nhi": "Assign the expression",
        "kernel_ext.ask('x' * 4_000_001)": "the limit is",
        "%provider ues x": "Did you mean `use`",
        "%provider use": "NAME",
        "%consent mode alow": "Did you mean `allow`",
        "%consent allow": "No card is open",
        "%outcome 999": "no turn or run 999",
        "%outcome lsit": "Did you mean `list`",
        "%outcome 1e99": "not the id",
        "%session delete nothing": "no conversation",
        "%session export a.docx": ".ipynb",
    }.items():
        text = kernel.fail(cell).text
        assert said in text, cell
        assert "Traceback" not in text and len(text.splitlines()) <= 3, cell
    model.add("Still here.")
    assert "Still here." in kernel.run("%agent hi").text
    assert len(model.requests) == 1


def test_with_no_provider_the_choices_are_listed(world):
    world.configure(Providers={"default": ""})
    text = world.kernel().fail("%agent hi").text
    assert "%provider use local" in text
    assert "OPENAI_API_KEY" in text


def test_a_failed_turn_stops_run_all_and_still_binds_its_outcome(kernel, model):
    model.add(*[Fail(530, "<html><body>" + "<p>down</p>" * 500)] * 3, "Back.")
    failed, after = kernel.start("%%agent --var o\nhi"), kernel.start("print('later')")
    assert (failed.wait().status, after.wait().status) == ("error", "aborted")
    assert "530" in failed.text
    assert "<p>" not in failed.text
    assert len(failed.text.strip().splitlines()) <= 5
    kernel.settle()
    assert kernel.value("o.status, o.error.kind, len(o.attempts)") == ("failed", "server", 3)
    assert "Back." in kernel.run("%agent again").text


def test_the_models_mistakes_go_back_to_it(kernel, model):
    raw = ('{"code":"ran = 1"} done', '```json\n{"code":"ran = 1"}\n```', '{"code":"ran = 1')
    calls = [call("run_python", text) for text in raw]
    calls += [call("run_pyhton", code="ran = 1"), call("run_python", source="ran = 1")]
    model.add(Say(calls=[*calls, call("run_python", code="1 / 0")]), "Sorry.")
    kernel.run("%consent mode allow\n%agent go")
    *malformed, unknown, wrong, raised = model.requests[1].results
    assert all("valid JSON" in result for result in malformed)
    assert "Did you mean `run_python`" in unknown
    assert "`code`" in wrong
    assert "ZeroDivisionError" in raised
    assert not kernel.value("'ran' in dir()")


def test_a_reply_cut_at_the_length_limit_fails_and_its_call_never_runs(kernel, model):
    model.add(Say("So far", [call("run_python", code="ran = 1")], stop="length"), "Shorter.")
    kernel.run("%consent mode allow")
    assert "So far" in kernel.fail("%%agent --var o\ngo").text
    assert kernel.value("o.error.kind, o.text, 'ran' in dir()") == ("length", "So far", False)
    kernel.run("%agent go on")
    assert "cut off at the length limit" in json.dumps(model.requests[1].messages)


@pytest.mark.parametrize(
    ("setting", "kind", "requests"),
    [("max_steps = 3", "step_limit", 3), ("token_budget = 20", "budget", 2)],
)
def test_a_runaway_turn_is_ended(kernel, model, setting, kind, requests):
    model.add(lambda seen: run_python("1"))
    kernel.run(f"%consent mode allow\n%config Agent.{setting}")
    assert f"Agent.{setting.split()[0]}" in kernel.fail("%%agent --var o\ngo").text
    assert (kernel.value("o.error.kind"), len(model.requests)) == (kind, requests)


def test_ask_sits_in_a_loop_and_leaves_the_conversation_alone(kernel, model):
    model.add(lambda seen: seen.prompt.upper())
    kernel.run("%agent remember me")
    run = kernel.run("answers = [kernel_ext.ask(f'n{i}').text for i in range(10)]")
    assert kernel.value("answers") == [f"N{i}" for i in range(10)]
    assert run.outputs == []
    assert all(len(seen.messages) == 2 for seen in model.requests[1:])
    kernel.run("kernel_ext.ask('and now', context=True)")
    sent = json.dumps(model.requests[-1].messages)
    assert "remember me" in sent
    assert "N9" not in sent


def test_ask_raises_for_a_failed_turn_unless_told_not_to(kernel, model):
    model.add(lambda seen: Fail(401, "no"))
    kernel.run("try: kernel_ext.ask('a')\nexcept kernel_ext.AgentError as e: caught = e")
    assert kernel.value("caught.kind, caught.outcome.status") == ("auth", "failed")
    assert kernel.value("kernel_ext.ask('a', check=False).status") == "failed"


def test_a_background_turn_returns_at_once_and_refuses_a_second(kernel, model):
    gate = threading.Event()
    model.add(Say("Later.", gate=gate))
    run = kernel.run("%%agent --bg --var o\nslow")
    refusal = kernel.fail("%agent another").text
    assert "%session attach" in refusal
    assert "%session cancel" in refusal
    gate.set()
    until(lambda: "Later." in run.text)
    assert not run.has_widget
    assert kernel.value("o.text") == "Later."


def test_background_code_waits_for_the_users_cell_even_one_that_fails(world, kernel, model):
    model.add(run_python("import threading\norder.append(threading.current_thread().name)"), "Ok.")
    kernel.run("order = []")
    run = kernel.run("%%agent --bg\ngo")
    card = world.card()
    user = kernel.start(
        "import os, time\nprint('in', flush=True)\n"
        "while not os.path.exists('go'): time.sleep(0.01)\norder.append('user'); 1 / 0"
    )
    until(lambda: user.outputs)
    assert world.cli("allow", card.id).returncode == 0
    (world.work / "go").touch()
    until(lambda: "Ok." in run.text)
    kernel.settle()
    assert kernel.value("order") == ["user", "MainThread"]


def test_a_key_is_in_no_prompt_output_or_file(world):
    key = "sk-very-secret-0123456789"
    kernel, model = world.kernel(variables={"SOME_API_KEY": key}), world.model
    model.add(run_python("import os; os.environ['SOME_API_KEY']"), Say(f"It is {key}.", chunk=3))
    run = kernel.run(f"%consent mode allow\n%agent my key is {key}")
    assert "[masked: SOME_API_KEY]" in run.text
    assert key not in run.text + json.dumps([seen.body for seen in model.requests])
    files = [path for path in world.home.path.rglob("*") if path.is_file()]
    assert not any(key.encode() in path.read_bytes() for path in files)
