"""What the journal says of a run's children."""

from collections.abc import Iterator

from kernel_ext.delegation.family import Family
from kernel_ext.delegation.watchdog import Brood
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Result
from kernel_ext.values.runs import Plan
from kernel_ext.values.text import cut_middle, headline
from kernel_ext.values.work import Work

_SHORTEST_REPORT = 200


def plan_of(run: Work) -> Plan:
    assert run.started.plan
    return run.started.plan


def brood(family: Family, run: Work | None, *, queued: bool) -> Brood:
    if run is None:
        return Brood()
    live = sum(map(family.is_open, run.children.values()))
    # Once a run has ended, no more of its children will be born.
    unborn = 0 if run.ending else len(plan_of(run).assignments) - len(run.children)
    return Brood(len(run.children) - live, live, unborn, queued)


def verdict(family: Family, run: Work) -> Failure | None:
    """A run has completed when all its children have."""
    faults, failures = [], []
    for child in _children(family, run):
        if fault := _fault(child):
            faults.append(fault)
        if child and child.state == "failed":
            failures.append(fault)
    if not faults:
        return None
    if (total := len(plan_of(run).assignments)) == 1:
        return Failure("children", faults[0])
    again = " Running the cell again redoes only those." if run.started.origin.cell else ""
    first = headline((failures or faults)[0], 300)  # a failure says more than a cancel does
    return Failure(
        "children",
        f"{len(faults):,} of {total:,} children did not complete.{again}\nFirst: {first}",
    )


def report(family: Family, run: Work | None) -> Result:
    """Tell the model what came of its delegation."""
    if run is None or not run.children:
        cause = run.ending.error.message if run and run.ending and run.ending.error else ""
        return Result(f"No child was started. {cause}".strip(), is_error=True)
    room = family.desk.settings.context.output_characters // len(plan_of(run).assignments)
    lines, completed = [], 0
    for number, child in enumerate(_children(family, run), 1):
        fault = _fault(child)
        text = cut_middle(child.text, max(room, _SHORTEST_REPORT)) if child else ""
        lines.append(f"Task {number}: {fault or 'completed.'}\n{text}".strip())
        completed += not fault
    return Result("\n\n".join(lines), is_error=not completed)


def _children(family: Family, run: Work) -> Iterator[Work | None]:
    for index in range(len(plan_of(run).assignments)):
        yield family.read(run.children[index]) if index in run.children else None


def _fault(child: Work | None) -> str:
    if child is None:
        return "It never started."
    if child.ending and child.ending.error:
        return child.ending.error.message
    return "" if child.state == "completed" else "It was cancelled."
