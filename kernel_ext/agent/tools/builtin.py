"""Tools that need a kernel or a person, and `give_up`.

The descriptions are short on purpose. Given longer ones, a model of a few billion parameters
writes about code and makes no call, or calls `inspect` and guesses. Score a change to them with
`benchmarks/tasks.py`.
"""

from msgspec import Struct

from kernel_ext.agent.tools.base import HostTool, KernelTool, Review, Tool, Use, describe, parse
from kernel_ext.settings.context import Context
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment, UserTool
from kernel_ext.values.messages import Result
from kernel_ext.values.tools import ASK_USER, INSPECT, RUN_PYTHON


class Code(Struct):
    code: str


class RunPython(KernelTool):
    spec = describe(RUN_PYTHON.name, "Run Python code in the notebook and get its output.", Code)

    def in_full(self, limits: Context, *, child: bool) -> str:
        """Give the description for the full tier. That in `spec` is the small tier's."""
        where, seen = ("your kernel", "") if child else ("the notebook", " The user sees it too.")
        return (
            f"Run Python code in {where} and get its output, up to {limits.output_characters:,} "
            f"characters and three figures.{seen} `%pip install` and `!command` work, and "
            "`input()` does not."
        )

    async def review(self, arguments: Json, environment: Environment) -> Review:
        parse(arguments, Code)
        return Review("code", "Run this code?")


class Name(Struct):
    name: str


class Inspect(KernelTool):
    spec = describe(INSPECT.name, "Describe one variable, given its bare name.", Name)
    nature = "quick"

    async def review(self, arguments: Json, environment: Environment) -> None:
        parse(arguments, Name)


class Question(Struct):
    question: str
    options: list[str] = []


class AskUser(Tool):
    """Asks the user a question. Nothing runs: the answer on the card is the call's result."""

    spec = describe(ASK_USER.name, "Ask the user a question that only they can answer.", Question)
    nature = "person"

    async def review(self, arguments: Json, environment: Environment) -> Review:
        parse(arguments, Question)
        return Review("question", "The agent asks")


class Reason(Struct):
    reason: str


class GiveUp(HostTool):
    """A child's way to fail. The turn loop ends once this has returned."""

    spec = describe(
        "give_up",
        "Report that the task cannot be done, and why. Any other ending counts as a success.",
        Reason,
    )
    nature = "quick"
    repeatable = True

    async def review(self, arguments: Json, environment: Environment) -> None:
        parse(arguments, Reason)

    async def run(self, use: Use) -> Result:
        return Result(parse(use.arguments, Reason).reason)


class FromKernel(KernelTool):
    """A function that the user marked with `@kernel_ext.tool`. Its kernel checks the arguments."""

    def __init__(self, declared: UserTool) -> None:
        self.spec = declared.spec
        self._consent = declared.consent

    async def review(self, arguments: Json, environment: Environment) -> Review | None:
        return Review("tool", f"Call {self.spec.name}?") if self._consent else None
