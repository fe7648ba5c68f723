# SPDX-License-Identifier: GPL-2.0
"""What rox aims for, and whether it got there."""

from dataclasses import dataclass
from statistics import median

from cases import CASE_NAMED, MACHINE, SUBJECT, VERBS, Case, Figure
from results import Results


@dataclass(frozen=True)
class Reference:
    """What a figure is divided by. Unless named, the case and figure are the same."""

    label: str
    driver: str
    case_name: str | None = None
    figure: Figure | None = None


@dataclass(frozen=True)
class Target:
    """A bound on a ratio or, with no reference, on the figure itself."""

    case_name: str
    figure: Figure
    bound: float
    reference: Reference | None
    at_most: bool = False

    @property
    def case(self) -> Case:
        """Return the case that gives the subject's figure."""
        return CASE_NAMED[self.case_name]


@dataclass(frozen=True)
class Verdict:
    """A ratio, and the range of each round's own."""

    value: float
    lowest: float
    highest: float
    met: bool


RXE = Reference("rxe", "rxe")
SIW = Reference("siw", "siw")
MEMCPY = Reference("memcpy", MACHINE, case_name="memcpy-64k")
ONE_QP = Reference("one QP", SUBJECT, figure=Figure.ONE_QP)
NO_STAMPS = Reference("no stamps", SUBJECT, figure=Figure.RATE)
NEITHER = Reference("none", SUBJECT, figure=Figure.RATE)
SYSFS = Reference("sysfs", SUBJECT, figure=Figure.SYSFS_RATE)
PATHS = ("device", "veth1500")

TARGETS = [
    *(Target(f"{verb}-64k-{path}", Figure.BANDWIDTH, bound, reference)
      for path, bound, reference in (
          ("device", 15, RXE), ("device", 3, SIW), ("device", 0.6, MEMCPY),
          ("veth1500", 4, RXE), ("veth9000", 2, RXE))
      for verb in VERBS),
    Target("write-rate-device", Figure.RATE, 4, RXE),
    Target("write-rate-veth1500", Figure.RATE, 2, RXE),
    Target("send-latency-device", Figure.LATENCY, 0.3, RXE, at_most=True),
    Target("send-latency-veth1500", Figure.LATENCY, 0.5, RXE, at_most=True),
    *(Target(f"send-latency-{path}", Figure.TAIL_LATENCY, 0.2, RXE, at_most=True)
      for path in PATHS),
    Target("write-64k-lossy", Figure.BANDWIDTH, 3, RXE),
    Target("nvme-4k", Figure.RATE, 2, RXE),
    Target("nvme-128k", Figure.BANDWIDTH, 2, RXE),
    *(Target(f"{name}-{path}", Figure.BANDWIDTH, 0.8, ONE_QP)
      for name in ("busy-qps", "idle-qps") for path in PATHS),
    Target("two-cpus-device", Figure.BANDWIDTH, 1.6, ONE_QP),
    *(Target(f"timestamps-{path}", figure, 0.95, NO_STAMPS)
      for path in PATHS for figure in (Figure.TICKS_RATE, Figure.WALLCLOCK_RATE)),
    *(Target(f"telemetry-{path}", Figure.IDLE_RATE, 0.98, NEITHER) for path in PATHS),
    Target("read-counters", Figure.ITEM_RATE, 20, SYSFS),
    Target("memory-qp-16", Figure.QP_MEMORY, 1, RXE, at_most=True),
    Target("memory-qp-128", Figure.QP_MEMORY, 1, RXE, at_most=True),
    Target("memory-region", Figure.REGION_MEMORY, 1, RXE, at_most=True),
    Target("idle-wakeups", Figure.WAKEUPS, 1, None, at_most=True),
    *(Target(f"scale-{noun}", figure, 2, Reference("a tenth", SUBJECT, figure=tenth), at_most=True)
      for noun in ("qps", "regions")
      for figure, tenth in ((Figure.OBJECT_TIME, Figure.TIME_AT_A_TENTH),
                            (Figure.OBJECT_MEMORY, Figure.MEMORY_AT_A_TENTH))),
]


def references(cases: list[Case]) -> set[Case]:
    """Return the other cases that the targets of these need."""
    return {
        CASE_NAMED[target.reference.case_name]
        for target in TARGETS
        if target.case in cases and target.reference and target.reference.case_name
    }


def judge(target: Target, results: Results) -> Verdict | None:
    """Compare the figures with a target, unless one of them is missing."""
    ours = results.samples(target.case, SUBJECT, target.figure)
    theirs = [1.0] * len(ours)
    if reference := target.reference:
        theirs = results.samples(CASE_NAMED[reference.case_name or target.case_name],
                                 reference.driver, reference.figure or target.figure)
    if not ours or not theirs:
        return None
    by_round = [one / other for one, other in zip(ours, theirs)]
    # The subject's two figures rise and fall together, so both medians would often be of one
    # round, and the other rounds would count for nothing.
    is_paired = reference is not None and reference.driver == SUBJECT
    value = median(by_round) if is_paired else median(ours) / median(theirs)
    met = value <= target.bound if target.at_most else value >= target.bound
    return Verdict(value, min(by_round), max(by_round), met)
