"""Beginning a map, for `ask_many` and `%%agent --map` alike."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.asking import start
from kernel_ext.kernel.asking.typed import schema_of
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.following.follower import FollowOptions
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.kernel.rows import layout
from kernel_ext.kernel.rows.items import sheet_of
from kernel_ext.kernel.steps.authors import is_agents_code
from kernel_ext.values.rows import MapPlan
from kernel_ext.values.task import Task
from kernel_ext_widgets import rows, saved


@dataclass(frozen=True)
class NewMap:
    prompt: str
    items: object
    returns: Any = None
    provider: str | None = None
    parallel: int | None = None
    fresh: bool = False
    source: str = ""  # see `NewTurn`


def ask_many(extension: Extension, new: NewMap, options: FollowOptions) -> Outcome:
    start.check_text(new.prompt, "prompt")
    start.check_names(provider=new.provider)
    client, parallel = extension.client, start.how_many(new.parallel)
    schema = None if new.returns is None else schema_of(new.returns)
    sheet = sheet_of(new.items, extension.info.settings.rows)
    packed = layout.packed(new.returns, sheet.index)
    notebook, _ = start.describe_notebook(extension, new.prompt, aside=True)
    parts = tuple(client.request(p.KeepItems(part)) for part in sheet.parts())
    plan = MapPlan(
        parts, sheet.rows, sheet.missing, sheet.digest(parts), "", parallel, bool(new.fresh)
    )
    origin = start.origin_of(extension, new.source, options)
    # A rerun of Python code starts from its top, so only a magic joins what its cell waited for.
    joins = extension.follower.joins(Cell(extension.shell)) if new.source else ()
    layout.shapes[origin.ticket] = new.returns  # its check may be wanted before `on_begun`

    def on_begun(begun: p.Begun) -> None:
        """A map that is joined has the ticket of an earlier request."""
        layout.shapes[client.tasks[begun.task].started.origin.ticket] = new.returns

    request = p.AskMany(new.prompt, origin, plan, packed, notebook, schema, new.provider, joins)
    in_step = is_agents_code() and not options.background
    outcome = extension.follower.begin(request, replace(options, passing=in_step), on_begun)
    if in_step:
        _show_in_step(extension, outcome._task)
    return outcome


def _show_in_step(extension: Extension, task: Task) -> None:
    """As an output of the step it is saved with the turn, and the model is told the counts.

    Those are the same in a replay, which the number of requests is not.
    """
    [output] = saved.outputs(task)
    data = output["data"] | {"text/plain": rows.summary(task)}
    extension.shell.display_pub.publish(data, output["metadata"])
