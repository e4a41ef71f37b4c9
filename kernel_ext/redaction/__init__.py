"""The one masker, which keeps secrets from a model, the journal and the screen."""

from kernel_ext.redaction.mask import Mask

__all__ = ["Mask"]
