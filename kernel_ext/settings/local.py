"""Settings for the local model."""

from traitlets import Float, Int, List, Unicode

from kernel_ext.settings.base import Section


class Local(Section):
    """The model that runs on this machine."""

    context_tokens = Int(
        16384, min=8192, help="The size of the model's context. A larger one takes more memory."
    )
    reply_tokens = Int(
        2048, min=1, help="Tokens after which a reply is cut. A small model can loop for ever."
    )
    temperature = Float(0, min=0, help="0 always takes the likeliest token.")
    cache_folder = Unicode(
        "",
        help="Where models and llama.cpp are kept. By default `kernel_ext` in the user's cache.",
    )
    server_arguments = List(
        Unicode(), help='More arguments for llama-server, such as `["--threads", "4"]`.'
    )
    start_seconds = Float(300, min=0, help="How long a model may take to load.")
    idle_seconds = Int(
        600, min=1, help="How long an unused model stays in memory. It wakes on the next request."
    )
