"""What a model cannot know about where it works: the date, the folder, and the versions."""

import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from types import ModuleType

from kernel_ext.kernel.steps.objects import attributes, fitted, kind_of, library

_VERSION_CHARACTERS = 400
_UNREMARKABLE = {"__main__", "kernel_ext", "IPython", *sys.stdlib_module_names}


def facts(values: Iterable[object], max_steps: int) -> dict[str, str]:
    """Give a line for each subject. The libraries are those that these `values` come from."""
    libraries = list(_versions(values))
    python = f"Python {platform.python_version()} on {platform.system()}"
    lines = {
        "date": f"Today is {date.today():%A, %Y-%m-%d}.",
        "python": fitted([python, *libraries], 1 + len(libraries), _VERSION_CHARACTERS),
        "steps": f"You have up to {max_steps} replies for each prompt, tool calls included.",
    }
    with suppress(FileNotFoundError):
        lines["folder"] = f"Working folder: {Path.cwd()}"
    return lines


def _versions(values: Iterable[object]) -> Iterator[str]:
    for name in sorted(set(map(_package, values)) - _UNREMARKABLE - {""}):
        stated = attributes(sys.modules.get(name)).get("__version__")
        if version := stated if type(stated) is str else _installed(name):
            yield f"{name} {version}"


def _package(value: object) -> str:
    """Give the top-level package that a module, class, function or other object belongs to."""
    if issubclass(type(value), ModuleType):
        module = attributes(value).get("__name__")
    elif issubclass(type(value), type):
        module = vars(type)["__dict__"].__get__(value).get("__module__")
    else:
        module = value.__module__ if kind_of(value) == "function" else library(value)
    return module.partition(".")[0] if type(module) is str else ""


@cache
def _installed(name: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # the user's own module, most likely
        return ""
