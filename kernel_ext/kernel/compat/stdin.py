"""Asking for a line of text as `input` does, in a wait that can be given up."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kernel_ext.values.base import Json

_END_OF_FILE = "\x04"


class Keyboard:
    """Owns the way back to the page that is running a cell now."""

    def __init__(self, kernel: Any, request: Json) -> None:
        self._session, self._socket = kernel.session, kernel.stdin_socket
        self._request, self._page = request, kernel._parent_ident["shell"]

    def read(self, question: str, wait: Callable[[], None]) -> str:
        """Give what is typed. `wait` passes a moment, and may raise to give the question up."""
        while self._receive():  # typed for an earlier question
            pass
        content = {"prompt": question, "password": False}
        sent = self._session.send(
            self._socket, "input_request", content, self._request, ident=self._page
        )
        while True:
            if not (reply := self._receive()):
                wait()
            elif (typed := _typed(reply, sent)) == _END_OF_FILE:
                raise EOFError
            elif typed is not None:
                return typed

    def _receive(self) -> Json | None:
        with suppress(ValueError):  # it was not signed with our key
            message: Json | None = self._session.recv(self._socket)[1]
            return message
        return None


def keyboard_of(kernel: Any, request: Json) -> Keyboard | None:
    """None on a kernel that lacks the private name."""
    with suppress(AttributeError, LookupError):
        return Keyboard(kernel, request)
    return None


def _typed(reply: Json, question: Json) -> str | None:
    """Not every front end says which question it answers, and Colab sends more than answers."""
    asked, value = reply["parent_header"], reply["content"].get("value")
    is_stale = asked.get("msg_type") == "input_request" and asked["msg_id"] != question["msg_id"]
    return value if isinstance(value, str) and not is_stale else None
