import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import psutil
import pytest

from kernel_ext.agent.tools.base import ToolError, Use
from kernel_ext.host import mcp
from kernel_ext.host.mcp.config import resolve
from kernel_ext.host.mcp.pool import tool_name
from kernel_ext.host.plugins.registry import TOOL_NAME, Registry
from kernel_ext.host.plugins.services import ServiceRunner
from kernel_ext.values.environment import OWNER_VARIABLE, Environment

pytestmark = pytest.mark.anyio
SCRIPT = str(Path(__file__).with_name("mcp_server.py"))
SAMPLE = {"command": "python", "args": [SCRIPT]}


class Bench:
    """The MCP service on a real runner, and one kernel's view of it."""

    def __init__(self, folder):
        self.folder = folder
        self.registry = Registry(folder)
        self.registry.install("kernel-ext", mcp.register)
        self.runner = ServiceRunner(self.registry, 30)
        self.notes = []
        self.variables = {"PATH": os.defpath, OWNER_VARIABLE: str(folder)}

    def open(self): ...

    def close(self): ...

    async def load(self, servers, **more):
        settings = {"Mcp": {"servers": servers, **more}}
        self.environment = Environment(str(self.folder), sys.executable, self.variables, settings)
        tools = await self.registry.toolboxes[0](self.environment, self.notes.append)
        self.tools = {tool.spec.name: tool for tool in tools}
        return list(self.tools)

    async def call(self, tool, /, **arguments):
        return await self.tools[tool].run(Use(1, "call", arguments, self.environment))

    async def reaches(self, state):
        while self.runner.report()[-1].state != state:
            await anyio.sleep(0.01)

    def processes(self):
        found = psutil.process_iter(["environ"])
        return [
            p for p in found if (p.info["environ"] or {}).get(OWNER_VARIABLE) == str(self.folder)
        ]


@pytest.fixture
async def bench(tmp_path):
    bench = Bench(tmp_path)
    async with bench.runner.running(bench):
        yield bench
    assert bench.processes() == []
    assert [each for each in bench.registry.diagnostics if each.subject == "service mcp"] == []


@pytest.fixture
def http_server(tmp_path):
    processes = []

    async def start(transport, port=0):
        file = tmp_path / f"port{len(processes)}"
        processes.append(subprocess.Popen([sys.executable, SCRIPT, transport, file, str(port)]))
        while not (file.exists() and file.read_text()):
            assert processes[-1].poll() is None
            await anyio.sleep(0.02)
        return processes[-1], int(file.read_text())

    yield start
    for process in processes:
        process.kill()
        process.wait()


async def test_the_real_time_and_git_servers_work_from_pasted_json(bench):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (
        ["init", "-q"],
        [*identity, "commit", "-q", "--allow-empty", "-m", "First light"],
    ):
        subprocess.run(["git", *command], cwd=bench.folder, check=True)
    git = {"command": "mcp-server-git", "args": ["-r", "${workspaceFolder}"]}
    servers = {
        "time": {"type": "stdio", "command": "mcp-server-time", "autoApprove": ["convert_time"]},
        "git": git | {"tools": ["git_log", "git_statu"]},
        "off": {"command": "missing", "disabled": True},
    }
    names = await bench.load(json.dumps({"mcpServers": servers}))
    assert names == ["time__get_current_time", "time__convert_time", "git__git_log"]
    assert sorted(bench.notes) == [
        "MCP server `git` has no tool `git_statu`. Did you mean `git_status`?",
        "MCP server `time` has fields with no effect here: `autoApprove`.",
    ]

    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    review = await bench.tools["time__convert_time"].review(arguments, bench.environment)
    assert (review.kind, review.title) == ("tool", "Call convert_time on the MCP server time")
    assert "T21:00:00+09:00" in (await bench.call("time__convert_time", **arguments)).text
    assert (await bench.call("time__convert_time", time=12)).is_error
    assert "First light" in (await bench.call("git__git_log", repo_path=str(bench.folder))).text
    rows = {row.name: row.state for row in bench.runner.report()}
    assert rows == {"mcp": "running", "mcp:time": "running", "mcp:git": "running"}


async def test_a_server_is_shared_and_gets_only_the_keys_that_its_entry_names(bench):
    bench.variables |= {"OPENAI_API_KEY": "sk-not-for-servers", "DB": "the-db-password"}
    servers = {"s": SAMPLE | {"env": {"DB_PASSWORD": "${DB}", "PORT": 1}}}
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(bench.load, servers)
    [process] = bench.processes()
    assert process.environ()["DB_PASSWORD"] == "the-db-password"
    assert process.cwd() == str(bench.folder.resolve())
    assert (await bench.call("s__variable", name="OPENAI_API_KEY")).text == "unset"
    assert (await bench.call("s__variable", name="DB_PASSWORD")).text == "[masked: DB_PASSWORD]"
    assert (await bench.call("s__picture")).images[0].media_type == "image/png"


async def test_vs_codes_file_works_as_it_is_and_its_keys_are_masked(bench):
    (bench.folder / ".env").write_text("FILE_TOKEN=token-from-the-file\n")
    pasted = """{
        // Asked for once.
        "inputs": [{"type": "promptString", "id": "db", "description": "DB", "password": true}],
        "servers": {"s": {
            "type": "stdio", "command": "python", "args": [SCRIPT],
            "env": {"DB": "${input:db}"}, "envFile": "${workspaceFolder}/.env",
            "includeTools": ["variable", "p*"], "excludeTools": ["picture", "crashh"],
        },},
    }""".replace("SCRIPT", json.dumps(SCRIPT))
    assert await bench.load(pasted) == []
    assert "Set the variable MCP_INPUT_DB" in bench.notes.pop()
    bench.variables["MCP_INPUT_DB"] = "typed-in-by-the-user"
    assert await bench.load(pasted) == ["s__pid", "s__variable"]
    assert bench.notes == ["MCP server `s` has no tool `crashh`. Did you mean `crash`?"]
    assert (await bench.call("s__variable", name="DB")).text == "[masked: MCP_INPUT_DB]"
    assert (await bench.call("s__variable", name="FILE_TOKEN")).text == "[masked: FILE_TOKEN]"


async def test_a_call_in_flight_is_not_repeated_and_the_next_restarts_the_server(bench):
    await bench.load({"s": SAMPLE})
    tally = bench.folder / "tally"
    with pytest.raises(ToolError, match=r"(?s)not repeated.*out of memory"):
        await bench.call("s__crash", tally=str(tally))
    second = int((await bench.call("s__pid")).text)
    assert tally.read_text() == "called\n"

    psutil.Process(second).kill()
    await bench.reaches("failed")
    assert int((await bench.call("s__pid")).text) != second


async def test_an_idle_server_ends_and_its_tools_stay_on_offer(bench):
    names = await bench.load({"s": SAMPLE}, idle_seconds=0.05)
    await bench.reaches("idle")
    assert await bench.load({"s": SAMPLE}, idle_seconds=0.05) == names
    assert bench.runner.report()[-1].state == "idle"
    assert not (await bench.call("s__pid")).is_error


async def test_the_oldest_idle_servers_of_a_name_are_forgotten_and_still_work(bench, monkeypatch):
    async def load_and_idle(key):
        await bench.load({"s": SAMPLE | {"env": {"KEY": key}}}, idle_seconds=0.05)
        await bench.reaches("idle")
        return bench.tools

    monkeypatch.setattr("kernel_ext.host.mcp.pool._MOST_IDLE", 1)
    first, *_ = [await load_and_idle(key) for key in "abc"]
    assert [report.name for report in bench.runner.report()].count("mcp:s") == 2
    bench.tools = first
    assert not (await bench.call("s__pid")).is_error


async def test_a_frozen_server_is_replaced_before_a_call_is_sent(bench):
    await bench.load({"s": SAMPLE})
    [frozen] = bench.processes()
    frozen.suspend()
    await bench.load({"s": SAMPLE}, start_seconds=0.01)
    with pytest.raises(ToolError, match="could not start"):  # nothing starts that fast
        await bench.call("s__pid")
    await bench.load({"s": SAMPLE}, retry_seconds=0)
    assert int((await bench.call("s__pid")).text) != frozen.pid


async def test_a_cancelled_call_leaves_the_server_in_use_and_a_stop_still_ends_it(bench):
    await bench.load({"s": SAMPLE})
    [process] = bench.processes()
    marker = bench.folder / "marker"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: bench.call("s__stall", marker=str(marker)))
        while not marker.exists():
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert (await bench.call("s__pid")).text == str(process.pid)


async def test_servers_that_cannot_start_are_explained_without_their_secrets(bench):
    bench.variables["MY_TOKEN"] = "token-from-the-kernel"
    complain = "import os, sys; sys.exit(f'refused {os.environ[\"T\"]} {sys.argv[2]}')"
    arguments = ["-c", complain, "--api-key", "key-in-the-entry"]
    servers = {
        "dies": {"command": "python", "args": arguments, "env": {"T": "${MY_TOKEN}"}},
        "absent": {"command": "no-such-program"},
        "unset": {"command": "python", "env": {"A": "${NOT_SET}"}},
        "wrong": {"command": "python", "args": "-m x"},
        "empty": {},
    }
    assert await bench.load(servers) == []
    notes = {re.search("`(.*?)`", note)[1]: note for note in bench.notes}
    assert notes["dies"].endswith("refused [masked: MY_TOKEN] [masked: API_KEY]")
    assert "no command `no-such-program`" in notes["absent"]
    assert "Set the variable NOT_SET" in notes["unset"]
    assert "$.args" in notes["wrong"]
    assert "`command` or a `url`" in notes["empty"]
    subjects = {each.subject for each in bench.registry.diagnostics}
    assert subjects == {f"MCP server {name}" for name in servers}


async def test_a_silent_server_holds_up_one_turn_only(bench):
    script = "echo x >> starts; cat > /dev/null"
    for _ in range(2):
        await bench.load({"mute": {"command": "sh", "args": ["-c", script]}}, start_seconds=0.5)
    assert ["Mcp.start_seconds" in note for note in bench.notes] == [True, True]
    assert (bench.folder / "starts").read_text() == "x\n"


@pytest.mark.parametrize(("kind", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_an_http_server_gets_its_headers_and_may_restart(bench, http_server, kind, path):
    first, port = await http_server(kind)
    entry = {"type": kind, "url": f"http://127.0.0.1:{port}/{path}"}
    bench.variables["PASS"] = "let-me-in-please"
    await bench.load({"in": entry | {"headers": {"Authorization": "Bearer ${PASS}"}}, "out": entry})
    [note] = bench.notes
    assert re.match("MCP server `out` could not start.*401", note)
    assert (await bench.call("in__pid")).text == str(first.pid)

    tally = bench.folder / "tally"
    with pytest.raises(ToolError, match="not repeated"):
        await bench.call("in__crash", tally=str(tally))
    first.wait()
    second, _ = await http_server(kind, port)
    assert (await bench.call("in__pid")).text == str(second.pid)
    assert tally.read_text() == "called\n"

    second.kill()
    second.wait()
    with pytest.raises(ToolError, match="could not start"):
        await bench.call("in__pid")


@pytest.mark.parametrize(("kind", "path"), [("http-2025", "mcp"), ("sse", "sse")])
async def test_a_large_result_arrives_and_one_past_the_limit_is_refused(
    bench, http_server, kind, path
):
    process, port = await http_server(kind)
    headers = {"Authorization": "Bearer let-me-in-please"}
    # With no `type`, as Gemini CLI writes it, the transport has to be found out.
    await bench.load({"s": {"url": f"http://127.0.0.1:{port}/{path}", "headers": headers}})
    assert len((await bench.call("s__large", size=31 * 2**20)).text) == 31 * 2**20
    try:
        refusal = (await bench.call("s__large", size=32 * 2**20)).text
    except ToolError as error:
        refusal = str(error)
    assert re.search("over the limit of 32 MiB.*Ask for less", refusal[:1000])
    assert (await bench.call("s__pid")).text == str(process.pid)


@pytest.mark.parametrize("pasted", ["{oops", "[]", {"command": "x"}])
async def test_a_setting_that_names_no_servers_is_a_note(bench, pasted):
    assert await bench.load(pasted) == []
    assert bench.notes[0].startswith("Mcp.servers")


def test_a_command_is_found_on_the_kernels_path_with_its_variables(tmp_path):
    program = tmp_path / "my-server"
    program.touch(0o700)
    environment = Environment("/", sys.executable, {"PATH": str(tmp_path), "A": "1"})
    entry = {"command": "my-server", "args": ["${A}", "${env:A}", "${B:-2}", "$A", 3]}
    target = resolve(entry, environment).target
    assert (target.path, target.args) == (str(program), ("1", "1", "2", "$A", "3"))


def test_tool_names_suit_every_vendor_and_never_collide():
    servers = ["a", "a_", "a__b", "a.b", "a b", "a_b", "1st", "-", "日本", "s" * 70]
    tools = ["c", "_c", "b__c", "c.d", "c_d", "t" * 70, "t" * 71]
    names = {tool_name(server, tool) for server in servers for tool in tools}
    assert len(names) == len(servers) * len(tools)
    assert all(TOOL_NAME.fullmatch(name) for name in names)
    assert tool_name("my-git", "git_log") == "my-git__git_log"


def test_without_servers_nothing_more_is_imported():
    program = """
import asyncio, sys
from kernel_ext.host.mcp import McpServers
from kernel_ext.values.environment import Environment
assert asyncio.run(McpServers(None, print).tools(Environment("", ""), print)) == []
assert not {"mcp", "kernel_ext.host.mcp.pool"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
