"""Finding the plug-ins that are installed."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "kernel_ext.plugins"


def entry_points() -> list["EntryPoint"]:
    """Give them by name. Most hosts have none, and are spared the megabyte that listing takes."""
    if not (_has_other_finders() or any(map(_may_hold_plugin, map(Path, sys.path)))):
        return []
    from importlib import metadata

    return sorted(metadata.entry_points(group=GROUP), key=lambda point: point.name)


def _has_other_finders() -> bool:
    return any(hasattr(it, "find_distributions") for it in sys.meta_path if it is not PathFinder)


def _may_hold_plugin(place: Path) -> bool:
    """Only a plain folder can be ruled out, by the absence of the group's name."""
    if place.suffix == ".egg":
        return True
    try:
        listings = place.glob("*-info/entry_points.txt")
        return place.is_file() or any(GROUP.encode() in file.read_bytes() for file in listings)
    except OSError:
        return True
