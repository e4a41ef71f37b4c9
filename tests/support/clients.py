"""Clients that speak the protocol and do nothing by themselves, so that a test sees each frame."""

import os
import sys

import msgspec
from traitlets.config import Config

from kernel_ext.ipc import frames, launch
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.transport import dial
from kernel_ext.settings import Settings
from kernel_ext.system import processes
from kernel_ext.values.base import encode
from kernel_ext.values.conversations import Identity
from kernel_ext.values.environment import Environment
from kernel_ext.values.events import Origin
from kernel_ext.values.release import RELEASE
from tests.support.kernels import PATIENCE, until


def identity(world, notebook="analysis.ipynb", key=None):
    return Identity(processes.process_of(os.getpid()), key or notebook, str(world.work / notebook))


class Client:
    """It starts the host if need be. `news` is all that it was told after its welcome."""

    def __init__(self, world, identity):
        self.identity, self.news = identity, []
        self.connection = launch.connect(world.home, identity, Settings(Config(world.settings)))
        self.welcome = self.connection.welcome
        self.connection.listen(self.news.append)
        self.request, self.cut = self.connection.request, self.connection.close
        here = Environment(str(world.work), sys.executable, world.variables, world.settings)
        self.request(p.Refresh(here))

    @property
    def cards(self):
        """Every card that was handed to it, as often as it was."""
        changes = [news for news in self.news if isinstance(news, p.CardsChanged)]
        return [*self.welcome.cards, *(card for news in changes for card in news.opened)]

    def ask(self, prompt="Go."):
        return self.request(p.Ask(prompt, Origin(self.identity.process))).task

    def delegate(self, prompt="Work."):
        return self.request(p.Delegate(prompt, Origin(self.identity.process))).task

    def ended(self, task):
        until(lambda: self.request(p.Read(task)).ending, f"task {task} did not end")
        return self.request(p.Read(task))


class RawConnection:
    """A bare socket to the running host, which reads only when it is told to."""

    def __init__(self, world):
        self.address = world.home.address()
        self.socket = dial(self.address.endpoint, PATIENCE)
        self._stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stream.close()
        self.socket.close()

    def greet(self, identity=None, *, protocol=p.PROTOCOL, release=RELEASE, secret=None):
        self.socket.sendall(os.urandom(frames.NONCE_BYTES))
        theirs = self._stream.read(frames.NONCE_BYTES + frames.PROOF_BYTES)[: frames.NONCE_BYTES]
        hello = p.Hello(protocol, release, msgspec.Raw(encode(identity)))
        proof = frames.proof(secret or self.address.secret, "client", theirs)
        self.socket.sendall(proof + frames.pack(hello))
        return self.receive()

    def send(self, request):
        self.socket.sendall(frames.pack(p.Envelope(1, msgspec.Raw(encode(request)))))

    def receive(self):
        """The next frame, or None once the host has hung up."""
        try:
            length = int.from_bytes(self._stream.read(frames.HEADER_BYTES))
            body = self._stream.read(length)
        except ConnectionResetError:
            return None
        return msgspec.json.decode(body, type=p.FromHost) if 0 < length == len(body) else None
