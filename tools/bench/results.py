# SPDX-License-Identifier: GPL-2.0
"""What has been measured."""

from collections import defaultdict
from dataclasses import dataclass, field

from cases import CASES, DRIVERS, Case, Figure, Job


@dataclass(frozen=True)
class Result:
    """What a run measured."""

    figures: dict[Figure, float]
    messages: int = 0
    messages_per_second: float = 0
    link_bytes: int = 0


def throughput(case: Case, messages: int, per_second: float, link_bytes: int = 0) -> Result:
    """Express a message rate as a bandwidth too."""
    figures = {Figure.BANDWIDTH: per_second * case.size / 2**20, Figure.RATE: per_second / 1e3}
    return Result(figures, messages, per_second, link_bytes)


@dataclass
class Results:
    """Everything that the benchmark has found so far."""

    counted: bool
    rounds: int
    runs: dict[Job, list[Result]] = field(default_factory=lambda: defaultdict(list))
    # Events for each message, by name.
    counts: dict[Job, dict[str, float]] = field(default_factory=dict)
    failures: dict[Job, str] = field(default_factory=dict)

    def samples(self, case: Case, driver: str, figure: Figure) -> list[float]:
        """Return one figure of every run, or nothing if any of them failed."""
        if (case, driver) in self.failures:
            return []
        return [result.figures[figure] for result in self.runs.get((case, driver), [])]

    def rows(self) -> list[tuple[Case, Figure, dict[str, list[float]]]]:
        """Return each driver's samples, for every figure that has any."""
        rows = []
        for case in CASES:
            for figure in case.figures:
                by_driver = {
                    driver: samples
                    for driver in DRIVERS
                    if (samples := self.samples(case, driver, figure))
                }
                if by_driver:
                    rows.append((case, figure, by_driver))
        return rows
