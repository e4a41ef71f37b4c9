"""What every group of settings has in common."""

import sys
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any

from traitlets import Enum, TraitError, TraitType
from traitlets.config import Config, Configurable
from traitlets.config.loader import DeferredConfig, LazyConfigValue

from kernel_ext.values.base import encode
from kernel_ext.values.errors import AgentError, suggestion

_ALIKE = 0.8  # the share of their letters that a mistyped name and the right one have in common


class Section(Configurable):
    """A group of settings, such as `Providers`. Each of its traits is one."""

    def __init_subclass__(cls) -> None:
        for trait in vars(cls).values():
            if isinstance(trait, TraitType):
                trait.tag(config=True)

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.vet: Callable[[str, Any], None] | None = None  # may refuse an assignment, by raising
        self.settle()
        self.observe(lambda change: self._assigned.update({change.name: change.new}))

    def settle(self) -> None:
        """Begin a new layer, such as the next file, over the present values."""
        self._beneath = self.trait_values(config=True)
        self._assigned: dict[str, Any] = {}

    @property
    def assigned(self) -> dict[str, Any]:
        """What the present layer has set, as it was given."""
        return dict(self._assigned)

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        defaults = _defaults(type(self))
        return {name: now for name in defaults if (now := getattr(self, name)) != defaults[name]}

    def assign(self, name: str, value: Any) -> None:
        """Change one setting, or say why not and leave it as it was.

        One that is tagged with a function `add_up` is added to the layers beneath.
        """
        traits, setting = self.traits(config=True), f"{type(self).__name__}.{name}"
        if name not in traits:
            hint = suggestion(name, traits) or f" It has: {', '.join(sorted(traits))}."
            raise AgentError(f"`{setting}` is not a setting.{hint}", "settings")
        trait = traits[name]
        try:
            if isinstance(value, LazyConfigValue):  # from `.append` or `.update`
                value = deepcopy(value).get_value(getattr(self, name))
            elif isinstance(value, DeferredConfig):  # from a command line
                value = value.get_value(trait)
            encode(value)
            given = trait.validate(self, deepcopy(value))  # type: ignore[attr-defined]
            if self.vet:
                self.vet(name, given)
            add_up = trait.metadata.get("add_up")
            setattr(self, name, add_up(self._beneath[name], given) if add_up else given)
            self._assigned[name] = given
        except (TraitError, TypeError, ValueError) as error:
            # traitlets goes on to quote the value, which may hold a key.
            cause = str(error).partition(", not the ")[0].rstrip(".")
            choices = map(str, trait.values or ()) if isinstance(trait, Enum) else ()
            hint = suggestion(str(value), choices) or f" Its help says: {trait.help}"
            raise AgentError(f"`{setting}` has a wrong value. {cause}.{hint}", "settings") from None

    def update_config(self, config: Config) -> None:
        """Take `%config`. It only logs what is raised here, so mistakes are printed instead."""
        section = type(self).__name__
        for typed, values in config.items():
            if typed == section and isinstance(values, dict):
                self._take(values)
            elif _resembles(typed, section):
                print(f"`{typed}` was ignored. Did you mean `{section}.NAME`?", file=sys.stderr)

    def _take(self, values: dict[str, Any]) -> None:
        for name, value in list(values.items()):
            try:
                self.assign(name, value)
            except AgentError as error:
                del values[name]  # or the shell would keep the mistake in its own config
                print(f"Not changed: {error}", file=sys.stderr)


@cache
def _defaults(section: type[Section]) -> dict[str, Any]:
    return section().trait_values(config=True)


def _resembles(typed: str, section: str) -> bool:
    if abs(len(typed) - len(section)) > 1:
        return False
    typed, section = typed.lower(), section.lower()
    shared = (Counter(typed) & Counter(section)).total()
    if 2 * shared / (len(typed) + len(section)) < _ALIKE:  # so that loading needs no difflib
        return False
    from difflib import SequenceMatcher

    return SequenceMatcher(a=typed, b=section).ratio() >= _ALIKE
