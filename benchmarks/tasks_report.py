"""The lines that report a task's result, and the totals."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from benchmarks.tasks_loading import Task
from benchmarks.tasks_marking import Result


def describe(number: int, task: Task, result: Result, *, reveal: bool) -> str:
    """A multi-step task is held out, so its words and the model's are shown only on request."""
    verdict = "right" if result.is_right else "WRONG"
    details = [*result.faults, *(_transcript(task, result) if task.is_question or reveal else ())]
    return "\n       ".join([f"{verdict}  {number}. {task.kind}  ({_cost([result])})", *details])


def total(title: str, results: Sequence[Result]) -> str:
    right = sum(result.is_right for result in results)
    return f"{title}: {right} of {len(results)}  ({_cost(results)})"


def _transcript(task: Task, result: Result) -> Iterator[str]:
    for prompt, outcome in zip_longest(task.prompts, result.outcomes):
        yield f"{prompt.text}  [{prompt.holds if prompt.answer is None else prompt.answer}]"
        if outcome:
            for call in outcome["tool_calls"]:
                yield f"{call['name']} {call['arguments']!r:.200}"
            yield f"{outcome['error']['message'] if outcome['error'] else outcome['text']!r:.300}"


def _cost(results: Sequence[Result]) -> str:
    outcomes = [outcome for result in results for outcome in result.outcomes]
    parts = [
        f"{kind} {sum(outcome['usage'][f'{kind}_tokens'] for outcome in outcomes)}"
        for kind in ("input", "cached", "output")
    ]
    replies = sum(not attempt["error"] for outcome in outcomes for attempt in outcome["attempts"])
    parts += [f"replies {replies}", f"seconds {sum(result.seconds for result in results):.1f}"]
    if lost := sum(result.uncounted for result in results):
        parts.append(f"uncounted turns {lost}")
    return ", ".join(parts)
