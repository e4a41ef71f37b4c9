"""Serving the clients: the socket, one peer for each client, and the request handlers."""
