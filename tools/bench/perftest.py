# SPDX-License-Identifier: GPL-2.0
"""Runs of unmodified perftest programs."""

import itertools
import os
from contextlib import ExitStack

from cases import LARGE, Case, Figure
from counts import Meter
from links import Crossing, End, Link, inside
from processes import BenchError, Process, finish, spawn, wait_for_listener
from results import Result, throughput

# Below the range from which the kernel chooses ports itself.
SERVER_PORTS = itertools.cycle(range(18515, 30000))
# With fewer messages, a count would mostly show how the programs' starts differ.
LEAST_COUNTED = 1000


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


def measure(case: Case, driver: str, link: Link, messages: int) -> Result:
    """Run a server and a client, and check that their bytes took the path that the case names."""
    port, receiver = next(SERVER_PORTS), link.receiver(case.path)

    def start(end: End, *server: str) -> Process:
        # siw can connect only through rdma_cm.
        connection = "--rdma_cm" if driver == "siw" else f"--gid-index={end.gid_index}"
        with inside(end.namespace):
            return spawn(cleanup, case.program, "--CPU-freq", f"--ib-dev={end.name}", connection,
                         f"--size={case.size}", f"--iters={messages}", f"--port={port}",
                         *case.options, *server)

    with ExitStack() as cleanup:
        server = start(receiver)
        wait_for_listener(server, port)
        if driver == "siw":
            # With rdma_cm the server spins, and would take a CPU from siw's threads.
            os.sched_setscheduler(server.pid, os.SCHED_IDLE, os.sched_param(0))
        crossing = Crossing(link, case.path)
        output = finish(start(link.near, receiver.address), "client")
        finish(server, "server")
    return parse(case, messages, output, crossing.checked_bytes(messages * case.size))


def count(case: Case, driver: str, link: Link, messages: int) -> dict[str, float]:
    """Return the events for each message: what a long run has more than a short one."""
    messages = max(messages, LEAST_COUNTED)
    with ExitStack() as cleanup:
        meter = Meter(cleanup, link)
        start = meter.read()
        measure(case, driver, link, case.min_messages)
        middle = meter.read()
        measure(case, driver, link, case.min_messages + messages)
        end = meter.read()
    return {name: max(0, end[name] - 2 * middle[name] + start[name]) / messages for name in end}
