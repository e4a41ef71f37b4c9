"""Settings for tools."""

from traitlets import Dict

from kernel_ext.settings.base import Section


class Files(Section):
    """Limits on the file tools."""


class Mcp(Section):
    """Tools from MCP servers."""

    servers = Dict(help="Name -> `command`, `args` and `env`, or `url`.").tag(config=True)
