"""`%outcome`."""

import re
import time
from collections.abc import Sequence

from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.reading import gather, task_id
from kernel_ext.kernel import api
from kernel_ext.kernel.magics.base import Subcommands
from kernel_ext.kernel.outcome import Outcome
from kernel_ext.values.errors import AgentError
from kernel_ext.values.state import Entry
from kernel_ext.values.text import headline

_NONE_YET = "No turn or run has ended in this conversation yet."
_CODE_LINE = re.compile(r"^%outcome +code\b.*", re.M)


class OutcomeMagic(Subcommands):
    """Look into what the agent did: attempts, tool calls, tokens, and where the time went.

        %outcome [ID]                 The Outcome of that id, or of the last turn or run to end.
        %outcome list                 A table of all in this conversation.
        %outcome peek                 The outcome that nobody has collected yet.
        %outcome ack ID               Collect it, so that `peek` no longer shows it.
        %outcome code [ID]            Turn this cell into the code that had an effect.
        %outcome undo [ID] [--force]  Take back the newest turn that changed something, or that one.
        %outcome free                 Give up the undo of variables, and free its memory.

    Example:

        last = %outcome
        last.tool_calls
    """

    name = "outcome"

    def default(self, line: str) -> Outcome | None:
        typed = self.expand(line)
        if typed[:1].isalpha():
            self.refuse(typed)
        if not (found := api.outcome(typed or None)):
            self.say(_NONE_YET)
        return found

    def do_list(self, rest: str) -> None:
        self.no_arguments("list", rest)
        rows = [
            (
                entry.id,
                time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.began_at)),
                entry.kind,
                _status(entry),
                headline(entry.prompt, 60),
                entry.provider,
                f"{entry.usage.tokens:,}",
                f"{entry.seconds:.1f}",
            )
            for entry in self.client.request(p.ListTasks())
        ]
        self.table(
            ("Id", "Began", "Kind", "Status", "Prompt", "Provider", "Tokens", "Seconds"), rows
        )

    def do_peek(self, rest: str) -> Outcome | None:
        self.no_arguments("peek", rest)
        if not (found := api.peek()):
            self.say("No outcome is waiting to be collected.")
        return found

    def do_ack(self, rest: str) -> None:
        acked = api.ack(self.argument("ack", "ID", rest))
        self.say("Collected." if acked else "The slot does not hold that id, so nothing changed.")

    def do_undo(self, rest: str) -> None:
        flags = self.flags("undo", "[ID]")
        flags.add_argument("--force", action="store_true")
        found = flags.read(self.expand(rest))
        self.show(api.undo(found.id, force=found.force)._repr_mimebundle_())

    def do_free(self, rest: str) -> None:
        self.no_arguments("free", rest)
        self.extension.executor.history.free()
        self.say("Undo has let go of all that it held, so it cannot restore earlier variables.")

    def do_code(self, rest: str) -> None:
        from kernel_ext.kernel.handoff.effective import Piece, one_cell, pieces
        from kernel_ext_widgets.markdown.document import Document

        typed = self.argument("code", "[ID]", rest)
        if not (task := self.client.request(p.Read(task_id(typed) if typed else None))):
            raise AgentError(_NONE_YET)
        reused = task.reused_code
        if not (parts := [Piece("", reused)] if reused else pieces(self.shell, task)):
            children = gather(task, self.client)
            elsewhere = children and f"`%outcome code {children[0].id}` has a child's."
            self.say(f"It ran no code here without an error. {elsewhere or ''}".rstrip())
            return
        code = one_cell(self.shell, parts)
        self._put_in_place(code)
        page = Document()  # some front ends change no cell, so it can be copied from here too
        page.code(code, "python")
        self.show(page.bundle())

    def _put_in_place(self, code: str) -> None:
        """Replace this magic with the code. Left in its cell, it would add a copy at each run."""
        source = self.cell.source
        lines = list(_CODE_LINE.finditer(source))
        if len(lines) != 1:
            self.shell.set_next_input(code)
            return
        before, after = source[: lines[0].start()], source[lines[0].end() :]
        if (before + after).strip() and code.startswith("%%"):
            code = self.shell.transform_cell(code).strip()
        self.shell.set_next_input(before + code + after, replace=True)

    def complete(self, before: Sequence[str]) -> Sequence[str]:
        if not before:
            return [*self.words, *self.task_ids()]
        if before[0] == "undo":
            return [*self.task_ids(), "--force"]
        return self.task_ids() if before[0] in ("ack", "code") else ()


def _status(entry: Entry) -> str:
    return ", ".join(filter(None, [entry.status or "open", entry.undo_verdict]))
