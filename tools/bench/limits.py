# SPDX-License-Identifier: GPL-2.0
"""What the machine can do with no RDMA device."""

import json
from contextlib import ExitStack

from cases import Case
from links import Crossing, Link, inside
from processes import execute, finish, spawn, wait_for_listener
from results import Result, throughput

IPERF_PORT = 5201


def measure_pass(case: Case, seconds: float) -> Result:
    """Time the function that the case is named after."""
    function = case.name.partition("-")[0]
    calls, took = execute(case.program, function, str(case.size), str(seconds)).split()
    return throughput(case, int(calls), int(calls) / float(took))


def measure_tcp(case: Case, link: Link, messages: int) -> Result:
    """Time one TCP stream, at its receiver."""
    crossing = Crossing(link, case.path)
    # iperf3 notices that it has finished only at a report, and counts the time until then.
    common = case.program, "--version4", f"--port={IPERF_PORT}", "--interval=0"
    with ExitStack() as cleanup:
        with inside(link.far.namespace):
            server = spawn(cleanup, *common, "--server", "--one-off")
        wait_for_listener(server, IPERF_PORT)
        with inside(link.near.namespace):
            output = execute(*common, f"--client={link.far.address}", "--json",
                             f"--length={case.size}", f"--blockcount={messages}")
        finish(server, "server")
    received = json.loads(output)["end"]["sum_received"]
    return throughput(case, messages, received["bytes"] / case.size / received["seconds"],
                      crossing.checked_bytes(received["bytes"]))
