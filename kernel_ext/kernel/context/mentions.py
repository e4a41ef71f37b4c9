"""What the user hands the model on purpose: `@name` and `@path` in a prompt."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernel_ext.kernel.context import files
from kernel_ext.kernel.context.describe import inspect_name
from kernel_ext.kernel.context.targets import misspellings, target, typed_mentions
from kernel_ext.settings.context import Context
from kernel_ext.system.paths import restriction
from kernel_ext.values.messages import Image

_MOST_MENTIONS = 10


class Added(NamedTuple):
    text: str
    images: tuple[Image, ...] = ()
    problems: tuple[str, ...] = ()  # for the user, who would otherwise think that all was sent


def mentions(
    prompt: str,
    namespace: Mapping[str, object],
    folder: Path,
    settings: Context,
    *,
    within: Path | None,
) -> Added:
    """Give the text and the images that a prompt's mentions add to it.

    `within` is for a prompt that a program may have put together from data: it reaches only
    the files of that folder that the model could read without a card, and gets no spelling hints.
    """
    targets = {typed: target(typed, namespace, folder) for typed in typed_mentions(prompt)}
    found = {
        label: path
        for label, path in filter(None, targets.values())
        if not (path and within and restriction(path, within))
    }
    unknown = [] if within else [typed for typed, named in targets.items() if not named]
    shown = list(found.items())[:_MOST_MENTIONS]
    room = settings.mention_characters // max(1, len(shown))
    parts, images, problems = [], [], misspellings(unknown, namespace, folder)
    for label, path in shown:
        if path is None:
            parts.append(f"Variable {inspect_name(namespace, label, room)}")
            continue
        try:
            text, image = files.describe(path, room, settings.image_pixels)
        except (files.Unread, OSError) as error:
            text, image = f"{files.cause(error)} Load it with code.", None
            problems.append(f"@{label} was not sent to the model: it {files.cause(error)}")
        parts.append(f"@{label} {text}")
        images += [image] if image else []
    if len(found) > len(shown):
        parts.append(f"({len(found) - len(shown):,} more mentions left out)")
        problems.append(f"Only the first {_MOST_MENTIONS} mentions were sent to the model.")
    return Added("\n\n".join(parts), tuple(images), tuple(problems))
