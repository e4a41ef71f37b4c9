"""Masking secrets, to keep them from a model, the journal and the screen."""

from kernel_ext.redaction.mask import Mask as Mask
from kernel_ext.redaction.mask import find_marker as find_marker
from kernel_ext.redaction.mask import kernel_secrets as kernel_secrets
from kernel_ext.redaction.mask import marker as marker
from kernel_ext.redaction.mask import without_echoes as without_echoes
from kernel_ext.redaction.mask import without_keys as without_keys
from kernel_ext.redaction.rules import is_secret as is_secret
