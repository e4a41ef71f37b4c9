"""Sending one request to an endpoint, and reading its stream."""
