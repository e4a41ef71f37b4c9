"""What the magics show: an outcome in full, a table, the open cards. Each is a mime bundle."""

import json
import time
from collections.abc import Iterator, Sequence

import kernel_ext.system.upgrade  # noqa: F401  (a running 0.1.0 imports this module late)
from kernel_ext.values.base import Json
from kernel_ext.values.cards import Card
from kernel_ext.values.events import Told
from kernel_ext.values.task import Step, Task
from kernel_ext.values.text import count, cut_middle, headline, visible
from kernel_ext_widgets import undoing, wording
from kernel_ext_widgets.markdown.document import Document
from kernel_ext_widgets.rows import add_tally
from kernel_ext_widgets.saved import add_children, add_unheard
from kernel_ext_widgets.wording import duration, tokens

_LONGEST_RESULT = 2000
_DECIDERS = {"user": "you", "rule": "a rule", "mode": "the consent mode", "policy": "policy"}
_DECISIONS = {
    "allow": "allowed",
    "turn": "allowed for the turn or run",
    "always": "always allowed",
    "deny": "denied",
    "answer": "answered",
}


def table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> Json:
    page = Document()
    page.table(headers, rows)
    return page.bundle()


def cards(cards: Sequence[Card]) -> Json:
    page = Document()
    if not cards:
        page.line("No card is open.")
    for card in cards:
        page.heading(visible(" · ".join(filter(None, (card.label, wording.card_title(card))))))
        listing = wording.card_listing(card)
        page.code(visible(listing.text), listing.language)
        if card.kind == "question" and (options := wording.card_options(card)):
            page.line(visible(f"Options: {' / '.join(options)}"))
        verbs = wording.card_verbs(card)
        commands = [f"{way} {verb}" for way in ("%consent", "jupyter agent") for verb in verbs]
        page.code("\n".join(commands))
    return page.bundle()


def outcome(task: Task, children: Sequence[Task] = ()) -> Json:
    page = Document()
    end = task.ended_at or time.time()
    page.heading(f"{task.started.kind.capitalize()} {task.id}: {task.state}")
    page.quote(cut_middle(task.started.prompt, _LONGEST_RESULT))
    for steer in task.steers[: len(task.steering)]:
        page.quote(wording.steer(steer))
    page.quote(wording.plan(task))
    page.prose(task.text)
    add_unheard(page, task)
    if task.ending and (error := task.ending.error):
        page.heading(f"Error: {error.kind}")
        page.quote(error.message)
    for number in range(len(task.undos)):
        undoing.add_report(page, task, number)
    page.table(("Summary", ""), list(_summary(task, end)))
    add_children(page, children)
    add_tally(page, task)
    moments = sorted(_moments(task), key=lambda moment: moment[0])
    page.table(("At", "Timeline"), [(f"{at - task.began_at:.2f} s", what) for at, what in moments])
    _add_attempts(page, task)
    for number, step in enumerate(task.shown_steps, 1):
        _add_call(page, number, step)
    return page.bundle()


def _summary(task: Task, end: float) -> Iterator[tuple[str, str]]:
    usage = task.usage
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    yield "Provider", wording.answerer(task)
    yield "Began", time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(task.began_at))
    yield "Time", _where_time_went(task, end)
    yield "Tokens", f"{tokens(usage, usage.input_tokens)} in{cached}, {usage.output_tokens:,} out"
    yield "Cost", wording.cost(usage)
    for note in task.notes:
        if note.kind == "recovery":
            yield "Recovery", note.text


def _where_time_went(task: Task, end: float) -> str:
    total = duration(end - task.began_at)
    if task.started.kind in ("run", "map"):
        return total
    model = sum(attempt.seconds for attempt in task.attempts)
    person = sum(_span(step.raised_at, step.decided_at, end) for step in task.steps)
    tools = sum(_span(step.claimed_at, step.returned_at, end) for step in task.steps)
    return (
        f"{total}: model {duration(model)}, waiting for a person {duration(person)}, "
        f"tools {duration(tools)}"
    )


def _span(start: float | None, stop: float | None, end: float) -> float:
    if start is None:
        return 0.0
    # If a card was raised again, `stop` is the older decision that lapsed, so the span is open.
    return (stop if stop is not None and stop >= start else end) - start


def _moments(task: Task) -> Iterator[tuple[float, str]]:
    yield task.began_at, "Started"
    for number, attempt in enumerate(task.attempts, 1):
        ending = f"failed ({attempt.error.kind})" if attempt.error else "answered"
        at = max(attempt.began, task.began_at) + attempt.seconds
        yield at, f"Attempt {number}: {attempt.provider} {ending}"
    for number, step in enumerate(task.steps, 1):
        failed = step.result is not None and step.result.is_error
        ran = step.claim is not None or step.answer is None
        for when, what in (
            (step.raised_at, "card raised"),
            (step.decided_at if step.answer else None, _decision(step)),
            (step.claimed_at, "began"),
            (step.returned_at if ran else None, "failed" if failed else "returned"),
        ):
            if when is not None:
                yield when, f"Call {number}, {step.call.name}: {what}"
    for note in task.notes:
        yield note.time, headline(note.text, 200)
    for steer in task.steers:
        yield steer.time, headline(wording.steer(steer), 200)
    if task.ended_at is not None:
        yield task.ended_at, task.state.capitalize()


def _add_attempts(page: Document, task: Task) -> None:
    rows = [
        (
            number,
            attempt.provider,
            attempt.model,
            duration(attempt.seconds),
            tokens(attempt.usage, attempt.usage.input_tokens),
            tokens(attempt.usage, attempt.usage.output_tokens),
            f"{attempt.error.kind}: {headline(attempt.error.message, 200)}"
            if attempt.error
            else "ok",
        )
        for number, attempt in enumerate(task.attempts, 1)
    ]
    if rows:
        page.table(("Attempt", "Provider", "Model", "Time", "In", "Out", "Result"), rows)
    if told := sum(isinstance(item, Told) for item in task.items):
        page.aside(f"The model was also sent {count(told, 'message')} that you did not write.")


def _add_call(page: Document, number: int, step: Step) -> None:
    edited = ", after an edit" if step.edited else ""
    page.heading(f"Call {number}, {step.call.name}: {_decision(step)}{edited}")
    if (code := step.code) is not None:
        page.code(visible(code), "python")
    else:
        arguments = json.dumps(step.arguments, ensure_ascii=False)
        given = step.call.raw if step.call.arguments is None else arguments
        page.code(visible(cut_middle(given, _LONGEST_RESULT)), "json")
    if step.answer and step.answer.text:
        page.aside(wording.decision(step))
    if step.result and (step.result.text or not step.proposed):
        page.line("It gave:" if step.proposed else "The model was told:")
        page.code(cut_middle(step.result.text, _LONGEST_RESULT) or "(empty)")
        page.quote(visible("\n".join(wording.changes(step))))


def _decision(step: Step) -> str:
    if not step.answer or not step.decided_by:
        return "waiting for you" if step.card else "ran" if step.claim else "not run"
    if (step.answer.decision, step.decided_by) == ("allow", "policy"):
        return "needed no consent"
    return f"{_DECISIONS[step.answer.decision]} by {_DECIDERS[step.decided_by]}"
