"""Handing work to child agents: runs, child kernels and the watchdog."""
