"""Holding the agent's code back from what outlasts its card: saved settings and commands."""

import os
from typing import Any

from kernel_ext.values.base import Json
from kernel_ext.values.environment import OWNER_VARIABLE
from kernel_ext.values.errors import AgentError


def require_user(what: str) -> None:
    """Raise if the agent's code led to this call, here or in a child's kernel."""
    from kernel_ext.kernel.steps.authors import is_agents_code

    if is_agents_code() or OWNER_VARIABLE in os.environ:
        raise AgentError(
            f"Only the user can {what}, in a cell that they run themselves. "
            "Code that the agent runs cannot.",
            "consent",
        )


def vet_providers(setting: str, value: Any) -> None:
    for options in value.values() if setting == "definitions" else ():
        vet_options(options)


def vet_options(options: Json) -> None:
    if options.get("key_command"):
        require_user("name a key command")
    if options.get("command"):
        require_user("name an outside agent's command")
