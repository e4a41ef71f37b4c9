"""What `jupyter agent doctor` says about providers. It asks no model, and runs no key command."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec

from kernel_ext.cli.findings import Finding
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.connection import Connection
from kernel_ext.settings.agents import ACP
from kernel_ext.settings.files import load_settings
from kernel_ext.settings.presets import PRESETS
from kernel_ext.system import installation
from kernel_ext.values.base import Json
from kernel_ext.values.choice import ProviderReport
from kernel_ext.values.errors import AgentError

_WAYS = """\
A vendor. Set its key in the shell that starts Jupyter, as in `export ANTHROPIC_API_KEY=...`:
    %provider use anthropic --save      # or openai, gemini, or another from `%provider list`
A Claude or ChatGPT plan, through an outside agent that is installed and signed in:
    %provider use claude-agent --save   # or codex, gemini-cli, opencode
Your company's gateway, or a server of your own:
    %provider add work --base-url https://llm.example.org/v1 --model MODEL --key-env WORK_KEY
    %provider use work --save
  For a token that expires, give --key-command "COMMAND" in place of --key-env.
Ollama:
    %provider use ollama:MODEL --save
A small model on this machine, with no key{install}:
    %provider use local --save
Then `%provider check` makes a real request. With --save, every notebook has the provider."""


def examine(connection: Connection) -> Iterator[Finding]:
    definitions = load_settings().providers.definitions
    chain: list[ProviderReport] = []
    try:
        chain = connection.request(p.ListProviders())
    except AgentError as error:
        is_unchosen = error.kind == "no_provider"
        yield ("note", "No provider is chosen.") if is_unchosen else ("FAIL", str(error))
    agents = {report.name: report for report in connection.request(p.CheckAgents())}
    chain = [agents.get(report.name, report) for report in chain]
    for report in chain:
        yield _finding(report, definitions.get(report.name, {}))
    for report in agents.values():
        if report not in chain:
            yield "ok" if report.ok else "note", f"Outside agent {report.name}: {report.status}"
    known = [
        agents.get(each.name, each) for each in connection.request(p.ListProviders(every=True))
    ]
    # A definition that cannot be read has no dialect. These are not in use, or it had failed above.
    yield from (("note", report.status) for report in known if chain and not report.dialect)
    if not any(report.ok for report in chain):
        yield "note", _guide(known, definitions)


def _finding(report: ProviderReport, options: Json) -> Finding:
    model = report.model or ("an outside agent" if report.dialect == ACP else "no model")
    text = f"Provider {report.name} ({model}): {report.status}\n{report.caveat}".rstrip()
    if report.ok and options.get("key_command"):
        text += f"\nIts key command was not run. `%provider check {report.name}` tries it."
    return "ok" if report.ok else "FAIL", text


def _guide(known: Sequence[ProviderReport], definitions: Mapping[str, Json]) -> str:
    lines = [
        "To get a working provider, run `%load_ext kernel_ext` in a notebook, and one of these."
    ]
    # A self-hosted preset needs no key, so it counts as ready even where no such server runs.
    if ready := [
        report.name
        for report in known
        if report.ok
        and (report.name in definitions or not PRESETS.get(report.name, {}).get("self_hosted"))
    ]:
        lines += ["Ready now:", *(f"    %provider use {name} --save" for name in ready)]
    install = "" if find_spec("rattler") else f", after `{installation.command_for_extra('local')}`"
    return "\n".join([*lines, _WAYS.format(install=install)])
