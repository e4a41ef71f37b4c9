"""How long it takes to describe a notebook to the model."""

import statistics
import subprocess
import sys
import time

FRAME = """
import numpy as np, pandas as pd
rows = 10_000_000
df = pd.DataFrame({"id": np.arange(rows), "mass": np.ones(rows), "day": np.zeros(rows, "M8[s]")})
"""
NOTEBOOKS = {
    "3 variables": "rate, title, sizes = 0.5, 'Penguins', [1, 2, 3]",
    "10 million rows": FRAME,
    "5,000 variables": (
        "globals().update({f'v{n}': (n, str(n), [n], {n: n})[n % 4] for n in range(5000)})"
    ),
    "5,000 frames": (
        "import pandas as pd\n"
        "globals().update({f'v{n}': pd.DataFrame({'a': [n], 'b': [0.5]}) for n in range(5000)})"
    ),
}


def measure() -> dict[str, float]:
    """Give the median milliseconds for a first briefing, where every variable is news."""
    command = [sys.executable, "-m", __name__]
    return {f"{name}, ms": float(subprocess.check_output([*command, name])) for name in NOTEBOOKS}


def _time_briefing(cell: str) -> float:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    from kernel_ext.kernel.context.observer import Observer
    from kernel_ext.settings.context import Context

    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    observer, settings = Observer(shell), Context()
    observer.start()
    shell.run_cell(cell, store_history=True).raise_error()
    seconds = []
    for _ in range(21):
        began = time.perf_counter()
        observer.brief(settings, 25)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds) * 1000


if __name__ == "__main__":
    print(_time_briefing(NOTEBOOKS[sys.argv[1]]))
