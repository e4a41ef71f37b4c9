"""Commands for this installation. kernel-ext is not on PyPI, so none may ask pip for that name."""

import json
import re
import shlex
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_NAME = "kernel-ext"


def advice(extra: str) -> str:
    return f"Install the `{extra}` extra where the kernel runs: `{command_for_extra(extra)}`."


def command_for_extra(extra: str) -> str:
    """The pip command that adds an extra. It names the extra's own packages."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        listed = (each.partition(";") for each in metadata.requires(_NAME) or ())
        marker = re.compile(rf"extra == ['\"]{extra}['\"]")
        if wanted := [f'"{name.strip()}"' for name, _, when in listed if marker.search(when)]:
            return f"pip install {' '.join(wanted)}"
    return f'pip install ".[{extra}]"'  # a clone that was never installed


def command_for_copy() -> str:
    """The pip command that puts kernel-ext into another environment, from where this one came."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        if text := metadata.distribution(_NAME).read_text("direct_url.json"):
            origin = json.loads(text)
            url = origin["url"]
            if vcs := origin.get("vcs_info"):
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            return f"pip install {shlex.quote(url)}"
    return "pip install PATH_OF_THE_CLONE"


@cache
def agent_command() -> str:
    """`jupyter agent`, as it must be typed in a terminal of the server that started this kernel."""
    if shutil.which("jupyter-agent"):
        return "jupyter agent"
    beside = shutil.which("jupyter-agent", path=Path(sys.executable).parent)
    return shlex.join([beside] if beside else [sys.executable, "-m", "kernel_ext.cli"])
