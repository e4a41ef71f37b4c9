"""The one masker, which keeps secrets from a model, the journal and the screen."""

from kernel_ext.redaction.mask import (
    LONGEST_SECRET,
    Mask,
    find_marker,
    kernel_secrets,
    marker,
    without_echoes,
    without_keys,
)
from kernel_ext.redaction.rules import is_secret

__all__ = [
    "LONGEST_SECRET",
    "Mask",
    "find_marker",
    "is_secret",
    "kernel_secrets",
    "marker",
    "without_echoes",
    "without_keys",
]
