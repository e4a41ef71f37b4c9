"""`%provider`."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.extension import Extension
from kernel_ext.kernel.magics.base import Flags, Subcommands
from kernel_ext.settings.presets import DIALECTS, PRESETS
from kernel_ext.values.choice import ProviderReport
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Tier


def provider_names(extension: Extension) -> list[str]:
    names = [*PRESETS, "local:tiny"]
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
        %provider use NAME[:MODEL]         Choose, also in mid-conversation.
        %provider fallback NAME[:MODEL]... Try these, in order, when it fails. `none` clears them.
        %provider add NAME --base-url URL --model M [--dialect D] [--key-env VAR] [--vision]
                           [--tier full|small]
        %provider list                     Every provider that is known.
        %provider models [NAME]            The models that it offers.
        %provider check [NAME]             Make a real small request, tool call included.

    Dialects: openai-chat (the default), openai-responses, anthropic, gemini.
    All of it is saved with the conversation. Keys stay in environment variables.

    Example:

        %provider use anthropic
        %provider fallback openai local
    """

    name = "provider"

    def default(self, line: str) -> None:
        self.refuse(line)
        self._report(self.client.request(p.ListProviders()))

    def do_use(self, rest: str) -> None:
        self.client.request(p.Choose(primary=self.argument("use", "NAME", rest)))

    def do_fallback(self, rest: str) -> None:
        flags = self.flags("fallback")
        flags.add_argument("names", metavar="NAME", nargs="+")
        names = [name.strip(",") for name in flags.read(self.expand(rest)).names]
        self.client.request(p.Choose(fallbacks=() if names == ["none"] else tuple(names)))

    def do_add(self, rest: str) -> None:
        given = vars(self._add_flags().read(self.expand(rest)))
        name = given.pop("name")
        definition = {key: value for key, value in given.items() if value is not None}
        self.client.request(p.Choose(definitions={name: definition}))

    def do_list(self, rest: str) -> None:
        self.no_arguments("list", rest)
        self._report(self.client.request(p.ListProviders(every=True)))

    def do_models(self, rest: str) -> None:
        models = self.client.request(p.ListModels(self.argument("models", "[NAME]", rest) or None))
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
        values = {"--dialect": DIALECTS, "--tier": get_args(Tier)}
        return values.get("".join(before[-1:])) or super().complete(before)

    def complete_after(self, word: str) -> Sequence[str]:
        if word == "add":
            return self._add_flags().names
        names = provider_names(self.extension) if word != "list" else []
        return [*names, "none"] if word == "fallback" else names

    def _add_flags(self) -> Flags:
        flags = self.flags("add", "NAME")
        flags.add_argument("--base-url", metavar="URL")
        flags.add_argument("--model", metavar="M")
        flags.add_argument("--dialect", metavar="D")
        flags.add_argument("--key-env", metavar="VAR")
        flags.add_argument("--vision", action="store_true", default=None)
        flags.add_argument("--tier", choices=get_args(Tier))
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
