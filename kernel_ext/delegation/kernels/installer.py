"""The first code that a child's kernel runs. It makes a package of the sources sent with it."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Sources:
    """Finds and loads the modules of one package. `sources` has their text by their short names."""

    def __init__(self, package: str, sources: dict[str, str]) -> None:
        self._package = package
        self._sources = {f"{package}.{name}": text for name, text in sources.items()}
        self._sources[package] = sources["__init__"]

    def find_spec(self: Any, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == self._package)

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self._sources[name], f"<{name}>", "exec"), vars(module))


def install(package: str, sources: dict[str, str], import_path: tuple[str, ...]) -> None:
    if package not in sys.modules:
        sys.meta_path.append(_Sources(package, sources))
        importlib.import_module(f"{package}.inside")
        sys.path[:] = dict.fromkeys([*import_path, *sys.path])
