"""`jupyter agent mcp` lends a shared kernel to the real MCP client, and never another kernel."""

from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress

import pytest
from mcp import MCPError
from nbformat.v4 import new_code_cell

from kernel_ext.cli.mcp.borrower import ARGUMENT_BYTES
from kernel_ext.testing import run_python
from tests.support.kernels import PATIENCE, until
from tests.support.outside import McpClient, said

APPEND = "open('ran', 'a').write('x'); 6 * 7"


@pytest.fixture
def connect(world):
    with ExitStack() as stack:

        def connect(*flags):
            stack.callback((client := McpClient(world, *flags)).close)
            return client

        yield connect


@pytest.fixture
def log(kernel):
    """The run of the cell that has shared the kernel."""
    kernel.run("rows = [1, 2, 3]")
    return kernel.run("%session share", "share")


def give_up_on(client, code, gate):
    """Stop waiting for a call once its code is at the gate."""
    call = client.start(code=code)
    gate.wait()
    call.cancel()
    client.tools()  # by now the server has heard of that


def shows(run, text):
    until(lambda: text in run.text, lambda: run.text)


def test_a_call_waits_on_a_card_is_shown_and_journalled_and_can_be_undone(kernel, log, connect):
    client = connect()
    names = ["run_python", "inspect", "read_cells", "edit_cells", "run_cells"]
    assert [tool.name for tool in client.tools()] == names
    code = "import matplotlib.pyplot as plt\nrows.clear(); plt.plot([1]); print('cleared')"
    call = client.start(code=code)
    kernel.sees("some-agent asks: Run this code?")
    kernel.sees("May change rows in place.")
    kernel.click("Allow")
    assert "cleared" in said(call) and "rows: 3 → 0 items" in said(call)
    assert call.result().content[1].mime_type == "image/png"
    shows(log, "some-agent")
    assert code in log.text and any("image/png" in out.get("data", {}) for out in log.outputs)

    assert "list" in client.call("inspect", name="rows")
    assert kernel.run("%outcome list").text.count("some-agent") == 2
    assert "1." in kernel.run("%session export plain.ipynb --plain").text.split("these: ")[1]
    kernel.run("%outcome undo")
    assert kernel.value("rows") == [1, 2, 3]
    assert ["undid" in client.call("inspect", name="rows") for _ in "12"] == [True, False]


def test_a_denial_a_stop_and_wrong_calls_are_errors_that_say_so(world, kernel, log, connect, gate):
    client = connect()
    call = client.start(code=APPEND)
    world.cli("deny", world.card().id, "--reason", "Not now.")
    assert said(call) == "Error: The user denied this call. Not now."
    assert "Wrong arguments" in client.call(source="1")
    assert "There is no tool `write_file`" in client.call("write_file", path="x", content="")
    assert "the limit is 4,000,000" in client.call(code="#" * 4_000_001)
    call = client.start(code=gate.code)
    world.cli("allow", world.card().id)
    gate.wait()
    world.cli("cancel")
    assert said(call).startswith("Error: The user stopped it.")
    assert not (world.work / "ran").exists()


def test_cells_are_read_and_a_turn_can_be_open_meanwhile(world, kernel, log, connect, model):
    kernel.save(new_code_cell("total = sum(rows)", id="sum"))
    model.add(run_python("1"), "Done.")
    turn = kernel.start("%%agent\nGo.")
    card = world.card()
    assert "total = sum(rows)" in connect().call("read_cells", cells=["sum"])
    world.cli("allow", card.id)
    assert "Done." in turn.wait().text
    assert kernel.value("kernel_ext.peek().text") == "Done."


@pytest.mark.parametrize("how", ["times out", "cancels", "leaves", "is killed", "is unshared"])
def test_the_card_is_withdrawn_when_the_client(world, kernel, log, connect, how):
    client = connect()
    call = client.start(timeout=3 if how == "times out" else None, code=APPEND)
    card = world.card()
    if how in ("cancels", "leaves"):
        call.cancel()
    if how == "leaves":
        client.close()
    elif how == "is killed":
        client.process.kill()
    elif how == "is unshared":
        kernel.run("%session unshare")
        assert "no longer shared. Nothing ran." in said(call)
    shows(log, "Withdrawn, since the")
    assert "is not open" in world.cli("allow", card.id).stderr
    assert not (world.work / "ran").exists()
    with suppress(MCPError, CancelledError):
        call.result(PATIENCE)


def test_code_that_outlasts_the_clients_patience_ends_and_is_not_run_again(
    world, kernel, log, connect, gate
):
    kernel.run("%consent mode allow")
    client, code = connect(), f"{gate.code}\n{APPEND}"
    give_up_on(client, code, gate)
    again = client.start(code=code)
    gate.open()
    assert said(again).endswith("It was not run again.]\n42")
    assert (world.work / "ran").read_text() == "x"


def test_a_result_that_was_undone_is_not_given_in_place_of_a_run(kernel, log, connect, gate):
    kernel.run("%consent mode allow")
    client, code = connect(), f"{gate.code}\nrows.append(4)"
    give_up_on(client, code, gate)
    gate.open()
    shows(log, "rows: 3 → 4 items")
    kernel.run("%outcome undo")
    assert "undid" in client.call(code=code)
    client.call("inspect", name="rows")
    assert kernel.value("rows, kernel_ext.outcome().prompt") == ([1, 2, 3, 4], code)


def test_a_call_waits_for_a_busy_kernel(world, kernel, log, connect, gate):
    kernel.run("%consent mode allow")
    client = connect()
    kernel.start(f"{gate.code}\nrows.append(4)")
    gate.wait()
    call = client.start(code="rows")
    kernel.sees("Waiting for the kernel")
    gate.open()
    assert said(call) == "[1, 2, 3, 4]"


def test_the_card_and_the_sharing_outlive_the_host_but_not_its_stop(world, kernel, log, connect):
    client = connect()
    call = client.start(code=APPEND)
    card = world.card()
    world.kill_host()
    assert world.card() == card
    kernel.click("Allow")
    assert (said(call), (world.work / "ran").read_text()) == ("42", "x")
    world.kill_host()
    assert "list" in client.call("inspect", name="rows")

    call = client.start(code=APPEND)
    world.card()
    world.cli("stop")
    assert "stopped the host" in said(call)
    shows(log, "no longer shared")
    assert (client.call(code=APPEND).startswith("Error"), world.hosts()) == (True, [])
    assert "No card is open" in world.cli("show").stdout


def test_a_call_that_a_dying_host_never_read_goes_to_the_next(world, kernel, log, connect):
    client = connect()
    assert "list" in client.call("inspect", name="rows")
    world.host().suspend()
    call = client.start("inspect", name="rows")
    # This needs no host, and is taken after the first call, which has then been sent.
    assert "the limit is" in client.call(code="#" * ARGUMENT_BYTES)
    world.kill_host()
    assert "list" in said(call)


def test_nothing_is_lent_until_it_is_shared(world, connect):
    client = connect()
    assert (len(client.tools()), world.hosts()) == (5, [])
    assert "%session share" in client.call("inspect", name="x")
    kernel = world.kernel()
    kernel.run("x = 1\n%session")
    assert client.call("inspect", name="x").startswith("Error: No kernel is shared.")
    for ending in ("%session unshare", "%session new", "%session close", "%reload_ext kernel_ext"):
        assert "is shared" in kernel.run("%session share\n%session share\n%session").text
        assert "int" in client.call("inspect", name="x")
        assert "is shared" not in kernel.run(f"{ending}\n%session").text
        assert "no longer shared" in client.call("inspect", name="x")


def test_a_dead_kernel_is_never_replaced_by_another(world, kernel, log, connect, gate):
    client, other = connect(), world.kernel("other.ipynb")
    other.run("rows = 'of the other'\n%session share")
    assert "`analysis`, `other`" in connect().call("inspect", name="rows")
    assert "of the other" in connect("--session", "other").call("inspect", name="rows")
    assert "has no shared kernel" in connect("--session", "nope").call("inspect", name="rows")

    running = client.start(code=gate.code)
    world.cli("allow", world.card().id)
    gate.wait()
    waiting = client.start(code=APPEND)
    world.card()
    kernel.restart(kill=True)
    assert "effect is unknown" in said(running)
    assert (said(waiting).endswith("Nothing ran."), world.cards()) == (True, [])
    assert "answer" not in kernel.run("%load_ext kernel_ext\nrows = 'new'\n%session").text
    assert "analysis.ipynb has ended, was restarted" in client.call("inspect", name="rows")
    kernel.run("%session share")
    assert client.call("inspect", name="rows").startswith("[The kernel was restarted.")
