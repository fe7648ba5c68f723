# SPDX-License-Identifier: GPL-2.0
"""What each object costs when there are very many."""

import time
from contextlib import ExitStack
from pathlib import Path

from cases import Case, Figure
from idle import Holder, kernel_kib
from links import Link
from results import Result

STEPS = 10
MAX_MAP_COUNT = Path("/proc/sys/vm/max_map_count")


def measure(case: Case, link: Link) -> Result:
    """Make the case's objects in steps, and compare the whole with the first."""
    with ExitStack() as cleanup:
        # Each QP has a mapping.
        cleanup.callback(MAX_MAP_COUNT.write_text, MAX_MAP_COUNT.read_text())
        MAX_MAP_COUNT.write_text(str(max(2 * case.objects, 65536)))
        holder = Holder(cleanup)
        command = f"{case.noun} {link.near.name}"
        # Opening the device is no object's cost.
        holder.tell(f"{command} 1")

        costs = []
        seconds, before = 0.0, kernel_kib()
        for step in range(1, STEPS + 1):
            start = time.monotonic()
            holder.tell(f"{command} {case.objects // STEPS}")
            seconds += time.monotonic() - start
            made = case.objects // STEPS * step
            costs.append((seconds * 1e6 / made, (kernel_kib() - before) / made))
    return Result({
        Figure.TIME_AT_A_TENTH: costs[0][0], Figure.MEMORY_AT_A_TENTH: costs[0][1],
        Figure.OBJECT_TIME: costs[-1][0], Figure.OBJECT_MEMORY: costs[-1][1],
    })
