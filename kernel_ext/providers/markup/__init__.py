"""Thoughts and tool calls that a server has left in a reply's text, as self-hosted ones may."""

from kernel_ext.providers.markup.calls import holds_call, with_calls
from kernel_ext.providers.markup.run_on import RunOnWatch
from kernel_ext.providers.markup.stream import Sifter
from kernel_ext.providers.markup.thoughts import with_thoughts

__all__ = ["RunOnWatch", "Sifter", "holds_call", "with_calls", "with_thoughts"]
