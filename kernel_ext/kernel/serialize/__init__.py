"""Pickling the user's values, for children and for the journal."""
