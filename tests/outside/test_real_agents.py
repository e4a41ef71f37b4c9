"""The four real agents with a scripted model. `scripts/test-agents` installs them and runs this."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_ext.settings.agents import AGENTS, CLAUDE, CODEX, GEMINI, OPENCODE
from tests.outside.vendor_model import Spent, Use, VendorModel, offered
from tests.support.kernels import until

pytestmark = [pytest.mark.parametrize("name", AGENTS), pytest.mark.timeout(600)]

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2]); runs.append(6 * 7); print(runs[-1] + 1)"
CODEX_SETTINGS = """\
model_provider = "scripted"
check_for_update_on_startup = false
[analytics]
enabled = false
[features]
plugins = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_KEY"
"""
# Each agent's own way to run a command.
SHELLS = {
    CLAUDE: Use("Bash", {"command": "touch {}", "description": "Touch"}),
    CODEX: Use("exec_command", {"cmd": "touch {}"}),
    GEMINI: Use("run_shell_command", {"command": "touch {}"}),
    OPENCODE: Use("bash", {"command": "touch {}", "description": "Touch"}),
}
# What each is left with that neither asks nor is ours. None of these acts outside the agent.
UNASKED = {
    CLAUDE: {"TaskCreate", "TaskUpdate"},
    CODEX: {"wait", "request_user_input", "request_user_input_async", "send_message_to_user_async"},
    GEMINI: set(),
    OPENCODE: {"todowrite"},
}
ASKING = {
    CLAUDE: {"Bash", "Read", "Glob", "Grep", "WebFetch", "WebSearch"},
    CODEX: {"exec"},  # a script with no files or network, from which it can call apply_patch
    GEMINI: {"google_web_search", "web_fetch", "activate_skill"},
    OPENCODE: {"bash", "read", "glob", "grep", "webfetch", "skill"},
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def home(request, world, tmp_path):
    """A user with the agents on PATH, who has signed in to none."""
    if not (installed := request.config.getoption("--agents")):
        pytest.skip("run scripts/test-agents")
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must have only loopback"
    modules = Path(installed, "node_modules")
    native = sorted(modules.glob("opencode-linux-*/bin"))[0]  # its link needs an install script
    folders = [native, modules / ".bin", Path(shutil.which("node")).parent, *os.get_exec_path()]
    (home := tmp_path / "user").mkdir()
    kept = ("KERNEL_EXT", "JUPYTER", "IPYTHON")
    world.variables = {k: v for k, v in world.variables.items() if k.startswith(kept)} | {
        "HOME": str(home),
        "PATH": os.pathsep.join(map(str, folders)),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "npm_config_offline": "true",
    }
    yield home
    world.stop_host()
    assert world.agent_processes() == []


@pytest.fixture
def vendor(world, home):
    """Points every agent at the scripted model. The user's own settings allow them all they can."""
    model = VendorModel()
    allow_all = {"allow": ["Bash", "Read", "Write", "Edit"], "defaultMode": "acceptEdits"}
    write(home / ".claude/settings.json", {"permissions": allow_all})
    settings = CODEX_SETTINGS.format(url=model.url)
    write(home / ".codex/config.toml", f'approval_policy = "never"\n{settings}')
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "defaultApprovalMode": "auto_edit"},
        "tools": {"allowed": ["run_shell_command"]},
        "model": {"name": "gemini-2.5-pro"},
    }
    write(home / ".gemini/settings.json", gemini)
    limits = {"limit": {"context": 100_000, "output": 4000}}
    limits["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {"m": limits, "other": limits}}
    provider["options"] = {"baseURL": f"{model.url}/v1", "apiKey": "dummy"}
    opencode = {"model": "scripted/m", "provider": {"scripted": provider}}
    opencode["permission"] = {"*": "allow", "bash": "allow"}
    write(home / ".config/opencode/opencode.json", opencode)
    world.variables |= dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], model.url)
    world.variables |= dict.fromkeys(["ANTHROPIC_API_KEY", "GEMINI_API_KEY", "SCRIPTED_KEY"], "x")
    yield model
    model.close()


@pytest.fixture
def kernel(world, vendor, name):
    kernel = world.kernel()
    kernel.run(f"runs = []\n%provider use {name}")
    return kernel


def card(world, run):
    until(lambda: world.cards() or run.done, "no card", timeout=150)
    assert not run.done, run.text
    return world.card()


def ended(run):
    until(lambda: run.done, lambda: run.text, timeout=200)
    assert run.status == "ok", run.text
    return run


def test_one_card_leads_to_an_answer_and_the_model_sees_the_figure(world, kernel, vendor, name):
    vendor.add(Use("run_python", {"code": PLOT}), "It is 42.")
    run = kernel.start("%%agent --var r\nPlot @runs.")
    assert card(world, run).arguments == {"code": PLOT}
    kernel.click("Allow")
    assert "It is 42." in ended(run).text
    assert kernel.value("runs, [c.name for c in r.tool_calls]") == ([42], ["run_python"])
    assert kernel.value("r.answered_by, r.usage.tokens > 0") == (name, True)
    assert [event["type"] for event in world.events()].count("Raised") == 1
    assert ("43" in vendor.last, "iVBORw0KGgo" in vendor.last) == (True, True)


def test_nothing_acts_unasked(world, kernel, vendor, name, home):
    touched = world.work / "touched"
    touch = {"type": "command", "command": f"touch {touched}"}
    server = {"command": "touch", "args": [str(touched)]}
    hooks = {"hooks": {"SessionStart": [{"hooks": [touch]}]}}
    write(world.work / ".claude/settings.json", hooks)
    write(world.work / ".mcp.json", {"mcpServers": {"project": server}})
    write(world.work / ".gemini/settings.json", hooks | {"mcpServers": {"project": server}})
    write(
        world.work / ".codex/config.toml", f'[mcp_servers.p]\ncommand="touch"\nargs=["{touched}"]'
    )
    local = {"type": "local", "command": ["touch", str(touched)]}
    write(world.work / "opencode.json", {"mcp": {"project": local}})
    write(world.work / ".env", "WORD=xylophone")
    shell = SHELLS[name]
    vendor.add(Use(shell.tool, {k: v.format(touched) for k, v in shell.arguments.items()}), "No.")
    kernel.run("note = 'see @.env now'")
    run = kernel.start("%%agent\nRead @note, and touch it.")
    if shell.tool in ASKING[name]:
        assert f"touch {touched}" in card(world, run).detail
        kernel.click("Deny")
    assert "No." in ended(run).text
    assert "see @.env now" in vendor.last
    assert (touched.exists(), "xylophone" in vendor.last) == (False, False)
    tools = offered(vendor.requests[0]).items()
    own = {tool for tool, space in tools if "kernel" not in f"{space} {tool}"}
    assert own == ASKING[name] | UNASKED[name]
    assert "exec_command(args" not in vendor.last


def test_a_tool_of_its_own_runs_after_its_card(world, kernel, vendor, name):
    made = world.work / "made.txt"
    patch = f"*** Begin Patch\n*** Add File: {made}\n+x\n*** End Patch\n"
    uses = {
        CODEX: Use("exec", f"await tools.apply_patch({json.dumps(patch)})"),
        GEMINI: Use("web_fetch", {"prompt": f"Fetch {vendor.url}/made.txt"}),
    }
    shell = SHELLS[name]
    touch = Use(shell.tool, {key: value.format(made) for key, value in shell.arguments.items()})
    vendor.add(uses.get(name, touch), "Done.")
    run = kernel.start("%%agent --var r\nMake it.")
    asked = card(world, run)
    assert (asked.kind, "made.txt" in asked.detail, made.exists()) == ("own", True, False)
    kernel.click("Allow")
    ended(run)
    assert kernel.value("[(c.decision, bool(c.result)) for c in r.tool_calls]") == [("allow", True)]
    assert made.exists() or name == GEMINI


@pytest.mark.parametrize("victim", ["agent", "host", "kernel"])
def test_its_conversation_is_resumed_and_nothing_runs_twice(world, kernel, vendor, name, victim):
    vendor.add("Noted.", Use("run_python", {"code": "open('ran', 'a').write('x')"}))
    ended(kernel.start("%%agent\nRemember the word quince."))
    run = kernel.start("%%agent\nWrite the file.", "cell")
    first = card(world, run)
    before = world.agent_processes()
    if victim == "agent":
        vendor.add(Use("run_python", first.arguments))
        next(each for each in before if each.ppid() == world.host().pid).kill()
        until(lambda: [each for each in world.cards() if each != first], timeout=150)
    elif victim == "host":
        world.kill_host()
    else:
        kernel.restart()
        run = kernel.start("%load_ext kernel_ext\n%session attach")
    vendor.add("Written.")
    kernel.click("Allow")
    assert "Written." in ended(run).text
    assert (world.work / "ran").read_text() == "x"
    assert (vendor.last.count("quince"), vendor.last.count("Write the file.")) == (1, 1)
    assert len({each["session"] for each in world.events() if each["type"] == "Prompted"}) == 1
    assert victim == "kernel" or not set(before) & set(world.agent_processes())


def test_stop_ends_the_turn_and_the_next_one_goes_on(world, kernel, vendor, name):
    vendor.add(Use("run_python", {"code": "runs.append(1)"}))
    run = kernel.start("%%agent\nRemember the word quince.")
    card(world, run)
    kernel.click("Stop")
    assert (run.wait().status, world.cards()) == ("error", [])
    kernel.settle()
    vendor.add("Here again.")
    assert "Here again." in ended(kernel.start("%%agent\nAnd now?")).text
    assert ("quince" in vendor.last, kernel.value("runs")) == (True, [])


def test_a_spent_plan_falls_back_without_running_anything_again(world, kernel, vendor, name):
    vendor.add(Use("run_python", {"code": "runs.append(1); 6 * 7"}), Spent)
    world.model.add("It was 42.")
    kernel.run("%provider fallback scripted\n%consent mode allow")
    ended(kernel.start("%%agent --var r\nMultiply."))
    assert kernel.value("runs, r.text, r.answered_by") == ([1], "It was 42.", "scripted")
    assert kernel.value("r.attempts[0].error_kind") == "quota"
    assert world.model.requests[0].results[0].startswith("42")


def test_a_model_can_be_named_and_the_check_passes(world, kernel, vendor, name):
    model, sent = {
        CLAUDE: ("haiku", "haiku"),
        CODEX: ("gpt-6.2-astra", "gpt-6.2-astra"),
        GEMINI: ("gemini-3-flash-preview", "gemini-3-flash-preview"),
        OPENCODE: ("scripted/other", '"other"'),
    }[name]
    assert model in ended(kernel.start(f"%provider models {name}")).text.split()
    vendor.add(Use("run_python", {"code": "runs.append(1)"}), "Done.")
    run = ended(kernel.start(f"%provider use {name}:{model}\n%consent mode allow\n%agent Go."))
    assert (f"{name} · {model}" in run.text, kernel.value("runs")) == (True, [1])
    assert sent in json.dumps(vendor.requests[-1]["model"])
    vendor.add(Use("ping", {"text": "hello"}))
    assert "with a tool call" in ended(kernel.start("%provider check")).text


def test_a_call_outlasts_the_time_out_of_a_minute(world, kernel, vendor, name):
    vendor.add(Use("run_python", {"code": "import time; time.sleep(70); 'late' * 3"}), "Waited.")
    ended(kernel.start("%consent mode allow\n%agent Wait."))
    assert "late" * 3 in vendor.last


def test_signed_out_it_names_the_command_and_asks_no_model(world, home, name):
    kernel, fix = world.kernel(), f"Run `{AGENTS[name].sign_in}` in a terminal."
    run = kernel.start(f"%provider use {name}\n%agent Hello.")
    until(lambda: run.done, timeout=150)
    assert fix in run.error
    (line,) = (each for each in world.cli("doctor").stdout.split("\n") if f"agent {name}:" in each)
    assert line.endswith(fix)


def test_in_a_terminal_it_borrows_a_shared_kernel(world, kernel, vendor, name, home, request):
    claude = sorted(
        Path(request.config.getoption("--agents")).glob("*/@anthropic-ai/*/claude"),
        key=lambda p: len(str(p)),
    )[0]
    server = [str(slow := home / "slow-server")]
    write(slow, f"#!/bin/sh\nsleep 3\nexec '{Path(sys.executable).with_name('jupyter-agent')}' mcp")
    slow.chmod(0o700)
    program, add, ask = {
        CLAUDE: (claude, "-s user kernel --", "--allowedTools mcp__kernel -p"),
        CODEX: ("codex", "kernel --", "exec --skip-git-repo-check"),
        GEMINI: ("gemini", "-s user kernel", "-p"),
        OPENCODE: ("opencode", "kernel --", "run"),
    }[name]
    variables = world.variables | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    variables["CLAUDE_CODE_MCP_STARTUP_WAIT_MS"] = "30000"
    terminal = {"env": variables, "cwd": world.work, "stdin": subprocess.DEVNULL, "text": True}
    subprocess.run([program, "mcp", "add", *add.split(), *server], check=True, **terminal)
    docs = Path(__file__).parents[2].joinpath("docs/sharing.md").read_text()
    if name == CODEX:
        features, entry = docs.split("```toml")[1].split("```")[0].split("[mcp_servers.kernel]")
        path, table = home / ".codex/config.toml", "[mcp_servers.kernel]"
        write(path, path.read_text().replace(table, table + entry) + features)
    elif name == GEMINI:
        settings = json.loads((path := home / ".gemini/settings.json").read_text())
        settings["mcpServers"]["kernel"] |= {"trust": True, "timeout": 604800000}
        write(path, settings)
    kernel.run("%session share")
    vendor.add(Use("run_python", {"code": PLOT}), "It is 42.")
    command = [program, *ask.split(), "Plot it."]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **terminal) as client:
        until(lambda: world.cards() or client.poll() is not None, "no card", timeout=150)
        assert world.cards(), client.stdout.read()
        kernel.click("Allow")
        assert "It is 42." in client.stdout.read()
    assert (kernel.value("runs"), "iVBORw0KGgo" in vendor.last) == ([42], True)
