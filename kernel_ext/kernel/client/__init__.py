"""The kernel as a client of the host."""
