"""The project's instructions: each AGENTS.md from its root down to the notebook's folder."""

import os
import stat
from pathlib import Path

from kernel_ext.kernel.context.files import Unread, cause, exists, read_start
from kernel_ext.kernel.context.mentions import Added
from kernel_ext.settings.context import Context
from kernel_ext.system.paths import restriction

_NAMES = ("AGENTS.md", "CLAUDE.md")  # a folder's first one counts
_REPOSITORY = (".git", ".hg", ".jj", ".svn")
_PROJECT = ("pyproject.toml", "pixi.toml", "environment.yml", "requirements.txt")


def instructions(folder: Path, settings: Context) -> Added:
    """Give the files' texts, outermost first. The nearest have the first claim on the room."""
    room = settings.instruction_characters
    files = _files(Path(os.path.realpath(folder))) if room else {}
    parts, problems = [], []
    for label, path in files.items():
        try:
            if restriction(path, path.parent):  # a cloned repository could link it to a key file
                raise Unread("links to a hidden file, or one outside the folder.")
            text = read_start(path, room) if room > 0 else "[Left out, for lack of room.]"
        except (Unread, OSError) as error:
            problems.append(f"{label} was not read: it {cause(error)}")
            parts.append(f"[{problems[-1]}]")
            continue
        room -= len(text)
        if text:
            is_only_and_near = len(files) == 1 and label in _NAMES
            parts.append(text if is_only_and_near else f"From {label}:\n{text}")
    return Added("\n\n".join(reversed(parts)), problems=tuple(problems))


def _files(folder: Path) -> dict[str, Path]:
    """Find the files, nearest first, each under its path from the notebook's folder."""
    files = {}
    for steps, above in enumerate(_project_folders(folder)):
        if name := next((name for name in _NAMES if exists(above / name)), None):
            files["../" * steps + name] = above / name
    # A link to another of them adds nothing.
    return {
        label: path
        for label, path in files.items()
        if not (path.is_symlink() and Path(os.path.realpath(path)) in files.values())
    }


def _project_folders(folder: Path) -> list[Path]:
    """Give the folders up to the project's root. With no sign of one, that is the next one up."""
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111, as that one may raise
    folders = []
    for each in (folder, *folder.parents):
        if each != folder and not _is_trusted(each, home):
            break
        folders.append(each)
        if _has(each, _REPOSITORY):
            return folders
        if each == home:
            break
    for depth, each in enumerate(folders, 1):
        if _has(each, _PROJECT):
            return folders[:depth]
    return folders[:2]


def _has(folder: Path, names: tuple[str, ...]) -> bool:
    # Every turn asks this many times, and a `Path` takes longer to make than to look up.
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)  # noqa: PTH118


def _is_trusted(folder: Path, home: Path) -> bool:
    """Whether nobody but the user and the administrator can put a file in this folder."""
    if os.name != "posix":  # where the mode says nothing about that
        return folder.is_relative_to(home)
    try:
        status = folder.stat()
    except OSError:
        return False
    # Many systems give each user a group of their own, and let that write.
    writers = stat.S_IWOTH if status.st_gid == os.getegid() else stat.S_IWOTH | stat.S_IWGRP
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & writers
