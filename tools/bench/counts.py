# SPDX-License-Identifier: GPL-2.0
"""Counts of events, which do not depend on the machine's speed.

A tracepoint slows what it counts, so no run that is counted is also timed.
"""

import ctypes
import fcntl
import os
import platform
import struct
from contextlib import ExitStack
from pathlib import Path

from links import Link
from processes import BenchError

TRACING = Path("/sys/kernel/tracing")
SYSTEM_CALLS = "raw_syscalls/sys_enter"
FREED_SKBS = "skb/consume_skb", "skb/kfree_skb"

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
PERF_TYPE_TRACEPOINT = 2
PERF_ATTR_SIZE_VER0 = 64
PERF_FLAG_FD_CLOEXEC = 8
PERF_EVENT_IOC_SET_FILTER = 0x40082406
ANY = -1


def open_counter(cleanup: ExitStack, tracepoint: str, cpu: int) -> int:
    """Count a tracepoint's hits until cleanup closes, and return the descriptor to read."""
    if platform.machine() not in PERF_EVENT_OPEN:
        raise BenchError(f"cannot count events on {platform.machine()}")
    number = int((TRACING / "events" / tracepoint / "id").read_text())
    attributes = ctypes.create_string_buffer(
        struct.pack("IIQ", PERF_TYPE_TRACEPOINT, PERF_ATTR_SIZE_VER0, number), PERF_ATTR_SIZE_VER0
    )
    counter = ctypes.CDLL(None, use_errno=True).syscall(
        ctypes.c_long(PERF_EVENT_OPEN[platform.machine()]), attributes,
        *map(ctypes.c_long, (ANY, cpu, ANY, PERF_FLAG_FD_CLOEXEC)),
    )
    if counter < 0:
        raise BenchError(f"cannot count {tracepoint}: {os.strerror(ctypes.get_errno())}")
    cleanup.callback(os.close, counter)
    return counter


def total(counters: list[int]) -> int:
    """Add up some counters."""
    return sum(struct.unpack("Q", os.read(counter, 8))[0] for counter in counters)


class Meter:
    """The system calls of perftest, and the skbs and context switches of the machine."""

    def __init__(self, cleanup: ExitStack, link: Link):
        cpus = os.sched_getaffinity(0)
        self.link = link
        self.system_calls = [open_counter(cleanup, SYSTEM_CALLS, cpu) for cpu in cpus]
        for counter in self.system_calls:
            # This program's own calls vary from run to run, since it polls for the server.
            fcntl.ioctl(counter, PERF_EVENT_IOC_SET_FILTER, b'comm ~ "ib_*"\0')
        self.freed_skbs = [open_counter(cleanup, tracepoint, cpu)
                           for tracepoint in FREED_SKBS for cpu in cpus]

    def read(self) -> dict[str, int]:
        """Return the totals so far."""
        return {
            "system_calls": total(self.system_calls),
            "link_skbs": self.link.near.traffic().sent + self.link.far.traffic().sent,
            # Unlike the above, this sees rxe's loopback, and batches that the receiver splits.
            "freed_skbs": total(self.freed_skbs),
            "context_switches": int(Path("/proc/stat").read_text().split("\nctxt ")[1].split()[0]),
        }
