"""The views. They are given values and callbacks, and know no socket."""
