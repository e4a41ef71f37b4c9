"""Changing attributes for the length of a step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


class Patches(ExitStack):
    """Closing it undoes its changes. `is_ours` says whether the step's own code is calling."""

    def __init__(self, is_ours: Callable[[], bool]) -> None:
        super().__init__()
        self._is_ours = is_ours

    def replace(self, owner: object, name: str, value: object) -> None:
        """Set an attribute for every caller."""
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def divert(
        self,
        owner: object,
        name: str,
        ours: Callable[..., object],
        theirs: Callable[..., object] | None = None,
    ) -> None:
        """Send the step's calls to `ours`, and all others to `theirs` or where they went before.

        The step, or a step on another thread, may put a wrapper of its own around ours. Undoing
        then leaves both in place, and ours passes every call through.
        """
        original = getattr(owner, name)
        inherited = name not in vars(owner) and hasattr(type(owner), name)
        active = True

        def either(*args: Any, **kwargs: Any) -> object:
            target = original if not active else ours if self._is_ours() else theirs or original
            return target(*args, **kwargs)

        def undo() -> None:
            nonlocal active
            active = False
            if getattr(owner, name, None) is not either:
                return
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.callback(undo)
        setattr(owner, name, either)
