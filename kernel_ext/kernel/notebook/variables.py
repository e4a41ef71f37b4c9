"""Choosing which variables to list, when there may be thousands."""

from collections.abc import Container, Mapping
from itertools import islice
from types import ModuleType

from IPython.core.interactiveshell import InteractiveShell

from kernel_ext.running.kinds import attributes, kind_of

_MISSING = object()


def user_variables(shell: InteractiveShell) -> tuple[dict[str, object], list[str]]:
    """Give the user's variables, oldest first, and apart from them their imports, as `x as y`."""
    hidden = shell.user_ns_hidden
    variables, imports = {}, []
    for name, value in shell.user_ns.copy().items():
        if type(name) is not str or name[:1] == "_" or hidden.get(name, _MISSING) is value:
            continue
        if not issubclass(type(value), ModuleType):
            variables[name] = value
        elif (module := attributes(value).get("__name__")) != "kernel_ext":
            imports.append(name if module in (name, None) else f"{module} as {name}")
    return variables, imports


def foremost(variables: Mapping[str, object], fresh: Container[str], most: int) -> list[str]:
    """Rank fresh names before old ones and new before early, but keep half for data frames."""
    ranked = sorted(variables, key=fresh.__contains__)[::-1]
    frames = (name for name in ranked if kind_of(variables[name]) in ("frame", "lazy"))
    return list(dict.fromkeys([*islice(frames, (most + 1) // 2), *ranked[:most]]))[:most]
