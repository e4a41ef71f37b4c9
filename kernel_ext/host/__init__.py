"""The detached process that owns everything that must last."""
