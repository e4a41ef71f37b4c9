"""Taking what the user tells an open turn."""

from kernel_ext.host.conversations.conversation import Conversation
from kernel_ext.host.rpc.handlers.cards import masked_for
from kernel_ext.host.rpc.peer import Peer, serve
from kernel_ext.ipc import protocol as p
from kernel_ext.values.errors import AgentError
from kernel_ext.values.events import Steered
from kernel_ext.values.task import Task

# A message stays whole in the model's context, so one that is too long would fail the turn.
MESSAGE_CHARACTERS = 20_000

_NO_TURN = "No turn is open, so there is nobody to tell. Send it as a prompt, with `%agent`."


@serve.register
def tell(request: p.Tell, peer: Peer) -> p.Accepted:
    conversation, turn = _addressed(peer, request.task)
    if all(steer.ticket != request.ticket for steer in turn.steers):
        if turn.ending and request.task is None:
            raise AgentError(_NO_TURN)
        if turn.ending:
            raise AgentError(f"Turn {turn.id} has ended. Send this as a prompt, with `%agent`.")
        steered = Steered(turn.id, _checked(request.text), request.ticket)
        conversation.record(masked_for(peer, conversation, turn.id, steered))
    return p.Accepted(turn.id, turn.paused)


def _addressed(peer: Peer, number: int | None) -> tuple[Conversation, Task]:
    """Find the turn even if it has ended, since it may have taken this request before a cut."""
    if number is None:
        state = peer.conversation.state
        turns = (entry.id for entry in reversed(state.entries.values()) if entry.kind == "turn")
        number = state.turn.id if state.turn else next(turns, None)
        if number is None:
            raise AgentError(_NO_TURN)
    conversation = peer.host.conversations.holding(number)
    task = conversation.task(number)
    if task.started.kind != "turn":
        root = conversation.state.root_of(task)
        is_under_turn = root.started.kind == "turn"
        instead = f" Turn {root.id} hears you once its children have ended." * is_under_turn
        raise AgentError(
            f"{number} is a {task.started.kind}, and only a turn can be told.{instead}"
        )
    return conversation, task


def _checked(text: str) -> str:
    if not (text := text.strip()):
        raise AgentError("The message is empty. Its text goes after `tell`.")
    if len(text) > MESSAGE_CHARACTERS:
        raise AgentError(
            f"The message has {len(text):,} characters, and the limit is {MESSAGE_CHARACTERS:,}. "
            "Put it in a file, and name that."
        )
    return text
