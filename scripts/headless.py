"""Run the quickstart notebook with no browser, and print the question, the code and the answer."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from traitlets.config import Config

from kernel_ext.values.base import Json
from kernel_ext.values.text import printable

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "quickstart.ipynb"


def run_notebook(folder: str) -> Json:
    """Give the outcome of the notebook's question. Nobody is here to click, so code is allowed."""
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    question = next(n for n, cell in enumerate(notebook.cells) if cell.source.startswith("%%agent"))
    notebook.cells.insert(question, nbformat.v4.new_code_cell("%consent mode allow"))
    report = nbformat.v4.new_code_cell("import json; print(json.dumps(answer.to_dict()))")
    notebook.cells.append(report)
    sockets = Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})
    NotebookClient(notebook, config=sockets).execute(cwd=folder)
    return json.loads("".join(output.text for output in report.outputs))


def show(title: str, text: str) -> None:
    print(f"\n{title}\n{textwrap.indent(printable(text.strip()), '    ')}")


def main() -> None:
    argparse.ArgumentParser("scripts/demo --headless", description=__doc__).parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Running {NOTEBOOK.name}. The first run downloads the tiny model, under 1 GB in all.")
    with tempfile.TemporaryDirectory() as folder:
        # A host of its own, so that stopping it ends none of the user's work.
        os.environ["KERNEL_EXT_HOME"] = str(Path(folder, "home"))
        try:
            outcome = run_notebook(folder)
        except CellExecutionError as error:
            sys.exit(printable(error.evalue))
        finally:
            stop = [sys.executable, "-m", "kernel_ext.cli", "stop"]
            subprocess.run(stop, stdout=subprocess.DEVNULL, check=False)
    show("Question", outcome["prompt"])
    for call in outcome["tool_calls"]:
        show("Code", call["arguments"].get("code", ""))
        show("Output", call["result"] or "")
    show("Answer", outcome["text"])


if __name__ == "__main__":
    main()
