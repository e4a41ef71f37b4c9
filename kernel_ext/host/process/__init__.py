"""The host as a process: its lock, its log, and when it leaves."""
