"""A model on this machine: fetched on first use, and served by llama.cpp's `llama-server`."""

from kernel_ext.providers.local.server import Served
from kernel_ext.providers.local.service import LocalModels

__all__ = ["LocalModels", "Served"]
