"""Runs first in each Python process that a test starts: `conftest.py` puts it on PYTHONPATH.

It hands a kernel, a host or the like over to a template process, which has done the imports
already (see `templates.py`). And it writes down each warning that is attributed to our own code.
Raising it would not do: a host or a kernel catches errors, and the test might never hear of it.
"""

import os
import sys


def find_template():
    """The socket of the template for the module or script that we are to run, if there is one."""
    folder = os.environ.get("TEST_TEMPLATES")
    words = [word for word in sys.orig_argv[1:] if word not in ("-P", "-m")]
    start = os.environ.get("TEST_START")
    if not folder or not words or start == "cold" or os.isatty(0):
        return None
    name = words[0].rpartition("/")[2]
    if name == "ipykernel_launcher" and (start == "bare" or "KERNEL_EXT_CHILD" in os.environ):
        name = "bare"
    path = f"{folder}/{name}.socket"
    return path if os.access(path, os.W_OK) else None


def stand_in(path):
    """Have the template fork, pass signals on to the fork, and end as it ends.

    Returns if the template declines, and then this process runs the program itself.
    """
    # The modules in C. Importing their wrappers would take a third of a stand-in's time.
    import _signal as signal
    import _socket as socket
    import marshal

    template = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        template.connect(path)
        order = {"pid": os.getpid(), "prefix": sys.prefix, "command": sys.orig_argv}
        with open("/proc/self/limits", "rb") as limits:  # noqa: PTH123 (pathlib is slow to import)
            order |= {"variables": dict(os.environ), "limits": limits.read()}
        folder = os.open(".", os.O_RDONLY)
        descriptors = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, folder))
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors
        template.sendmsg([marshal.dumps(order)], [rights])
        os.close(folder)
        if not template.recv(16):
            return
        for relayed in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(relayed, lambda number, _: template.send(b"%d" % number))
        code = int(template.recv(16) or 1)
    finally:
        template.close()
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


def log_our_warnings(path):
    import warnings

    show = warnings.showwarning

    def log(message, category, filename, lineno, file=None, line=None):
        if any(f"/{package}/" in filename for package in ("kernel_ext", "kernel_ext_widgets")):
            with open(path, "a") as out:  # noqa: PTH123
                out.write(warnings.formatwarning(message, category, filename, lineno, line))
        show(message, category, filename, lineno, file, line)

    warnings.filterwarnings("default", module="kernel_ext")
    warnings.showwarning = log


if socket_path := find_template():
    stand_in(socket_path)
if log_path := os.environ.get("TEST_WARNINGS"):
    log_our_warnings(log_path)
