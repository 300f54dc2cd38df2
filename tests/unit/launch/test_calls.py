"""An agent that calls back and its hub each admit only the holder of the other's key."""

import socket
import subprocess
from queue import SimpleQueue

import pytest
from aircask.launch.hosts import arrival
from aircask.launch.hosts.calls import Calls
from aircask.launch.hosts.starting import ARRIVAL
from aircask.launch.keyed import KEY_BYTES

ORDERS = arrival.Orders(["/bin/sh", "-c", "echo $WORD; cat"], {"WORD": "here"}, "/", 0o22).packed()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    connected = SimpleQueue()
    calls = Calls({1}, lambda *arrived: connected.put(arrived))
    yield calls, connected
    calls.close()


def test_only_the_keys_holder_gets_a_line_and_then_key_and_port_are_gone(hub, tmp_path):
    calls, connected = hub
    details = calls.details("127.0.0.1", 1)
    address = ("127.0.0.1", int(details[2]))
    assert calls.key_file.stat().st_mode & 0o777 == 0o600
    with socket.create_connection(address), socket.create_connection(address, 30) as stranger:
        stranger.sendall(bytes(KEY_BYTES) + (1).to_bytes(4))
        assert stranger.recv(1) == b""
        with subprocess.Popen([*ARRIVAL, *details]) as agent:
            index, line = connected.get(timeout=60)
            with line, line.makefile("rb") as said:
                line.sendall(ORDERS + b"and what follows")
                line.shutdown(socket.SHUT_WR)
                assert (index, said.read()) == (1, b"here\nand what follows")
    assert (agent.returncode, list(tmp_path.iterdir()), connected.empty()) == (0, [], True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_an_agent_takes_no_orders_from_a_hub_without_the_key(hub):
    with socket.create_server(("127.0.0.1", 0)) as other:
        details = hub[0].details("127.0.0.1", 1)
        details[2] = str(other.getsockname()[1])
        with subprocess.Popen([*ARRIVAL, *details]) as agent, other.accept()[0] as line:
            line.sendall(line.recv(KEY_BYTES) + ORDERS)
            assert agent.wait(60) == arrival.NO_ANSWER


def test_a_host_that_lacks_the_key_says_so_by_its_status(hub):
    details = hub[0].details("127.0.0.1", 1)
    hub[0].key_file.unlink()
    assert subprocess.run([*ARRIVAL, *details]).returncode == arrival.NO_KEYS
