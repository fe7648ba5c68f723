# SPDX-License-Identifier: GPL-2.0
"""What the benchmark measures."""

from dataclasses import dataclass
from enum import Enum, auto

# The driver whose figures are divided by each other one's.
SUBJECT = "rox"
# Stands for a driver in the cases that use none.
MACHINE = "machine"
DRIVERS = (SUBJECT, "rxe", "siw", MACHINE)


@dataclass(frozen=True)
class Wire:
    """What joins two devices."""

    mtu: int
    is_card: bool = False


@dataclass(frozen=True)
class Path:
    """Where the traffic goes: within one device, or across its wire to another."""

    name: str
    wire: Wire
    crosses_link: bool = True


class Figure(Enum):
    """What a run yields. Each value is a label and a unit."""

    BANDWIDTH = ("bandwidth", "MiB/s")
    MANY_QPS = ("1,000 QPs", "MiB/s")
    TWO_CPUS = ("two CPUs", "MiB/s")
    RATE = ("rate", "k/s")
    TICKS_RATE = ("with ticks", "k/s")
    WALLCLOCK_RATE = ("with wall clock", "k/s")
    IDLE_RATE = ("with idle faults", "k/s")
    HISTOGRAM_RATE = ("with a histogram", "k/s")
    ITEM_RATE = ("as items", "k/s")
    SYSFS_RATE = ("from sysfs", "k/s")
    LATENCY = ("median", "µs")
    TAIL_LATENCY = ("99th pct", "µs")
    QP_MEMORY = ("per QP", "KiB")
    REGION_MEMORY = ("per GiB", "KiB")
    WAKEUPS = ("wake-ups", "1/s")

    def __init__(self, label: str, unit: str) -> None:
        self.label = label
        self.unit = unit


class Kind(Enum):
    """How a case is run."""

    PERFTEST = auto()
    MEMCPY = auto()
    TCP = auto()
    NVME = auto()
    STREAM = auto()
    ITEMS = auto()
    QP_MEMORY = auto()
    REGION_MEMORY = auto()
    WAKEUPS = auto()


@dataclass(frozen=True)
class Case:
    """One program, with one message size, on one path."""

    name: str
    kind: Kind
    program: str
    size: int
    path: Path
    figures: tuple[Figure, ...]
    drivers: tuple[str, ...] = (SUBJECT, "rxe")
    # It runs in counted time, not in real time.
    counted: bool = True
    # Messages in the warm-up run, and the fewest in a measured one.
    min_messages: int = 0
    options: tuple[str, ...] = ()
    # The depth of the queues whose memory is measured, or how many items are read.
    count: int = 0


ONE_DEVICE = Path("device", Wire(1500), crosses_link=False)
VETH_1500 = Path("veth1500", Wire(1500))
VETH_9000 = Path("veth9000", Wire(9000))
CARD = Path("card", Wire(1500, is_card=True))
LINKS = (CARD, VETH_1500, VETH_9000)
PATHS = (*LINKS, ONE_DEVICE)
SMALL_PATHS = (CARD, VETH_1500, ONE_DEVICE)

LARGE, SMALL = 65536, 64
BANDWIDTH = (Figure.BANDWIDTH,)
RATE = (Figure.RATE,)
LATENCY = (Figure.LATENCY, Figure.TAIL_LATENCY)


def perftest(name: str, path: Path, counted: bool = True) -> Case:
    """Describe a perftest case, whose name is a verb and what is measured."""
    verb, measure = name.split("-")
    size, figures, messages = {"64k": (LARGE, BANDWIDTH, 64), "rate": (SMALL, RATE, 1000),
                               "latency": (SMALL, LATENCY, 300)}[measure]
    drivers: tuple[str, ...] = (SUBJECT, "rxe")
    # Finding the peak takes time quadratic in the number of messages.
    options = [] if figures is LATENCY else ["--noPeak"]
    if path.wire.is_card and size == LARGE:
        # With more, rxe overflows the card's ring, and its losses would decide the ratio.
        options.append("--tx-depth=2")
    if counted and verb == "write":
        # ib_write_bw cannot sleep, and would take the one CPU from rxe's threads.
        drivers = (SUBJECT,)
    elif counted:
        options.append("--events")
    if not counted and verb == "write" and not path.crosses_link:
        # siw listens only in the initial namespace, so it cannot cross a link.
        drivers += ("siw",)
    return Case(f"{name}-{path.name}", Kind.PERFTEST,
                f"ib_{verb}_{'lat' if figures is LATENCY else 'bw'}", size, path, figures, drivers,
                counted, messages, tuple(options))


def tcp(path: Path, counted: bool = True) -> Case:
    """Describe one TCP stream."""
    return Case(f"tcp-{path.name}", Kind.TCP, "iperf3", LARGE, path, BANDWIDTH, (MACHINE,), counted)


def stream(name: str, size: int, path: Path, *figures: Figure, counted: bool = True) -> Case:
    """Describe a case that compares the subject with itself."""
    return Case(f"{name}-{path.name}", Kind.STREAM, "bench-stream", size, path, figures, (SUBJECT,),
                counted)


CASES = [
    *(perftest(f"{verb}-64k", path) for path in PATHS for verb in ("read", "write", "send")),
    *map(tcp, LINKS),
    *(perftest(name, path) for name in ("read-rate", "send-latency") for path in SMALL_PATHS),
    Case("nvme-4k", Kind.NVME, "fio", 4096, ONE_DEVICE, RATE),
    Case("nvme-128k", Kind.NVME, "fio", 131072, ONE_DEVICE, BANDWIDTH),
    stream("busy-qps", LARGE, ONE_DEVICE, Figure.MANY_QPS, Figure.BANDWIDTH),
    stream("timestamps", SMALL, ONE_DEVICE, Figure.RATE, Figure.TICKS_RATE, Figure.WALLCLOCK_RATE),
    stream("telemetry", SMALL, ONE_DEVICE, Figure.RATE, Figure.IDLE_RATE, Figure.HISTOGRAM_RATE),
    Case("read-counters", Kind.ITEMS, "bench-items", 8, ONE_DEVICE,
         (Figure.ITEM_RATE, Figure.SYSFS_RATE), (SUBJECT,), count=8000),
    *(Case(f"memory-qp-{depth}", Kind.QP_MEMORY, "bench-hold", SMALL, VETH_1500,
           (Figure.QP_MEMORY,), count=depth)
      for depth in (16, 128)),
    Case("memory-region", Kind.REGION_MEMORY, "bench-hold", 2**30, ONE_DEVICE,
         (Figure.REGION_MEMORY,)),
    Case("idle-wakeups", Kind.WAKEUPS, "bench-hold", SMALL, VETH_1500, (Figure.WAKEUPS,)),

    # What counting cannot see: caches, atomics, and two CPUs at once.
    *(perftest(name, path, counted=False)
      for name in ("write-64k", "write-rate", "send-latency") for path in (VETH_1500, ONE_DEVICE)),
    tcp(VETH_1500, counted=False),
    Case("memcpy-64k", Kind.MEMCPY, "bench-memcpy", LARGE, ONE_DEVICE, BANDWIDTH, (MACHINE,),
         counted=False),
    stream("two-cpus", LARGE, ONE_DEVICE, Figure.TWO_CPUS, Figure.BANDWIDTH, counted=False),
]
CASE_NAMED = {(case.name, case.counted): case for case in CASES}

# A case on a driver.
Job = tuple[Case, str]
