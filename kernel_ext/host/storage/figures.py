"""Taking the figures out of a conversation's ended tasks, at the user's wish."""

from collections.abc import Iterator

from msgspec.structs import replace

from kernel_ext.host.storage.journal import Journal
from kernel_ext.outputs.bundles import PICTURES
from kernel_ext.values import events as e
from kernel_ext.values.base import Json, encode

PRUNED = "[A figure stood here. It was removed with `jupyter agent prune`.]"
# Each figure of an ended task, as `conversation`, `event` and `blob`.
REMOVABLE = """
    SELECT uses.conversation, event, blob FROM uses
    JOIN events ON events.conversation = uses.conversation AND number = event
    JOIN works ON works.id = work
    WHERE purpose = 'figure' AND NOT open
"""


def remove(journal: Journal, conversation: int) -> Iterator[None]:
    """Rewrite one event for each `next`."""
    sql = f"SELECT DISTINCT event FROM ({REMOVABLE}) WHERE conversation = ?"
    for (number,) in journal.database.run(sql, conversation):
        for old in list(
            journal.events.where("conversation = ? AND number = ?", conversation, number)
        ):
            new = replace(old, event=_without_figures(old.event))
            with journal.database.transaction():
                journal.events.rewrite(conversation, new, encode(new).decode())
        yield


def _without_figures(event: e.AnyEvent) -> e.AnyEvent:
    match event:
        case e.Started():
            return replace(event, images=())
        case e.Returned(result=result):
            outputs = tuple(map(_without_picture, result.outputs))
            return replace(event, result=replace(result, images=(), outputs=outputs))
    return event


def _without_picture(output: Json) -> Json:
    if output.get("data", {}).keys().isdisjoint(PICTURES):
        return output
    others = {kind: it for kind, it in output["data"].items() if kind not in PICTURES}
    return output | {"data": others | {"text/plain": PRUNED}}
