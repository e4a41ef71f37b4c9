"""The private parts of ipykernel that we lean on. tests/release tries them on several versions.

A kernel handles one shell message at a time, so a click cannot reach a cell that is waiting for
it. Subshells and `await` both fail on some versions, which is why the cell reads the inbox itself.
"""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from kernel_ext.kernel.compat.patches import Patches
from kernel_ext.values.base import Json

_SERVED = {"comm_open", "comm_msg", "comm_close", "comm_info_request", "kernel_info_request"}
_WIDGET_RESTORE = "jupyter.widget.control"
# How often to repeat "busy". After any "idle", even a subshell's, the server may cull the kernel.
_BUSY_SECONDS = 2


class Pump:
    """Owns the shell inbox while entered. It serves widgets, and lets the kernel queue the rest.

    Making one raises `AttributeError` on a kernel that lacks the private names used here.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        if channel := getattr(kernel, "shell_channel_thread", None):  # 7.x: a thread relays
            self._inbox = channel.manager.get_shell_channel_to_subshell_pair(None).to_stream
            self._replies = channel.manager.get_subshell_to_shell_channel_socket(None)
        else:
            self._inbox = self._replies = kernel.shell_stream
        self._enqueue = self._inbox._recv_callback
        self._publish_status, self._handlers = kernel._publish_status, kernel.shell_handlers
        self._cell = kernel._parent_ident["shell"], kernel.get_parent("shell")
        self._said_busy = time.monotonic()

    def __enter__(self) -> None:
        self._inbox._recv_callback = self._sort

    def __exit__(self, *exception: object) -> None:
        self._inbox._recv_callback = self._enqueue

    def serve(self, wake_up: int | None, seconds: float) -> None:
        """Wait for a message or for the descriptor `wake_up`, then handle what has come.

        The caller must hold SIGINT back. Polling uses up zmq's edge-triggered wake-up, so an
        interrupt between the poll and the flush would leave the kernel deaf for good.
        """
        import zmq

        poller = zmq.Poller()
        poller.register(self._inbox.socket, zmq.POLLIN)
        if wake_up is not None:
            poller.register(wake_up, zmq.POLLIN)
        if self._inbox.socket in dict(poller.poll(int(seconds * 1000))):
            self._inbox.flush()
        if time.monotonic() - self._said_busy > _BUSY_SECONDS:
            self._say_busy()

    def _sort(self, frames: list[Any]) -> Any:
        session = self._kernel.session
        message = _peek(session, frames)
        if message is None or message["msg_type"] not in _SERVED:
            return self._enqueue(frames)
        idents, parts = session.feed_identities(frames, copy=False)
        self._handle(idents, session.deserialize(parts, content=True, copy=False))
        return None

    def _handle(self, idents: list[bytes], message: Json) -> None:
        with self._as_parent(idents, message):
            self._publish_status("busy", "shell", message)
            result = self._handlers[message["msg_type"]](self._replies, idents, message)
            if inspect.iscoroutine(result):  # these handlers never really suspend
                with suppress(StopIteration):
                    result.send(None)
        # A widget sends its next change only after this "idle".
        self._publish_status("idle", "shell", message)
        self._say_busy()

    @contextmanager
    def _as_parent(self, idents: list[bytes], message: Json) -> Iterator[None]:
        self._kernel.set_parent(idents, message, channel="shell")
        try:
            yield
        except Exception:
            self._kernel.log.exception("Error in a %s", message["msg_type"])
        finally:
            self._kernel.set_parent(*self._cell, channel="shell")

    def _say_busy(self) -> None:
        self._said_busy = time.monotonic()
        self._publish_status("busy", "shell", self._cell[1])


def hand_to_widget(kernel: Any, widget: Any, message: Json) -> None:
    """Handle a comm message ahead of the queue, unless the widget has closed meanwhile."""
    if widget.comm is not None:
        widget._handle_msg(message)
        kernel._publish_status("idle", "shell", message)  # or the page holds back its next change


def receives_while_busy(kernel: Any) -> bool:
    """Whether `watch_arrivals` reports a message while the main thread is running code."""
    has_relay = getattr(kernel, "shell_channel_thread", None) is not None
    return has_relay and hasattr(kernel.shell_stream, "_recv_callback")


@contextmanager
def keep_listening(kernel: Any) -> Iterator[None]:
    """Send shell replies through the socket's stream, as ipykernel does from 7.4 on.

    7.0 to 7.3 send on the bare socket, which uses up the wake-up of a message that has just come.
    That page's clicks and cells then go unread until another client connects. Our waker's requests
    are answered at any moment, so we would make that more likely.
    """
    relay = getattr(kernel, "shell_channel_thread", None)
    with Patches(lambda: True) as patches:
        if relay and hasattr(relay.manager, "_shell_socket"):
            patches.replace(relay.manager, "_shell_socket", kernel.shell_stream)
        yield


@contextmanager
def watch_arrivals(kernel: Any, on_message: Callable[[Json], bool | None]) -> Iterator[None]:
    """Report each shell message as it is read from the socket, before it joins the queue.

    If `on_message` gives True it has dealt with the message, and the kernel never sees it.
    """
    socket: Any = getattr(kernel, "shell_stream", None)
    if not hasattr(socket, "_recv_callback"):
        yield
        return

    def watch() -> None:
        receive = socket._recv_callback

        def report(frames: list[Any]) -> Any:
            try:
                if (message := _peek(kernel.session, frames)) and on_message(message):
                    return None
            except Exception:  # the kernel must get its message whatever happens here
                kernel.log.exception("kernel-ext could not look at a message")
            return receive(frames)

        def undo() -> None:
            if socket._recv_callback is report:
                socket._recv_callback = receive

        socket._recv_callback = report
        patches.callback(undo)

    def listen_and_watch(*arguments: Any, **options: Any) -> None:
        listen(*arguments, **options)
        watch()

    with Patches(lambda: True) as patches:
        if socket._recv_callback:
            watch()
        else:  # a start-up file has loaded the extension, and the kernel has yet to listen
            listen = socket.on_recv
            patches.replace(socket, "on_recv", listen_and_watch)
        yield


def _peek(session: Any, frames: list[Any]) -> Json | None:
    """Verify and read a message. `content=True` would record its signature, valid only once."""
    try:
        _, parts = session.feed_identities(frames, copy=False)
        message: Json = session.deserialize(parts, content=False, copy=False)
        return message | {"content": session.unpack(message["content"])}
    except (ValueError, TypeError):
        return None


@contextmanager
def watch_pages(
    kernel: Any, on_page: Callable[[str], None], painting: AbstractContextManager[object]
) -> Iterator[None]:
    """Report the session id of each page that restores the kernel's widgets.

    ipywidgets walks its table of widgets for such a page, so the lock `painting` is held meanwhile.
    """
    handlers = getattr(kernel, "shell_handlers", {})

    def comm_open(stream: Any, ident: Any, message: Json) -> Any:
        if message["content"].get("target_name") == _WIDGET_RESTORE:
            on_page(message["header"]["session"])
        return originals["comm_open"](stream, ident, message)

    def comm_msg(stream: Any, ident: Any, message: Json) -> Any:
        data = message["content"].get("data")
        restoring = isinstance(data, dict) and data.get("method") == "request_states"
        with painting if restoring else nullcontext():
            return originals["comm_msg"](stream, ident, message)

    ours = {"comm_open": comm_open, "comm_msg": comm_msg}
    originals = {kind: handlers[kind] for kind in ours if kind in handlers}
    handlers.update((kind, ours[kind]) for kind in originals)
    try:
        yield
    finally:
        handlers.update(pair for pair in originals.items() if handlers[pair[0]] is ours[pair[0]])
