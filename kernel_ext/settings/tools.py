"""Settings for tools."""

from traitlets import Dict, Float, Int, Unicode, Union

from kernel_ext.settings.base import Section


class Files(Section):
    """Limits on the file tools."""

    edit_bytes = Int(
        2**20, min=1, help="The largest file that `write_file` and `edit_file` replace or make."
    )


class Mcp(Section):
    """Tools from MCP servers."""

    servers = Union(
        [Dict(), Unicode()],
        help="Name -> `command`, `args` and `env`, or `url` and `headers`. "
        "The `mcpServers` JSON of other clients works too, as a dict or as text.",
    )
    start_seconds = Float(60, min=0, help="How long a server may take to start and list its tools.")
    retry_seconds = Float(
        60, min=0, help="How long a server that timed out while starting is left out."
    )
    idle_seconds = Float(
        1800, min=0, help="How long an unused server keeps running. The next call starts it again."
    )
