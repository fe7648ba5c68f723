# SPDX-License-Identifier: GPL-2.0
"""What the machine can do with no RDMA device."""

import json
import math
from contextlib import ExitStack

from cases import Case
from links import Crossing, Link, inside
from processes import execute, finish, spawn, wait_for_listener
from results import Result, throughput

IPERF_PORT = 5201


def measure_memcpy(case: Case, seconds: float) -> Result:
    """Time copies between two buffers."""
    calls, took = execute(case.program, str(case.size), str(seconds)).split()
    return throughput(case, int(calls), int(calls) / float(took))


def measure_tcp(case: Case, link: Link, seconds: float) -> Result:
    """Time one TCP stream, at its receiver.

    It runs for whole seconds. Given a size, iperf3 counts the time until its next report.
    """
    crossing = Crossing(link, case.path)
    common = case.program, "--version4", f"--port={IPERF_PORT}"
    with ExitStack() as cleanup:
        with inside(link.far.namespace):
            server = spawn(cleanup, *common, "--server", "--one-off")
        wait_for_listener(server, IPERF_PORT)
        with inside(link.near.namespace):
            output = execute(*common, f"--client={link.far.address}", "--json",
                             f"--length={case.size}", f"--time={math.ceil(seconds)}")
        finish(server, "server")
    received = json.loads(output)["end"]["sum_received"]
    messages = received["bytes"] // case.size
    return throughput(case, messages, messages / received["seconds"],
                      crossing.checked_bytes(received["bytes"]))
