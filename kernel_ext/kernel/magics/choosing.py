"""Carrying out `%provider add`, `use` and `fallback`, for one conversation or with `--save`."""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from kernel_ext.ipc import protocol as p
from kernel_ext.kernel.client.guard import require_user
from kernel_ext.kernel.extension import Extension
from kernel_ext.redaction import Mask, kernel_secrets
from kernel_ext.settings.definitions import CREDENTIALS, overlaid, secret_variables, stacked
from kernel_ext.settings.presets import PRESETS
from kernel_ext.values.base import Json
from kernel_ext.values.errors import AgentError


def choose(extension: Extension, request: p.Choose, *, save: bool) -> list[str]:
    """Do all of it or nothing, and give the lines to tell the user."""
    if save:
        require_user("use `--save`")
    moved = {name: _with_key(extension, name, it) for name, it in request.definitions.items()}
    said = [
        f"`{name}` sends the credentials of your settings to its new address."
        for name, changes in request.definitions.items()
        if moved[name] != changes
    ]
    request = replace(request, definitions=moved)
    said += [
        line
        for name, changes in request.definitions.items()
        for line in _side_effects(name, _options(extension, name), changes)
    ]
    if save:
        said += _save(extension, request)
    extension.client.request(replace(request, saved=save))
    return [*said, *_surprises(extension, request)]


def overrides(extension: Extension) -> Iterator[str]:
    """Say where this conversation does not follow the settings."""
    settings, own = (
        extension.info.settings.providers,
        extension.client.request(p.Choose(trial=True)),
    )
    parts = [
        f"the `{option}` of `{name}`"
        for name, options in own.definitions.items()
        for option, value in options.items()
        if settings.definitions.get(name, {}).get(option, value) != value
    ]
    if parts:
        listed = ", ".join(parts)
        yield f"In place of your settings, this conversation has its own value for {listed}."


def _surprises(extension: Extension, request: p.Choose) -> Iterator[str]:
    """Say what keeps the choice from working as the user will expect."""
    with suppress(AgentError):
        chosen = {
            spec.partition(":")[0] for spec in (request.primary or "", *(request.fallbacks or ()))
        }
        for report in extension.client.request(p.ListProviders()):
            if report.name in chosen and not report.ok and not report.status.startswith("cooling"):
                yield f"`{report.name}` is not ready yet. {report.status}"
            if report.name in chosen and report.caveat:
                yield report.caveat
            if request.definitions.get(report.name, {}).get("model") not in (None, report.model):
                yield f"`{report.name}:{report.model}` is chosen by name, and stays in use."


def _with_key(extension: Extension, name: str, changes: Json) -> Json:
    """A user who moves a provider of their settings changes that one option, and keeps its key."""
    saved, before = extension.info.settings.providers.definitions, _options(extension, name)
    if not changes.get("base_url") or changes.keys() & {"key_env", "key_command"}:
        return changes
    lost = before.keys() - overlaid(name, before, changes).keys() - changes.keys()
    kept = {it: before[it] for it in lost if it in CREDENTIALS and it in saved.get(name, {})}
    if "key_command" in kept:
        require_user("send a command's key to another server")
    return kept | changes


def _options(extension: Extension, name: str) -> Json:
    """What the user has given this provider so far, anywhere."""
    own = extension.client.request(p.Choose(trial=True)).definitions
    return stacked(extension.info.settings.providers.definitions, own).get(name, {})


def _side_effects(name: str, before: Json, changes: Json) -> Iterator[str]:
    after = overlaid(name, before, changes)
    others = [option for option in before if before[option] and option not in changes]
    if lost := [f"`{option}`" for option in others if not after.get(option)]:
        has_moved = changes.keys() & {"base_url", "base_url_env"}
        why = " Credentials do not follow it to another server unless you give them again."
        yield f"`{name}` no longer has {', '.join(lost)}.{why if has_moved else ''}"
    for option, value in changes.items():
        if value is None and option in PRESETS.get(name, {}):
            yield f"`{name}` has the `{option}` of its preset."


def _save(extension: Extension, request: p.Choose) -> list[str]:
    from kernel_ext.settings.saving import Saving, save

    info, path = extension.info, extension.info.live.users_file
    if path not in info.live.paths:
        raise AgentError(f"{path} would never be read. Set JUPYTER_CONFIG_DIR to an absolute path.")
    own = extension.client.request(replace(request, trial=True)).definitions
    configured = info.settings.providers.assigned
    layers = (configured.get("definitions", {}), own, request.definitions)
    changes = {name: [layer[name] for layer in layers if name in layer] for name in request.names}
    values: Json = {"default": request.primary} if request.primary else {}
    if request.fallbacks is not None:
        values["fallbacks"] = list(request.fallbacks)
    variables = secret_variables(info.settings.providers.definitions, own)
    mask = Mask(os.environ, variables, kernel_secrets(extension.shell.user_ns))
    remarks = save(Saving(values, changes), path, info.live.paths, mask)
    info.reread_settings()
    remarks += [
        f"But `%config` or IPython's own config overrides `Providers.{name}` wherever it is set."
        for name, value in values.items()
        if configured.get(name, value) != value
    ]
    return [f"Saved in {path}, for every notebook.", *remarks]
