"""A notebook that was worked on by hand runs again under nbconvert and papermill."""

import subprocess
import sys

import nbformat
import pytest

from kernel_ext.testing import run_python

ASKING = "%%agent --replay\nAdd them up."
RUNNERS = {
    "nbconvert": ["--to", "notebook", "--execute", "report.ipynb", "--output", "out.ipynb"],
    "papermill": ["report.ipynb", "out.ipynb"],
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_replay_runs_the_approved_code_with_no_request(world, kernel, model, runner):
    cells = ["%load_ext kernel_ext\n%session use report\nxs = [1, 2]", ASKING, "total * 100"]
    model.add(run_python("total = sum(xs)"), "The total is 3.")
    kernel.run(cells[0])
    asked = kernel.start(ASKING)
    kernel.click("Allow")
    asked.wait()
    kernel.close()
    world.stop_host()

    spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": spec})
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in cells]
    nbformat.write(notebook, world.work / "report.ipynb")
    command = [sys.executable, "-m", runner, *RUNNERS[runner]]
    subprocess.run(command, cwd=world.work, env=world.variables, check=True)

    _, replayed, after = nbformat.read(world.work / "out.ipynb", 4).cells
    assert "The total is 3." in replayed.outputs[-1].data["text/markdown"]
    assert "stale" not in str(replayed.outputs)
    assert (after.outputs[0].data["text/plain"], len(model.requests)) == ("300", 2)
