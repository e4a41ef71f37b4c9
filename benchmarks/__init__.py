"""Measurements. docs/performance.md has the current figures."""
