"""Children against bare kernels that are started, used and stopped at the same parallelism."""

import secrets
import subprocess
import sys
import time
from pathlib import Path

import anyio
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from benchmarks.bench import MB, scratch_world
from tests.support.children import each_runs
from tests.support.world import World

_CHILDREN, _PARALLEL = 200, 4


async def _bare_kernel(world: World, lanes: anyio.Semaphore, number: int) -> None:
    """It is started as a child's is: over Unix sockets, and with no history file."""
    async with lanes:
        socket = Path(world.work, secrets.token_hex(4))
        manager = AsyncKernelManager(transport="ipc", ip=str(socket))
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        manager._kernel_spec = KernelSpec(argv=[*argv, "--HistoryManager.hist_file=:memory:"])
        await manager.start_kernel(env=world.variables, stderr=subprocess.DEVNULL)
        client = manager.client()
        client.start_channels(hb=False, stdin=False, control=False)
        reply = await client.execute(f"result = {number} * 2", reply=True)
        assert reply["content"]["status"] == "ok"
        client.stop_channels()
        await manager.shutdown_kernel()


async def _bare(world: World) -> float:
    began, lanes = time.perf_counter(), anyio.Semaphore(_PARALLEL)
    async with anyio.create_task_group() as kernels:
        for number in range(_CHILDREN):
            kernels.start_soon(_bare_kernel, world, lanes, number)
    return time.perf_counter() - began


def measure() -> dict[str, float]:
    with scratch_world() as world:
        world.model.add(each_runs("result = item * 2"))
        kernel = world.kernel()
        kernel.run(f"%consent mode allow\nitems = range({_CHILDREN})")
        began, memory = time.perf_counter(), {}
        run = kernel.start(f"%%delegate --map items --parallel {_PARALLEL} --var run\nDouble it.")
        while not run.done:
            time.sleep(0.25)
            if host := world.host():
                memory[len(world.model.requests) // 2] = host.memory_info().rss / MB
        ours = time.perf_counter() - began
        assert kernel.value("run.value") == [item * 2 for item in range(_CHILDREN)]
        early = next(size for done, size in memory.items() if done >= _CHILDREN // 4)
        bare = anyio.run(_bare, world)
    return {
        f"{_CHILDREN} children, s": ours,
        "children / bare kernels": ours / bare,
        "the host after a quarter of them, MB": early,
        "the host after all / after a quarter": memory[max(memory)] / early,
    }
