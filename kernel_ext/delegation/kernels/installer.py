"""The first code that a child's kernel runs. It makes a package of the sources sent with it."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Sources:
    """Finds and loads modules from their text, which `sources` has by their full names."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self: Any, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_package = any(module.startswith(f"{name}.") for module in self._sources)
        is_known = is_package or name in self._sources
        return ModuleSpec(name, self, is_package=is_package) if is_known else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self._sources.get(name, ""), f"<{name}>", "exec"), vars(module))


def install(entry: str, sources: dict[str, str], import_path: tuple[str, ...]) -> None:
    if entry not in sys.modules:
        sys.meta_path.append(_Sources(sources))
        importlib.import_module(entry)
        sys.path[:] = dict.fromkeys([*import_path, *sys.path])
