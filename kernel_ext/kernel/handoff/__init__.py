"""Handing work over: the code that had an effect, and files for people without kernel-ext."""
