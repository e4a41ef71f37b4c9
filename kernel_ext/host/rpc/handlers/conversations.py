"""Listing, joining and closing conversations, listing services, and stopping the host."""

from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values.conversations import Summary
from kernel_ext.values.services import Diagnostic, ServiceReport


@serve.register
def describe(request: p.Describe, peer: Peer) -> Summary:
    return peer.conversation.summary()


@serve.register
def list_conversations(request: p.ListConversations, peer: Peer) -> list[Summary]:
    conversations = peer.host.conversations
    conversations.follow_renames()
    rows = conversations.journal.conversations()
    return [conversations.summary(row) for row in rows]


@serve.register
def locate(request: p.Locate, peer: Peer) -> None:
    peer.identity = request.identity
    if peer.attached:  # a closed conversation stays unbound
        peer.host.conversations.of_kernel(request.identity)


@serve.register
def join(request: p.Join, peer: Peer) -> Summary:
    conversations, choice = peer.host.conversations, peer.conversation.state.choice
    joined = (
        conversations.adopt(request.name)
        if request.name
        else conversations.new(peer.kernel_identity)
    )
    joined.carry_on(choice)
    conversations.bind(peer.kernel_identity, joined)
    return peer.enter(joined).summary()


@serve.register
def close(request: p.Close, peer: Peer) -> Summary:
    conversation = peer.conversation
    summary = conversation.summary()
    peer.host.conversations.close(conversation)
    return summary


@serve.register
def list_services(
    request: p.ListServices, peer: Peer
) -> tuple[list[ServiceReport], list[Diagnostic]]:
    return peer.masked((peer.host.services.report(), peer.host.registry.diagnostics))


@serve.register
def stop(request: p.Stop, peer: Peer) -> None:
    peer.host.leave(p.Leaving())
