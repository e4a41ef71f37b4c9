"""Settings for model providers, and for the local model."""

from traitlets import Dict, Float, Int, List, Unicode

from kernel_ext.settings.base import Section
from kernel_ext.settings.definitions import stacked


class Providers(Section):
    """Which models answer, and what happens when one fails."""

    default = Unicode(
        "", help="The provider, as NAME or NAME:MODEL, unless `%provider use` chooses another."
    )
    fallbacks = List(Unicode(), help="The providers to try, in order, when the chosen one fails.")
    definitions = Dict(
        Dict(),
        help="Your own providers, or changes to presets: "
        "name -> `base_url`, `model`, `dialect`, `key_env` and further options.",
    ).tag(add_up=stacked)
    retries = Int(2, min=0, help="How often a request is repeated after a temporary failure.")
    retry_seconds = Float(0.5, min=0, help="The wait before the first retry. It doubles each time.")
    max_wait_seconds = Float(
        60, min=0, help="The longest wait before a retry. If a server asks for more, it has failed."
    )
    failover_seconds = Float(
        3, min=0, help="How long a failing provider is retried while a healthy fallback is at hand."
    )
    cooldown_seconds = Float(60, min=0, help="How long a provider that failed is tried last.")
    offline_seconds = Float(45, min=0, help="How long to wait for a network that is gone.")
    connect_seconds = Float(5, min=0.01, help="How long making a connection may take.")
    silence_seconds = Float(
        120, min=0.01, help="How long a provider may add nothing to its reply before it has failed."
    )
    self_hosted_silence_seconds = Float(
        600, min=0.01, help="`silence_seconds` for the local model and other self-hosted ones."
    )
    context_tokens = Int(
        128_000,
        min=256,
        help="The context window of a provider whose definition gives none. "
        "Until you change it, what the provider lists comes first.",
    )
    listing_seconds = Float(
        2, min=0, help="How long a provider may take to list a model's limits. 0 never asks."
    )
    key_command_seconds = Float(30, min=0.01, help="How long a `key_command` may take.")
    agent_start_seconds = Float(120, min=0.01, help="How long an outside agent may take to start.")
    agent_silence_seconds = Float(
        600,
        min=0.01,
        help="How long an outside agent may say nothing while none of its tools runs.",
    )
    agent_idle_seconds = Float(
        600, min=0, help="How long an unused outside agent keeps running. A prompt starts it again."
    )
    max_shrinks = Int(
        6, min=0, help="How often a request that was refused is sent again in a reduced form."
    )
    max_event_bytes = Int(8 * 2**20, min=1, help="The largest line or event in a response.")
    max_response_bytes = Int(64 * 2**20, min=1, help="The largest response.")


class Local(Section):
    """The model that runs on this machine."""

    context_tokens = Int(
        16384,
        min=8192,
        help="How many tokens the model can read at once, at least 8192. More takes more memory.",
    )
    reply_tokens = Int(
        2048, min=1, help="Tokens after which a reply is cut. A small model can loop for ever."
    )
    temperature = Float(0, min=0, help="0 always takes the likeliest token.")
    cache_folder = Unicode(
        "", help="Where models and llama.cpp are kept. By default `kernel_ext` in the user's cache."
    )
    server_arguments = List(
        Unicode(), help='More arguments for llama-server, such as `["--threads", "4"]`.'
    )
    start_seconds = Float(300, min=0, help="How long a model may take to load.")
    idle_seconds = Int(
        600, min=1, help="How long an unused model stays in memory. It wakes on the next request."
    )
