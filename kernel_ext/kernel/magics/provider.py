"""`%provider`."""

import secrets
from argparse import BooleanOptionalAction
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.guard import vet_options
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.magics.base import Flags, Subcommands
from kernel_ext.settings.agents import AGENTS
from kernel_ext.settings.presets import DIALECTS, PRESETS
from kernel_ext.values.choice import ProviderReport
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Tier


def provider_names(extension: Extension) -> list[str]:
    names = [*PRESETS, *AGENTS, "local:tiny"]
    with suppress(AgentError):
        names += extension.info.settings.providers.definitions
        if extension.client.is_connected:
            names += [
                report.name for report in extension.client.request(p.ListProviders(every=True))
            ]
    return list(dict.fromkeys(names))


class ProviderMagic(Subcommands):
    """Choose the model that answers, and those that stand in when it fails.

        %provider                          The chain, and the health of each provider.
        %provider use NAME[:MODEL]         Choose, also in mid-conversation. These outside agents
                                           use your own plan: claude-agent, codex, gemini-cli
                                           and opencode.
        %provider fallback NAME[:MODEL]... Try these, in order, when it fails. `none` clears them.
        %provider add NAME [OPTIONS]       Define a provider, or change the options that are given.
        %provider list                     Every provider that is known.
        %provider models [NAME]            The models that it offers.
        %provider check [NAME]             Make a real small request, tool call included.

    `use`, `fallback` and `add` hold for this conversation. With --save they also hold for every
    other notebook, from now on. A key itself is never stored.

    Options of `add`:

        --base-url URL, --model M          Where to ask, and the default model.
        --command "CMD ARGS"               In place of a URL: an outside agent that speaks ACP.
        --dialect D                        Such as openai-chat, openai-responses or anthropic.
        --key-env VAR                      The environment variable that holds the key.
        --key-command "COMMAND"            A command that prints the key.
        --region R, --project P            For a cloud that needs them.
        --reasoning EFFORT                 Such as low or high.
        --context-tokens N                 The model's window.
        --max-output-tokens N              A cap on each reply.
        --vision, --no-vision              Whether it is sent images.
        --tier full|small                  Which prompt and tools it gets.
        --unset OPTION                     Take away an option that you gave, such as reasoning.

    Example:

        %provider add work --base-url https://llm.example.org/v1 --model qwen3 --key-env WORK_KEY
        %provider use work --save
        %provider fallback openai local
    """

    name = "provider"

    def default(self, line: str) -> None:
        self.refuse(line)
        from kernel_ext.kernel.magics.choosing import overrides

        self._report(chain := self.client.request(p.ListProviders()))
        for line in (*(each.caveat for each in chain if each.caveat), *overrides(self.extension)):
            self.say(line)

    def do_use(self, rest: str) -> None:
        given = self._flags("use", "NAME").read(self.expand(rest), "Quote a name that has spaces.")
        self._choose(p.Choose(primary=given.name or None), given.save)

    def do_fallback(self, rest: str) -> None:
        flags = self._flags("fallback")
        flags.add_argument("names", metavar="NAME", nargs="+")
        given = flags.read(self.expand(rest))
        names = [name for word in given.names if (name := word.strip(","))]
        self._choose(p.Choose(fallbacks=() if names == ["none"] else tuple(names)), given.save)

    def do_add(self, rest: str) -> None:
        flags = self._add_flags()
        given = vars(flags.read(self.expand(rest), "Quote a value that has spaces."))
        name, save, unset = given.pop("name"), given.pop("save"), given.pop("unset")
        changes = {option: value for option, value in given.items() if value is not None}
        for option in (typed.lstrip("-").replace("-", "_") for typed in unset):
            if changes.get(option) is not None:
                flags.error(f"`{option}` is both given and unset.")
            changes[option] = None
        vet_options(changes)
        self._choose(p.Choose(definitions={name: changes}), save)

    def do_list(self, rest: str) -> None:
        self.no_arguments("list", rest)
        self._report(self.client.request(p.ListProviders(every=True)))

    def do_models(self, rest: str) -> None:
        request = p.ListModels(self.argument("models", "[NAME]", rest) or None)
        models = self.client.request_with_status(request, lambda status: None)
        self.say("\n".join(models) or "It lists no models.")

    def do_check(self, rest: str) -> None:
        request = p.CheckProviders(self.argument("check", "[NAME]", rest) or None)
        line = _StatusLine(Cell(self.shell))
        try:
            reports = self.client.request_with_status(request, line.show)
        finally:
            line.show("")
        self._report(reports)

    def complete(self, before: Sequence[str]) -> Sequence[str]:
        values: dict[str, Sequence[str]] = {
            "--dialect": DIALECTS,
            "--tier": get_args(Tier),
            "--reasoning": ("low", "medium", "high"),
            "--unset": sorted(vars(self._add_flags().read("_")).keys() - {"name", "save", "unset"}),
        }
        if list(before) == ["add"]:
            return [*provider_names(self.extension), *self.complete_after("add")]
        return values.get("".join(before[-1:])) or super().complete(before)

    def complete_after(self, word: str) -> Sequence[str]:
        if word == "add":
            return self._add_flags().names
        names = provider_names(self.extension) if word != "list" else []
        return [*names, *{"use": ["--save"], "fallback": ["none", "--save"]}.get(word, [])]

    def _choose(self, request: p.Choose, save: bool) -> None:
        from kernel_ext.kernel.magics.choosing import choose

        for line in choose(self.extension, request, save=save):
            self.say(line)

    def _flags(self, word: str, *positional: str) -> Flags:
        flags = self.flags(word, *positional)
        flags.add_argument("--save", action="store_true")
        return flags

    def _add_flags(self) -> Flags:
        flags = self._flags("add", "NAME")
        where = flags.add_mutually_exclusive_group()
        where.add_argument("--base-url", metavar="URL")
        where.add_argument("--command", metavar="COMMAND")
        flags.add_argument("--model", metavar="M")
        flags.add_argument("--dialect", metavar="D")
        key = flags.add_mutually_exclusive_group()
        key.add_argument("--key-env", metavar="VAR")
        key.add_argument("--key-command", metavar="COMMAND")
        flags.add_argument("--region", metavar="R")
        flags.add_argument("--project", metavar="P")
        flags.add_argument("--reasoning", metavar="EFFORT")
        flags.add_argument("--context-tokens", metavar="N", type=int)
        flags.add_argument("--max-output-tokens", metavar="N", type=int)
        flags.add_argument("--vision", action=BooleanOptionalAction)
        flags.add_argument("--tier", choices=get_args(Tier))
        flags.add_argument("--unset", metavar="OPTION", action="append", default=[])
        return flags

    def _report(self, reports: Sequence[ProviderReport]) -> None:
        rows = [
            (report.name, report.model, report.dialect, report.url, report.status)
            for report in reports
        ]
        self.table(("Provider", "Model", "Dialect", "Endpoint", "Status"), rows)


class _StatusLine:
    """One line of progress, such as a download's, that is rewritten in place."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._display_id = ""

    def show(self, status: str) -> None:
        if self._display_id:
            self._cell.update(self._display_id, {"text/plain": status})
        elif status and not self._cell.is_batch:
            self._display_id = secrets.token_hex(8) if self._cell.kernel else ""
            self._cell.show({"text/plain": status}, display_id=self._display_id)
