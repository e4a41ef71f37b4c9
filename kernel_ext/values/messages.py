"""A conversation as a model sees it, in a form that belongs to no vendor."""

import secrets
import string
from collections.abc import Iterable
from typing import Any, Literal

from kernel_ext.values.base import Free, Json, Value
from kernel_ext.values.errors import Failure
from kernel_ext.values.undo import Effect

Stop = Literal["end", "tool_calls", "length", "refusal"]
Tier = Literal["full", "small"]  # which prompt and tools a model gets


class Image(Value, frozen=True):
    media_type: str
    data: str  # base64


class ToolSpec(Value, frozen=True):
    name: str
    description: Free[str]
    parameters: Free[Json]  # JSON Schema


class OwnTool(Value, frozen=True):
    """How an outside agent describes its use of a tool that it runs itself."""

    kind: str  # as in the Agent Client Protocol: "execute", "edit", "read", "other", …
    title: Free[str]
    detail: Free[str] = ""  # the command, the diff or the arguments

    @property
    def only_looks(self) -> bool:
        return self.kind in ("read", "search", "fetch", "think")


class Call(Value, frozen=True):
    """A tool call: the model's request to use a tool."""

    id: str  # ours, from `new_call_id`: vendors leave theirs out, or reuse them
    name: str
    arguments: Free[Json | None]  # None when `raw` is not a JSON object
    raw: Free[str] = ""
    vendor_id: str = ""
    own: OwnTool | None = None


def new_call_id() -> str:
    """Nine letters and digits: the one shape of id that every vendor accepts."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


class Prompt(Value, frozen=True, tag="Prompt"):
    text: Free[str]
    images: tuple[Image, ...] = ()


class Reply(Value, frozen=True, tag="Reply"):
    text: Free[str] = ""
    calls: tuple[Call, ...] = ()
    stop: Stop = "end"
    reasoning: Free[str] = ""
    provider: str = ""
    model: str = ""
    dialect: str = ""
    native: Free[Any] = None  # signatures and the like, verbatim, for this provider and model alone
    written: Free[str] = ""  # the text that `calls` were read from, if the server sent them so


class Result(Value, frozen=True, tag="Result"):
    """What came of a call: `text` and `images` for the model, `outputs` for the user."""

    text: Free[str]
    is_error: bool = False
    images: tuple[Image, ...] = ()
    outputs: Free[tuple[Json, ...]] = ()  # as in an .ipynb file
    call: str = ""  # the id of the call; the turn fills it in
    statements: int | None = None  # if code raised: how many top-level statements finished
    effect: Effect = Effect()


def last_error(result: Result) -> Json | None:
    return next((out for out in reversed(result.outputs) if out["output_type"] == "error"), None)


Message = Prompt | Reply | Result


class Request(Value, frozen=True):
    system: Free[str]
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    schema: Free[Json | None] = None  # the JSON Schema that the answer must fit
    corrects: bool = False  # the last answer did not fit it


class Usage(Value, frozen=True):
    input_tokens: int = 0  # the whole prompt, cache included
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # US dollars; None is "unknown"
    estimated: bool = False  # some of it was not counted by the provider
    partial_cost: float = 0  # if `cost` is unknown, that of the requests which had a price

    @property
    def least_cost(self) -> float:
        return self.partial_cost if self.cost is None else self.cost

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        # An estimate has no price, but does not make the total unknown.
        costs = [
            usage.cost
            for usage in (self, other)
            if usage.cost is not None or (usage.tokens and not usage.estimated)
        ]
        is_known, least = costs and None not in costs, self.least_cost + other.least_cost
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            least if is_known else None,
            self.estimated or other.estimated,
            0 if is_known else least,
        )


class Answerer(Value, frozen=True):
    provider: str
    model: str


def providers(answerers: Iterable[Answerer]) -> str:
    return ", ".join(dict.fromkeys(answerer.provider for answerer in answerers))


class Attempt(Value, frozen=True):
    """One request to one provider."""

    provider: str
    model: str
    seconds: float
    usage: Usage = Usage()
    error: Failure | None = None
    began: float = 0.0  # seconds since the epoch

    @property
    def error_kind(self) -> str | None:
        return self.error.kind if self.error else None
