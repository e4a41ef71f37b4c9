"""The process that fetches: `python -m … FOLDER model NAME` or `python -m … FOLDER runtime`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kernel_ext.providers.local.progress import report
from kernel_ext.providers.local.store import HubModel, Store
from kernel_ext.system import installation
from kernel_ext.values.errors import AgentError, Failure
from kernel_ext.values.text import headline


def fetch_model(store: Store, name: str) -> None:
    from kernel_ext.providers.local import hub

    model = HubModel.named(name)
    with _only_fetcher_of(store.model_folder(model)):
        if not store.weights(model):
            hub.fetch(model, store.model_folder(model))


def fetch_runtime(store: Store) -> None:
    from kernel_ext.providers.local import runtime

    with _only_fetcher_of(store.runtime):
        if not store.server():
            runtime.install(store.runtime)
            store.runtime_mark.touch()


@contextmanager
def _only_fetcher_of(folder: Path) -> Iterator[None]:
    """Lock a folder against other fetchers, since hosts with different homes share one store."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        report("Waiting for another process that is downloading the same files")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _failure(error: Exception, subject: str) -> Failure:
    if isinstance(error, AgentError):
        return error.failure
    if isinstance(error, ModuleNotFoundError):
        return Failure(
            "setup",
            f"Fetching {subject} needs the package `{error.name}`. "
            f"Run `%{installation.command_for_extra('local')}` and ask again.",
        )
    cause = headline(str(error) or type(error).__name__, 300).rstrip(".")
    return Failure("setup", f"{subject} could not be fetched: {cause}.")


def main(folder: str, what: str, name: str = "") -> int:
    store = Store(Path(folder))
    try:
        if what == "model":
            fetch_model(store, name)
        else:
            fetch_runtime(store)
    except Exception as error:
        report(_failure(error, HubModel.named(name).repository if what == "model" else "llama.cpp"))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
