"""`%session`."""

import json
import secrets
import shlex
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import gather, read, task_id
from kernel_ext.kernel.asking import start
from kernel_ext.kernel.cell import Cell
from kernel_ext.kernel.client.guard import require_user
from kernel_ext.kernel.magics.base import Subcommands
from kernel_ext.system import installation
from kernel_ext.values.base import encode
from kernel_ext.values.conversations import Summary
from kernel_ext.values.errors import AgentError
from kernel_ext.values.messages import Reply, Request, Result, Usage
from kernel_ext.values.text import count, dollars, size_of, well_formed

_NAME_CHARACTERS = 200


class SessionMagic(Subcommands):
    """This notebook's conversation, which the host keeps through reloads and restarts.

        %session                  Its name, state and tokens.
        %session attach           Follow its open work to the end. Interrupting only stops waiting.
        %session cancel [ID]      End open work. Alone in a cell, it works while another blocks.
        %session tell TEXT        Say something to the open turn, before the model's next reply.
                                  Alone in a cell, it works while another blocks.
        %session new              Begin an empty conversation, with the same providers.
        %session use NAME         Join a conversation by name, or begin it.
        %session list             Every conversation, and its size on disk.
        %session close            End its work, and leave it. Its journal stays.
        %session share            Lend this kernel to another agent, through `jupyter agent mcp`.
                                  Its calls and their cards appear under this cell.
        %session unshare          Stop lending it.
        %session export FILE      Write it as .ipynb, .md or .json.
            --plain               Write this notebook, with each prompt's code and answer in its
                                  place. That runs with no kernel-ext.
            --check               With --plain: also run it in a fresh kernel, and compare.
        %session delete NAME      Erase a conversation for good, and free its disk space.
        %session context [PROMPT] Exactly what the next request would send.
        %session services         What the host holds open, and any plug-in that failed.

    Example:

        %session use thesis
    """

    name = "session"

    def default(self, line: str) -> None:
        self.refuse(line)
        summary, entries = self.client.request(p.Describe()), self.client.request(p.ListTasks())
        usage = sum((entry.usage for entry in entries), Usage())
        cost = f"{'at least ' * (usage.cost is None)}{dollars(usage.least_cost)}"
        cost = "unknown" if usage.cost is None and not usage.least_cost else cost
        kept = "persistent" if summary.persistent else "temporary (`%session use NAME` keeps one)"
        self.say(f"Conversation `{summary.name}`: {summary.state}, {kept}.")
        self.say(
            f"{count(len(entries), 'turn or run', 'turns and runs')}; {usage.input_tokens:,} "
            f"tokens in, {usage.output_tokens:,} out; cost {cost}."
        )
        if summary.waiting:
            self.say(f"Waiting: {summary.waiting}. `%session attach` follows.")
        if self.client.share:
            self.say("This kernel is shared. `%session unshare` ends that.")

    def do_attach(self, rest: str) -> None:
        self.no_arguments("attach", rest)
        summary = self.client.request(p.Describe())
        if not (tasks := sorted({*summary.open, *summary.unfollowed, *self._missing(summary)})):
            self.extension.painter.finish_ended()
            self.say("Nothing is open.")
            return
        for outcome in self.extension.follower.attach(tasks):
            start.raise_unless_completed(outcome)
        if Cell(self.shell).is_batch and (cards := list(self.client.cards.values())):
            self.say(f"It waits on a card for `{cards[0].tool}`. `%consent` shows it.")

    def _missing(self, summary: Summary) -> set[int]:
        """The answers that were sent to another page, and that the notebook lacks."""
        missing = set(self.extension.evidence.with_missing(summary).unfollowed)
        here = self.extension.info.identity.process, self.cell.page
        entries = self.client.request(p.ListTasks()) if missing else []
        sent = [entry.follower for entry in entries if entry.follower]
        return missing - {each.task for each in sent if (each.kernel, each.page) == here}

    def do_cancel(self, rest: str) -> None:
        typed = self.argument("cancel", "[ID]", rest)
        ended = self.client.request(p.Cancel(task_id(typed) if typed else None))
        self.extension.painter.finish_ended()
        self.say("Cancelled." if ended else "Nothing is open.")

    def do_tell(self, rest: str) -> None:
        from kernel_ext_widgets import wording

        accepted = self.client.request(p.Tell(rest, secrets.token_hex(8)))
        self.say(wording.told(accepted.task))
        if accepted.paused:
            self.say("It is paused. `%session attach` goes on with it.")

    def do_share(self, rest: str) -> None:
        self.no_arguments("share", rest)
        require_user("share the kernel")
        name = self.extension.sharing.start(self.cell, self.extension.info.identity.process)
        beside_python = Path(sys.executable).with_name("jupyter-agent")
        in_full = beside_python.exists() and not self.cell.is_batch  # its outputs may be published
        command = f"{shlex.quote(str(beside_python)) if in_full else 'jupyter agent'} mcp"
        self.say(
            f"This kernel is shared as `{name}`, until a restart or `%session unshare`.\n"
            f"Give your agent this MCP server, once: {command}\n"
            "Its calls appear below."
        )
        if not find_spec("mcp"):
            self.say(installation.advice("agents"))

    def do_unshare(self, rest: str) -> None:
        self.no_arguments("unshare", rest)
        was_shared = self.extension.sharing.stop()
        self.extension.painter.finish_ended()
        self.say("This kernel is no longer shared." if was_shared else "It was not shared.")

    def do_new(self, rest: str) -> None:
        self.no_arguments("new", rest)
        self.client.request(p.Join())
        self.say("A new conversation has begun.")

    def do_use(self, rest: str) -> None:
        name = self.argument("use", "NAME", rest).strip()
        if not name or not name.isprintable() or len(name) > _NAME_CHARACTERS:
            raise AgentError(f"A name is 1 to {_NAME_CHARACTERS} printable characters.")
        if waiting := self.client.request(p.Join(name)).waiting:
            self.say(f"Waiting: {waiting}. `%session attach` follows.")

    def do_list(self, rest: str) -> None:
        self.no_arguments("list", rest)
        ours = self.client.request(p.Describe()).name
        storage, rows = self.client.request(p.Measure()), []
        for each in storage.conversations:
            about, size = each.summary, size_of(each.size)
            mark, path = "→" * (about.name == ours), "".join(about.paths[:1])
            rows.append((mark, about.name, about.state, about.waiting, size, path))
        self.table(("", "Name", "State", "Waiting", "Size", "Notebook"), rows)
        self.say(storage.total)

    def do_close(self, rest: str) -> None:
        self.no_arguments("close", rest)
        self.extension.sharing.stop()
        name = self.client.request(p.Close()).name
        self.say(f"Closed `{name}`. The next prompt begins a new conversation.")

    def do_export(self, rest: str) -> None:
        from kernel_ext.kernel.handoff.export import export

        flags = self.flags("export", "FILE")
        flags.add_argument("--plain", action="store_true")
        flags.add_argument("--check", action="store_true")
        given = flags.read(self.expand(rest), "Quote a name that has spaces.")
        path = Path(given.file).expanduser()
        if given.plain:
            self._export_plain(path, check=given.check)
            return
        if given.check:
            raise AgentError("`--check` goes with `--plain`.")
        entries = self.client.request(p.ListTasks())
        tasks = (read(self.client, entry.id) for entry in entries)
        exchanges = ((task, gather(task, self.client)) for task in tasks)
        export(path, self.client.request(p.Describe()).name, exchanges)
        self.say(f"Wrote {count(len(entries), 'exchange')} to {path}.")

    def _export_plain(self, path: Path, *, check: bool) -> None:
        from kernel_ext.kernel.handoff.check import differences
        from kernel_ext.kernel.handoff.export import create
        from kernel_ext.kernel.handoff.plain import PlainNotebook

        if path.suffix.lower() != ".ipynb":
            raise AgentError("`--plain` writes a notebook, so the name must end in .ipynb.")
        plain = PlainNotebook(self.extension)
        text = json.dumps(plain.as_json(), indent=1, ensure_ascii=False)
        create(path, [well_formed(text), "\n"])
        self.say("\n".join([f"Wrote {count(len(plain.cells), 'cell')} to {path}.", *plain.notes]))
        if not check:
            return
        differing = differences(plain.cells, self.extension.info.notebook_folder)
        self.say("It runs to its end in a fresh kernel, with no kernel-ext.")
        if differing:
            again = "If an output here is stale, run its cell, remove the copy, and export again."
            raise AgentError("\n".join(["But its outputs differ.", *differing, again]), "check")
        self.say("Its text outputs are the same as here.")

    def do_delete(self, rest: str) -> None:
        name = self.argument("delete", "NAME", rest)
        removal = self.client.request(p.Delete(name))
        self.say(f"Erased `{name}`. {removal.aftermath}")

    def do_context(self, rest: str) -> None:
        prompt = rest or "<your next prompt>"
        notebook, _ = start.describe_notebook(self.extension, prompt)
        self.say("\n".join(_spell_out(self.client.request(p.Preview(prompt, notebook)))))

    def do_services(self, rest: str) -> None:
        self.no_arguments("services", rest)
        services, diagnostics = self.client.request(p.ListServices())
        self.table(("Service", "From", "State"), [(s.name, s.owner, s.state) for s in services])
        for each in diagnostics:
            self.say(f"{each.owner}: {each.subject} {each.message}")

    def complete_after(self, word: str) -> Sequence[str]:
        if word in ("use", "delete") and self.client.is_connected:
            return [summary.name for summary in self.client.request(p.ListConversations())]
        if word == "export":
            return ["--plain", "--check"]
        return self.task_ids(only_open=True) if word == "cancel" else ()


def _spell_out(request: Request) -> Iterator[str]:
    yield f"── system ──\n{request.system}\n── tools ──"
    for tool in request.tools:
        yield f"{tool.name}: {tool.description} {encode(tool.parameters).decode()}"
    for message in request.messages:
        if isinstance(message, Reply):
            yield f"── assistant ──\n{message.text}".rstrip("\n")
            yield from (f"{call.name}({encode(call.arguments).decode()})" for call in message.calls)
        else:
            yield f"── {'tool' if isinstance(message, Result) else 'user'} ──\n{message.text}"
            yield from (f"[{image.media_type}]" for image in message.images)
