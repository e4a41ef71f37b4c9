"""Template processes, which spare each kernel and host the imports that take most of its life.

A template imports what one program needs, and then forks whenever a test starts that program.
The process that was started stays as a *stand-in* (`startup/sitecustomize.py`): it gives the fork
its arguments, variables, folder and standard streams, and the two end together.

So a fork differs from a cold process in two ways: more is imported, and its parent is the
template. A test that depends on either is marked `cold`. This needs Linux. Elsewhere all are cold.
"""

import ctypes
import gc
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

VARIABLE = "TEST_TEMPLATES"  # the folder of their sockets
# By the module or script that is run. A "bare" kernel has neither our package nor ipywidgets.
# A kernel imports `kernel_ext.kernel` for itself, since that draws a ticket that must be its own.
_IPYKERNEL = """
    ipykernel.kernelapp ipykernel.debugger IPython.core.debugger IPython.core.completerlib
    IPython.core.oinspect tornado.platform.asyncio sqlite3 psutil cloudpickle
"""
_IMPORTS = {
    "bare": _IPYKERNEL,
    "ipykernel_launcher": _IPYKERNEL
    + """
        pygments.lexers.python kernel_ext.ipc.* kernel_ext.outputs.* kernel_ext_widgets.*
    """,
    "acp_agent.py": "acp acp.connection httpx httpcore mcp.client.stdio anyio._backends._asyncio",
    "kernel_ext.cli": "kernel_ext.cli.mcp.*",
    "kernel_ext.host": """
        kernel_ext.host.app kernel_ext.agent.* kernel_ext.delegation.* kernel_ext.rows.*
        kernel_ext.acp.* kernel_ext.providers.dialects.*
        anyio._backends._asyncio jsonschema genai_prices.data psutil
    """,
}
_ROOM = " " * 2000  # in a template's arguments and variables, for those of a fork


@contextmanager
def running(folder):
    """Keep a template for each program, with its socket in this folder."""
    with ExitStack() as stack:
        for name in _IMPORTS if sys.platform == "linux" else ():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(f"{folder}/{name}.socket")
                listener.listen(128)
                descriptor = listener.fileno()
                command = [sys.executable, __file__, name, str(descriptor), _ROOM]
                template = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    env=os.environ | {"ROOM": _ROOM},
                    pass_fds=[descriptor],
                    process_group=0,
                )
                stack.enter_context(template)  # leaving closes its input, and so ends it
        yield


def real_pid(pid, variables):
    """The fork that a process stands in for, or else that process. It must be up already."""
    with suppress(KeyError, FileNotFoundError):
        note = Path(variables[VARIABLE], str(pid))
        pid = int(note.read_text())
        note.unlink()
    return pid


class _Fork:
    """The template's hold on one fork and its stand-in."""

    def __init__(self, pid, stand_in):
        self.pid, self.stand_in, self.ended = pid, stand_in, os.pidfd_open(pid)
        self._tell(pid)

    def attend(self, ready):
        """Pass on a signal to the fork, or its exit code to the stand-in. Say if it runs on."""
        if self.ended in ready:
            self._tell(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))
            self.close()
            return False
        if self.stand_in in ready:
            number = signal.SIGKILL  # if the stand-in has gone
            with suppress(OSError, ValueError):
                number = int(self.stand_in.recv(16))
            self.signal(number)
        return True

    def signal(self, number):
        try:
            os.killpg(self.pid, number)
        except ProcessLookupError:  # it has no group of its own yet
            os.kill(self.pid, number)

    def close(self):
        self.stand_in.close()
        os.close(self.ended)

    def _tell(self, number):
        with suppress(OSError):
            self.stand_in.send(b"%d" % number)


def _serve(name, listener):
    """Fork for each stand-in until our input ends. Only a fork returns, with its order."""
    if sys.stdin in select.select([sys.stdin, listener], [], [])[0]:
        sys.exit()  # no test needed this program, so its imports were spared too
    for module in _IMPORTS[name].split():
        _import(module)
    if ipywidgets := sys.modules.get("ipywidgets"):
        ipywidgets.register_comm_target()  # as importing it in a running kernel does
    gc.freeze()  # or a fork's first collection would copy every page
    forks = []
    while True:
        watched = [each for fork in forks for each in (fork.stand_in, fork.ended)]
        ready = select.select([sys.stdin, listener, *watched], [], [])[0]
        if sys.stdin in ready:
            for fork in forks:
                fork.signal(signal.SIGKILL)
            os._exit(0)
        forks = [fork for fork in forks if fork.attend(ready)]
        if listener in ready:
            stand_in = listener.accept()[0]
            message, descriptors, *_ = socket.recv_fds(stand_in, 2**18, 4)
            if not message or not _suits_us(order := marshal.loads(message)):
                stand_in.close()
            elif pid := os.fork():
                forks.append(_Fork(pid, stand_in))
            else:
                for each in (listener, stand_in, *forks):
                    each.close()
                return order, descriptors
            for descriptor in descriptors:
                os.close(descriptor)


def _import(name):
    """`package.*` is a package with all its modules."""
    module = import_module(name.removesuffix(".*"))
    if name.endswith(".*"):
        for inner in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
            import_module(inner.name)


def _suits_us(order):
    """A fork has our interpreter, our limits, and what Python read from our variables at start."""

    def of_python(variables):
        return {name: value for name, value in variables.items() if name.startswith("PYTHON")}

    return (
        order["prefix"] == sys.prefix
        and order["limits"] == Path("/proc/self/limits").read_bytes()
        and of_python(order["variables"]) == of_python(os.environ)
        and _size(order["variables"]) < _size(os.environ)
        and len(os.fsencode(" ".join(order["command"]))) < len(_ROOM)
    )


def _size(variables):
    return sum(len(os.fsencode(f"{name}={value} ")) for name, value in variables.items())


def _become(order, descriptors):
    """Take over all that the stand-in was started with, and run its program."""
    os.setsid()
    *streams, folder = descriptors
    os.fchdir(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in descriptors:
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(order["variables"])
    Path(os.environ[VARIABLE], str(order["pid"])).write_text(str(os.getpid()))
    command = sys.orig_argv = order["command"]
    _show_as(command, [f"{name}={value}" for name, value in os.environ.items()])
    if command[1].endswith(".py"):
        sys.argv = command[1:]
        runpy.run_path(command[1], run_name="__main__")
    else:
        if "-P" not in command:
            sys.path.insert(0, str(Path.cwd()))
        sys.argv = command[command.index("-m") + 1 :]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _show_as(command, variables):
    """Write over what other processes see of ours: hosts and orphans are found by these."""
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    bounds = [int(field) for field in fields[45:49]]  # from arg_start to env_end, in proc(5)
    for strings, (start, end) in ((command, bounds[:2]), (variables, bounds[2:])):
        block = b"\0".join(map(os.fsencode, strings))
        ctypes.memmove(start, block.ljust(end - start, b"\0"), end - start)


if __name__ == "__main__":
    del sys.path[0]  # this folder. With `-P` in its place, IPython would leave out the working one
    _become(*_serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
