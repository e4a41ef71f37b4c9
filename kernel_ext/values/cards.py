"""What the user is asked, and what they answer."""

import json
from typing import Literal

from kernel_ext.values.base import Free, Json, Value
from kernel_ext.values.errors import AgentError

CardKind = Literal["code", "edit", "read", "run", "tool", "question", "own", "rows"]
Decision = Literal["allow", "turn", "always", "deny", "answer"]
Mode = Literal["ask", "allow", "deny"]

GRANTS = ("turn", "always")  # the decisions that also cover later calls of the tool
APPROVALS = ("allow", *GRANTS)


class Card(Value, frozen=True):
    """A question that a turn waits on.

    A `code` card shows `arguments["code"]`, an `edit` card the diff in `detail`, a `read` card
    the path in `detail`, a `run` card the source of cells in `detail`, a `tool` card its
    arguments, and a `question` card `arguments["question"]` with any `arguments["options"]`.
    An `own` card is for a tool that an outside agent runs itself, and shows `detail`. So does
    a `rows` card, which comes before a large map.
    """

    id: str
    kind: CardKind
    tool: str
    arguments: Free[Json]
    title: Free[str] = ""
    detail: Free[str] = ""
    guarded: bool = False  # a hidden or outside path, which no grant covers
    fingerprint: str = ""  # a digest of what the tool reviewed, to detect a later change
    work: int = 0  # the id of the task that asks; `work` is the released name
    call: str = ""
    root: int = 0  # the turn or run under whose cell it appears
    label: Free[str] = ""  # the label of the child that asks, if a child does
    edit: Free[str | None] = None  # what the user has typed over the code or the arguments
    borrower: Free[str] = ""  # the program that asks, if it uses a shared kernel


class Answer(Value, frozen=True):
    decision: Decision
    text: Free[str] = ""  # the reason for a denial, or the reply to a question
    arguments: Free[Json | None] = None  # edited arguments, or a filled-in form


def arguments_from(card: Card, text: str | None) -> Json:
    """Give the arguments that a card stands for when `text`, if any, is typed over its own."""
    if text is None:
        return card.arguments
    if card.kind == "code":
        return card.arguments | {"code": text}
    try:
        arguments = json.loads(text)
    except ValueError as error:
        raise AgentError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise AgentError("The arguments must be a JSON object, in curly braces.")
    return arguments
