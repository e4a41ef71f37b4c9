"""The conversations that the host holds in memory."""
