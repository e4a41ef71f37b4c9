"""`%%agent`, `%agent` and `%%delegate`."""

import argparse
import keyword
import re
from collections.abc import Sequence
from functools import cached_property

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.asking import start
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.following.follower import FollowOptions
from kernel_ext.kernel.magics.base import Flags, Magic
from kernel_ext.kernel.magics.provider import provider_names
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.values.errors import AgentError

_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)}
_LEADING_FLAG = re.compile(r"\s*(--[a-z][\w-]*)(?:[\s=]|$)")


class _Starter(Magic):
    """A cell magic that begins a task."""

    @cached_property
    def flags(self) -> Flags:
        flags = Flags(f"%%{self.name}")
        flags.add_argument("--bg", action="store_true")
        flags.add_argument("--var", metavar="NAME")
        flags.add_argument("--provider", metavar="P")
        self.add_flags(flags)
        return flags

    def add_flags(self, flags: Flags) -> None:
        raise NotImplementedError

    def read(self, line: str) -> argparse.Namespace:
        flags = self.flags.read(self.expand(line), "Your text goes on the lines below.")
        if flags.var is not None and (not flags.var.isidentifier() or keyword.iskeyword(flags.var)):
            raise AgentError(f"`--var` takes a Python name, and `{flags.var}` is not one.")
        return flags

    def variable(self, name: str) -> object:
        return start.variables(self.extension, [name])[name]

    def conclude(self, outcome: Outcome, options: FollowOptions) -> None:
        if not options.background:
            start.raise_unless_completed(outcome)
        elif not Cell(self.shell).has_widgets:
            self.say("Started in the background. `%session attach` follows it.")

    def complete(self, before: Sequence[str]) -> Sequence[str]:
        match before[-1:]:
            case ["--provider"]:
                return provider_names(self.extension)
            case ["--map" | "--share" | "--var" | "--returns" | "--check"]:
                return ()
        return self.flags.names


class AgentMagic(_Starter):
    """Ask the agent. It sees your variables, and asks on a card before it runs code.

        %%agent [--bg] [--var NAME] [--provider P] [--replay]
        PROMPT

        %%agent --map VAR [--returns TYPE] [--parallel N] [--fresh]
        PROMPT

        %agent PROMPT

    --bg          Return at once, and go on in the background.
    --var NAME    Bind the Outcome to NAME when the turn ends, also when it fails.
    --provider P  Use this provider (NAME or NAME:MODEL) for this turn alone.
    --replay      If this cell has completed before, run its approved code again and show
                  its answer, with no model request. Otherwise ask as usual.

    --map VAR       Ask about each row of a list, a column or a table, with no tools. Every
                    answer is kept, so running it again asks only about what is new.
    --returns TYPE  The name of a type that each answer must have.
    --parallel N    At most N requests in flight.
    --fresh         Ask again about the rows that have an answer too.

    The prompt is literal, but `@name` and `@path` add a view of a variable or a file.

    Example:

        %%agent --var heaviest
        Which species in @penguins is the heaviest?
    """

    name = "agent"
    forms = ("line", "cell")

    def add_flags(self, flags: Flags) -> None:
        flags.add_argument("--replay", action="store_true")
        flags.add_argument("--map", metavar="VAR")
        flags.add_argument("--returns", metavar="TYPE")
        flags.add_argument("--parallel", metavar="N", type=int)
        flags.add_argument("--fresh", action="store_true")

    def run(self, line: str, cell: str | None) -> None:
        if cell is None:
            self._hint_at_flags(line)
            turn = start.NewTurn(line, source=start.digest("%agent", line), is_line=True)
            self.conclude(start.ask(self.extension, turn, FollowOptions()), FollowOptions())
            return
        flags, prompt = self.read(line), cell.removesuffix("\n")
        source = start.digest(self.name, prompt, flags.provider or "")
        options = FollowOptions(flags.bg, variable=flags.var)
        if flags.map is not None:
            self.conclude(self._map(flags, prompt, options), options)
        elif flags.returns is not None or flags.parallel is not None or flags.fresh:
            raise AgentError("`--returns`, `--parallel` and `--fresh` go with `--map VAR`.")
        elif flags.replay and (recorded := self.client.request(p.Recall(source))):
            from kernel_ext.kernel.asking.replay import choose, replay

            outcome = replay(self.extension, choose(self.extension, recorded))
            if flags.var:
                self.shell.user_ns[flags.var] = outcome
            start.raise_unless_completed(outcome)
        else:
            turn = start.NewTurn(prompt, flags.provider, source)
            self.conclude(start.ask(self.extension, turn, options), options)

    def _map(self, flags: argparse.Namespace, prompt: str, options: FollowOptions) -> Outcome:
        """`--replay` changes nothing here, since a map always uses the answers that it has."""
        from kernel_ext.kernel.asking import many

        items = self.variable(flags.map)
        returns = flags.returns and (_TYPES.get(flags.returns) or self.variable(flags.returns))
        source = start.digest(self.name, "--map", prompt)
        new = many.NewMap(
            prompt, items, returns, flags.provider, flags.parallel, flags.fresh, source
        )
        return many.ask_many(self.extension, new, options)

    def _hint_at_flags(self, line: str) -> None:
        """Such a line may be a question about a flag, so it is still sent as typed."""
        if flag := _LEADING_FLAG.match(line):
            self.say(
                f"`%agent` takes no flags, so {flag[1]} is sent as part of the prompt. For "
                f"{', '.join(self.flags.names)}, use `%%agent`, with the prompt on the next line."
            )


class DelegateMagic(_Starter):
    """Hand a task to child agents, each in a kernel of its own. It goes on without this notebook.

        %%delegate [--map VAR] [--share A,B] [--parallel N] [--timeout S] [--kernel SPEC]
                   [--reuse] [--check FUNC] [--provider P] [--bg] [--var NAME]
        TASK

    --map VAR      One child for each element of VAR, bound there as `item`.
    --share A,B    Copy these variables into every child.
    --parallel N   At most N children at once.
    --timeout S    At most S seconds of work for each child.
    --kernel SPEC  Start the children from this kernelspec.
    --reuse        Try the code that completed one item on the others, with no model.
    --check FUNC   Test each `result` with this function. A wrong one goes back to its child.
    --provider P   Use this provider for this run alone.
    --bg           Return at once, and go on in the background.
    --var NAME     Bind the run's Outcome to NAME when it ends.

    What a child leaves in `result` comes back as its `.value`. Running the cell again after
    some children failed redoes only those.

    Example:

        %%delegate --map files --parallel 4 --var counted
        Read the CSV file `item`, and leave its number of rows in `result`.
    """

    name = "delegate"
    forms = ("cell",)

    def add_flags(self, flags: Flags) -> None:
        flags.add_argument("--map", metavar="VAR")
        flags.add_argument("--share", metavar="A,B", nargs="+", default=[], action="extend")
        flags.add_argument("--parallel", metavar="N", type=int)
        flags.add_argument("--timeout", metavar="S", type=float)
        flags.add_argument("--kernel", metavar="SPEC")
        flags.add_argument("--reuse", action="store_true")
        flags.add_argument("--check", metavar="FUNC")

    def run(self, line: str, cell: str | None) -> None:
        flags, text = self.read(line), (cell or "").removesuffix("\n")
        mapped = flags.map is not None
        run = start.NewRun(
            text,
            self.variable(flags.map) if mapped else None,
            mapped,
            start.variables(self.extension, " ".join(flags.share).replace(",", " ").split()),
            flags.parallel,
            flags.timeout,
            flags.kernel,
            flags.provider,
            start.digest(self.name, text),
            flags.reuse,
            None if flags.check is None else self.variable(flags.check),
        )
        options = FollowOptions(flags.bg, variable=flags.var)
        self.conclude(start.delegate(self.extension, run, options), options)
