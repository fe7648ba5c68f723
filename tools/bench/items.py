# SPDX-License-Identifier: GPL-2.0
"""How fast counters can be read, using bench-items."""

from cases import Case
from links import Link
from processes import execute
from results import Result


def measure(case: Case, link: Link, seconds: float) -> Result:
    """Time items and files in turns."""
    output = execute(case.program, link.near.name, str(case.count), str(seconds),
                     seconds=2 * seconds)
    return Result({figure: 1e6 / float(ns) for figure, ns in zip(case.figures, output.split())})
