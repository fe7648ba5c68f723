# SPDX-License-Identifier: GPL-2.0
"""The cases that compare a driver with itself, using bench-stream."""

import math
from statistics import mean, median

from cases import Case, Figure, Kind
from links import Crossing, Link
from processes import execute
from results import Result, throughput

# Loads are CPUS,QPS,DEPTH,EXTRA. This one has perftest's depth.
ONE_QP = "1,1,128,none"
TWO_CPUS = "2,1,128,none"
# The least depth at which no QP waits for its next request.
BUSY_QPS = "1,1000,2,none"
# Their targets are differences of 2% and 5%, which the noise of a usual run would hide.
EXTRAS_LONGER = 4
EXTRAS_TURN_SECONDS = 0.02
# The rings of every turn's QPs must fit within vm.max_map_count.
EXTRAS_MOST_TURNS = 1000
EXTRAS = {
    Figure.RATE: ONE_QP,
    Figure.TICKS_RATE: "1,1,128,ticks",
    Figure.WALLCLOCK_RATE: "1,1,128,wallclock",
    Figure.AGAIN_RATE: "again",
    Figure.IDLE_RATE: "idle",
    Figure.HISTOGRAM_RATE: "histogram",
}


def run_loads(case: Case, link: Link, seconds: float, *loads: str) -> list[Result]:
    """Let some loads take turns in one process, and return the result of each."""
    crossing = Crossing(link, case.path)
    # Each load may warm up for twice as long as it runs.
    output = execute(case.program, link.near.name, link.receiver(case.path).name, str(case.size),
                     str(seconds), *loads, seconds=3 * seconds * len(loads))
    timings = [(int(messages), float(took)) for messages, took in map(str.split,
                                                                      output.splitlines())]
    link_bytes = crossing.checked_bytes(sum(messages for messages, _ in timings) * case.size)
    return [throughput(case, messages, messages / took, link_bytes) for messages, took in timings]


def measure_one_qp(case: Case, link: Link, seconds: float) -> Result:
    """Time one busy QP."""
    return run_loads(case, link, seconds, ONE_QP)[0]


def pooled(case: Case, results: list[Result]) -> Result:
    """Make one result of several runs of one load."""
    return throughput(case, sum(result.messages for result in results),
                      mean(result.messages_per_second for result in results),
                      sum(result.link_bytes for result in results))


def against(result: Result, one_qp: Result) -> Result:
    """Add to a result what it is compared with."""
    result.figures[Figure.ONE_QP] = one_qp.figures[Figure.BANDWIDTH]
    return result


def measure_extras(case: Case, link: Link, seconds: float) -> Result:
    """Time each extra against the last plain turn before it, many times over.

    Under emulation, where a QP's memory lies can halve its rate, so each time has new ones.
    """
    loads = [EXTRAS[figure] for figure in case.figures]
    times = min(math.ceil(seconds * EXTRAS_LONGER / EXTRAS_TURN_SECONDS), EXTRAS_MOST_TURNS)
    turns = run_loads(case, link, EXTRAS_TURN_SECONDS, *loads * times)
    plain = turns[::len(loads)]
    rate = median(turn.messages_per_second for turn in plain)
    result = throughput(case, sum(turn.messages for turn in plain), rate, plain[0].link_bytes)
    for place, figure in enumerate(case.figures):
        result.figures[figure] = rate / 1e3 * median(
            turn.messages_per_second / before.messages_per_second
            for turn, before in zip(turns[place::len(loads)], plain))
    return result


def measure(case: Case, link: Link, seconds: float) -> Result:
    """Time both sides of a comparison."""
    if case.kind is Kind.BUSY_QPS:
        # The first load decides the number of turns, and those of the busy QPs are long.
        one_qp, busy = run_loads(case, link, seconds, ONE_QP, BUSY_QPS)
        return against(busy, one_qp)
    if case.kind is Kind.TWO_CPUS:
        return against(*run_loads(case, link, seconds, TWO_CPUS, ONE_QP))
    return measure_extras(case, link, seconds)
