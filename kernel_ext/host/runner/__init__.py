"""Driving open tasks. A job is a task while the host runs it, and its driver does the running."""
