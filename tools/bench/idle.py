# SPDX-License-Identifier: GPL-2.0
"""Idle objects, and what they cost in memory and wake-ups."""

import os
import re
import resource
import select
import time
from contextlib import ExitStack
from pathlib import Path

from cases import Case, Figure, Kind
from counts import TRACING
from links import MODULES, Link
from processes import TIMEOUT_SECONDS, BenchError, failure, spawn
from results import Result

# Of QPs whose depth is not the point.
DEPTH = 16
PAIRS_IN_A_SAMPLE = 128
WAKEUP_QPS = 16
WAKEUP_SECONDS = 20
# For timers that traffic left running to expire, and for freed memory to come back.
SETTLE_SECONDS = 5
# Every way in which a driver's code runs later without having a thread of its own.
DEFERRED_CALLS = (
    "timer/timer_expire_entry", "timer/hrtimer_expire_entry", "workqueue/workqueue_execute_start",
)


class Holder:
    """A bench-hold process. What it makes lasts until cleanup closes."""

    def __init__(self, cleanup: ExitStack):
        self.process = spawn(cleanup, "bench-hold")

    def tell(self, command: str) -> None:
        """Have one command carried out."""
        assert self.process.stdin and self.process.stdout
        os.write(self.process.stdin.fileno(), f"{command}\n".encode())
        if not select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0]:
            raise failure(self.process, f"{command}: timed out")
        answer = self.process.stdout.readline().strip()
        if answer != "ok":
            raise failure(self.process, f"{command}: {answer}")

    def connect(self, link: Link, pairs: int, depth: int = DEPTH) -> None:
        """Add so many QPs at each end of a link."""
        self.tell(f"connect {link.near.name} {link.far.name} {pairs} {depth}")


def kernel_kib() -> int:
    """Return the memory that is not free, nor a process's own, nor a file's.

    That takes in slabs, vmalloc, page tables, and rings that a process maps.
    """
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    zones = Path("/proc/zoneinfo").read_text()
    # Each CPU has a list of free pages too, which "count" gives.
    others = re.findall(r"^ +(?:pages free|count:|nr_anon_pages|nr_file_pages) +(\d+)$", zones,
                        re.MULTILINE)
    managed = re.findall(r"^ +managed +(\d+)$", zones, re.MULTILINE)
    return (sum(map(int, managed)) - sum(map(int, others))) * resource.getpagesize() // 1024


def measure_memory(case: Case, link: Link) -> Result:
    """Make the case's objects twice, and weigh the second. The first uses up the room in slabs."""
    with ExitStack() as cleanup:
        holder = Holder(cleanup)
        for _ in range(2):
            time.sleep(SETTLE_SECONDS)
            before = kernel_kib()
            if case.kind is Kind.QP_MEMORY:
                holder.connect(link, PAIRS_IN_A_SAMPLE, case.count)
            else:
                holder.tell(f"register {link.near.name} 1")
            kib = kernel_kib() - before
    objects = 2 * PAIRS_IN_A_SAMPLE if case.kind is Kind.QP_MEMORY else 1
    return Result({case.figures[0]: kib / objects})


def measure_wakeups(driver: str, link: Link) -> Result:
    """Watch the two devices of a link, which are open and have QPs that have carried traffic."""
    with ExitStack() as cleanup:
        Holder(cleanup).connect(link, WAKEUP_QPS)
        time.sleep(SETTLE_SECONDS)
        return Result({Figure.WAKEUPS: deferred_calls(driver, WAKEUP_SECONDS) / WAKEUP_SECONDS / 2})


def deferred_calls(driver: str, seconds: float) -> int:
    """Sleep, and return how many timers and work items a driver ran meanwhile."""
    instance = TRACING / "instances" / f"bench-{os.getpid()}"
    instance.mkdir()
    try:
        switch = instance / "tracing_on"
        switch.write_text("0")
        for event in DEFERRED_CALLS:
            (instance / "events" / event / "enable").write_text("1")
        switch.write_text("1")
        time.sleep(seconds)
        switch.write_text("0")
        trace = (instance / "trace").read_text()
    finally:
        instance.rmdir()

    # The sleep itself ends with a timer, so an empty trace is a broken one.
    entries = re.search(r"entries-in-buffer/entries-written: (\d+)/(\d+)", trace)
    if not entries or entries[1] != entries[2] or entries[1] == "0":
        raise BenchError("the trace of timers and work is empty or has overflowed")
    return trace.count(f" [{MODULES[driver]}]")
