"""Talking to the host: the protocol, a client's connection, and starting a host."""
