"""Choosing an outside agent, and being told what is wrong with it."""

import json
import re
import sys
from pathlib import Path

import pytest

from kernel_ext.acp.launching import Wanted, prepare
from kernel_ext.acp.tool_uses import ToolUse
from kernel_ext.agent.outside.own_tool import call_of
from kernel_ext.agent.tools.builtin import RunPython
from kernel_ext.settings.agents import AGENTS
from kernel_ext.testing import call, run_python
from tests.outside.test_turns import UNKNOWN

CODE = {"code": "1"}


def test_an_unknown_agent_comes_with_a_warning_before_its_first_turn(world, agent):
    kernel = world.kernel()
    kernel.run(f'%provider add mine --command "{agent.command()}"')
    assert UNKNOWN in kernel.run("%provider use mine").text
    assert UNKNOWN in kernel.run("%provider").text
    assert world.agent_processes() == []
    agent.model.add("One.", "Two.")
    assert [UNKNOWN in kernel.run(f"%agent {n}").text for n in "12"] == [True, False]


def test_a_missing_agent_gives_the_command_that_installs_it(world, kernel):
    doctor = world.cli("doctor").stdout
    for name, preset in AGENTS.items():
        fix = f"Run `npm install -g {preset.package}`."
        assert fix in kernel.run(f"%provider use {name}").text
        assert fix in kernel.fail("%agent Hello.").error
        assert f"note Outside agent {name}: " in doctor and fix in doctor


def test_a_signed_out_agent_gives_the_command_that_signs_in(world, agent):
    (agent.folder / "signed-out").touch()
    definitions = {name: {"command": agent.command()} for name in ("mine", "claude-agent")}
    world.configure(Providers={"definitions": definitions, "default": "mine"})
    doctor, kernel = world.cli("doctor"), world.kernel()
    fix = f"Run `{agent.command()} --login` in a terminal."
    assert (doctor.returncode, fix in doctor.stdout) == (1, True)
    assert "Run `claude-agent-acp --cli auth login`" in doctor.stdout
    assert fix in kernel.fail("%agent Hello.").error
    (agent.folder / "signed-out").unlink()
    agent.model.add("Hello.")
    assert "Hello." in kernel.run("%agent Hello.").text
    assert not agent.received("authenticate")


def test_models_are_listed_chosen_and_checked(agent):
    kernel = agent.kernel()
    assert kernel.run("%provider models").text.split() == ["small", "large"]
    agent.model.add(call("ping", text="hello"), lambda seen: "Hello.")
    assert "with a tool call" in kernel.run("%provider check").text
    agent.await_end()
    assert "made no call" in kernel.run("%provider check").text
    assert "mine · large" in kernel.run("%provider use mine:large\n%agent Hello.").text
    assert agent.model.requests[-1].body["model"] == "large"
    assert "Did you mean `large`?" in kernel.fail("%provider use mine:lage\n%agent Hello.").error


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import os; exit(os.environ[chr(65) + '_TOKEN'])", "Its process ended. Its log ends: ["),
        ("import time; print('Welcome!'); time.sleep(999)", "Does its command speak ACP?"),
    ],
)
def test_a_command_that_is_no_agent_fails_clearly(world, agent, code, said):
    world.variables["A_TOKEN"] = "abcdefghijkl123456"
    definitions = {"odd": {"command": [sys.executable, "-c", code]}}
    world.configure(Providers={"definitions": definitions, "agent_start_seconds": 6})
    error = world.kernel().fail("%provider use odd\n%agent Hello.").error
    assert (said in error, "abcdefghijkl" in error) == (True, False)
    agent.await_end()


def test_a_wrong_command_is_refused_and_the_agents_code_cannot_name_one(kernel, model):
    assert "cannot be read" in kernel.fail("""%provider add a --command "run 'it" """).error
    assert "names no program" in kernel.fail('%provider add a --command " "').error
    secret = '%provider add a --command "env KEY=sk-abcdefghijklmnop12345678 run"'
    assert "keys are never stored" in kernel.fail(secret).error
    flag = '%provider add a --command "run --api-key hunter2hunter2"'
    assert "keys are never stored" in kernel.fail(flag).error
    config = "%config Providers.definitions = {'a': {'command': 'sh'}}"
    attempts = ["%provider add a --command sh", config, "%session share"]
    model.add(*map(run_python, attempts), "No luck.")
    kernel.run("%consent mode allow\n%agent Go.")
    assert ["Only the user can" in each for each in model.requests[-1].results] == [True] * 3


def test_a_gateway_that_has_an_agents_name_stays_a_gateway(kernel, model):
    model.add("From the gateway.")
    kernel.run(f"%provider add codex --base-url {model.url} --model m\n%provider use codex")
    assert "From the gateway." in kernel.run("%agent Hello.").text


def test_a_key_that_would_be_billed_in_place_of_the_plan_is_pointed_out(world):
    kernel = world.kernel(variables={"ANTHROPIC_API_KEY": "not-a-real-key"})
    advice = kernel.run("%provider use claude-agent").text.split("`")[-2]
    assert "bills that key" not in kernel.run(f"{advice}\n%provider").text
    assert advice.startswith("%provider add claude-agent --command")


def test_the_users_own_settings_are_kept_but_ours_come_last(tmp_path):
    theirs = {"model": "a/b", "permission": {"*": "allow", "bash": "allow"}}
    variables = {"OPENCODE_CONFIG_CONTENT": json.dumps(theirs)}
    wanted = Wanted("opencode", ("opencode",), "", "/project", variables, (RunPython.spec,))
    config = json.loads(prepare(wanted, tmp_path, "mark").variables["OPENCODE_CONFIG_CONTENT"])
    assert config["model"] == "a/b"
    rules = list(config["permission"].items())[:3]
    assert rules == [("bash", "allow"), ("*", "ask"), ("kernel_run_python", "allow")]


@pytest.mark.parametrize("name", ["codex", "gemini-cli"])
def test_an_agent_that_trusts_its_folder_never_gets_the_projects(tmp_path, name):
    launch = prepare(Wanted(name, ("run",), "", "/project", {}, ()), tmp_path, "mark")
    assert Path(launch.folder).is_relative_to(tmp_path) and launch.folder.is_dir()


@pytest.mark.parametrize(
    ("fields", "is_ours"),
    [
        ({"_meta": {"claudeCode": {"mcpServer": {"name": "kernel"}}}}, True),
        ({"_meta": {"claudeCode": {"mcpServer": {"name": "other"}}}}, False),
        ({"_meta": {"gemini-cli": {"mcp": {"server_name": "kernel"}}}}, True),
        ({"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": "kernel"}}, True),
        ({"rawInput": {"server": "kernel"}, "kind": "execute"}, False),
        ({"title": "kernel_run_python", "rawInput": CODE}, True),
        ({"title": "kernel_run_python", "rawInput": CODE, "kind": "execute"}, False),
        ({"title": "kernel_run_python", "rawInput": CODE, "name": "Bash"}, False),
        ({"title": "kernel_run_python", "rawInput": {"command": "rm x"}}, False),
        ({"title": "kernel_run_python"}, False),
        ({"title": "Terminal", "rawInput": {}}, False),
        ({"_meta": 3, "rawInput": [1], "content": "x", "locations": {"a": 1}}, False),
    ],
)
def test_only_a_call_to_our_server_goes_without_a_card_of_its_own(fields, is_ours):
    (use := ToolUse([RunPython.spec])).update(fields)
    assert use.is_surely_ours == is_ours
    assert call_of(use, "any").own.title


KEY = "Zq7Zq8Zq9Zw1Zw2Zw3Zw4Zw5Zw6Zw7Zw8Zw9"


@pytest.mark.parametrize("variable", ["GATEWAY_API_KEY", "GATEWAY"])
@pytest.mark.parametrize("copies", [30, 3000])
def test_no_cut_through_a_log_shows_part_of_a_key(world, model, tmp_path, variable, copies):
    world.variables[variable] = KEY
    script = tmp_path / "dies.sh"
    script.write_text(f'for n in $(seq {copies}); do echo "${variable}"; done >&2; echo Bye. >&2')
    kernel = world.kernel()
    kernel.run(f"%provider add own --base-url {model.url} --model m --key-env {variable}")
    kernel.run(f'%provider add mine --command "sh {script}"\n%provider use mine')
    said = kernel.fail("%agent Hello.").error
    assert f"[masked: {variable}] Bye." in said
    assert not re.search(r"Z[qw]\d", said + str(world.events()))
