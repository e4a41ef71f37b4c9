"""Settings for the local model."""

from kernel_ext.settings.base import Section


class Local(Section):
    """The model that runs on this machine."""
