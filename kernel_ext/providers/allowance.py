"""What a provider takes in a request, and what to leave out after it has refused one."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Compose, Room
from kernel_ext.values import sizes
from kernel_ext.values.base import Value, encode
from kernel_ext.values.messages import Message, Prompt, Reply, Request, Result, Tier
from kernel_ext.values.text import count

_ANSWER_TOKENS = 8192
_SHRINK = 0.6
_ABOUT_IMAGES = re.compile(r"image|vision|multimodal|mmproj", re.I)
_ABOUT_REASONING = re.compile(r"signature|thinking|reasoning|encrypted", re.I)


class Allowance(Value, frozen=True):
    window: int
    vision: bool
    tier: Tier = "full"
    stale: frozenset[int] = frozenset()  # digests of native data that is no longer accepted
    refused: frozenset[str] = frozenset()  # see `Fault.part`

    @property
    def room(self) -> Room:
        return Room(self.window, self.tier, "tools" not in self.refused)

    def request(self, compose: Compose) -> Request:
        request = compose(self.room)
        messages = tuple(map(self._allowed, request.messages))
        if "tools" in self.refused:
            request, messages = replace(request, tools=()), tuple(map(_as_text, messages))
        if "system" in self.refused:
            request, messages = replace(request, system=""), (Prompt(request.system), *messages)
        return replace(request, messages=messages)

    def reductions(
        self, fault: Fault, request: Request, may_be_too_long: bool
    ) -> Iterator["Allowance"]:
        """Give the allowances under which this fault may not happen, the likeliest first."""
        if fault.kind == "context_overflow":
            yield (shrunk := self._shrunk(fault, request))
            if 2 * sizes.of_messages(request.messages) < sizes.of_request(request):
                yield replace(shrunk, tier="small")  # our own prompt and tools fill the window
            return
        if fault.part:
            yield replace(self, refused=self.refused | {fault.part})
            return
        replies = [message for message in request.messages if isinstance(message, Reply)]
        native = {_digest(reply) for reply in replies if reply.native}
        if native and fault.kind == "bad_request" and _ABOUT_REASONING.search(fault.message):
            yield replace(self, stale=self.stale | native)
        # Servers refuse images under all sorts of statuses, and a 400 need not say why.
        if fault.kind == "bad_request" or _ABOUT_IMAGES.search(fault.message):
            yield replace(self, vision=False)
        # Nor need it say in words that we know that the request is too long.
        if fault.kind == "bad_request" and may_be_too_long:
            yield self._shrunk(fault, request)

    def _shrunk(self, fault: Fault, request: Request) -> "Allowance":
        tokens = min(self.window, sizes.of_request(request) // sizes.CHARACTERS_PER_TOKEN)
        stated = request_window(fault.window) if fault.window else tokens
        # A stated window that we already kept to shows that our estimate of the tokens is low.
        return replace(self, window=stated if stated < tokens else int(tokens * _SHRINK))

    def _allowed(self, message: Message) -> Message:
        if isinstance(message, Reply):
            stale = self.stale and _digest(message) in self.stale
            return replace(message, native=None) if stale else message
        if self.vision or not message.images:
            return message
        note = f"[{count(len(message.images), 'image')} left out: you cannot see images.]"
        return replace(message, text=f"{message.text}\n{note}".lstrip("\n"), images=())


def losses(before: Allowance, after: Allowance, fault: Fault) -> Iterator[str]:
    """Say what a provider got less of, so that it took a request. Each follows its name."""
    for part in sorted(after.refused - before.refused - {"tools", "system"}):
        yield f"refused `{part}`, so requests go without it."
    if before.vision and not after.vision:
        yield "refused a request and took it without its images, so it is sent none."
    if after.tier != before.tier:
        yield "has too small a context for the full prompt, so it gets that of the `small` tier."
    elif after.window < before.window and fault.kind != "context_overflow":
        yield (
            "refused a request and took a shorter one, so less of the conversation is sent. "
            "To say how much fits, set its `context_tokens`."
        )


def request_window(context: int, answer: int | None = None) -> int:
    """Give what a context window leaves for the request, once the answer has its room."""
    return context - (min(answer, context // 2) if answer else min(_ANSWER_TOKENS, context // 4))


def _as_text(message: Message) -> Message:
    """Retell another model's use of tools, since a server without them may refuse that too."""
    if isinstance(message, Result):
        return Prompt(f"[Its result:]\n{message.text}", message.images)
    if not isinstance(message, Reply) or not message.calls:
        return message
    used = (f"[Used {call.name}: {encode(call.arguments).decode()}]" for call in message.calls)
    return Reply("\n".join([message.text, *used]).lstrip())


def _digest(reply: Reply) -> int:
    return hash(encode(reply.native))
