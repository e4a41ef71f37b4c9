"""What a plug-in imports. Everything else in the package may change between releases."""

from kernel_ext.agent.tools.base import HostTool, Review, Toolbox, ToolError, Use, describe, parse
from kernel_ext.host.plugins.registry import Registrar, Service
from kernel_ext.providers.dialects.base import Dialect
from kernel_ext.providers.dialects.history import UserTurn
from kernel_ext.providers.dialects.reader import Reader
from kernel_ext.providers.endpoint import Endpoint
from kernel_ext.providers.faults import Fault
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
