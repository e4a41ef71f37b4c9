"""Tools as a user meets them: through a real kernel and the real host."""

import json
from pathlib import Path

import psutil
import pytest

from kernel_ext.ipc import protocol as p
from kernel_ext.testing import call
from kernel_ext.values.cards import Answer
from tests.support.kernels import until
from tests.support.world import is_gone

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))


def results(cell, model):
    assert cell.wait().status == "ok", cell.text
    return model.requests[-1].results


def answer(world, tool, decision="allow", arguments=None):
    """Wait for the next card, which must be this tool's, and answer it."""
    card = world.card()
    assert card.tool == tool
    world.request(p.Respond(card.id, Answer(decision, arguments=arguments)))
    return card


def test_a_file_is_read_with_no_card_and_changed_after_its_diff_is_allowed(world, model, kernel):
    path = world.work / "notes.txt"
    path.write_bytes(b"one\r\ntwo\r\n")
    edit = call("edit_file", path="notes.txt", old="two", new="three")
    model.add(call("read_file", path="notes.txt"), edit, "Done.")
    cell = kernel.start("%agent edit")
    assert "-two\n+three\n" in world.card().detail
    kernel.sees("three")
    assert path.read_bytes() == b"one\r\ntwo\r\n"
    kernel.click("Allow")
    assert results(cell, model)[0] == "one\ntwo\n"
    assert path.read_bytes() == b"one\r\nthree\r\n"


def test_always_covers_no_hidden_or_outside_path(world, model, kernel):
    (world.work / ".secret").write_text("hidden")
    writes = [call("write_file", path=path, content="x") for path in ("a", "b", ".c", "../d")]
    model.add(*writes, *[call("read_file", path=".secret")] * 2, "Done.")
    cell = kernel.start("%agent write")
    assert not answer(world, "write_file", "always").guarded
    assert answer(world, "write_file", "deny").arguments["path"] == ".c"
    assert answer(world, "write_file", "deny").arguments["path"] == "../d"
    assert answer(world, "read_file").guarded
    assert answer(world, "read_file", "deny").guarded
    assert results(cell, model)[4:] == ["hidden", "The user denied this call."]
    assert sorted(path.name for path in world.work.iterdir()) == [".secret", "a", "b"]
    assert not (world.work.parent / "d").exists()


@pytest.mark.parametrize("changed", [False, True])
def test_an_edited_write_outlives_its_host_unless_the_file_changed(world, model, kernel, changed):
    path = world.work / "f.txt"
    path.write_text("before")
    model.add(call("write_file", path="f.txt", content="the model's"), "Done.")
    cell = kernel.start("%agent write")
    world.card()
    world.kill_host()
    if changed:
        path.write_text("mine")
    answer(world, "write_file", arguments={"path": "f.txt", "content": "edited"})
    assert ("has changed" in results(cell, model)[0]) == changed
    assert path.read_text() == ("mine" if changed else "edited")


def test_the_users_functions_run_in_their_kernel(world, model, kernel):
    kernel.run("""
import asyncio, datetime
seen = []

@kernel_ext.tool
def weekday(day: datetime.date) -> str:
    "Name a date's weekday."
    seen.append(day.year)
    return day.strftime("%A")

@kernel_ext.tool(consent=False)
async def share(total: float, among: int):
    await asyncio.sleep(0)
    print("dividing")
    return total / among
""")
    calls = [call("share", total=9, among=among) for among in (2, "many", 0)]
    model.add(*calls, call("weekday", day="2024-02-29"), "Done.")
    cell = kernel.start("%agent go")
    assert answer(world, "weekday").arguments == {"day": "2024-02-29"}
    good, wrong, raised, weekday = results(cell, model)
    assert "dividing" in good
    assert "4.5" in good
    assert "Wrong arguments" in wrong
    assert "dividing" not in wrong
    assert "ZeroDivisionError" in raised
    assert "Thursday" in weekday
    assert kernel.value("seen") == [2024]
    assert "Name a date's weekday." in json.dumps(model.requests[0].body["tools"])


def test_an_mcp_call_gets_a_card_and_a_broken_server_only_a_note(world, model):
    servers = {"time": {"command": "mcp-server-time"}, "gone": {"command": "no-such-program"}}
    world.configure(Mcp={"servers": {"mcpServers": servers}})
    kernel = world.kernel()
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    model.add(call("time__convert_time", time="12:00", **zones), "Done.")
    cell = kernel.start("%agent when")
    kernel.sees("convert_time on the MCP server time")
    kernel.sees("Asia/Tokyo")
    kernel.click("Allow")
    assert "T21:00:00+09:00" in results(cell, model)[0]
    assert "no-such-program" in cell.text
    services = kernel.run("%session services").text
    assert "mcp:time" in services
    assert "MCP server gone could not start" in services


@pytest.fixture
def stubborn(world, model):
    """A kernel, and the processes of an MCP server whose child outlives it."""
    launcher = {"command": "sh", "args": ["-c", 'sleep 600 & exec python "$0"', SCRIPT]}
    world.configure(Mcp={"servers": {"s": launcher}}, Consent={"mode": "allow"})
    kernel = world.kernel()
    model.add(call("s__pid"), "Done.")
    server = psutil.Process(int(results(kernel.start("%agent go"), model)[0]))
    [child] = server.children()
    return kernel, [server, child]


def test_stopping_the_host_leaves_no_mcp_process(world, stubborn):
    _, processes = stubborn
    assert world.cli("stop").returncode == 0
    until(lambda: all(map(is_gone, processes)), "a process was left")


def test_the_next_host_clears_up_after_a_killed_one_and_repeats_no_call(world, model, stubborn):
    kernel, processes = stubborn
    marker = world.work / "marker"
    model.add(call("s__stall", marker=str(marker)), "Done.")
    cell = kernel.start("%agent stall")
    until(marker.exists)
    marker.unlink()
    world.kill_host()
    assert "effect is unknown" in results(cell, model)[0]
    assert all(map(is_gone, processes))
    assert not marker.exists()


def test_changing_folder_moves_paths_but_not_what_is_read_unasked(world, model, kernel):
    (world.work / "AGENTS.md").write_text("Masses are in grams.")
    (world.work / "own.txt").write_text("own")
    (world.work.parent / "private.txt").write_text("private words")
    reads = [call("read_file", path=path) for path in ("work/own.txt", "private.txt")]
    model.add(*reads, "Done.", "Fine.")
    kernel.run("%cd ..")
    cell = kernel.start("%agent read")
    assert answer(world, "read_file", "deny").arguments["path"] == "private.txt"
    assert results(cell, model) == ["own", "The user denied this call."]
    kernel.run("kernel_ext.ask('see @private.txt')")
    sent = str(model.requests[-1].messages)
    assert ("in grams" in sent, "private words" in sent) == (True, False)
