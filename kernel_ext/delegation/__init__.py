"""Handing tasks to child agents: runs, child kernels and the watchdog."""
