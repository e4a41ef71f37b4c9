import asyncio
import datetime
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import cloudpickle
import msgspec
import pytest

from kernel_ext.kernel import user_tools
from kernel_ext.kernel.user_tools import bind, declared, tool
from kernel_ext.values.errors import AgentError


@pytest.fixture(autouse=True)
def no_tools(monkeypatch):
    monkeypatch.setattr(user_tools, "_declared", {})


@dataclass
class Span:
    first: datetime.date
    days: int = 1


@dataclass
class Tree:
    children: "list[Tree]"


def test_a_class_that_a_tool_takes_can_still_be_sent_to_a_child():
    @dataclass
    class Local:
        days: int

    @tool
    def sales(span: Local): ...

    assert cloudpickle.loads(cloudpickle.dumps(Local(3))).days == 3


def test_the_schema_comes_from_the_signature_and_stands_alone():
    def sales(region: Literal["north", "south"], span: Span, top: "int" = 3) -> "Unknown":  # noqa: F821
        """Sum the sales."""

    assert tool(sales) is sales
    [entry] = declared()
    assert (entry.spec.name, entry.spec.description) == ("sales", "Sum the sales.")
    assert entry.consent
    schema = entry.spec.parameters
    assert schema["required"] == ["region", "span"]
    assert schema["properties"]["region"] == {"type": "string", "enum": ["north", "south"]}
    assert schema["properties"]["top"] == {"type": "integer", "default": 3}
    assert schema["properties"]["span"]["properties"]["days"]["type"] == "integer"
    assert "$ref" not in str(schema)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city (str): Where,\n        by name.\n    days: How long.\nReturns:\n  Text.",
        "Parameters\n----------\ncity : str\n    Where,\n    by name.\ndays\n    How long.",
        ":param str city: Where,\n    by name.\n:param days: How long.\n:returns: Text.",
    ],
)
def test_parameters_are_described_in_any_usual_docstring_style(section):
    def weather(city: str, days: int): ...

    weather.__doc__ = f"Forecast.\n\n{section}\n"
    tool(weather)
    spec = declared()[0].spec
    assert spec.description == "Forecast."
    meanings = [entry["description"] for entry in spec.parameters["properties"].values()]
    assert meanings == ["Where, by name.", "How long."]


def test_a_docstring_that_cannot_be_parsed_goes_to_the_model_whole():
    def weather(city: str): ...

    weather.__doc__ = "Forecast.\n\nArgs:\n    city: Where.\n\nRaises:\n    on a bad day"
    tool(weather)
    assert "Where." in str(declared()[0].spec)


def test_arguments_are_converted_and_defaults_stay_the_functions_own():
    kept = []

    @tool
    def plan(skip: int = 1, span: Span = None, /, *, where: Path = None, log: list = kept):  # noqa: RUF013
        return skip, span, where, log

    skip, span, where, log = bind("plan", {"span": {"first": "2024-02-01"}, "where": "a/b"})()
    assert (skip, span, where) == (1, Span(datetime.date(2024, 2, 1)), Path("a/b"))
    assert log is kept


def test_async_functions_methods_and_wrapped_functions_work():
    class Shop:
        def price(self, count: int):
            return count * 2

    @tool
    async def later(text: str):
        return text

    @tool
    @functools.cache
    def cached(count: "int"):
        return count + 1

    tool(Shop().price)
    assert asyncio.run(bind("later", {"text": "hi"})()) == "hi"
    assert bind("cached", {"count": "2"})() == 3
    assert bind("price", {"count": 2})() == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "missing required field `count`"),
        ({"count": "many"}, r"Expected `int`.*count"),
        ({"count": 0}, ">= 1"),
        ({"count": 1, "colour": "red"}, "unknown field `colour`"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    @tool
    def order(count: Annotated[int, msgspec.Meta(ge=1)]): ...

    with pytest.raises(AgentError, match=message):
        bind("order", arguments)


def test_defining_a_tool_again_replaces_it():
    @tool
    def answer():
        return 1

    @tool(consent=False)
    def answer():  # noqa: F811
        return 2

    assert [entry.consent for entry in declared()] == [False]
    assert bind("answer", {})() == 2
    with pytest.raises(AgentError, match="not defined"):
        bind("other", {})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(x): ...", "`x` of `f` needs a type"),
        ("def f(*x: int): ...", "any number"),
        ("def f(**x: int): ...", "any number"),
        ("def f(x: range): ...", "no clear JSON form"),
        ("def f(x: 'Missing'): ...", "cannot be resolved"),
        ("def f(x: Tree): ...", "contains itself"),
        ("def f(): yield", "yields"),
        ("f = lambda: 1", "goes on a `def`"),
        ("f = False", "goes on a `def`"),
        ("def größe(): ...\nf = größe", "ASCII"),
        ("def run_python(): ...\nf = run_python", "built-in"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(source, message):
    namespace = {"Tree": Tree}
    exec(source, namespace)
    with pytest.raises(AgentError, match=message):
        tool(namespace["f"])
    assert declared() == ()
