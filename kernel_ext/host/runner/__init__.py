"""Driving open tasks. A job is one task at work, and a driver is what it runs."""
