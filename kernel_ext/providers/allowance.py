"""What a provider takes in a request, and the request that keeps to it."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kernel_ext.providers.definition import StructuredOutput
from kernel_ext.providers.dialects.schemas import strict
from kernel_ext.providers.provider import Compose, Room
from kernel_ext.values.base import Value, encode
from kernel_ext.values.messages import Image, Message, Prompt, Reply, Request, Result, Tier
from kernel_ext.values.text import count

_ANSWER_TOKENS = 8192


class Allowance(Value, frozen=True):
    window: int
    vision: bool
    tier: Tier = "full"
    structured_output: StructuredOutput = "never"
    max_images: int | None = None
    refused: frozenset[str] = frozenset()  # see `Fault.part`
    unwanted: frozenset[int] = frozenset()  # digests of images, tools, schemas and native data
    answer_tokens: int | None = None  # the cap on a reply, where a refusal has stated a lower one

    @property
    def room(self) -> Room:
        return Room(self.window, self.tier, "tools" not in self.refused)

    def without(self, things: Iterable[object]) -> "Allowance":
        return replace(self, unwanted=self.unwanted | set(map(_digest, things)))

    def request(self, compose: Compose) -> Request:
        request = self._with_schema(compose(self.room))
        messages = self._allowed(request.messages)
        if "tools" in self.refused or (request.schema and self.structured_output != "always"):
            request, messages = replace(request, tools=()), tuple(map(_as_text, messages))
        if "system" in self.refused:
            request, messages = replace(request, system=""), (Prompt(request.system), *messages)
        return replace(request, messages=messages, tools=tuple(filter(self.takes, request.tools)))

    def takes(self, thing: object) -> bool:
        return not self.unwanted or _digest(thing) not in self.unwanted

    def _with_schema(self, request: Request) -> Request:
        """Most servers let no tool be called under a schema. There it binds only a correction."""
        needs_tools = request.tools and "tools" not in self.refused and not request.corrects
        mode, schema = self.structured_output, request.schema
        is_possible = mode == "always" or (mode == "without_tools" and not needs_tools)
        is_enforced = schema and is_possible and self.takes(schema) and strict(schema)
        return request if is_enforced else replace(request, schema=None)

    def _allowed(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """Leave out what is unwanted, and then the oldest images past the most that it takes."""
        allowed: list[Message] = []
        shown = images_in(messages)
        if not (shown or self.unwanted):
            return tuple(messages)
        room = self.max_images or len(shown)
        for message in reversed(messages):
            if isinstance(message, Reply):
                is_kept = self.takes(message.native)
                allowed.append(message if is_kept else replace(message, native=None))
                continue
            images = tuple(filter(self.takes, message.images)) if self.vision and room else ()
            images = images[-room:]
            room -= len(images)
            if lost := len(message.images) - len(images):
                why = "the server does not take it" if self.vision else "you cannot see images"
                text = f"{message.text}\n[{count(lost, 'image')} left out: {why}.]".lstrip("\n")
                message = replace(message, text=text, images=images)
            allowed.append(message)
        return tuple(reversed(allowed))


def images_in(messages: Iterable[Message]) -> list[Image]:
    shown = (message for message in messages if not isinstance(message, Reply))
    return [image for message in shown for image in message.images]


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


def _digest(thing: object) -> int:
    return hash(encode(thing))
