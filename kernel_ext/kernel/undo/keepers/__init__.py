"""Saving, comparing and restoring one object, for each kind of object."""
