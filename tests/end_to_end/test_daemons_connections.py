"""A connection to a live coordinator may fail, and that costs no command and no restart."""

import contextlib
import json
import select
import socket
import socketserver
import threading

import pytest


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            self.request.settimeout(60)
            # A client first probes the address with a connection on which it says nothing.
            if self.request.recv(1, socket.MSG_PEEK) and self.server.admits():
                with socket.create_connection(self.server.target, timeout=60) as coordinator:
                    self.copy({self.request: coordinator, coordinator: self.request})

    def copy(self, other_end):
        while ready := select.select(list(other_end), [], [], 60)[0]:
            if not (block := ready[0].recv(65536)):
                return
            other_end[ready[0]].sendall(block)


class Gateway(socketserver.ThreadingTCPServer):
    """Leads to the coordinator, but drops `losses` connections before each that it lets through."""

    daemon_threads = True

    def __init__(self, state, losses):
        super().__init__(("127.0.0.1", 0), Relay)
        file = state / "coordinator.json"
        self.target = tuple(json.loads(file.read_text())["address"].split(":"))
        self.flags = ["--coordinator", f"127.0.0.1:{self.server_address[1]}", "--token-file", file]
        self.losses = losses
        self.connections = 0
        self.lock = threading.Lock()

    def admits(self):
        with self.lock:
            self.connections += 1
            return self.connections % (self.losses + 1) == 0


@pytest.fixture
def gateway(host):
    host.coordinator()
    with contextlib.ExitStack() as stack:

        def start(losses):
            made = stack.enter_context(Gateway(host.state, losses))
            threading.Thread(target=made.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(made.shutdown)
            return made

        yield start


def test_a_command_connects_again_and_submits_once(host, lockstep, gateway):
    lossy = gateway(losses=2)
    assert lockstep("submit", host.job, "--output", host.output, *lossy.flags).stdout == "1\n"
    assert lossy.connections == 3
    assert len(json.loads(lockstep("jobs", "--connect", host.state, "--json").stdout)) == 1


def test_a_command_gives_up_when_no_connection_lasts(lockstep, gateway):
    dead = gateway(losses=1000)
    assert "no answer from the coordinator" in lockstep("status", *dead.flags, status=3).stderr
    assert dead.connections == 3


def test_ranks_connect_again_and_need_no_restart(host, gateway):
    gateways = [gateway(losses=1), gateway(losses=1)]
    for lossy in gateways:
        host.start("worker", "--device", "cpu", *lossy.flags)
    assert json.loads(host.submit("--ranks", 2, "--wait").stdout)["restarts"] == 0
    # The worker and its trainer have each lost one.
    assert all(lossy.connections >= 4 for lossy in gateways)
