"""Telling a process to restart once another release has been installed over its files.

Much of the package is imported late, and one release's modules do not fit those of another.
Release 0.1.0 has no such guard. So importing this module makes the check too, and each module that
0.1.0 imports late begins by importing this one.
"""

import sys
from contextlib import suppress
from pathlib import Path

from kernel_ext.values import release
from kernel_ext.values.errors import AgentError


def _refuse_if_upgraded() -> None:
    with suppress(OSError):
        if f'"{release.RELEASE}"' not in Path(release.__file__).read_text():
            raise AgentError(
                f"Another release of kernel-ext has been installed over {release.RELEASE}, "
                "which is still loaded. Restart the kernel. Your conversation is kept.",
                "host",
            )


def guard_imports() -> None:
    if not any(isinstance(finder, _Guard) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Guard())


class _Guard:
    """A finder that finds nothing. Python asks it before each module's first import."""

    def find_spec(self, name: str, *where: object) -> None:
        if name.partition(".")[0] in ("kernel_ext", "kernel_ext_widgets"):
            _refuse_if_upgraded()


_refuse_if_upgraded()
