# SPDX-License-Identifier: GPL-2.0
"""The benchmark's results, as tables and as JSON."""

import json
import os
import platform
from dataclasses import asdict
from pathlib import Path
from statistics import median, median_low

from cases import DRIVERS, SUBJECT, Case, Figure
from results import Result, Results
from targets import TARGETS, Target, judge

COUNT_TITLES = {
    "system_calls": "system calls",
    "link_skbs": "skbs on the link",
    "freed_skbs": "skbs freed",
    "context_switches": "context switches",
}


def accelerator() -> str:
    """Tell how QEMU runs this guest."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    if "QEMU TCG" in cpuinfo:
        return "TCG"
    return "KVM" if "hypervisor" in cpuinfo else "none"


def ratios(by_driver: dict[str, list[float]]) -> dict[str, float]:
    """Divide the subject's median by each other driver's, unless that is zero."""
    medians = {driver: median(samples) for driver, samples in by_driver.items()}
    if SUBJECT not in medians:
        return {}
    subject = medians.pop(SUBJECT)
    return {f"{SUBJECT}/{driver}": subject / other for driver, other in medians.items() if other}


def summary(samples: list[float]) -> str:
    """Format a median and the range around it."""
    digits = 0 if median(samples) >= 100 else 1 if median(samples) >= 10 else 2
    spread = f" ({min(samples):.{digits}f}-{max(samples):.{digits}f})" if samples[1:] else ""
    return f"{median(samples):.{digits}f}{spread}"


def goal(target: Target) -> str:
    """Put a target into words."""
    unit = f"× {target.reference.label}" if target.reference else "a second"
    return f"{'≤' if target.at_most else '≥'} {target.bound:g} {unit}"


def tabulate(heading: str, titles: list[str], left: int, rows: list[dict[str, str]]) -> list[str]:
    """Line up the columns that any row has: the first few to the left, the rest to the right."""
    if not rows:
        return []
    rows = [{title: title for title in titles if any(title in row for row in rows)}, *rows]
    widths = {title: max(len(row.get(title, "")) for row in rows) for title in rows[0]}
    return ["", heading, *(
        "  ".join(
            (str.ljust if title in titles[:left] else str.rjust)(row.get(title, ""), width)
            for title, width in widths.items()
        ).rstrip()
        for row in rows
    )]


def figures_table(results: Results) -> list[str]:
    """Format a row for each figure of each case."""
    titles = ["case", "figure", *DRIVERS, *(f"{SUBJECT}/{driver}" for driver in DRIVERS)]
    heading = "Median (lowest-highest):" if results.rounds > 1 else "Figures:"
    return tabulate(heading, titles, 2, [
        {
            "case": case.name,
            "figure": f"{figure.label}, {figure.unit}",
            **{driver: summary(samples) for driver, samples in by_driver.items()},
            **{name: f"{ratio:.2f}" for name, ratio in ratios(by_driver).items()},
        }
        for case, figure, by_driver in results.rows()
    ])


def counts_table(results: Results) -> list[str]:
    """Format the events for each message."""
    titles = ["case", "driver", *COUNT_TITLES.values()]
    return tabulate("For each message, both ends together:", titles, 2, [
        {"case": case.name, "driver": driver,
         **{COUNT_TITLES[name]: f"{count:.2f}" for name, count in counts.items()}}
        for (case, driver), counts in results.counts.items()
    ])


def targets_table(results: Results) -> list[str]:
    """Format each target that was measured, or would have been but for a failure."""
    failed = {case for case, _ in results.failures}
    rows = []
    for target in TARGETS:
        row = {"case": target.case_name, "figure": target.figure.label, "target": goal(target)}
        if verdict := judge(target, results):
            rows.append(row | {"measured": f"{verdict.value:.2f}",
                               "verdict": "met" if verdict.met else "MISSED"})
        elif target.case in failed:
            rows.append(row | {"verdict": "FAILED"})
    return tabulate("Targets:", ["case", "figure", "target", "measured", "verdict"], 3, rows)


def as_table(results: Results) -> str:
    """Format everything for a person."""
    machine = {"TCG": "emulated (TCG)", "KVM": "under KVM", "none": "not a guest"}[accelerator()]
    clock = ("Counted time: an instruction takes a nanosecond." if results.counted
             else "Real time: compare figures only within one run.")
    return "\n".join([
        f"Linux {platform.release()}, {machine}. CPUs: {os.cpu_count()}. Rounds: {results.rounds}.",
        clock,
        *figures_table(results),
        *counts_table(results),
        *targets_table(results),
    ])


def series_json(runs: list[Result], samples: list[float]) -> dict[str, object]:
    """Describe one driver's runs of one case."""
    return {
        "median": median(samples),
        "lowest": min(samples),
        "highest": max(samples),
        "samples": samples,
        "messages": median_low(run.messages for run in runs),
        "messages_by_run": [run.messages for run in runs],
        "link_bytes": [run.link_bytes for run in runs],
    }


def figure_json(results: Results, case: Case, figure: Figure,
                by_driver: dict[str, list[float]]) -> dict[str, object]:
    """Describe one figure of one case."""
    return {
        "case": case.name,
        "program": case.program,
        "size": case.size,
        "mtu": case.path.wire.mtu,
        "figure": figure.name.lower(),
        "unit": figure.unit,
        "drivers": {driver: series_json(results.runs[case, driver], samples)
                    for driver, samples in by_driver.items()},
        "ratios": ratios(by_driver),
    }


def target_json(results: Results, target: Target) -> dict[str, object]:
    """Describe a target. One that was not measured has a null value."""
    verdict = judge(target, results)
    return {
        "case": target.case_name,
        "figure": target.figure.name.lower(),
        "label": target.figure.label,
        "target": goal(target),
        "reference": target.reference.label if target.reference else None,
        "bound": target.bound,
        "at_most": target.at_most,
        **(asdict(verdict) if verdict else dict.fromkeys(("value", "lowest", "highest", "met"))),
    }


def as_json(results: Results) -> str:
    """Format every sample."""
    return json.dumps({
        "kernel": platform.release(),
        "cpus": os.cpu_count(),
        "accelerator": accelerator(),
        "counted": results.counted,
        "rounds": results.rounds,
        "results": [figure_json(results, *row) for row in results.rows()],
        "counts": [{"case": case.name, "driver": driver, **counts}
                   for (case, driver), counts in results.counts.items()],
        "targets": [target_json(results, target) for target in TARGETS
                    if target.counted == results.counted],
        "failures": [{"case": case.name, "driver": driver, "error": error}
                     for (case, driver), error in results.failures.items()],
    }, indent=2)
