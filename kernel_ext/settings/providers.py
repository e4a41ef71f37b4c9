"""Settings for model providers."""

from traitlets import Dict, Float, List, Unicode

from kernel_ext.settings.base import Section


class Providers(Section):
    """Which models answer, and what happens when one fails."""

    default = Unicode("", help="The provider, as NAME or NAME:MODEL, until `%provider use`.").tag(
        config=True
    )
    fallbacks = List(Unicode(), help="The providers to try, in order, when it fails.").tag(
        config=True
    )
    definitions = Dict(
        Dict(), help="Your own providers: name -> `base_url`, `model`, `dialect`, `key_env`."
    ).tag(config=True)
    retry_seconds = Float(0.5, min=0, help="The first back-off.").tag(config=True)
    cooldown_seconds = Float(60, min=0, help="How long a failed provider is passed over.").tag(
        config=True
    )
