"""Choosing and examining a conversation's providers."""

import msgspec

from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values import events as e
from kernel_ext.values.choice import Choice, ProviderReport
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Delta


@serve.register
def choose(request: p.Choose, peer: Peer) -> None:
    conversation = peer.conversation
    old = conversation.state.choice
    choice = Choice(
        request.primary or old.primary,
        old.fallbacks if request.fallbacks is None else request.fallbacks,
        old.definitions | request.definitions,
    )
    if peer.masked(written := msgspec.to_builtins(request)) != written:
        raise AgentError("That holds a key, and keys are never stored. Name its variable instead.")
    conversation.selector.validate(choice, peer.environment)
    conversation.record(e.Chosen(0, choice))


@serve.register
def list_providers(request: p.ListProviders, peer: Peer) -> list[ProviderReport]:
    if peer.identity:
        selector, choice = peer.conversation.selector, peer.conversation.state.choice
    else:
        selector, choice = peer.host.conversations.new_selector(), Choice()
    report = selector.catalogue if request.every else selector.report
    return peer.masked(report(choice, peer.environment))


@serve.register
async def check_providers(request: p.CheckProviders, peer: Peer) -> list[ProviderReport]:
    def status(text: str) -> None:
        peer.push(Delta(0, status=peer.masked(text)))

    selector, choice = peer.conversation.selector, peer.conversation.state.choice
    return peer.masked(await selector.check(choice, peer.environment, request.name, status))


@serve.register
async def list_models(request: p.ListModels, peer: Peer) -> list[str]:
    selector, choice = peer.conversation.selector, peer.conversation.state.choice
    return peer.masked(await selector.models(choice, peer.environment, request.name))
