"""What a plug-in imports. Everything else in the package may change between releases."""

from kernel_ext.agent.tool import HostTool, Review, Toolbox, ToolError, Use, describe, parse
from kernel_ext.host.plugins import Registrar, Service
from kernel_ext.providers.dialect import Dialect
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import Fault
from kernel_ext.providers.history import UserTurn
from kernel_ext.providers.reading import Reader
from kernel_ext.values.environment import OWNER_VARIABLE, Environment
from kernel_ext.values.messages import Image, Reply, Result, ToolSpec

__all__ = [
    "OWNER_VARIABLE",
    "Dialect",
    "Endpoint",
    "Environment",
    "Fault",
    "HostTool",
    "Image",
    "Reader",
    "Registrar",
    "Reply",
    "Result",
    "Review",
    "Service",
    "ToolError",
    "ToolSpec",
    "Toolbox",
    "Use",
    "UserTurn",
    "describe",
    "parse",
]
