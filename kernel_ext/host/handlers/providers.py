"""Choosing and examining a conversation's providers."""

import msgspec

from kernel_ext.host.handlers.dispatch import serve
from kernel_ext.host.window import Window
from kernel_ext.link import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.choice import Choice, LinkReport
from kernel_ext.values.errors import AgentError
from kernel_ext.values.work import Delta


@serve.register
def choose(request: p.Choose, window: Window) -> None:
    conversation = window.conversation
    old = conversation.ledger.choice
    choice = Choice(
        request.primary or old.primary,
        old.fallbacks if request.fallbacks is None else request.fallbacks,
        old.definitions | request.definitions,
    )
    if window.masked(written := msgspec.to_builtins(request)) != written:
        raise AgentError("That holds a key, and keys are never stored. Name its variable instead.")
    conversation.roster.validate(choice, window.environment)
    conversation.record(e.Chosen(0, choice))


@serve.register
def list_links(request: p.ListLinks, window: Window) -> list[LinkReport]:
    if window.identity:
        roster, choice = window.conversation.roster, window.conversation.ledger.choice
    else:
        roster, choice = window.host.conversations.new_roster(), Choice()
    report = roster.catalogue if request.every else roster.report
    return window.masked(report(choice, window.environment))


@serve.register
async def check_links(request: p.CheckLinks, window: Window) -> list[LinkReport]:
    def status(text: str) -> None:
        window.push(Delta(0, status=window.masked(text)))

    roster, choice = window.conversation.roster, window.conversation.ledger.choice
    return window.masked(await roster.check(choice, window.environment, request.name, status))


@serve.register
async def list_models(request: p.ListModels, window: Window) -> list[str]:
    roster, choice = window.conversation.roster, window.conversation.ledger.choice
    return window.masked(await roster.models(choice, window.environment, request.name))
