"""`--check`: running an exported notebook in a fresh kernel that cannot import kernel-ext."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from queue import Empty
from typing import Any

from kernel_ext.kernel.asking.replay import without_incidentals
from kernel_ext.kernel.compat.probe import trial_kernel
from kernel_ext.kernel.handoff.plain import AGENT_TAG, MAY_RAISE_TAG
from kernel_ext.outputs.collector import TEXT_CHARACTERS, Collector
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import headline

_TIMINGS = re.compile(r"^(?:CPU times:|Wall time:|.* per loop \(mean).*", re.M)
_WITHOUT_US = """
import sys
for name in [name for name in sys.modules if name.startswith("kernel_ext")] + ["kernel_ext"]:
    sys.modules[name] = None
del sys, name
"""


def differences(cells: Sequence[Json], folder: Path) -> list[str]:
    """Give a line for each cell whose text output is not as before. Raise if one fails."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JPY_")}
    differing = []
    with trial_kernel(cwd=str(folder), env=variables) as (manager, client):
        client.execute(_WITHOUT_US, silent=True, reply=True)
        for number, cell in enumerate(cells, 1):
            if cell["cell_type"] != "code":
                continue
            outputs, tags = _run(manager, client, cell["source"]), cell["metadata"].get("tags", ())
            start = f"    That cell begins: {headline(cell['source'], 70)}"  # no page numbers cells
            error = next((output for output in outputs if "ename" in output), None)
            if error and MAY_RAISE_TAG not in tags:
                said = headline(f"{error['ename']}: {error['evalue']}", 300)
                message = f"Cell {number} of the copy fails in a fresh kernel. {said}\n{start}"
                raise AgentError(message, "check")
            # A step shows its last value otherwise than a cell does, so only its prints count.
            now, before = (_text(each, AGENT_TAG in tags) for each in (outputs, cell["outputs"]))
            if (cell["outputs"] or cell["execution_count"]) and now != before:
                differing.append(f"Cell {number} of the copy {_difference(before, now)}\n{start}")
    return differing


def _difference(before: list[str], now: list[str]) -> str:
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before, now, strict=False))))
    was, is_ = (headline(" ".join(words[max(same - 2, 0) :]), 60) for words in (before, now))
    return f"gives {is_!r}, where the notebook shows {was!r}."


def _run(manager: Any, client: Any, code: str) -> Sequence[Json]:
    collector = Collector(TEXT_CHARACTERS, Mask.of_kernel())
    request = client.execute(code, allow_stdin=False, stop_on_error=False)
    while True:
        try:
            message = client.get_iopub_msg(timeout=0.5)
        except Empty:
            if manager.is_alive():
                continue
            return [{"output_type": "error", "ename": "The kernel died", "evalue": "no message"}]
        if message["parent_header"].get("msg_id") == request:
            if message["content"].get("execution_state") == "idle":
                return collector.outputs
            collector.add(message["msg_type"], message["content"])


def _text(outputs: Sequence[Json], only_printed: bool) -> list[str]:
    """What a cell printed, showed and raised. Warnings, images and tracebacks are not compared."""
    collector = Collector(TEXT_CHARACTERS, Mask.of_kernel())  # so that both are cut in one way
    for output in outputs:
        if output.get("name") == "stdout" or not (only_printed or "name" in output):
            collector.add(output["output_type"], output)
    texts = (
        output.get("ename") or output.get("text") or output.get("data", {}).get("text/plain", "")
        for output in collector.outputs
    )
    return without_incidentals(_TIMINGS.sub("", "\n".join(texts))).split()
