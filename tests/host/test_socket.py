"""Who can reach the host, and what a connection that misbehaves costs."""

import os
import shutil
import socket
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from kernel_ext.ipc import frames
from kernel_ext.ipc import protocol as p
from kernel_ext.ipc.connection import Connection
from kernel_ext.ipc.home import Address
from kernel_ext.testing import Say
from kernel_ext.values.errors import AgentError
from tests.support.clients import RawConnection
from tests.support.kernels import until
from tests.support.world import World


def framed(body):
    return len(body).to_bytes(frames.HEADER_BYTES) + body


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_a_bad_frame_closes_its_own_connection_and_no_other(world, model, transport):
    gate = threading.Event()
    world.configure(Host={"transport": transport})
    model.add(Say("Undisturbed.", gate=gate))
    client = world.client()
    task = client.ask()
    for bad in (
        framed(b"not JSON"),
        framed(b'{"id": "one"}'),
        framed(b'{"id": 1, "request": {"type": "Peek", "conversation": "\xff"}}'),
        framed(b'{"id": 1, "request": ' + b"[" * 100_000),
        framed(b""),
        (frames.FRAME_BYTES + 1).to_bytes(frames.HEADER_BYTES),
        framed(b'{"id": 1, "request": {}}')[:-5],
    ):
        with RawConnection(world) as raw:
            raw.greet()
            raw.socket.sendall(bad)
            raw.socket.shutdown(socket.SHUT_WR)
            assert all(frame.error for frame in iter(raw.receive, None)), bad[:40]
    with RawConnection(world) as raw:
        raw.greet()
        raw.socket.sendall(framed(b"{}")[:3])  # and nothing more, while the others go on
        gate.set()
        assert client.ended(task).text == "Undisturbed."
    assert client.request(p.ListServices())[1] == []


def test_an_oversized_frame_is_refused_before_its_body_is_read(world):
    world.client()
    with RawConnection(world) as raw:
        raw.greet()
        raw.socket.sendall((frames.FRAME_BYTES + 1).to_bytes(frames.HEADER_BYTES))
        assert raw.receive() is None


def test_a_request_of_another_release_gets_advice_and_keeps_its_connection(world):
    world.client()
    with RawConnection(world) as raw:
        raw.greet()
        raw.send({"type": "Teleport"})
        assert "jupyter agent stop" in raw.receive().error.message
        raw.send(p.ListCards())
        assert raw.receive().error is None


def test_the_folder_the_journal_and_the_socket_are_the_users_alone(world):
    world.home.path.mkdir(mode=0o777)
    world.client()
    endpoint = Path(world.home.address().endpoint)
    paths = (world.home.path, *world.home.path.glob("journal*"), endpoint.parent, endpoint)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_over_tcp_a_turn_works_and_both_ends_must_know_the_secret(world, model):
    world.configure(Host={"transport": "tcp"})
    model.add("Hello.")
    assert "Hello." in world.kernel().run("%agent Hi.").text
    address = world.home.address()
    listening = [each for each in world.host().net_connections() if each.status == "LISTEN"]
    assert [tuple(each.laddr) for each in listening] == [("127.0.0.1", address.endpoint)]
    with RawConnection(world) as raw:
        assert raw.greet(secret="a guess") is None
    with pytest.raises(frames.Cut, match="the host does not know the secret"):
        Connection(replace(address, secret="that of another host"), None, 30)


def test_clients_that_race_to_start_a_host_get_one(world):
    with ThreadPoolExecutor() as pool:
        clients = list(pool.map(world.client, [f"{number}.ipynb" for number in range(4)]))
    assert {client.welcome.pid for client in clients} == {world.host().pid}
    until(lambda: len(world.hosts()) == 1)


@pytest.mark.cold
def test_the_host_is_no_descendant_of_the_kernel_that_started_it(world, kernel, model):
    model.add("Hello.")
    kernel.run("%agent Hi.")
    assert psutil.Process(kernel.pid).children(recursive=True) == []
    assert os.getsid(world.host().pid) != os.getsid(kernel.pid)


def test_a_stale_socket_is_cleared(world):
    world.client()
    stale = Path(world.home.address().endpoint)
    world.kill_host()
    assert stale.exists()
    assert world.client().welcome.pid == world.host().pid
    assert not stale.parent.exists()


def test_a_host_whose_socket_was_cleaned_away_makes_another(world):
    pid = world.client().welcome.pid
    shutil.rmtree(Path(world.home.address().endpoint).parent)
    assert world.client().welcome.pid == pid


def test_a_very_long_home_and_temporary_folder_work(tmp_path):
    deep = tmp_path.joinpath(*["ein sehr länger Ordner #1?" * 4] * 3)
    deep.mkdir(parents=True)
    with World(deep) as world:
        world.model.add("Hello.")
        assert "Hello." in world.kernel(variables={"TMPDIR": str(deep)}).run("%agent Hi.").text


def test_a_home_that_another_machine_holds_is_refused_until_its_lease_has_run_out(world):
    world.home.create()
    theirs = Address(1, "node-7", "/nowhere/host", "their secret")
    world.home.publish(theirs)
    with pytest.raises(AgentError, match=r"another machine, node-7.*KERNEL_EXT_HOME"):
        world.client()
    assert (world.home.address(), world.home.journal.exists()) == (theirs, False)
    os.utime(world.home.address_file, (0, time.time() - 600))
    assert world.client().welcome.conversation == "analysis"


def test_a_home_that_cannot_be_made_is_named(world):
    world.home.path.write_text("a file is in the way")
    with pytest.raises(AgentError, match=f"cannot use {world.home.path}"):
        world.client()


def test_the_log_stays_within_its_cap(world):
    world.configure(Host={"log_bytes": 500})
    world.client()
    for _ in range(60):
        with RawConnection(world) as raw:
            raw.greet(secret="a guess")
    sizes = [path.stat().st_size for path in world.home.path.glob("host.log*")]
    assert len(sizes) == 2
    assert max(sizes) <= 500
