# SPDX-License-Identifier: GPL-2.0
"""What rox aims for, and whether it got there."""

from dataclasses import dataclass
from statistics import median

from cases import CASE_NAMED, PATHS, SUBJECT, Case, Figure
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
    counted: bool = True

    @property
    def case(self) -> Case:
        """Return the case that gives the subject's figure."""
        return CASE_NAMED[self.case_name, self.counted]


@dataclass(frozen=True)
class Verdict:
    """A ratio, and the range of each round's own."""

    value: float
    lowest: float
    highest: float
    met: bool


RXE = Reference("rxe", "rxe")
PLAIN = Reference("plain", SUBJECT, figure=Figure.RATE)
ONE_QP = Reference("one QP", SUBJECT, figure=Figure.BANDWIDTH)
SYSFS = Reference("sysfs", SUBJECT, figure=Figure.SYSFS_RATE)

TARGETS = [
    *(Target(f"read-64k-{path}", Figure.BANDWIDTH, bound, RXE)
      for path, bound in (("card", 1.5), ("veth1500", 3.7), ("veth9000", 1.8), ("device", 17))),
    *(Target(f"{verb}-64k-{path.name}", Figure.BANDWIDTH, 0.9,
             Reference("READ", SUBJECT, case_name=f"read-64k-{path.name}"))
      for path in PATHS for verb in ("write", "send")),
    Target("read-rate-veth1500", Figure.RATE, 2.5, RXE),
    Target("read-rate-device", Figure.RATE, 3, RXE),
    Target("send-latency-veth1500", Figure.LATENCY, 0.55, RXE, at_most=True),
    Target("send-latency-device", Figure.LATENCY, 0.35, RXE, at_most=True),
    Target("busy-qps-device", Figure.MANY_QPS, 0.8, ONE_QP),
    Target("timestamps-device", Figure.TICKS_RATE, 0.95, PLAIN),
    Target("timestamps-device", Figure.WALLCLOCK_RATE, 0.95, PLAIN),
    Target("telemetry-device", Figure.IDLE_RATE, 0.98, PLAIN),
    Target("read-counters", Figure.ITEM_RATE, 20, SYSFS),
    Target("memory-qp-16", Figure.QP_MEMORY, 1, RXE, at_most=True),
    Target("memory-qp-128", Figure.QP_MEMORY, 1, RXE, at_most=True),
    Target("memory-region", Figure.REGION_MEMORY, 1, RXE, at_most=True),
    Target("idle-wakeups", Figure.WAKEUPS, 1, None, at_most=True),
    Target("two-cpus-device", Figure.TWO_CPUS, 1.6, ONE_QP, counted=False),
]


def references(cases: list[Case]) -> set[Case]:
    """Return the other cases that the targets of these need."""
    return {
        CASE_NAMED[target.reference.case_name, target.counted]
        for target in TARGETS
        if target.case in cases and target.reference and target.reference.case_name
    }


def judge(target: Target, results: Results) -> Verdict | None:
    """Compare the figures with a target, unless one of them is missing."""
    ours = results.samples(target.case, SUBJECT, target.figure)
    theirs = [1.0] * len(ours)
    if reference := target.reference:
        case = CASE_NAMED[reference.case_name or target.case_name, target.counted]
        theirs = results.samples(case, reference.driver, reference.figure or target.figure)
    if not ours or not theirs:
        return None
    by_round = [one / other for one, other in zip(ours, theirs)]
    value = median(ours) / median(theirs)
    met = value <= target.bound if target.at_most else value >= target.bound
    return Verdict(value, min(by_round), max(by_round), met)
