"""Moving the thoughts that begin a reply's text into its reasoning."""

import re

from msgspec.structs import replace

from kernel_ext.providers.faults import Fault
from kernel_ext.values.messages import Reply

CLOSERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
# Some chat templates end the prompt with `<think>`, so the reply has only the closing tag.
_LONE_CLOSER = re.compile(r"^</think>[ \t]*$", re.M)


def with_thoughts(reply: Reply) -> Reply:
    """Raise `Fault` if nothing else is left of a reply that is said to be whole."""
    if not (parts := _split(reply.text)):
        return reply
    thoughts, answer = (part.strip() for part in parts)
    if reply.stop == "end" and not answer:
        raise Fault("server", "The answer held only thoughts.")
    return replace(reply, text=answer, reasoning=f"{reply.reasoning}\n\n{thoughts}".strip())


def _split(text: str) -> tuple[str, str] | None:
    start = text.lstrip()
    for opener, closer in CLOSERS.items():
        if start.startswith(opener):
            thoughts, _, answer = start.removeprefix(opener).partition(closer)
            return thoughts, answer
    if lone := _LONE_CLOSER.search(text):
        before = text[: lone.start()]
        if "<think>" not in before and before.count("```") % 2 == 0:
            return before, text[lone.end() :]
    return None
