"""`read_cells`, `edit_cells` and `run_cells`. The kernel checks their arguments, and runs them."""

from typing import ClassVar

from kernel_ext.agent.tools.base import KernelTool, describe
from kernel_ext.values.base import Json
from kernel_ext.values.cards import CardKind
from kernel_ext.values.cells import EditArguments, ReadArguments, RunArguments
from kernel_ext.values.environment import Environment
from kernel_ext.values.tools import EDIT_CELLS, READ_CELLS, RUN_CELLS


class ReadCells(KernelTool):
    spec = describe(
        READ_CELLS.name,
        "Read the notebook's cells by id: source, outputs and figures. With no ids, list them all.",
        ReadArguments,
    )

    async def review(self, arguments: Json, environment: Environment) -> None:
        return None


class ReviewedInKernel(KernelTool):
    """A tool whose card the kernel writes, since only that can see the cells."""

    card: ClassVar[CardKind]


class EditCells(ReviewedInKernel):
    card = "edit"
    spec = describe(
        EDIT_CELLS.name,
        "Replace, insert, delete or move the notebook's cells. The user approves a diff. "
        "Nothing runs.",
        EditArguments,
    )


class RunCells(ReviewedInKernel):
    card = "run"
    spec = describe(
        RUN_CELLS.name,
        "Run the notebook's cells by id, in order, until one fails. Each keeps its new outputs, "
        "and you get them too.",
        RunArguments,
    )
