"""Running given code as the steps of a real turn, and comparing that with cells."""

import json
import re

from kernel_ext.testing import run_python
from tests.support.kernels import until

# The variables that hold plain data, and the types of the rest.
_NAMESPACE = """{
    name: repr(value) if type(value) in (bool, int, float, str, list) else type(value).__name__
    for name, value in globals().items()
    if name[0] != "_" and name not in get_ipython().user_ns_hidden
}"""
_RESULTS = "__import__('msgspec').json.encode([s.result for s in _turn._task.steps]).decode()"
# `%time` gives other figures each time, and on a busy machine also lines on parsing and compiling.
_INCIDENTAL = re.compile(
    r"\r|ipykernel_\d+|(?<=CPU times:).*|(?<=Wall time:).*|(Compiler|Parser) +:.*\n"
)


def start_agent(world, notebook="agent.ipynb", **options):
    """Start a kernel in a folder of its own, whose turns need no card."""
    world.variables.pop("PYTEST_CURRENT_TEST", None)  # or ipykernel leaves descriptors alone
    world.configure(Consent={"mode": "allow"})
    kernel = world.kernel(notebook, **options)
    (world.work / notebook).with_suffix("").mkdir()
    kernel.run(f"%cd {notebook.removesuffix('.ipynb')}")
    return kernel


def take_turn(kernel, model, *steps, background=False):
    """Give each step's `Result`, as plain data. A step is code, or any other reply of the model."""
    model.add(*(run_python(step) if isinstance(step, str) else step for step in steps), "Done.")
    kernel.run("_turn = None")
    kernel.run(f"%%agent --var _turn {'--bg' * background}\nTurn {len(model.requests)}.")
    until(lambda: kernel.value("_turn is not None and _turn.status == 'completed'"))
    return json.loads(kernel.value(_RESULTS))


def as_cells(kernel, case):
    return _observe(kernel, case, lambda: [_cell(kernel, step) for step in case.steps])


def as_steps(kernel, model, case, *, background=False):
    def steps():
        results = take_turn(kernel, model, *case.steps, background=background)
        return [seen(result.get("outputs", ())) for result in results]

    return _observe(kernel, case, steps)


def seen(outputs):
    """Reduce outputs to what the user sees. A step's traceback is shorter by design."""
    reduced = []
    for output in outputs:
        if "data" in output:
            pictures = {"image/png": "…"} if "image/png" in output["data"] else {}
            reduced.append((output["output_type"], output["data"] | pictures))
        elif "ename" in output:
            reduced.append(("error", output["ename"], _message(output)))
        else:
            reduced.append((output["name"], _INCIDENTAL.sub("", output["text"])))
    return reduced


def _message(error):
    """IPython adds a file's name to the message of a syntax error."""
    return re.sub(r" \(\S+, line \d+\)$", "", error["evalue"])


def _observe(kernel, case, steps):
    kernel.run("%reset -f")
    kernel.run(case.before)
    shown = steps()
    after = _cell(kernel, case.after)
    return {"steps": shown, "after": after, "namespace": kernel.value(_NAMESPACE)}


def _cell(kernel, code):
    run = kernel.start(code).wait()
    if run.status != "ok":
        kernel.settle()
    return seen(run.outputs)
