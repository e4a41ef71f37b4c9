"""`jupyter agent doctor`: checking the set-up, and naming the fix for whatever is wrong."""

import shutil
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from jupyter_core.paths import jupyter_path

from kernel_ext.cli import autoload, providers
from kernel_ext.cli.commands import host
from kernel_ext.cli.findings import Finding
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.home import Home
from kernel_ext.redaction import Mask
from kernel_ext.settings.files import load_settings, settings_files
from kernel_ext.system import installation
from kernel_ext.values.errors import AgentError
from kernel_ext.values.release import RELEASE
from kernel_ext.values.storage import Storage
from kernel_ext.values.text import printable, size_of

_LOW_DISK_BYTES = 50 * 2**20
_LARGE_JOURNAL_BYTES = 100 * 2**20
_LISTED = 3
_EXTRAS = {
    "acp": ("agents", "outside agents cannot be used"),
    "rattler": ("local", "the local model cannot be set up"),
    "mcp": ("mcp", "MCP servers cannot be used"),
    "genai_prices": ("prices", 'costs are "unknown"'),
}


def doctor() -> int:
    """Check the set-up, and name the fix. No model is asked."""
    failed, mask = False, Mask.of_kernel()  # an error in a settings file can quote a key
    for check in (_packages, _kernel, _disk, _settings, _host):
        try:
            findings = list(check())
        except AgentError as error:
            findings = [("FAIL", str(error))]
        for level, text in findings:
            print(printable(f"{level:<5}{mask.text(text)}").replace("\n", "\n     "))
        if any(level == "FAIL" for level, _ in findings):
            failed = True
            if check is _settings:  # `_host` would need these settings to start a host
                break
    return int(failed)


def _packages() -> Iterator[Finding]:
    kernel = version("ipykernel")
    if (6, 17) <= tuple(int(part) for part in kernel.split(".")[:2]) < (8, 0):
        yield (
            "ok",
            f"kernel-ext {RELEASE} on ipykernel {kernel}, ipywidgets {version('ipywidgets')}",
        )
    else:
        yield "FAIL", f"ipykernel {kernel} is not supported. Install `ipykernel>=6.17.1,<8`."
    if not find_spec("jupyter_server"):
        needs = "Buttons and editing cells need kernel-ext there too, so run there:"
        command = installation.command_for_copy()
        yield "note", f"The Jupyter server is in another environment. {needs}\n{command}"
    elif not any(Path(folder, "kernel-ext").is_dir() for folder in jupyter_path("labextensions")):
        yield "note", "The page extension is missing, so cells cannot be edited. Install again."
    for module, (extra, loss) in _EXTRAS.items():
        if not find_spec(module):
            yield (
                "note",
                f"Without the `{extra}` extra, {loss}.\n{installation.command_for_extra(extra)}",
            )
    enabled = any(path.exists() for path in autoload.places())
    yield "ok", f"Auto-loading is {'on' if enabled else 'off (see `jupyter agent enable`)'}"


def _kernel() -> Iterator[Finding]:
    from kernel_ext.kernel.compat.probe import probe

    try:
        lacking = probe()
    except (RuntimeError, OSError) as error:
        raise AgentError(f"A trial kernel failed: {error}. Try `python -m ipykernel`.") from None
    for ability, reason in lacking.items():
        yield "note", f"This kernel does not support {ability}: {reason}."
    if not lacking:
        yield "ok", "A trial kernel has every private name that kernel-ext uses"


def _disk() -> Iterator[Finding]:
    home = Home.find().path
    free = shutil.disk_usage(
        next(folder for folder in (home, *home.parents) if folder.exists())
    ).free
    if free < _LOW_DISK_BYTES:
        yield "FAIL", f"The disk of {home} has {free >> 20} MB left. Free some space."


def _settings() -> Iterator[Finding]:
    load_settings()
    yield "ok", f"Settings: {', '.join(map(str, settings_files())) or 'the defaults'}"


def _host() -> Iterator[Finding]:
    with host() as connection:
        welcome = connection.welcome
        yield "ok", f"The host ({welcome.release}, process {welcome.pid}) is in {Home.find().path}"
        for each in connection.request(p.ListServices())[1]:
            yield "FAIL", f"{each.owner}: {each.subject} {each.message}"
            yield "note", "Correct or remove that, then run `jupyter agent stop`."
        yield from _storage(connection.request(p.Measure()))
        yield from providers.examine(connection)


def _storage(storage: Storage) -> Iterator[Finding]:
    largest = sorted(storage.conversations, key=lambda each: -each.size)[:_LISTED]
    listed = ", ".join(f"`{each.summary.name}` ({size_of(each.size)})" for each in largest)
    yield "ok", storage.total + f" Largest: {listed}." * bool(largest)
    if storage.size > _LARGE_JOURNAL_BYTES:
        yield "note", "`jupyter agent prune` shows what could be removed."
