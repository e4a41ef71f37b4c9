"""`jupyter agent prune`: showing what takes room in the journal, and removing what is chosen."""

import argparse
import time
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from kernel_ext.cli.commands import confirmed, host
from kernel_ext.ipc import protocol as p
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.storage import Footprint
from kernel_ext.values.text import count, printable, size_of

_DAY = 86400
_HOW = """\
Nothing was removed. To choose:
  jupyter agent prune NAME ...            these conversations
  jupyter agent prune --older-than 90     those that were last used over 90 days ago
  jupyter agent prune --missing-notebook  those whose notebook is no longer there
Add --figures to remove only their figures. Each shows what it would remove, and asks."""


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("names", metavar="NAME", nargs="*", help="a conversation")
    add("--older-than", metavar="DAYS", type=days, help="only those last used so long ago")
    add("--missing-notebook", action="store_true", help="only those whose notebook is gone")
    add("--figures", action="store_true", help="remove their figures, and keep all else")
    asking = command.add_mutually_exclusive_group().add_argument
    asking("-y", "--yes", action="store_true", help="do not ask to confirm")
    asking("-n", "--dry-run", action="store_true", help="only show what would be removed")


def days(typed: str) -> float:
    if not (number := float(typed.removesuffix("d"))) >= 0:
        raise ValueError(typed)
    return number


def prune(
    names: list[str],
    older_than: float | None,
    missing_notebook: bool,
    figures: bool,
    yes: bool,
    dry_run: bool,
) -> int:
    """Show what takes room in the journal, and remove the conversations that you choose."""
    with host() as connection:
        storage = connection.request(p.Measure(tidy=True))
    print(storage.total)
    if not (names or older_than is not None or missing_notebook or figures):
        _show(storage.conversations)
        print(_HOW)
        return 0
    chosen = [
        each
        for each in (_named(storage.conversations, names) if names else storage.conversations)
        if older_than is None or each.used_at < time.time() - older_than * _DAY
        if not missing_notebook or _has_lost_notebook(each)
        if not figures or each.figures
    ]
    if not (chosen := chosen if names else _without_busy(chosen)):
        print("Nothing matches, so nothing was removed.")
        return 0
    _show(chosen)
    what = f"{'the figures of ' * figures}{count(len(chosen), 'conversation')}"
    if dry_run:
        print(f"This would remove {what}.")
        return 0
    if not (yes or confirmed(f"Remove {what} for good? Your notebooks stay as they are.")):
        print("Nothing was removed.")
        return 1
    return _remove(chosen, only_figures=figures)


def _remove(chosen: Sequence[Footprint], *, only_figures: bool) -> int:
    shown = {each.summary.name: each.used_at for each in chosen}
    with host() as connection:
        removal = connection.request(p.Prune(shown, only_figures))
    for name in removal.spared:
        print(printable(f"`{name}` has been used since it was shown, so it is kept."))
    removed = count(len(chosen) - len(removal.spared), "conversation")
    print(f"Removed {'the figures of ' * only_figures}{removed}. {removal.aftermath}")
    return int(bool(removal.spared or removal.problem))


def _named(footprints: Sequence[Footprint], names: Sequence[str]) -> list[Footprint]:
    known = {each.summary.name: each for each in footprints}
    for name in names:
        if name not in known:
            raise AgentError(f"There is no conversation `{name}`.{suggestion(name, known)}")
    return [known[name] for name in dict.fromkeys(names)]


def _without_busy(footprints: Sequence[Footprint]) -> list[Footprint]:
    for each in filter(_business, footprints):
        name = each.summary.name
        print(printable(f"`{name}` is kept: it has {_business(each)}. Name it to choose it."))
    return [each for each in footprints if not _business(each)]


def _business(footprint: Footprint) -> str:
    return footprint.summary.waiting or "a running kernel" * footprint.has_kernel


def _has_lost_notebook(footprint: Footprint) -> bool:
    paths = footprint.summary.paths
    return bool(paths) and not any(Path(path).exists() for path in paths)


def _show(footprints: Sequence[Footprint]) -> None:
    from kernel_ext_widgets import reports

    rows = [
        (
            each.summary.name,
            size_of(each.size),
            size_of(each.figures) if each.figures else "",
            date.fromtimestamp(each.used_at),
            _business(each),
            "".join(each.summary.paths[:1]) + " (missing)" * _has_lost_notebook(each),
        )
        for each in sorted(footprints, key=lambda each: -each.size)
    ]
    headers = "Name", "Size", "Figures", "Last used", "Has", "Notebook"
    print(printable(reports.table(headers, rows)["text/plain"]) if rows else "It is empty.")
