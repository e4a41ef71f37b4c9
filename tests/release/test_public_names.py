"""What users may have written down. `public_names.txt` only ever grows."""

import inspect
import re
from pathlib import Path

import kernel_ext
from kernel_ext import cli, plugin, testing
from kernel_ext.kernel.magics import MAGICS
from kernel_ext.kernel.magics.base import Subcommands
from kernel_ext.kernel.outcome import ToolCall, Undone
from kernel_ext.kernel.rows.reading import Row
from kernel_ext.settings import Settings
from kernel_ext.values import events
from kernel_ext.values.environment import Process
from kernel_ext.values.errors import Failure
from kernel_ext.values.messages import Attempt, Usage
from kernel_ext.values.task import Task
from kernel_ext.values.undo import Report

PINNED = Path(__file__).with_name("public_names.txt")
MADE_BY_US = (kernel_ext.Outcome, plugin.Registrar, plugin.Service, plugin.Use, ToolCall)


def arguments(name, function):
    """Each by itself, so that a new one leaves the lines of the old ones as they are."""
    taken = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for position, each in enumerate(taken):
        place = "*" if each.kind is each.KEYWORD_ONLY else position
        yield f"{name}({place}: {each.name}{'' if each.default is each.empty else '=...'})"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from arguments(name, value)
    elif inspect.isclass(value) and value.__module__.startswith("kernel_ext"):
        if inspect.isfunction(vars(value).get("__init__")) and value not in MADE_BY_US:
            yield from arguments(name, value.__init__)
        for member in {*vars(value), *inspect.get_annotations(value)}:
            if not member.startswith("_"):
                yield from members(f"{name}.{member}", vars(value).get(member))


def python_names():
    for module in (kernel_ext, testing, plugin):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    for part in (Attempt, Failure, Row, ToolCall, Usage):
        yield from set(members(part.__name__, part)) - {part.__name__, "ToolCall.of"}
    task = Task.begin(events.Started(1, "turn", "", events.Origin(Process(1, 0))), 0)
    yield from (f"kernel_ext.Outcome.{name}" for name in kernel_ext.Outcome(task).to_dict())
    task.undos.append(events.Undone(1, Report(), ""))
    yield from (f"Undone.{name}" for name in vars(Undone(task)) if not name.startswith("_"))


def typed_names():
    for kind in MAGICS:
        magic = kind.__new__(kind)
        yield from (f"{'%%' if form == 'cell' else '%'}{kind.name}" for form in kind.forms)
        if isinstance(magic, Subcommands):
            words = [*magic.words, *re.findall(r"--[a-z][a-z-]+", inspect.getsource(kind))]
        else:
            words = magic.flags.names
        yield from (f"{kind.name} {word}" for word in words)
    for word, parser in cli._parser()._subparsers._group_actions[0].choices.items():
        flags = parser._option_string_actions.keys() - {"-h", "--help"}
        yield from (f"jupyter agent {word} {flag}".strip() for flag in ("", *flags))
    for section in Settings().sections:
        yield from (f"{type(section).__name__}.{name}" for name in section.trait_names(config=True))


def test_no_public_name_has_gone_and_each_new_one_is_pinned():
    pinned, present = set(PINNED.read_text().splitlines()), {*python_names(), *typed_names()}
    assert sorted(pinned - present) == [], "these were released, and must keep working"
    assert sorted(present - pinned) == [], f"add these to {PINNED.name}"
