# SPDX-License-Identifier: GPL-2.0
"""The cases that compare a driver with itself, using bench-stream."""

from cases import Case, Figure
from links import Crossing, Link
from processes import execute
from results import Result, throughput

# Each is CPUS,QPS,DEPTH,EXTRA. 128 is perftest's depth, and 2 the least at which no QP waits.
LOADS = {
    Figure.BANDWIDTH: "1,1,128,none",
    Figure.MANY_QPS: "1,1000,2,none",
    Figure.TWO_CPUS: "2,1,128,none",
    Figure.RATE: "1,1,128,none",
    Figure.TICKS_RATE: "1,1,128,ticks",
    Figure.WALLCLOCK_RATE: "1,1,128,wallclock",
    Figure.IDLE_RATE: "1,1,128,idle",
    Figure.HISTOGRAM_RATE: "1,1,128,histogram",
}


def measure(case: Case, link: Link, seconds: float) -> Result:
    """Time the load of each of the case's figures."""
    figures = {}
    for figure in case.figures:
        crossing = Crossing(link, case.path)
        messages, took = execute(case.program, link.near.name, link.receiver(case.path).name,
                                 str(case.size), str(seconds), LOADS[figure],
                                 seconds=2 * seconds).split()
        crossing.checked_bytes(int(messages) * case.size)
        rates = throughput(case, int(messages), int(messages) / float(took)).figures
        figures[figure] = rates[Figure.RATE if figure.unit == "k/s" else Figure.BANDWIDTH]
    return Result(figures)
