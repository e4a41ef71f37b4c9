"""Choosing and examining a conversation's providers."""

from collections.abc import Awaitable
from typing import TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.host.runner.job import mask_for
from kernel_ext.ipc import protocol as p
from kernel_ext.providers.definition import Definition
from kernel_ext.redaction import Mask
from kernel_ext.settings import Settings
from kernel_ext.settings.definitions import COMMANDS, options_with_keys, overlaid, revised
from kernel_ext.settings.providers import Providers
from kernel_ext.values import events as e
from kernel_ext.values.base import Json
from kernel_ext.values.choice import Choice, ProviderReport
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.task import Delta

T = TypeVar("T")


@serve.register
def choose(request: p.Choose, peer: Peer) -> Choice:
    conversation, settings = peer.conversation, Settings.of(peer.environment).providers
    old = conversation.state.choice
    choice = _changed(old, request, settings)
    _refuse_keys(request, mask_for(choice, peer.environment))
    # Only what is named: another provider may have left the settings, and must not block this.
    named = {name: own for name, own in choice.definitions.items() if name in request.names}
    conversation.selector.validate(
        Choice(request.primary, request.fallbacks, named), peer.environment
    )
    if request.saved:
        choice = _without_saved(choice, request, settings)
    choice = replace(choice, definitions={n: own for n, own in choice.definitions.items() if own})
    if choice != old and not request.trial:
        conversation.record(e.Chosen(0, choice))
    return choice


def _changed(old: Choice, request: p.Choose, settings: Providers) -> Choice:
    definitions = dict(old.definitions)
    for name, changes in request.definitions.items():
        beneath, own = settings.definitions.get(name, {}), definitions.get(name, {})
        for option in changes.keys() - {*Definition.__struct_fields__, *beneath}:
            hint = suggestion(option, Definition.__struct_fields__)
            raise AgentError(f"A provider has no option `{option}`.{hint}")
        definitions[name] = revised(name, beneath, own, changes)
    fallbacks = old.fallbacks if request.fallbacks is None else request.fallbacks
    return Choice(request.primary or old.primary, fallbacks, definitions)


def _refuse_keys(request: p.Choose, mask: Mask) -> None:
    written = msgspec.to_builtins(request)
    with_keys = {x for each in request.definitions.values() for x in options_with_keys(each, mask)}
    if with_keys.intersection(COMMANDS) or mask.value(written) != written:
        raise AgentError("That holds a key, and keys are never stored. Name its variable instead.")


def _without_saved(choice: Choice, request: p.Choose, settings: Providers) -> Choice:
    """Drop the conversation's copy of what was saved, so that later edits of the file count."""

    def is_saved(name: str, own: Json) -> bool:
        beneath = settings.definitions.get(name, {})
        return name in request.names and overlaid(name, beneath, own) == beneath

    return Choice(
        None if request.primary == settings.default else choice.primary,
        None if request.fallbacks == tuple(settings.fallbacks) else choice.fallbacks,
        {name: own for name, own in choice.definitions.items() if not is_saved(name, own)},
    )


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
    return await _awaited(peer, selector.check(choice, peer.environment, request.name, status))


@serve.register
async def check_agents(request: p.CheckAgents, peer: Peer) -> list[ProviderReport]:
    selector = peer.host.conversations.new_selector()
    return await _awaited(peer, selector.check_agents(peer.environment))


@serve.register
async def list_models(request: p.ListModels, peer: Peer) -> list[str]:
    selector, choice = peer.conversation.selector, peer.conversation.state.choice
    return await _awaited(peer, selector.models(choice, peer.environment, request.name))


@serve.register
def stop_waiting(request: p.StopWaiting, peer: Peer) -> None:
    if peer.waiting:
        peer.waiting.cancel()


async def _awaited(peer: Peer, slow: Awaitable[T]) -> T:
    with anyio.CancelScope() as peer.waiting:
        return peer.masked(await slow)
    raise AgentError("It was interrupted.", "cancelled")
