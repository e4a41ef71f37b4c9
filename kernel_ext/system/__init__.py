"""Processes and paths: what the host, the kernel and the children all need of the system."""
