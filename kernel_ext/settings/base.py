"""What every group of settings has in common."""

from typing import Any

from traitlets.config import Configurable


class Section(Configurable):
    """A group of settings, such as `Providers`."""

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        values = self.trait_values(config=True)
        return {name: value for name, value in values.items() if value != self.trait_defaults(name)}
