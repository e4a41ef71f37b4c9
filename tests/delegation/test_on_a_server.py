"""Children whose kernels run on a second, real Jupyter Server."""

import pytest

from kernel_ext.testing import run_python
from tests.support.browser import Server
from tests.support.children import STATUSES, child_kernels, each_runs
from tests.support.kernels import until
from tests.support.relay import Relay
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("kernel server")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with World(tmp_path_factory.mktemp("server")) as world, Server(world) as server:
        yield server


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


@pytest.fixture
def kernel(world, server, relay):
    url = f"http://127.0.0.1:{relay.port}/"
    world.configure(
        Delegation={"server_url": url, "server_token_env": "CLUSTER"},
        Consent={"mode": "allow"},
        Watchdog={"check_seconds": 0.1},
    )
    return world.kernel(variables={"CLUSTER": server.token, "SOME_API_KEY": "k" * 24})


def test_children_run_there_bring_back_large_values_and_leave_no_kernel(world, kernel, server):
    code = "import os\nresult = item * 2, os.getcwd(), os.environ.get('SOME_API_KEY')"
    world.model.add(each_runs(code + "\nNone"))
    kernel.run("xs = [b'a', bytes(8_000_000)]")
    kernel.run("%%delegate --map xs --var run\nGo.")
    assert kernel.value("[(len(value), *rest) for value, *rest in run.value]") == [
        (size, str(server.root), None) for size in (2, 16_000_000)
    ]
    assert (server.kernels(), child_kernels(world)) == (set(), [])
    stored = (path.read_bytes() for path in world.home.path.rglob("*") if path.is_file())
    assert not any(server.token.encode() in data for data in stored)


@pytest.mark.parametrize("ends", ["during the gap", "after it"])
def test_a_dropped_websocket_neither_loses_nor_repeats_a_call(world, kernel, server, relay, ends):
    ran, go = server.root / f"ran {ends}", server.root / f"go {ends}"
    code = (
        f"import os, time\nprint('.', file=open({ran.name!r}, 'a'), flush=True)\n"
        f"while not os.path.exists({go.name!r}): time.sleep(0.01)\nresult = 42"
    )
    world.model.add(each_runs(code))
    run = kernel.start("%%delegate --var run\nGo.")
    until(ran.exists)
    relay.drop()
    if ends == "after it":
        until(lambda: len(relay.websockets) == 2)
    go.touch()
    assert run.wait().status == "ok", run.text
    assert (kernel.value("run.value"), ran.read_text()) == (42, ".\n")
    assert kernel.value("run.children[0].tool_calls[0].result") == "result = 42"


@pytest.mark.parametrize("fate", ["os._exit(1)", "os.kill(os.getpid(), signal.SIGSTOP)"])
def test_a_kernel_that_dies_or_stops_there_ends_its_child(kernel, model, server, fate):
    model.add(run_python(f"import os, signal\n{fate}"))
    kernel.run("%config Watchdog.stall_seconds = 2")
    kernel.fail("%%delegate --var run\nGo.")
    assert (kernel.value(STATUSES), server.kernels()) == ([("failed", "kernel_died")], set())


def test_the_next_run_deletes_the_kernels_of_a_host_that_was_killed(world, kernel, model, server):
    model.add(run_python("open('asleep', 'w')\nimport time\ntime.sleep(600)"))
    run = kernel.start("%%delegate --var run\nGo.")
    until((server.root / "asleep").exists)
    world.kill_host()
    run.wait()
    kernel.settle()
    assert (kernel.value(STATUSES), server.kernels()) == ([("failed", "interrupted")], set())


def test_a_wrong_token_address_or_kernelspec_is_named_before_any_request(kernel, model, relay):
    assert "Did you mean `python3`" in kernel.fail("%%delegate --kernel python\nGo.").text
    kernel.run("%env CLUSTER=not-the-token")
    assert "server_token_env" in kernel.fail("%%delegate\nGo.").text
    kernel.run(f"%config Delegation.server_url = 'http://127.0.0.1:{relay.port}/?token=abc'")
    assert "no token in it" in kernel.fail("%%delegate\nGo.").text
    assert not model.requests
