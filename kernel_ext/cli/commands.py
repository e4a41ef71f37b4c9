"""The commands that speak to the host. Their docstrings are their help."""

import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernel_ext.ipc import launch
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.connection import Connection, Refusal
from kernel_ext.ipc.home import Home
from kernel_ext.ipc.reading import gather, read, task_id
from kernel_ext.settings import Settings
from kernel_ext.settings.files import load_settings
from kernel_ext.system import processes
from kernel_ext.values.base import encode
from kernel_ext.values.cards import Answer, Card, Decision, arguments_from
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import headline, printable
from kernel_ext_widgets import terminal, wording

_LISTED = 20
_NEEDS_NOTEBOOK = "It needs its notebook to go on: run the cell again there, or `%session attach`."


@contextmanager
def listening(connection: Connection) -> Iterator[Connection]:
    connection.listen()
    try:
        yield connection
    finally:
        connection.close()


@contextmanager
def host() -> Iterator[Connection]:
    """Connect to the host, or start one, which finds all earlier state in the journal."""
    settings = load_settings()
    with listening(launch.connect(Home.find(), None, settings)) as connection:
        here = Environment(os.curdir, sys.executable, dict(os.environ), settings.changed())
        connection.request(p.Refresh(here))
        yield connection


def _running() -> Connection | None:
    return launch.reach(Home.find(), None, Settings().host.start_seconds)


def status(json: bool = False) -> None:
    """Show the host and its conversations. This never starts a host."""
    pid, conversations = None, [each for each in Home.find().waiting() if each.waiting]
    if connection := _running():
        with listening(connection):
            pid, conversations = connection.welcome.pid, connection.request(p.ListConversations())
    rows = [
        {"name": each.name, "state": each.state, "cards": each.cards, "open": each.open}
        | ({"state": "paused"} if each.state == "running" and not pid else {})
        for each in conversations
    ]
    if json:
        print(encode({"pid": pid, "sessions": rows}).decode())
        return
    print(f"The host is process {pid}." if pid else "No host is running.")
    for row, each in zip(rows, conversations, strict=True):
        task = f"  open: {', '.join(map(str, each.open))}" if each.open else ""
        cards = f"  cards: {', '.join(each.cards[:_LISTED])}" if each.cards else ""
        print(printable(f"{each.name}: {row['state']}{task}{cards}"))


def show(id: str | None) -> None:
    """Show the open cards; or one card, turn, run or conversation."""
    with host() as connection:
        cards = [card for card in connection.request(p.ListCards()) if id in (None, card.id)]
        for card in cards:
            print(f"{terminal.card(card)}\njupyter agent {wording.card_verbs(card)[0]}\n")
        if id is None:
            if not cards:
                print("No card is open.")
            for each in connection.request(p.ListConversations()):
                if each.open or each.unfollowed:
                    _list_tasks(connection, each.name, {*each.open, *each.unfollowed})
        elif not cards and id.isdecimal():
            _show_task(connection, task_id(id))
        elif not cards:
            _list_tasks(connection, id)


def _show_task(connection: Connection, number: int) -> None:
    from kernel_ext_widgets import reports

    task = read(connection, number)
    print(printable(reports.outcome(task, gather(task, connection))["text/plain"]))
    if task.draft.text:
        print(printable(f"\nSo far:\n{''.join(task.draft.text)}"))


def _list_tasks(connection: Connection, name: str, only: set[int] | None = None) -> None:
    entries = [
        each for each in connection.request(p.ListTasks(name)) if not only or each.id in only
    ]
    print(printable(f"{name}:"))
    for each in entries[-_LISTED:]:
        print(printable(f"{each.id:>6}  {each.status or 'open':<9}  {headline(each.prompt, 60)}"))


def allow(id: str, turn: bool, always: bool, yes: bool) -> int:
    """Show a card, and allow it."""
    with host() as connection:
        shown = None
        if card := _card(connection, id):
            print(terminal.card(card))
            shown = arguments_from(card, card.edit)
            if sys.stdin.isatty() and not yes and not confirmed("Allow?"):
                print("Left open.")
                return 1
        decision: Decision = "always" if always else "turn" if turn else "allow"
        _respond(connection, id, Answer(decision, "", shown), "Allowed.")
    return 0


def confirmed(question: str) -> bool:
    with suppress(EOFError):
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    return False


def deny(id: str, reason: str) -> None:
    """Deny a card."""
    with host() as connection:
        _respond(connection, id, Answer("deny", reason), "Denied.")


def answer(id: str, text: list[str]) -> None:
    """Reply to a question."""
    with host() as connection:
        _respond(connection, id, Answer("answer", " ".join(text)), "Answered.")


def _card(connection: Connection, id: str) -> Card | None:
    return next((card for card in connection.request(p.ListCards()) if card.id == id), None)


def _respond(connection: Connection, id: str, given: Answer, said: str) -> None:
    card = connection.request(p.Respond(id, given))
    root = read(connection, card.root)
    print(printable(wording.granted(card, given.decision)) or said)
    if not root.ending and (
        root.paused or (root.started.kind == "turn" and not processes.is_alive(root.kernel))
    ):
        print(_NEEDS_NOTEBOOK)


def tell(id: str, text: list[str]) -> None:
    """Give an open turn a message, which the model gets before its next reply."""
    with host() as connection:
        accepted = connection.request(p.Tell(" ".join(text), secrets.token_hex(8), task_id(id)))
    print(wording.told(accepted.task))
    if accepted.paused:
        print(_NEEDS_NOTEBOOK)


def cancel(id: str | None) -> None:
    """Cancel a turn, run or child, or all work of a conversation (by default the only busy one)."""
    with host() as connection:
        wanted: list[int | None]
        if id is None:
            wanted = [None]
        elif card := _card(connection, id):  # before numbers, since its id may have only digits
            wanted = [card.work]
        elif id.isdecimal():
            wanted = [task_id(id)]
        else:
            wanted = [each.id for each in connection.request(p.ListTasks(id)) if not each.status]
        ended = [number for task in wanted for number in connection.request(p.Cancel(task))]
    print(f"Cancelled {', '.join(map(str, ended))}." if ended else "Nothing is open.")


def stop() -> None:
    """Stop the host and all that it started. Open work is paused, not lost."""
    home = Home.find()
    try:
        connection = _running()
    except Refusal:  # the host's release will not serve this one, so it gets a signal
        if not (address := home.address()):
            raise
        process = processes.process_of(address.pid)
        os.kill(address.pid, signal.SIGTERM)
        _await_end(process)
        return
    if connection is None and home.address():  # a new host clears up after a killed one
        connection = launch.connect(home, None, Settings())
    if connection is None:
        print("No host is running.")
        return
    process = processes.process_of(connection.welcome.pid)
    with listening(connection), suppress(ConnectionError):
        connection.request(p.Stop())
    _await_end(process)


def _await_end(process: Process) -> None:
    deadline = time.monotonic() + 120
    while processes.is_alive(process):
        if time.monotonic() > deadline:
            raise AgentError(f"The host (process {process.pid}) is still stopping.", "host")
        time.sleep(0.01)
    print("Stopped.")
