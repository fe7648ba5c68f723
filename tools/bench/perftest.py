# SPDX-License-Identifier: GPL-2.0
"""Runs of unmodified perftest programs.

ib_write_bw sleeps for a second after making its TCP connection, which is longer
than it measures for. So that connection goes through this process: many runs
start and sleep together, and each then waits until its turn to be relayed.
"""

import itertools
import os
import select
import socket
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from cases import LARGE, Case, Figure
from counts import Meter
from links import Crossing, End, Link, inside
from processes import (
    TIMEOUT_SECONDS,
    BenchError,
    Hang,
    Process,
    failure,
    finish,
    spawn,
    wait_for_listener,
    wait_until,
)
from results import Result, throughput

LOOPBACK = "127.0.0.1"
# Below the range from which the kernel chooses ports itself.
SERVER_PORTS = itertools.cycle(range(18515, 30000))
SIW_ATTEMPTS = 6
# Several times what a run on siw takes under emulation.
SIW_PATIENCE_SECONDS, SIW_SECONDS_A_MESSAGE = 5, 0.002


def relay(client: socket.socket, server: socket.socket, on_talk: Callable[[], None]) -> None:
    """Pass bytes both ways until the client hangs up. They are silent while they measure."""
    peers = {client: server, server: client}
    for connection in peers:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while client in peers:
        readable = select.select(list(peers), [], [], TIMEOUT_SECONDS)[0]
        if not readable:
            raise TimeoutError
        on_talk()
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


def parse(case: Case, messages: int, output: str, link_bytes: int) -> Result:
    """Read the client's report."""
    rows = [line.split() for line in output.splitlines()]
    row = next((row[2:] for row in rows if row[:2] == [str(case.size), str(messages)]), [])

    match row, Figure.LATENCY in case.figures:
        case [_least, _most, median, mean, _deviation, tail, _far_tail], True if float(mean):
            figures = {Figure.LATENCY: float(median), Figure.TAIL_LATENCY: float(tail)}
            # Latency is half of a round trip.
            return Result(figures, messages, 1e6 / (2 * float(mean)), link_bytes)
        case [_peak, bandwidth, millions], False if float(millions):
            rate = float(millions) * 1e6
            # For large messages this column has more digits, but its unit depends on the version.
            if case.size == LARGE and "BW average[MiB/sec]" in output:
                rate = float(bandwidth) * 2**20 / case.size
            return throughput(case, messages, rate, link_bytes)
    raise BenchError(f"cannot read the report:\n{output}")


class Run:
    """A server and a client. Call connect() on all runs before measure() on any."""

    client: Process
    server: Process

    def __init__(self, cleanup: ExitStack, case: Case, link: Link, messages: int):
        """Closing cleanup ends whatever the run has started."""
        self.cleanup = cleanup.enter_context(ExitStack())
        self.case = case
        self.link = link
        self.messages = messages
        self.port = next(SERVER_PORTS)

    def start(self, end: End, *options: str) -> Process:
        """Start one side."""
        # Finding the peak takes time quadratic in the number of messages.
        peak = [] if Figure.LATENCY in self.case.figures else ["--noPeak"]
        with inside(end.namespace):
            return spawn(self.cleanup, self.case.program, "--CPU-freq", f"--ib-dev={end.name}",
                         f"--size={self.case.size}", f"--iters={self.messages}", *peak, *options)

    def connect(self) -> None:
        """Wait until what has been started is at rest."""
        raise NotImplementedError

    def release(self) -> None:
        """Let the two sides go."""
        raise NotImplementedError

    def patience(self) -> float:
        """Return the seconds after which the client is taken to hang."""
        return TIMEOUT_SECONDS

    def measure(self) -> Result:
        """Let the run go, and check that its bytes took the path that the case names."""
        with self.cleanup:
            crossing = Crossing(self.link, self.case.path)
            self.release()
            output = finish(self.client, "client", self.patience())
            finish(self.server, "server")
        link_bytes = crossing.checked_bytes(self.messages * self.case.size)
        result = parse(self.case, self.messages, output, link_bytes)
        if self.case.path.loss_percent:
            result.figures[Figure.LOSS] = crossing.checked_loss()
        return result


class RelayedRun(Run):
    """A run that connects its QPs by hand, as perftest does by default."""

    def __init__(self, cleanup: ExitStack, case: Case, link: Link, messages: int):
        super().__init__(cleanup, case, link, messages)
        self.receiver = link.receiver(case.path)
        self.on_talk: Callable[[], None] = lambda: None
        with inside(link.near.namespace):
            self.listener = self.cleanup.enter_context(socket.create_server((LOOPBACK, 0)))
        self.client = self.start(link.near, f"--gid-index={link.near.gid_index}",
                                 f"--port={self.listener.getsockname()[1]}", LOOPBACK)
        self.server = self.start(self.receiver, f"--gid-index={self.receiver.gid_index}",
                                 f"--port={self.port}")

    def connect(self) -> None:
        with inside(self.receiver.namespace):
            self.to_server = self.cleanup.enter_context(socket.socket())
        if not wait_until(lambda: not self.to_server.connect_ex((LOOPBACK, self.port)),
                          self.server):
            raise failure(self.server, "the server did not listen")
        if not wait_until(lambda: select.select([self.listener], [], [], 0)[0], self.client):
            raise failure(self.client, "the client did not connect")
        self.to_client = self.cleanup.enter_context(self.listener.accept()[0])

    def release(self) -> None:
        try:
            relay(self.to_client, self.to_server, self.on_talk)
        except TimeoutError:
            raise failure(self.client, "the run timed out") from None

    def count(self) -> dict[str, float]:
        """Measure, and return the events for each message.

        They are those of the longest silence, which leaves out setting up.
        """
        readings = []
        with ExitStack() as cleanup:
            meter = Meter(cleanup, self.link, (self.client.pid, self.server.pid))
            self.on_talk = lambda: readings.append((time.monotonic(), meter.read()))
            self.measure()
        (_, before), (_, after) = max(itertools.pairwise(readings),
                                      key=lambda pair: pair[1][0] - pair[0][0])
        # Each turn of a latency test is a message each way.
        messages = self.messages * (2 if Figure.LATENCY in self.case.figures else 1)
        return {name: (after[name] - before[name]) / messages for name in before}


class ManagedRun(Run):
    """A run that connects through rdma_cm, which is the only way for siw."""

    def __init__(self, cleanup: ExitStack, case: Case, link: Link, messages: int):
        super().__init__(cleanup, case, link, messages)
        self.start_server()

    def start_server(self) -> None:
        """Start one, on a port that no earlier run can still have."""
        self.port = next(SERVER_PORTS)
        self.options = "--rdma_cm", f"--port={self.port}"
        self.server = self.start(self.link.near, *self.options)

    def patience(self) -> float:
        return SIW_PATIENCE_SECONDS + self.messages * SIW_SECONDS_A_MESSAGE

    def measure(self) -> Result:
        """Run again if it hangs, as about one ib_send_bw in four does on siw."""
        for _ in range(SIW_ATTEMPTS - 1):
            with suppress(Hang):
                return super().measure()
            print(f"{self.case.name} hung on siw; running it again", file=sys.stderr, flush=True)
            self.start_server()
            self.connect()
        return super().measure()

    def connect(self) -> None:
        wait_for_listener(self.server, self.port)

    def release(self) -> None:
        # The server of a one-sided test has nothing to do. In a relayed run it
        # sleeps, but here it spins, and would take a CPU from siw's threads.
        if self.case.program in ("ib_write_bw", "ib_read_bw"):
            os.sched_setscheduler(self.server.pid, os.SCHED_IDLE, os.sched_param(0))
        self.client = self.start(self.link.near, *self.options, self.link.near.address)
