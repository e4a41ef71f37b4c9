"""What every view says about a card, a step or a task, as plain text."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from kernel_ext.outputs.text import overwritten
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card, Decision
from kernel_ext.values.messages import Answerer, Usage, last_error
from kernel_ext.values.task import Steer, Step, Task
from kernel_ext.values.text import count, cut_middle, dollars, headline
from kernel_ext.values.tools import ASK_USER, BUILT_IN, EDIT_CELLS, READ_CELLS, READ_ONLY, RUN_CELLS

_LONGEST_ERROR = 2000
# Colours and cursor moves alone. Any other escape stays, to be spelled out for the user.
_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_ENDINGS = {"cancelled": "Stopped", "failed": "Failed", "paused": "Paused"}
_MARKS = {"completed": "☑", "in_progress": "▶"}
_TITLES = {
    "code": "Run this code?",
    "edit": "Change this file?",
    "read": "Read this file?",
    "run": "Run these cells?",
    "tool": "Use {tool}?",
    "question": "A question for you",
    "own": "Let the agent use {tool}?",
    "rows": "Ask about the other rows?",
}


class Listing(NamedTuple):
    text: str
    language: str = ""


def card_title(card: Card) -> str:
    title = card.title or _TITLES[card.kind].format(tool=card.tool)
    return f"{card.borrower} asks: {title}" if card.borrower else title


def card_listing(card: Card) -> Listing:
    """Give the whole of what a card asks about."""
    match card.kind:
        case "code" | "tool" if card.edit is not None:
            return Listing(card.edit, "python" if card.kind == "code" else "json")
        case "code":
            return Listing(str(card.arguments.get("code", "")), "python")
        case "edit":
            return Listing(card.detail, "diff")
        case "read" | "rows":
            return Listing(card.detail)
        case "own":
            return _own_listing(card.detail)
        case "run":
            return Listing(card.detail, "python")
        case "tool":
            return Listing(json.dumps(card.arguments, indent=2, ensure_ascii=False), "json")
        case "question":
            return Listing(str(card.arguments.get("question", "")))


def _own_listing(detail: str) -> Listing:
    return Listing(detail, "diff" if detail.startswith("--- ") else "")


def card_options(card: Card) -> list[str]:
    return [str(option) for option in card.arguments.get("options") or ()]


def card_verbs(card: Card) -> list[str]:
    """Give the ways to answer, as they follow `%consent` or `jupyter agent`."""
    accept = f"answer {card.id} TEXT" if card.kind == "question" else f"allow {card.id}"
    return [accept, f"deny {card.id}"]


def is_of_child(card: Card) -> bool:
    return bool(card.label) or card.work != card.root


def scope(card: Card) -> str:
    """Say what the decision "turn" lasts for on this card."""
    return "run" if is_of_child(card) else "turn"


def covers(card: Card) -> dict[Decision, str]:
    """Say how far each grant goes, as words that follow the tool's name."""
    if card.kind == "rows":
        return {"always": "for any number of rows, until this kernel ends"}
    if card.borrower:  # its call is no part of a turn
        return {"always": "for any agent that uses this kernel, until the kernel ends"}
    return {
        "turn": "for this run's children until it ends, and never in your own kernel"
        if is_of_child(card)
        else "until this turn ends, also for its children",
        "always": "in your own kernel and for all children, until that kernel ends",
    }


def granted(card: Card, decision: Decision) -> str:
    """Say what a decision has granted, if it covers more than the one call."""
    if not (extent := covers(card).get(decision)):
        return ""
    return f"Allowed, and so is {card.tool} {extent}. `%consent revoke` takes that back."


def step_summary(step: Step) -> str:
    """Give a call as one line: the tool, and what it was used on."""
    arguments = step.arguments
    if own := step.call.own:
        return f"{step.call.name}: {own.title}"
    if step.call.name == ASK_USER.name and "question" in arguments:
        return f"Asked: {headline(str(arguments['question']), 400)}"
    if step.call.name == READ_CELLS.name and isinstance(ids := arguments.get("cells") or [], list):
        return f"Read {count(len(ids), 'cell')}" if ids else "Read the list of cells"
    if step.review and step.review.title:
        return step.review.title
    if step.call.arguments is None:
        subject = step.call.raw
    elif (tool := BUILT_IN.get(step.call.name)) and tool.subject:
        subject = str(arguments.get(tool.subject) or "")
    else:
        subject = json.dumps(arguments, ensure_ascii=False) if arguments else ""
    return f"{step.call.name} {headline(subject, 200)}".strip()


def step_listing(step: Step) -> Listing | None:
    """Give the cells that a step was to change or run, as its card showed them."""
    if (own := step.call.own) and own.kind == "edit":
        return _own_listing(own.detail)
    if not (step.review and step.review.detail):
        return None
    return Listing(step.review.detail, "diff" if step.call.name == EDIT_CELLS.name else "python")


def fold_label(step: Step) -> str:
    """Give the line that a step may be folded to: a failed attempt, or one with nothing to see."""
    result = step.result
    if (
        result is None
        or changes(step)
        or (step.answer and step.answer.decision in ("deny", "answer"))
    ):
        return ""
    own = step.call.own
    if own and step.claim and not own.only_looks:  # it may have had an effect, even if it failed
        return ""
    if result.is_error:
        error = last_error(result)
        if error and error["ename"] == "KeyboardInterrupt":
            return ""
        said = f"{error['ename']}: {error['evalue']}" if error else result.text
        return f"Failed attempt. {headline(said.removeprefix('Error: ').removesuffix(': '), 120)}"
    shows_nothing = own is not None or (step.call.name == RUN_CELLS.name and not result.outputs)
    return headline(step_summary(step), 60) if step.call.name in READ_ONLY or shows_nothing else ""


def decision(step: Step) -> str:
    """Say what was decided, unless the call was simply allowed."""
    answer = step.answer
    if answer is None:
        did = "tried" if step.result and step.result.is_error else "ran"
        return f"The agent {did} this by itself, with no card" * bool(step.call.own and step.claim)
    if answer.decision == "answer":
        return f"Answered: {answer.text}"
    if answer.decision == "deny":
        return f"Denied: {answer.text}" if answer.text else "Denied"
    if answer.decision == "always":
        return "Edited, and always allowed" if step.edited else "Always allowed"
    if answer.decision == "turn":
        return "Edited, and allowed for this turn" if step.edited else "Allowed for this turn"
    return "Edited before it ran" if step.edited else ""


def unfinished(step: Step) -> str:
    """Say what became of a step that has no result, once its task has ended."""
    return "" if step.result else "Stopped while it ran" if step.claim else "Not run"


def step_outputs(step: Step) -> Sequence[Json]:
    """Give what a step showed, or else the error that went back to the model."""
    result = step.result
    if result is None:
        return ()
    denied = step.answer is not None and step.answer.decision == "deny"
    if result.outputs or denied or not result.is_error:
        return result.outputs
    text = cut_middle(result.text, _LONGEST_ERROR)
    return ({"output_type": "stream", "name": "stderr", "text": text},)


def changes(step: Step) -> Sequence[str]:
    return step.result.effect.changes if step.result else ()


def plan(task: Task) -> str:
    return "\n".join(
        f"{_MARKS.get(goal.status, '☐')} {headline(goal.text, 200)}" for goal in task.goals
    )


def steer(steer: Steer) -> str:
    return f"You: {steer.text}"


def told(turn: int) -> str:
    return f"Told turn {turn}. The model gets it before its next reply."


def unheard(task: Task) -> str:
    """Say how it stands with the messages that have not gone to the model."""
    if task.ending and not task.paused:
        return "The model never got this: the turn ended first. Send it again as a prompt."
    return "Waiting to be heard: the model gets this before its next reply."


def output_text(output: Json) -> str:
    """Give a notebook output as text, as a terminal would leave it."""
    if output["output_type"] == "error":
        summary = f"{output['ename']}: {output['evalue']}".removesuffix(": ")
        text = "\n".join(output.get("traceback") or [summary])
    else:
        text = "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
    return overwritten(_ANSI.sub("", text)).rstrip("\n")


def answerer(task: Task) -> str:
    """Name each provider and model that answered, and the chosen one if it is not among them."""
    chosen = Answerer(task.started.provider, task.started.model)
    answerers = [
        Answerer(each.provider or chosen.provider, each.model or chosen.model)
        for each in task.answerers or [chosen]
    ]
    names = " and ".join(" · ".join(filter(None, (a.provider, a.model))) for a in answerers)
    same_provider = any(each.provider == chosen.provider for each in answerers)
    if not chosen.provider or chosen in answerers or (same_provider and not chosen.model):
        return names
    return f"{names}, in place of {chosen.model if same_provider else chosen.provider}"


def footer(task: Task) -> str:
    ending = _ENDINGS.get(task.state, "") if task.ending else ""
    return " · ".join(filter(None, (ending, answerer(task), _spent(task.usage))))


def _spent(usage: Usage) -> str:
    if usage.least_cost and (usage.cost is None or usage.estimated):
        return f"at least ${usage.least_cost:,.4f}"
    return "" if usage.cost is None else dollars(usage.cost)


def tally(children: Sequence[Task]) -> str:
    """Give "3 children: 2 completed, 1 failed"."""
    states = [child.state for child in children]
    parts = [f"{states.count(state):,} {state}" for state in sorted(set(states))]
    return f"{count(len(children), 'child', 'children')}: {', '.join(parts)}"


def child_result(child: Task) -> str:
    error = child.ending.error if child.ending else None
    if not (error or child.replies) and child.state == "completed" and child.steps:
        return "Reused code"
    return headline(error.message if error else child.text, 200)


def tokens(usage: Usage, number: int) -> str:
    return f"{'about ' * usage.estimated}{number:,}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else clock(seconds)


def clock(seconds: float) -> str:
    """Give a running time, which changes every second however long it is."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minute:02} min {second:02} s"
    return f"{minute} min {second:02} s" if minute else f"{second} s"


def cost(usage: Usage) -> str:
    if usage.cost is None:
        return f"{_spent(usage)}; the rest has no price" if usage.least_cost else "unknown"
    known = dollars(usage.cost)
    return f"{known}, and what the provider did not count" if usage.estimated else known
