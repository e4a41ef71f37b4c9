"""Noticing that a model has written its call and does not stop, which on a CPU wastes minutes."""

from kernel_ext.providers.faults import Fault
from kernel_ext.providers.markup.calls import with_calls
from kernel_ext.providers.markup.thoughts import with_thoughts
from kernel_ext.values.messages import Reply, Request

_ENOUGH = 160  # characters after a call, in which one that is only quoted would be explained


class RunOnWatch:
    """Owns the text so far, and reads it at growing intervals, so that the work stays linear."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._pieces: list[str] = []
        self._length = 0
        self._next_look = _ENOUGH

    def take(self, text: str) -> str:
        """Once the rest of the reply is not worth waiting for, give the call and what follows."""
        self._pieces.append(text)
        self._length += len(text)
        if self._length < self._next_look:
            return ""
        self._next_look = self._length + self._length // 8
        try:
            answer = with_thoughts(Reply("".join(self._pieces))).text
        except Fault:  # it is still thinking
            return ""
        run_on = with_calls(Reply(answer), self._request).reasoning
        return answer if len(run_on) >= _ENOUGH else ""
