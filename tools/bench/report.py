# SPDX-License-Identifier: GPL-2.0
"""The benchmark's results, as a table and as JSON."""

import json
import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from cases import Case, Figure
from perftest import Result

# The driver whose figures are divided by each other one's.
SUBJECT = "rox"


@dataclass
class Series:
    """The runs of one case on one driver, each of as many messages."""

    messages: int
    results: list[Result] = field(default_factory=list)

    def samples(self, figure: Figure) -> list[float]:
        """Return one figure of every run."""
        return [result.figures[figure] for result in self.results]


Results = dict[Case, dict[str, Series]]


def accelerator() -> str:
    """Tell how QEMU runs this guest."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    if "QEMU TCG" in cpuinfo:
        return "TCG"
    return "KVM" if "hypervisor" in cpuinfo else "none"


def ratios(by_driver: dict[str, Series], figure: Figure) -> dict[str, float]:
    """Divide the subject's median by each other driver's."""
    medians = {driver: median(series.samples(figure)) for driver, series in by_driver.items()}
    if SUBJECT not in medians:
        return {}
    subject = medians.pop(SUBJECT)
    return {f"{SUBJECT}/{driver}": subject / other for driver, other in medians.items()}


def summary(samples: list[float]) -> str:
    """Format a median and the range around it."""
    digits = 0 if median(samples) >= 100 else 1
    return f"{median(samples):.{digits}f} ({min(samples):.{digits}f}-{max(samples):.{digits}f})"


def as_table(results: Results, rounds: int) -> str:
    """Format a row for each figure of each case."""
    rows = [
        {
            "case": case.name,
            "figure": f"{figure.label}, {figure.unit}",
            **{driver: summary(series.samples(figure)) for driver, series in by_driver.items()},
            **{name: f"{ratio:.2f}" for name, ratio in ratios(by_driver, figure).items()},
        }
        for case, by_driver in results.items()
        for figure in case.figures
    ]
    rows.insert(0, {title: title for title in rows[0]})
    widths = {title: max(len(row[title]) for row in rows) for title in rows[0]}
    table = [
        "  ".join(
            text.ljust(widths[title]) if title in ("case", "figure") else text.rjust(widths[title])
            for title, text in row.items()
        )
        for row in rows
    ]
    machine = {"TCG": "emulated (TCG)", "KVM": "under KVM", "none": "not a guest"}[accelerator()]
    return "\n".join([
        f"Linux {platform.release()}, {os.cpu_count()} CPUs, {machine}.",
        f"Median (lowest-highest); rounds: {rounds}. Compare figures only within one run.",
        "",
        *table,
    ])


def as_json(results: Results, rounds: int) -> str:
    """Format every sample."""
    return json.dumps({
        "kernel": platform.release(),
        "cpus": os.cpu_count(),
        "accelerator": accelerator(),
        "rounds": rounds,
        "results": [
            {
                "case": case.name,
                "program": case.program,
                "size": case.size,
                "mtu": case.path.mtu,
                "figure": figure.name.lower(),
                "unit": figure.unit,
                "drivers": {
                    driver: {
                        "median": median(series.samples(figure)),
                        "samples": series.samples(figure),
                        "messages": series.messages,
                        "link_bytes": [result.link_bytes for result in series.results],
                    }
                    for driver, series in by_driver.items()
                },
                "ratios": ratios(by_driver, figure),
            }
            for case, by_driver in results.items()
            for figure in case.figures
        ],
    }, indent=2)
