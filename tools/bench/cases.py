# SPDX-License-Identifier: GPL-2.0
"""What the benchmark measures."""

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True)
class Path:
    """Where the traffic goes: within one device, or to another across veth."""

    name: str
    mtu: int
    crosses_link: bool


class Figure(Enum):
    """What a run yields. Each value is a label and a unit."""

    BANDWIDTH = ("bandwidth", "MiB/s")
    RATE = ("rate", "k/s")
    LATENCY = ("median", "µs")
    TAIL_LATENCY = ("99th pct", "µs")

    def __init__(self, label: str, unit: str) -> None:
        self.label = label
        self.unit = unit


@dataclass(frozen=True)
class Case:
    """One perftest program, with one message size, on one path."""

    name: str
    program: str
    size: int
    path: Path
    figures: tuple[Figure, ...]
    # Messages in the warm-up run, and the fewest in a measured one.
    min_messages: int


ONE_DEVICE = Path("device", 1500, crosses_link=False)
VETH_1500 = Path("veth1500", 1500, crosses_link=True)
VETH_9000 = Path("veth9000", 9000, crosses_link=True)

CASES = [
    Case(f"{name}-{path.name}", program, size, path, figures, min_messages)
    for name, program, size, figures, min_messages, paths in (
        ("write-64k", "ib_write_bw", 65536, (Figure.BANDWIDTH,), 128,
         (ONE_DEVICE, VETH_1500, VETH_9000)),
        ("send-64k", "ib_send_bw", 65536, (Figure.BANDWIDTH,), 128,
         (ONE_DEVICE, VETH_1500, VETH_9000)),
        ("write-rate", "ib_write_bw", 64, (Figure.RATE,), 2000,
         (ONE_DEVICE, VETH_1500)),
        ("send-latency", "ib_send_lat", 64, (Figure.LATENCY, Figure.TAIL_LATENCY), 500,
         (ONE_DEVICE, VETH_1500)),
    )
    for path in paths
]
