"""Why an agent failed, in the kinds that providers use, and with the one command that mends it."""

import re
import shlex

from kernel_ext.acp.launching import Wanted
from kernel_ext.acp.process import Refused
from kernel_ext.settings.agents import AGENTS
from kernel_ext.values.base import Json, dig
from kernel_ext.values.errors import AgentError

_SIGNED_OUT = -32000
_SIGNS = {
    "auth": r"authentication_failed|unauthorized|ProviderAuthError|\b401\b",
    "quota": r"billing|usage.?limit|quota|insufficient|credit balance|hit your .{0,20}limit",
    "rate_limit": r"rate.?limit|too many requests|\b429\b",
    "context_overflow": r"context.?(window|length)|prompt is too long",
}


class ProcessEnded(AgentError):
    """`log` is the end of what the agent printed. It may hold secrets, and begin within one."""

    def __init__(self, log: str) -> None:
        super().__init__("Its process ended.", "interrupted")
        self.log = log


def signed_out(wanted: Wanted, hello: Json, why: str = "It is not signed in.") -> AgentError:
    """`hello` is its answer to `initialize`, which may say how to sign in."""
    methods = hello.get("authMethods") or [{}]
    arguments = next(filter(None, (dig(method, "args") for method in methods)), None)
    if preset := AGENTS.get(wanted.name):
        how = f"Run `{preset.sign_in}` in a terminal."
    elif arguments:
        how = f"Run `{shlex.join([*wanted.command, *map(str, arguments)])}` in a terminal."
    else:
        way = dig(methods[0], "description") or dig(methods[0], "name")
        how = f"Sign in to it in a terminal{f' ({way})' if way else ''}."
    return AgentError(f"{why} {how}", "auth")


def explained(error: Refused, wanted: Wanted, hello: Json) -> AgentError:
    if error.code == _SIGNED_OUT:
        return signed_out(wanted, hello)
    detail = error.data.get("message") or error.data.get("details") or ""
    message = f"{str(error).removeprefix('Internal error').lstrip(': ')} {detail}".strip()
    failure = classified(message or str(error), f"{error.code} {error.data}")
    return signed_out(wanted, hello, str(failure)) if failure.kind == "auth" else failure


def classified(message: str, signs: str = "") -> AgentError:
    kinds = (kind for kind, sign in _SIGNS.items() if re.search(sign, f"{signs} {message}", re.I))
    return AgentError(" ".join(message.split()).rstrip(".") + ".", next(kinds, "server"))


def silent(seconds: float) -> AgentError:
    return AgentError(
        f"It said nothing for {seconds:g} s (Providers.agent_silence_seconds).", "server"
    )
