"""The host's socket: a Unix socket, or a loopback port where the system has none."""

import socket

from kernel_ext.system.paths import new_socket_folder


def listen(kind: str) -> tuple[socket.socket, str | int]:
    """Listen on a loopback port, or on a socket in a short, private, machine-local folder."""
    if kind == "tcp":
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        return listener, listener.getsockname()[1]
    path = new_socket_folder() / "host"
    listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)
    path.chmod(0o600)
    return listener, str(path)


def dial(endpoint: str | int, seconds: float) -> socket.socket:
    by_port = isinstance(endpoint, int)
    connection = socket.socket(socket.AF_INET if by_port else socket.AF_UNIX)
    try:
        connection.settimeout(seconds)
        connection.connect(("127.0.0.1", endpoint) if isinstance(endpoint, int) else endpoint)
        if by_port:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except BaseException:
        connection.close()
        raise
    return connection
