"""The one masker, which keeps secrets from a model, the journal and the screen."""

from kernel_ext.redaction.mask import (
    Mask,
    find_marker,
    kernel_secrets,
    marker,
    without_echoes,
    without_keys,
)
from kernel_ext.redaction.rules import is_secret

__all__ = [
    "Mask",
    "find_marker",
    "is_secret",
    "kernel_secrets",
    "marker",
    "without_echoes",
    "without_keys",
]
