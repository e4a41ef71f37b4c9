"""Checking a map's answers against their type, which only a kernel has."""

import threading
from contextlib import suppress

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.client.host import HostClient
from kernel_ext.values.errors import AgentError
from kernel_ext.values.task import Task


class Checker:
    """Owns a thread that runs while a check is wanted, so that no busy cell holds up a map."""

    def __init__(self, client: HostClient) -> None:
        self._client = client
        self._thread: threading.Thread | None = None
        client.listeners.append(self._wake)

    def _wake(self) -> None:
        if self._thread is None and self._next():
            self._thread = threading.Thread(
                target=self._run, name="kernel-ext checker", daemon=True
            )
            self._thread.start()

    def _next(self) -> Task | None:
        return next((task for task in self._client.open_tasks() if task.wants_check), None)

    def _run(self) -> None:
        while True:
            with self._client.lock:
                if not (task := self._next()):
                    self._thread = None
                    return
            try:
                self._check(task)
            except AgentError as error:
                self._client.abandon(task.id, error.failure)

    def _check(self, task: Task) -> None:
        from kernel_ext.kernel.rows.reading import rejected

        rejections, failures = task.rejections, {}
        with suppress(Exception):  # the type cannot be had here. Reading the rows will say so.
            failures = rejected(task, self._client)
        self._client.request(p.CheckRows(task.id, rejections, failures))
