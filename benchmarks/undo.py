"""What watching a step costs, beside what Kishu adds to a cell with the same code."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import nbformat

from benchmarks.bench import MB, Kernel, scratch_world
from benchmarks.peers import install
from kernel_ext.testing import Say, Seen, run_python

_TURNS, _KISHU_CELLS = 21, 5
_IMPORTS = "import numpy as np, pandas as pd\nvalues = np.random.default_rng(0).random\n"
_FRAME = "df = pd.DataFrame(values((5_000_000, 10)), columns=list('abcdefghij'))"
_READ, _CHANGE = "df['a'].mean()", "df['a'] = df['a'] + 1"
# For each namespace, the steps that are timed in it.
_CASES = {
    "400 MB frame": (_FRAME, [_READ, _CHANGE, "df.loc[0, 'b'] += 1"]),
    "5,000 variables": ("globals().update({f'v{n}': [n] for n in range(5000)})", ["v7.append(1)"]),
    "400 MB array": ("grid = values(50_000_000)", ["grid.mean()", "grid += 1"]),
    "100,000 dicts": ("rows = [{'id': n, 'x': 0.5} for n in range(100_000)]", ["rows.reverse()"]),
}
_PEAK = (
    "import tracemalloc\ntracemalloc.start()\n%agent {}\n"
    "peak = tracemalloc.get_traced_memory()[1]\ntracemalloc.stop()"
)


def measure() -> dict[str, float]:
    figures = {}
    for name, (setup, steps) in _CASES.items():
        with _with_and_without_undo(_IMPORTS + setup) as kernels:
            for step in steps:
                figures[f"{name}, `{step}`: added ms"] = _added(kernels, f"%agent {step}", _TURNS)
            if _READ in steps:
                for kernel in kernels:
                    kernel.run(_PEAK.format(_READ))
                watched, bare = (kernel.value("peak") for kernel in kernels)
                figures[f"{name}, `{_READ}`: added peak MB"] = (watched - bare) / MB
    with _with_and_without_kishu(_IMPORTS + _FRAME) as kernels:
        for step in _CASES["400 MB frame"][1]:
            added = figures[f"Kishu, `{step}`: added ms"] = _added(kernels, step, _KISHU_CELLS)
            ours = figures[f"400 MB frame, `{step}`: added ms"]
            figures[f"ours as a share of Kishu's, `{step}`"] = ours / added
    return figures


def _added(kernels: tuple[Kernel, Kernel], cell: str, times: int) -> float:
    """Give how many milliseconds longer the first kernel takes. The two take turns."""
    _, *seconds = ([kernel.run(cell) for kernel in kernels] for _ in range(times + 1))
    watched, bare = map(median, zip(*seconds, strict=True))
    return (watched - bare) * 1000


@contextmanager
def _with_and_without_undo(setup: str) -> Iterator[tuple[Kernel, Kernel]]:
    def respond(seen: Seen) -> Say | str:
        world.model.requests.clear()
        is_done = seen.messages[-1]["role"] == "tool"
        return "Done." if is_done else run_python(seen.prompt.splitlines()[-1])

    with scratch_world() as world:
        world.model.add(respond)
        with (
            Kernel(sys.executable, world.variables) as watched,
            Kernel(sys.executable, world.variables) as bare,
        ):
            for kernel in (watched, bare):
                kernel.run(f"%load_ext kernel_ext\n%consent mode allow\n{setup}")
            bare.run("%config Undo.turns = 0")
            yield watched, bare
            watched.run("%outcome undo")  # it fails if nothing was watched


@contextmanager
def _with_and_without_kishu(setup: str) -> Iterator[tuple[Kernel, Kernel]]:
    """In its test mode Kishu does not wait for a page to save, so only its own work is timed."""
    python = install("kishu", "kishu", "pandas>=3")
    with tempfile.TemporaryDirectory() as folder:
        nbformat.write(nbformat.v4.new_notebook(), notebook := Path(folder, "kishu.ipynb"))
        variables = dict(os.environ) | {
            "KISHU_PATH_ROOT": folder,
            "ENV_KISHU_TEST_MODE": "1",
            "TEST_NOTEBOOK_PATH": str(notebook),
            "IPYTHONDIR": f"{folder}/ipython",
        }
        with Kernel(python, variables) as watched, Kernel(python, variables) as bare:
            watched.run("import kishu\nkishu.init_kishu()")
            for kernel in (watched, bare):
                kernel.run(setup)
            yield watched, bare
