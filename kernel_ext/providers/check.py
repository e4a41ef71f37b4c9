"""`%provider check`: a small request that shows whether a provider calls tools and sees images."""

import base64
import random
import re
import struct
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from kernel_ext.providers.client import ProviderClient
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.outside import AgentClient
from kernel_ext.providers.provider import Listener
from kernel_ext.providers.remedies import is_about_images
from kernel_ext.values.messages import Image, Prompt, Reply, Request, ToolSpec
from kernel_ext.values.text import headline

_TOOL = ToolSpec(
    "ping",
    "Check that tools work.",
    {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
)
_PLAIN = Prompt('Call the ping tool with the text "hello".')
_LOOK = (
    "Call the ping tool. As its text, name the colours of the image's stripes from left to right, "
    'or say "hello" if you see no image.'
)
_COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 160, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "black": (0, 0, 0),
}
_STRIPE_PIXELS = 64


@dataclass(frozen=True)
class _Quiet(Listener):
    """Passes on what is being waited for, and ignores the rest."""

    status: Callable[[str], None]

    def waiting(self, status: str) -> None:
        self.status(status)


async def check(
    client: ProviderClient | AgentClient, status: Callable[[str], None]
) -> tuple[bool, str]:
    """Tell whether the provider can serve an agent, and why."""
    began = time.monotonic()
    try:
        if isinstance(client, AgentClient):
            return await _check_agent(client, began)
        reply, findings = await _examine(client, _Quiet(status))
    except Fault as fault:
        client.health.failed(fault, client.settings.providers)
        return False, f"{fault.kind}: {fault}"
    answered = f"answered in {time.monotonic() - began:.1f} s"
    if reply.stop == "tool_calls" and any(call.arguments is not None for call in reply.calls):
        return True, ". ".join([f"ok: {answered}, with a tool call", *findings])
    if reply.stop == "length":
        return False, f"{answered}, but reached its output limit. Raise `max_output_tokens`."
    return False, f"{answered}, but made no valid tool call. The model or server may lack tools."


async def _check_agent(agent: AgentClient, began: float) -> tuple[bool, str]:
    has_called = await agent.calls(_TOOL, _PLAIN.text)
    agent.health.answered()
    answered = f"answered in {time.monotonic() - began:.1f} s"
    if has_called:
        return True, f"ok: {answered}, with a tool call"
    return False, f"{answered}, but made no call to our MCP server."


async def _examine(client: ProviderClient, listener: Listener) -> tuple[Reply, list[str]]:
    await client.prepare(listener)
    endpoint, refused = client.endpoint, list[str]()
    is_ruled_out = endpoint.definition.vision is False or endpoint.managed
    if is_ruled_out or endpoint.tier == "small":  # a tiny model loses the call over the image
        reply, findings = await _ask(client, _PLAIN, listener, refused), []
    else:
        reply, sight = await _show_image(client, listener, refused)
        findings = [sight]
    if context := client.knowledge.fitted.definition.context_tokens:
        findings.append(f"Its context is {context:,} tokens")
    return reply, findings + [f"It refused `{part}`, which is left out" for part in refused]


async def _show_image(
    client: ProviderClient, listener: Listener, refused: list[str]
) -> tuple[Reply, str]:
    """A gateway may take an image and drop it, so only the right colours prove that it is seen."""
    colours = random.sample(list(_COLOURS), 3)
    try:
        reply = await _ask(client, Prompt(_LOOK, (_stripes(colours),)), listener, refused)
    except Fault as fault:
        if fault.kind != "bad_request" and not is_about_images(fault):
            raise
        reply = await _ask(client, _PLAIN, listener, refused)
        client.knowledge.found_vision(False)
        return reply, f"It takes no images ({headline(fault.message, 120).rstrip('.')})"
    said = " ".join(str(call.arguments) for call in reply.calls).lower()
    if re.findall(rf"\b({'|'.join(_COLOURS)})\b", said) != colours:
        sent = "sent to it" if client.knowledge.allowance.vision else "left out"
        return reply, f"It took an image, but did not show that it saw it. Images are still {sent}"
    client.knowledge.found_vision(True)
    if not client.knowledge.sees_by_check_alone:
        return reply, "It sees images"
    keep = f"`%provider add {client.name} --vision --save`"
    return reply, f"It sees images, and is now sent them. To keep that, run {keep}"


async def _ask(
    client: ProviderClient, prompt: Prompt, listener: Listener, refused: list[str]
) -> Reply:
    """As in a turn, a field that the server does not know is no reason to fail."""
    while True:
        allowance = replace(client.knowledge.allowance, refused=frozenset(refused))
        try:
            return await client.ask(Request("", (prompt,), (_TOOL,)), listener, allowance)
        except Fault as fault:
            if fault.part in ("", "tools", *refused):
                raise
            refused.append(fault.part)


def _stripes(colours: Sequence[str]) -> Image:
    """A square PNG. The host has no imaging library."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    side = _STRIPE_PIXELS * len(colours)
    row = b"\0" + b"".join(bytes(_COLOURS[colour]) * _STRIPE_PIXELS for colour in colours)
    header = chunk(b"IHDR", struct.pack(">II5B", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(row * side))
    picture = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    return Image("image/png", base64.b64encode(picture).decode())
