# SPDX-License-Identifier: GPL-2.0
"""Running each job on its devices."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

import idle
import items
import limits
import nvme
import perftest
import streams
from cases import Job, Kind, Wire
from links import Link, make_link
from processes import BenchError
from results import Result, Results


class Schedule:
    """Runs jobs, and adds to the results. One that fails is left out from then on."""

    def __init__(self, results: Results, seconds: float, counts: bool):
        self.results = results
        self.seconds = seconds
        self.counts = counts
        # How many messages each perftest job sends in about that time.
        self.messages: dict[Job, int] = {}

    def measure_perftest(self, job: Job, link: Link) -> Result:
        """Find the number of messages first, and count the events of READs, if not done yet."""
        case, driver = job
        if job not in self.messages:
            rate = perftest.measure(case, driver, link, case.min_messages).messages_per_second
            self.messages[job] = max(case.min_messages, math.ceil(rate * self.seconds))
            if self.counts and case.program == "ib_read_bw" and driver != "siw":
                self.results.counts[job] = perftest.count(case, driver, link, self.messages[job])
        return perftest.measure(case, driver, link, self.messages[job])

    def measure(self, job: Job, link: Link) -> Result:
        """Run a job once."""
        case, driver = job
        match case.kind:
            case Kind.PERFTEST:
                return self.measure_perftest(job, link)
            case Kind.MEMCPY:
                return limits.measure_memcpy(case, self.seconds)
            case Kind.TCP:
                return limits.measure_tcp(case, link, self.seconds)
            case Kind.NVME:
                return nvme.measure(case, driver, self.seconds)
            case Kind.STREAM:
                return streams.measure(case, link, self.seconds)
            case Kind.ITEMS:
                return items.measure(case, link, self.seconds)
            case Kind.QP_MEMORY | Kind.REGION_MEMORY:
                return idle.measure_memory(case, link)
            case Kind.WAKEUPS:
                return idle.measure_wakeups(driver, link)

    def run(self, jobs: list[Job]) -> Iterator[None]:
        """Run every round, and pause after each job.

        There is one link at a time, because the drivers must share the cards.
        """
        by_link: dict[tuple[Wire, str], list[Job]] = defaultdict(list)
        for case, driver in jobs:
            by_link[case.path.wire, driver].append((case, driver))
        for (wire, driver), group in [*by_link.items()] * self.results.rounds:
            with ExitStack() as cleanup:
                link = make_link(cleanup, driver, wire)
                for job in (it for it in group if it not in self.results.failures):
                    print(f"{job[0].name} on {driver}", file=sys.stderr, flush=True)
                    try:
                        self.results.runs[job].append(self.measure(job, link))
                    except (BenchError, OSError) as error:
                        self.results.failures[job] = str(error)
                        print(f"failed: {error}", file=sys.stderr, flush=True)
                    yield
