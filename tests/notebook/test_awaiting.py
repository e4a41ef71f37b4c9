"""A step that awaits runs the kernel's own loop, in which the user's cells are waiting too."""

import pytest

from kernel_ext.testing import call, run_python
from tests.support.corpus import CLIENT
from tests.support.kernels import until
from tests.support.steps import start_agent, take_turn
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("awaiting")

WAIT = """
import asyncio, os
open("waiting", "w").close()
while not os.path.exists("go"):
    await asyncio.sleep(0.005)
for _ in range(20):
    await asyncio.sleep(0.005)
order.append("step")
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("awaiting")) as world:
        yield world


@pytest.fixture(scope="module")
def kernel(world):
    return start_agent(world)


@pytest.fixture
def folder(world, kernel):
    kernel.run("order = []\n!rm -f waiting go")
    return world.work / "agent"


@pytest.mark.parametrize("background", [False, True])
def test_an_async_tool_can_use_a_client_that_cells_have_used(kernel, model, background):
    kernel.run(CLIENT)
    kernel.run("@kernel_ext.tool\nasync def fetch():\n    return (await client.get('/')).text")
    [result] = take_turn(kernel, model, call("fetch"), background=background)
    assert result["text"] == "hello"
    kernel.run("await client.get('/')\nawait client.aclose()\nserver.close()")


@pytest.mark.parametrize(
    "ask",
    [
        "%agent Blocking.",
        "%%agent --bg\nIn the background.",
        "import asyncio\nawait asyncio.sleep(0)\nkernel_ext.ask('From a cell that awaits.');",
        "import asyncio\nasyncio.get_running_loop().call_later(0.1, kernel_ext.ask, 'No cell.');",
    ],
)
def test_no_cell_starts_in_the_middle_of_a_step(kernel, model, folder, ask):
    model.add(run_python(WAIT), "Done.")
    asked = len(model.requests)
    kernel.start(ask)
    until((folder / "waiting").exists)
    queued = [kernel.start(f"order.append({number}); print({number})") for number in (1, 2, 3)]
    (folder / "go").touch()
    assert [run.wait().text for run in queued] == ["1\n", "2\n", "3\n"]
    assert kernel.value("order") == ["step", 1, 2, 3]
    until(lambda: len(model.requests) == asked + 2)


def test_an_interrupt_cancels_the_step_and_spares_the_users_task(kernel, model, folder):
    kernel.run(
        "import asyncio, os, time\nasync def busy():\n"
        "    while True: time.sleep(0.002); await asyncio.sleep(0)\n"
        "task = asyncio.create_task(busy())"
    )
    waits = (
        "asyncio.get_running_loop().call_soon(os.mkdir, 'waiting')\n"
        "try: await asyncio.Event().wait()\n"
        "finally: order.append(await asyncio.sleep(0, 'tidy'))"
    )
    for _ in range(3):
        model.add(run_python(waits))
        run = kernel.start("%agent Wait.")
        until((folder / "waiting").exists)
        (folder / "waiting").rmdir()
        kernel.interrupt()
        assert run.wait().reply["ename"] == "KeyboardInterrupt"
        kernel.settle()
    assert kernel.value("order, task.cancel()") == (["tidy"] * 3, True)
