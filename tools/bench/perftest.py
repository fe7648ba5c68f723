# SPDX-License-Identifier: GPL-2.0
"""Runs of unmodified perftest programs.

perftest sleeps for a second after making its TCP connection, which is longer
than it measures for. So that connection goes through this process: many runs
start and sleep together, and each then waits until its turn to be relayed.
"""

import itertools
import select
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from cases import Case, Figure
from links import BenchError, End

LOOPBACK = "127.0.0.1"
# Below the range from which the kernel chooses ports itself.
SERVER_PORTS = itertools.cycle(range(18515, 30000))
TIMEOUT_SECONDS = 120
RETRY_SECONDS = 0.02


@dataclass(frozen=True)
class Result:
    """What a run measured."""

    figures: dict[Figure, float]
    messages_per_second: float
    link_bytes: int


def failure(process: subprocess.Popen[str], what: str) -> BenchError:
    """Stop one side, and describe what went wrong with its own words."""
    process.kill()
    return BenchError(f"{what}:\n{process.communicate()[0]}")


def finish(process: subprocess.Popen[str], role: str) -> str:
    """Wait for one side to succeed, and return its output."""
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise failure(process, f"the {role} timed out") from None
    if process.returncode:
        raise BenchError(f"the {role} exited with {process.returncode}:\n{output}")
    return output


def connect_to(server: subprocess.Popen[str], port: int) -> socket.socket:
    """Connect to the server as soon as it listens."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionRefusedError):
            return socket.create_connection((LOOPBACK, port))
        time.sleep(RETRY_SECONDS)
    raise failure(server, "the server did not listen")


def accept_from(client: subprocess.Popen[str], listener: socket.socket) -> socket.socket:
    """Wait for the client to connect."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while client.poll() is None and time.monotonic() < deadline:
        if select.select([listener], [], [], RETRY_SECONDS)[0]:
            return listener.accept()[0]
    raise failure(client, "the client did not connect")


def relay(client: socket.socket, server: socket.socket) -> None:
    """Pass bytes both ways until the client hangs up. They are silent while they measure."""
    peers = {client: server, server: client}
    for connection in peers:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while client in peers:
        readable = select.select(list(peers), [], [], TIMEOUT_SECONDS)[0]
        if not readable:
            raise TimeoutError
        for source in readable:
            data = b""
            # A side that broke its connection says why in its own output.
            with suppress(OSError):
                data = source.recv(4096)
            with suppress(OSError):
                if data:
                    peers[source].sendall(data)
                else:
                    peers.pop(source).shutdown(socket.SHUT_WR)


def parse(case: Case, messages: int, output: str) -> tuple[dict[Figure, float], float]:
    """Return the figures in the client's report, and its messages a second."""
    rows = [line.split() for line in output.splitlines()]
    row = next((row[2:] for row in rows if row[:2] == [str(case.size), str(messages)]), [])

    match row, Figure.LATENCY in case.figures:
        case [_least, _most, median, mean, _deviation, tail, _far_tail], True:
            figures = {Figure.LATENCY: float(median), Figure.TAIL_LATENCY: float(tail)}
            # Latency is half of a round trip.
            rate = 1e6 / (2 * float(mean))
        case [_peak, _bandwidth, millions], False:
            rate = float(millions) * 1e6
            # The bandwidth column's unit depends on perftest's version.
            figures = {Figure.BANDWIDTH: rate * case.size / 2**20, Figure.RATE: rate / 1e3}
        case _:
            raise BenchError(f"cannot read the report:\n{output}")
    return {figure: figures[figure] for figure in case.figures}, rate


class Run:
    """A server and a client that have started, and wait for measure()."""

    def __init__(self, cleanup: ExitStack, case: Case, link: tuple[End, End], messages: int):
        """Start both. Closing cleanup ends them."""
        self.cleanup = cleanup
        self.case = case
        self.messages = messages
        near, self.far = link
        receiver = self.far if case.path.crosses_link else near

        with near.entered():
            listener = cleanup.enter_context(socket.create_server((LOOPBACK, 0)))
            self.client = self.start(near, listener.getsockname()[1], LOOPBACK)
        with receiver.entered():
            port = next(SERVER_PORTS)
            self.server = self.start(receiver, port)
            self.to_server = cleanup.enter_context(connect_to(self.server, port))
        self.to_client = cleanup.enter_context(accept_from(self.client, listener))

    def start(self, end: End, port: int, *server: str) -> subprocess.Popen[str]:
        """Start one side, in the present namespace."""
        command = [
            self.case.program, "--CPU-freq", f"--ib-dev={end.name}",
            f"--gid-index={end.gid_index()}", f"--port={port}",
            f"--size={self.case.size}", f"--iters={self.messages}",
            # Finding the peak takes time quadratic in the number of messages.
            *([] if Figure.LATENCY in self.case.figures else ["--noPeak"]),
            *server,
        ]
        process = self.cleanup.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        self.cleanup.callback(process.kill)
        return process

    def measure(self) -> Result:
        """Let the run go, and check that its bytes took the path that the case names."""
        before = self.far.received_bytes()
        try:
            relay(self.to_client, self.to_server)
        except TimeoutError:
            raise failure(self.client, "the run timed out") from None
        output = finish(self.client, "client")
        finish(self.server, "server")
        link_bytes = self.far.received_bytes() - before

        # perftest can succeed without touching the link, and checks no payload.
        payload = self.messages * self.case.size
        crossed = link_bytes >= payload
        if crossed != self.case.path.crosses_link:
            raise BenchError(f"{link_bytes} bytes crossed the link, for {payload} of payload")
        return Result(*parse(self.case, self.messages, output), link_bytes)
