"""What a provider takes in a request, and what to leave out after it has refused one."""

import re

from msgspec.structs import replace

from kernel_ext.providers.faults import Fault
from kernel_ext.providers.provider import Compose
from kernel_ext.values import sizes
from kernel_ext.values.base import Value, encode
from kernel_ext.values.messages import Message, Reply, Request
from kernel_ext.values.text import count

_ANSWER_TOKENS = 8192
_SHRINK = 0.6
_ABOUT_IMAGES = re.compile(r"image|vision|multimodal|mmproj", re.I)
_ABOUT_REASONING = re.compile(r"signature|thinking|reasoning|encrypted", re.I)


class Allowance(Value, frozen=True):
    window: int
    vision: bool
    stale: frozenset[int] = frozenset()  # digests of native data that is no longer accepted

    def request(self, compose: Compose) -> Request:
        request = compose(self.window)
        return replace(request, messages=tuple(map(self._allowed, request.messages)))

    def reduced(self, fault: Fault, refused: Request) -> "Allowance | None":
        """Give an allowance under which this fault may not happen, if there is one."""
        if fault.kind == "context_overflow":
            tokens = sizes.of_request(refused) // sizes.CHARACTERS_PER_TOKEN
            window = int(min(self.window, tokens) * _SHRINK)
            if fault.window:
                window = min(window, request_window(fault.window))
            return replace(self, window=window)
        replies = [message for message in refused.messages if isinstance(message, Reply)]
        native = {_digest(reply) for reply in replies if reply.native}
        if native and fault.kind == "bad_request" and _ABOUT_REASONING.search(fault.message):
            return replace(self, stale=self.stale | native)
        # Servers refuse images under all sorts of statuses, and a 400 need not say why.
        blamed = fault.kind == "bad_request" or _ABOUT_IMAGES.search(fault.message)
        if blamed and any(m.images for m in refused.messages if not isinstance(m, Reply)):
            return replace(self, vision=False)
        return None

    def _allowed(self, message: Message) -> Message:
        if isinstance(message, Reply):
            stale = self.stale and _digest(message) in self.stale
            return replace(message, native=None) if stale else message
        if self.vision or not message.images:
            return message
        note = f"[{count(len(message.images), 'image')} left out: you cannot see images.]"
        return replace(message, text=f"{message.text}\n{note}".lstrip("\n"), images=())


def request_window(context: int, answer: int | None = None) -> int:
    """Give what a context window leaves for the request, once the answer has its room."""
    return context - (min(answer, context // 2) if answer else min(_ANSWER_TOKENS, context // 4))


def _digest(reply: Reply) -> int:
    return hash(encode(reply.native))
