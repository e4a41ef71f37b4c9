"""What the user is asked, and what they answer."""

from typing import Literal

from kernel_ext.values.base import Json, Value

CardKind = Literal["code", "edit", "read", "tool", "question"]
Decision = Literal["allow", "always", "deny", "answer"]
Mode = Literal["ask", "allow", "deny"]


class Card(Value, frozen=True):
    """A question that a turn waits on.

    A `code` card shows `arguments["code"]`, an `edit` card the diff in `detail`, a `read` card
    the path in `detail`, a `tool` card its arguments, and a `question` card
    `arguments["question"]` with any `arguments["options"]`.
    """

    id: str
    kind: CardKind
    tool: str
    arguments: Json
    title: str = ""
    detail: str = ""
    guarded: bool = False  # a hidden or outside path, which "Always allow" never covers
    fingerprint: str = ""  # what the tool saw when the card was drawn
    work: int = 0
    call: str = ""
    root: int = 0  # the turn or run under whose cell it appears
    label: str = ""  # the child that asks, if it is one


class Answer(Value, frozen=True):
    decision: Decision
    text: str = ""  # the reason for a denial, or the reply to a question
    arguments: Json | None = None  # edited arguments, or a filled-in form
