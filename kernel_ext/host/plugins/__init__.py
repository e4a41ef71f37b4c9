"""Registering tools, dialects and services, and starting and stopping the services."""
