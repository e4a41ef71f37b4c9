"""Asking a provider what a model takes, and keeping the answer for a while."""

import re
import time
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio

from kernel_ext.providers import prices
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import MALFORMED, Fault
from kernel_ext.providers.http.sender import Sender
from kernel_ext.values.base import Json, dig

_KEPT_SECONDS = 1800
_SELF_HOSTED_KEPT_SECONDS = 60  # such a server is often started again with another context
_FEWEST_TOKENS = 256
# Where vendors, gateways and self-hosted servers put each fact in a model's entry.
_PLACES = {
    "context_tokens": (
        "max_input_tokens",
        "inputTokenLimit",
        "top_provider.context_length",
        "context_length",
        "context_window",
        "max_context_length",
        "max_model_len",
        "meta.n_ctx",
    ),
    "max_output_tokens": ("max_output_tokens", "max_completion_tokens", "max_tokens"),
}


@dataclass
class _Kept:
    facts: Json = field(default_factory=dict)
    checked: Json = field(default_factory=dict)
    until: float = 0.0
    refused_key: int | None = None  # its hash
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))


class Listings:
    """Owns what has been looked up about each model, for all conversations."""

    def __init__(self) -> None:
        self._kept: defaultdict[Hashable, _Kept] = defaultdict(_Kept)

    def checked(self, endpoint: Endpoint) -> Json:
        """What `%provider check` has found. The check writes to it."""
        return self._kept_for(endpoint).checked

    def _kept_for(self, endpoint: Endpoint) -> _Kept:
        return self._kept[endpoint.base_url, endpoint.definition.dialect, endpoint.model]

    async def facts(self, sender: Sender) -> Json:
        """A listing that cannot be had is no fault. The request that follows shows what is."""
        endpoint = sender.endpoint
        kept = self._kept_for(endpoint)
        async with kept.lock:
            has_new_key = kept.refused_key not in (None, hash(endpoint.key))
            if has_new_key or time.monotonic() >= kept.until:
                await _look_up(sender, kept)
        return kept.facts


async def _look_up(sender: Sender, kept: _Kept) -> None:
    endpoint, began = sender.endpoint, time.monotonic()
    seconds: float = _SELF_HOSTED_KEPT_SECONDS if endpoint.definition.self_hosted else _KEPT_SECONDS
    kept.refused_key = None
    try:
        with suppress(*MALFORMED):
            kept.facts = await _listed(sender) or kept.facts
    except Fault as fault:
        if fault.kind == "auth":
            kept.refused_key = hash(endpoint.key)
        elif fault.passing:  # ask again soon, unless asking is slow
            seconds = min(seconds, 30 * (time.monotonic() - began))
    if "context_tokens" not in kept.facts:
        kept.facts = kept.facts | await prices.limits(endpoint)
    kept.until = time.monotonic() + seconds


async def _listed(sender: Sender) -> Json:
    endpoint, seconds = sender.endpoint, sender.settings.listing_seconds
    if not seconds or not sender.dialect.lists_limits or endpoint.vendor in ("openai", "azure"):
        return {}
    if endpoint.vendor == "ollama":
        return await _from_ollama(sender, seconds)
    listing = await sender.fetch(sender.dialect.models_url(endpoint), seconds=seconds)
    entries = listing.get("data") or listing["models"]
    # An alias may be listed only under its dated name, and llama.cpp answers to any name.
    name = re.compile(rf"(models/)?{re.escape(endpoint.model)}(-\d{{8}})?")
    for entry in entries:
        names = entry.get("id") or entry["name"], *(entry.get("aliases") or ())
        if any(map(name.fullmatch, names)) or (endpoint.vendor, len(entries)) == ("llama.cpp", 1):
            return _facts_in(entry)
    return {}


def _facts_in(entry: Json) -> Json:
    facts: Json = {}
    for option, places in _PLACES.items():
        if found := [value for place in places if _is_limit(value := _at(entry, place))]:
            facts[option] = found[0]
    takes = _at(entry, "architecture.input_modalities") or entry.get("input_modalities")
    signs = (
        _at(entry, "capabilities.image_input.supported"),
        _at(entry, "capabilities.vision"),
        "image" in takes if isinstance(takes, list) else None,
    )
    if known := [sign for sign in signs if isinstance(sign, bool)]:
        facts["vision"] = known[0]
    parameters = entry.get("supported_parameters")
    is_lacking = isinstance(parameters, list) and "structured_outputs" not in parameters
    if is_lacking or _at(entry, "capabilities.structured_outputs.supported") is False:
        facts["structured_output"] = "never"
    return facts


async def _from_ollama(sender: Sender, seconds: float) -> Json:
    """Ollama picks a context when it loads a model, and silently drops what passes it."""
    model = sender.endpoint.model
    api = sender.endpoint.base_url.partition("?")[0].removesuffix("/v1") + "/api"

    async def loaded() -> list[Any]:
        running = (await sender.fetch(f"{api}/ps", seconds=seconds))["models"]
        names = model, f"{model}:latest"
        return [each.get("context_length") for each in running if each["name"] in names]

    shown = await sender.fetch(f"{api}/show", {"model": model}, seconds)
    facts: Json = {"vision": "vision" in shown["capabilities"]} if "capabilities" in shown else {}
    sizes = []
    with suppress(Fault):
        if shown.get("remote_host") or model.endswith("cloud") or "//ollama.com" in api:
            sizes = [v for key, v in shown["model_info"].items() if key.endswith(".context_length")]
        elif not (sizes := await loaded()):
            # With no prompt this only loads the model, which the request would wait for anyway.
            await sender.fetch(f"{api}/generate", {"model": model, "stream": False})
            sizes = await loaded()
    return facts | {"context_tokens": sizes[0]} if sizes and _is_limit(sizes[0]) else facts


def _at(entry: Any, place: str) -> Any:
    return dig(entry, *place.split("."))


def _is_limit(value: object) -> bool:
    return isinstance(value, int) and value >= _FEWEST_TOKENS
