"""What the outline of 1,000 cells adds to a turn, from an open page and from the saved file."""

import json
import statistics

from nbformat.v4 import new_code_cell, new_output

from benchmarks.bench import scratch_world
from tests.support.browser import Page, Server, chromium
from tests.support.kernels import until

CELLS = 1000
PAIRS = 21
# The kernel times whole turns, with and without the outline in alternation.
TIMING = f"""
import json, time
seconds = {{0: [], 6000: []}}
for turn in range({PAIRS} * 2):
    room = turn % 2 * 6000
    get_ipython().run_line_magic("config", f"Context.outline_characters = {{room}}")
    BEFORE
    began = time.perf_counter()
    kernel_ext.ask("Go.", context=True)
    seconds[room].append(time.perf_counter() - began)
open("seconds.json", "w").write(json.dumps(seconds))
"""
BEFORE_EACH_TURN = {
    "a later turn": "",
    "a first turn": "kernel_ext.kernel.extension.current().notebook._last = '', ()",
}


def measure() -> dict[str, float]:
    source = "value_{0} = frame.groupby('species')['mass'].mean() * {0}\nprint(value_{0})\n" * 3
    shown = [new_output("stream", text="Adelie 3700.66\n" * 10)]
    cells = [new_code_cell(source.format(n), outputs=shown) for n in range(CELLS - 1)]
    figures = {}
    with scratch_world() as world:
        world.model.add(lambda seen: "It is 42.")
        result = world.work / "seconds.json"

        def note(name: str) -> None:
            until(lambda: result.exists() and result.stat().st_size, timeout=600)
            assert f"with {CELLS:,} cells" in world.model.requests[-1].prompt
            bare, outlined = map(statistics.median, json.loads(result.read_text()).values())
            figures[f"{name}: a turn without it, ms"] = bare * 1000
            figures[f"{name}: added, ms"] = (outlined - bare) * 1000
            result.unlink()

        with Server(world) as server, chromium() as browser:
            page = Page(browser.new_context(), server, server.write("", *cells))
            for name, before in BEFORE_EACH_TURN.items():
                timing = TIMING.replace("BEFORE", before)
                page.fill_cell(0, f"%load_ext kernel_ext\nimport kernel_ext{timing}")
                page.run(0)
                note(f"from the page, {name}")
        # Touching the file makes each turn read it anew.
        touch = f"__import__('os').utime({page.name!r})"
        world.kernel(page.name).run(TIMING.replace("BEFORE", touch))
        note("from the saved file")
    return figures
