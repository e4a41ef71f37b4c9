"""The way to the host: frames, handshake, transport, client, and starting a host."""
