import json
import threading
from contextlib import closing

import websocket
from jupyter_client.session import Session

from kernel_ext.testing import Say
from tests.support.browser import Server
from tests.support.kernels import until


def start_kernel(server, *cells):
    """Start a kernel, send it cells as a page would, and leave. Give its id."""
    id = server.api.post("kernels", json={}).json()["id"]
    address = f"ws://127.0.0.1:{server.port}/api/kernels/{id}/channels?token={server.token}"
    with closing(websocket.create_connection(address, http_no_proxy=["127.0.0.1"])) as link:
        for code in cells:
            content = {"code": code, "silent": False, "allow_stdin": True}
            request = Session().msg("execute_request", content) | {"channel": "shell"}
            link.send(json.dumps(request, default=str))
            while json.loads(link.recv())["msg_type"] != "execute_input":
                pass
    return id


def test_the_idle_culler_spares_kernels_whose_turns_are_working(world):
    world.model.add(lambda seen: Say("Never sent.", gate=threading.Event()))
    culling = [f"--MappingKernelManager.cull_{rule}" for rule in ("idle_timeout=8", "interval=1")]
    with Server(world, *culling) as server:
        working = {
            start_kernel(server, "%load_ext kernel_ext", f"%%agent {flags}\nGo.")
            for flags in ("", "--bg")
        }
        until(lambda: len(world.model.requests) == 2, "the turns did not begin")
        idle = start_kernel(server, "%load_ext kernel_ext")
        until(lambda: idle not in server.kernels(), "the idle kernel was not culled")
        assert server.kernels() == working
