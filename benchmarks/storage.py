"""The journal under many figures: its size, an export, and what deleting gives back."""

import sys
import time
from pathlib import Path

from benchmarks.bench import Kernel, scratch_world
from kernel_ext.testing import Say, Seen, run_python
from tests.support.figures import SHOW, figure, on_disk
from tests.support.world import World

_TURNS, _SIDE = 400, 381  # a figure of 0.58 MB, as a notebook saves it


def _peak(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def _draw(world: World, kernel: Kernel, seeds: list[int]) -> None:
    path = world.work / "figure.png"

    def respond(seen: Seen) -> Say | str:
        world.model.requests.clear()
        return "There." if seen.results else run_python(SHOW.replace("figure-{}.png", str(path)))

    world.model.add(respond)
    for seed in seeds:
        path.write_bytes(figure(seed, _SIDE))
        kernel.run("%agent Show it.")


def measure() -> dict[str, float]:
    figures = {}
    with scratch_world() as world, Kernel(sys.executable, world.variables) as kernel:
        kernel.run("%load_ext kernel_ext\n%consent mode allow\n%session use same")
        _draw(world, kernel, [0] * _TURNS)
        world.cli("prune")
        figures[f"{_TURNS} turns with the same figure, MB"] = on_disk(world) / 1e6
        kernel.run("%session use different")
        _draw(world, kernel, list(range(1, _TURNS + 1)))
        world.cli("prune")
        full, pictures = on_disk(world), _TURNS * len(figure(0, _SIDE))
        figures[f"and {_TURNS} more with different ones, MB"] = full / 1e6
        figures["that / the bytes of the pictures"] = full / pictures
        figures["the host's peak, MB"] = _peak(world.host().pid) / 1e6
        for suffix in ("ipynb", "md", "json"):
            Path(f"/proc/{kernel.process.pid}/clear_refs").write_text("5")  # resets the peak
            before = _peak(kernel.process.pid)
            kernel.run(f"%session export all.{suffix}")
            figures[f"export as .{suffix} adds to the kernel's peak, MB"] = (
                _peak(kernel.process.pid) - before
            ) / 1e6
        began = time.perf_counter()
        kernel.run("%session delete different")
        figures["deleting those, s"] = time.perf_counter() - began
        figures["what is left, MB"] = on_disk(world) / 1e6
    return figures
