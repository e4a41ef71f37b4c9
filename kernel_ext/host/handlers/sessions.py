"""Conversations as a whole, and the host itself."""

from kernel_ext.host.handlers.dispatch import serve
from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.choice import Choice
from kernel_ext.values.services import Diagnostic, ServiceReport
from kernel_ext.values.sessions import Summary


@serve.register
def describe(request: p.Describe, window: Window) -> Summary:
    return window.conversation.summary()


@serve.register
def list_sessions(request: p.ListSessions, window: Window) -> list[Summary]:
    conversations = window.host.conversations
    rows = conversations.journal.conversations()
    return [conversations.summary(row) for row in rows]


@serve.register
def join(request: p.Join, window: Window) -> Summary:
    conversations, choice = window.host.conversations, window.conversation.ledger.choice
    joined = conversations.adopt(request.name) if request.name else conversations.new(window.me)
    if joined.ledger.choice == Choice() != choice:
        joined.record(e.Chosen(0, choice))
    conversations.bind(window.me, joined)
    return window.enter(joined).summary()


@serve.register
def close(request: p.Close, window: Window) -> Summary:
    conversation = window.conversation
    summary = conversation.summary()
    window.host.conversations.close(conversation)
    return summary


@serve.register
def delete(request: p.Delete, window: Window) -> None:
    conversations = window.host.conversations
    conversations.erase(conversations.row(request.name))


@serve.register
def list_services(
    request: p.ListServices, window: Window
) -> tuple[list[ServiceReport], list[Diagnostic]]:
    return window.masked((window.host.runner.report(), window.host.registry.diagnostics))


@serve.register
def stop(request: p.Stop, window: Window) -> None:
    window.host.leave(p.Leaving())
