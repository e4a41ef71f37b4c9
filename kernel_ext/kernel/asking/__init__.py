"""Beginning a turn or a run, for the magics and the Python functions alike."""
