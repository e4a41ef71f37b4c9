"""The tools that need a kernel or a person. Small models read these words, so they are few."""

from msgspec import Struct

from kernel_ext.agent.tool import KernelTool, Review, Tool, describe, parse
from kernel_ext.values.base import Json
from kernel_ext.values.environment import Environment, UserTool


class Code(Struct):
    code: str


class RunPython(KernelTool):
    spec = describe("run_python", "Run Python code in the notebook and get its output.", Code)

    async def review(self, arguments: Json, environment: Environment) -> Review:
        parse(arguments, Code)
        return Review("code", "Run this code?")


class Name(Struct):
    name: str


class Inspect(KernelTool):
    spec = describe("inspect", "Describe one variable, given its bare name.", Name)
    nature = "quick"

    async def review(self, arguments: Json, environment: Environment) -> None:
        parse(arguments, Name)


class Question(Struct):
    question: str
    options: list[str] = []


class AskUser(Tool):
    """The answer on its card is its result."""

    spec = describe("ask_user", "Ask the user a question that only they can answer.", Question)
    nature = "person"

    async def review(self, arguments: Json, environment: Environment) -> Review:
        parse(arguments, Question)
        return Review("question", "The agent asks")


class FromKernel(KernelTool):
    """A function that the user marked with `@kernel_ext.tool`. Its kernel checks the arguments."""

    def __init__(self, declared: UserTool) -> None:
        self.spec = declared.spec
        self._consent = declared.consent

    async def review(self, arguments: Json, environment: Environment) -> Review | None:
        return Review("tool", f"Call {self.spec.name}?") if self._consent else None
