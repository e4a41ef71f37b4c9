"""The commands that speak to the host. Their docstrings are their help."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernel_ext.link import launch, system
from kernel_ext.link import protocol as p
from kernel_ext.link.client import Client, Refusal
from kernel_ext.link.home import Home
from kernel_ext.link.reading import gather, read, work_id
from kernel_ext.settings import Settings
from kernel_ext.settings.files import load_settings
from kernel_ext.values.base import encode
from kernel_ext.values.cards import Answer, Card, arguments_from
from kernel_ext.values.environment import Environment, Process
from kernel_ext.values.errors import AgentError
from kernel_ext.values.text import headline, printable
from kernel_ext_widgets import terminal

_LISTED = 20


@contextmanager
def linked(client: Client) -> Iterator[Client]:
    client.listen()
    try:
        yield client
    finally:
        client.close()


@contextmanager
def host() -> Iterator[Client]:
    """A link to the host, which is started if there is none: all that it held is journalled."""
    settings = load_settings()
    with linked(launch.connect(Home.find(), None, settings)) as client:
        here = Environment(os.curdir, sys.executable, dict(os.environ), settings.changed())
        client.request(p.Refresh(here))
        yield client


def _running() -> Client | None:
    return launch.reach(Home.find(), None, Settings().host.start_seconds)


def status(json: bool = False) -> None:
    """Show the host and its conversations. This never starts a host."""
    pid, sessions = None, Home.find().waiting()
    if client := _running():
        with linked(client):
            pid, sessions = client.welcome.pid, client.request(p.ListSessions())
    rows = [
        {"name": each.name, "state": each.state, "cards": each.cards, "open": each.open}
        | ({"state": "paused"} if each.state == "running" and not pid else {})
        for each in sessions
    ]
    if json:
        print(encode({"pid": pid, "sessions": rows}).decode())
        return
    print(f"The host is process {pid}." if pid else "No host is running.")
    for row, each in zip(rows, sessions, strict=True):
        work = f"  open: {', '.join(map(str, each.open))}" if each.open else ""
        cards = f"  cards: {', '.join(each.cards[:_LISTED])}" if each.cards else ""
        print(printable(f"{each.name}: {row['state']}{work}{cards}"))


def show(id: str | None) -> None:
    """Show the open cards; or one card, turn, run or conversation."""
    with host() as client:
        cards = [card for card in client.request(p.ListCards()) if id in (None, card.id)]
        for card in cards:
            verb = f"answer {card.id} TEXT" if card.kind == "question" else f"allow {card.id}"
            print(f"{terminal.card(card)}\njupyter agent {verb}\n")
        if id is None:
            if not cards:
                print("No card is open.")
            for each in client.request(p.ListSessions()):
                if each.open or each.unfollowed:
                    _list_work(client, each.name, {*each.open, *each.unfollowed})
        elif not cards and id.isdecimal():
            _show_work(client, work_id(id))
        elif not cards:
            _list_work(client, id)


def _show_work(client: Client, number: int) -> None:
    from kernel_ext_widgets import reports

    work = read(client, number)
    print(printable(reports.outcome(work, gather(work, client))["text/plain"]))
    if work.draft.text:
        print(printable(f"\nSo far:\n{''.join(work.draft.text)}"))


def _list_work(client: Client, name: str, only: set[int] | None = None) -> None:
    entries = [each for each in client.request(p.ListWork(name)) if not only or each.id in only]
    print(printable(f"{name}:"))
    for each in entries[-_LISTED:]:
        print(printable(f"{each.id:>6}  {each.status or 'open':<9}  {headline(each.prompt, 60)}"))


def allow(id: str, always: bool, yes: bool) -> int:
    """Show a card, and allow it."""
    with host() as client:
        shown = None
        if card := _card(client, id):
            print(terminal.card(card))
            shown = arguments_from(card, card.edit)
            if sys.stdin.isatty() and not yes and not _confirmed():
                print("Left open.")
                return 1
        _respond(client, id, Answer("always" if always else "allow", "", shown), "Allowed.")
    return 0


def _confirmed() -> bool:
    with suppress(EOFError):
        return input("Allow? [y/N] ").strip().lower() in ("y", "yes")
    return False


def deny(id: str, reason: str) -> None:
    """Deny a card."""
    with host() as client:
        _respond(client, id, Answer("deny", reason), "Denied.")


def answer(id: str, text: list[str]) -> None:
    """Reply to a question."""
    with host() as client:
        _respond(client, id, Answer("answer", " ".join(text)), "Answered.")


def _card(client: Client, id: str) -> Card | None:
    return next((card for card in client.request(p.ListCards()) if card.id == id), None)


def _respond(client: Client, id: str, given: Answer, said: str) -> None:
    root = read(client, client.request(p.Respond(id, given)).root)
    print(said)
    if not root.ending and (
        root.paused or (root.started.kind == "turn" and not system.is_alive(root.kernel))
    ):
        print("It needs its notebook to go on: run the cell again there, or `%session attach`.")


def cancel(id: str | None) -> None:
    """Cancel a turn, run or child, or a conversation's work. With one busy, no id is needed."""
    with host() as client:
        if id is None or id.isdecimal():
            wanted = [None if id is None else work_id(id)]
        elif card := _card(client, id):
            wanted = [card.work]
        else:
            wanted = [each.id for each in client.request(p.ListWork(id)) if not each.status]
        ended = [number for work in wanted for number in client.request(p.Cancel(work))]
    print(f"Cancelled {', '.join(map(str, ended))}." if ended else "Nothing is open.")


def stop() -> None:
    """Stop the host and all that it started. Open work is paused, not lost."""
    home = Home.find()
    try:
        client = _running()
    except Refusal:  # its release takes no request from this one
        if not (address := home.address()):
            raise
        process = system.process_of(address.pid)
        os.kill(address.pid, signal.SIGTERM)
        _await_end(process)
        return
    if client is None and home.address():  # one was killed: the next clears up after it
        client = launch.connect(home, None, Settings())
    if client is None:
        print("No host is running.")
        return
    process = system.process_of(client.welcome.pid)
    with linked(client), suppress(ConnectionError):
        client.request(p.Stop())
    _await_end(process)


def _await_end(process: Process) -> None:
    deadline = time.monotonic() + 120
    while system.is_alive(process):
        if time.monotonic() > deadline:
            raise AgentError(f"The host (process {process.pid}) is still stopping.", "host")
        time.sleep(0.01)
    print("Stopped.")
