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
class Path:
    """Where the traffic goes: within one device, or to another across veth."""

    name: str
    mtu: int
    crosses_link: bool
    loss_percent: int = 0


class Figure(Enum):
    """What a run yields. Each value is a label and a unit."""

    BANDWIDTH = ("bandwidth", "MiB/s")
    ONE_QP = ("one QP", "MiB/s")
    RATE = ("rate", "k/s")
    TICKS_RATE = ("with ticks", "k/s")
    WALLCLOCK_RATE = ("with wall clock", "k/s")
    AGAIN_RATE = ("the same again", "k/s")
    IDLE_RATE = ("with idle faults", "k/s")
    HISTOGRAM_RATE = ("with a histogram", "k/s")
    ITEM_RATE = ("as items", "k/s")
    SYSFS_RATE = ("from sysfs", "k/s")
    LATENCY = ("median", "µs")
    TAIL_LATENCY = ("99th pct", "µs")
    LOSS = ("packets lost", "%")
    QP_MEMORY = ("per QP", "KiB")
    REGION_MEMORY = ("per GiB", "KiB")
    OBJECT_TIME = ("time each", "µs")
    TIME_AT_A_TENTH = ("time at a tenth", "µs")
    OBJECT_MEMORY = ("memory each", "KiB")
    MEMORY_AT_A_TENTH = ("memory at a tenth", "KiB")
    WAKEUPS = ("wake-ups", "1/s")

    def __init__(self, label: str, unit: str) -> None:
        self.label = label
        self.unit = unit


class Kind(Enum):
    """How a case is run."""

    PERFTEST = auto()
    LIMIT = auto()
    TCP = auto()
    NVME = auto()
    BUSY_QPS = auto()
    IDLE_QPS = auto()
    TWO_CPUS = auto()
    EXTRAS = auto()
    ITEMS = auto()
    QP_MEMORY = auto()
    REGION_MEMORY = auto()
    WAKEUPS = auto()
    SCALE = auto()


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
    # Messages in the warm-up run, and the fewest in a measured one. With 0,
    # the program is given a time, and warms itself up.
    min_messages: int = 0
    # Of the queues whose memory is measured.
    depth: int = 0
    # What a case of scale makes, as bench-hold calls it, and how many; or how many items.
    noun: str = ""
    objects: int = 0


ONE_DEVICE = Path("device", 1500, crosses_link=False)
VETH_1500 = Path("veth1500", 1500, crosses_link=True)
VETH_9000 = Path("veth9000", 9000, crosses_link=True)
LOSSY = Path("lossy", 1500, crosses_link=True, loss_percent=1)

LARGE, SMALL = 65536, 64
BANDWIDTH = (Figure.BANDWIDTH,)
AGAINST_ONE_QP = (Figure.BANDWIDTH, Figure.ONE_QP)
SCALE_COSTS = (Figure.OBJECT_TIME, Figure.TIME_AT_A_TENTH, Figure.OBJECT_MEMORY,
               Figure.MEMORY_AT_A_TENTH)
VERBS = ("write", "read", "send")


def perftest(name: str, program: str, size: int, path: Path, figures: tuple[Figure, ...],
             min_messages: int) -> Case:
    """Describe a perftest case. siw cannot cross the link: it listens in one namespace."""
    drivers = (SUBJECT, "rxe") if path.crosses_link else (SUBJECT, "rxe", "siw")
    return Case(f"{name}-{path.name}", Kind.PERFTEST, program, size, path, figures, drivers,
                min_messages)


def stream(name: str, kind: Kind, size: int, path: Path, figures: tuple[Figure, ...]) -> Case:
    """Describe a case that compares the subject with itself."""
    return Case(f"{name}-{path.name}", kind, "bench-stream", size, path, figures, (SUBJECT,))


def limit(name: str, size: int) -> Case:
    """Describe a pass over the payload."""
    return Case(name, Kind.LIMIT, "bench-limit", size, ONE_DEVICE, BANDWIDTH, (MACHINE,))


# A round goes in this order, so figures that are compared are neighbours.
CASES = [
    limit("memcpy-64k", LARGE),
    *(perftest(f"{verb}-64k", f"ib_{verb}_bw", LARGE, path, BANDWIDTH, 128)
      for path in (ONE_DEVICE, VETH_1500, VETH_9000) for verb in VERBS),
    *(Case(f"tcp-{path.name}", Kind.TCP, "iperf3", LARGE, path, BANDWIDTH, (MACHINE,))
      for path in (VETH_1500, VETH_9000)),
    limit("crc32-1k", 1024),
    limit("crc32-4k", 4096),
    *(perftest("write-rate", "ib_write_bw", SMALL, path, (Figure.RATE,), 2000)
      for path in (ONE_DEVICE, VETH_1500)),
    *(perftest("send-latency", "ib_send_lat", SMALL, path,
               (Figure.LATENCY, Figure.TAIL_LATENCY), 500)
      for path in (ONE_DEVICE, VETH_1500)),
    perftest("write-64k", "ib_write_bw", LARGE, LOSSY, (Figure.BANDWIDTH, Figure.LOSS), 64),
    Case("nvme-4k", Kind.NVME, "fio", 4096, ONE_DEVICE, (Figure.RATE,)),
    Case("nvme-128k", Kind.NVME, "fio", 131072, ONE_DEVICE, BANDWIDTH),
    *(stream(name, kind, LARGE, path, AGAINST_ONE_QP)
      for name, kind in (("busy-qps", Kind.BUSY_QPS), ("idle-qps", Kind.IDLE_QPS))
      for path in (ONE_DEVICE, VETH_1500)),
    stream("two-cpus", Kind.TWO_CPUS, LARGE, ONE_DEVICE, AGAINST_ONE_QP),
    *(stream(name, Kind.EXTRAS, SMALL, path, (Figure.RATE, *figures))
      for name, figures in (("timestamps", (Figure.TICKS_RATE, Figure.WALLCLOCK_RATE)),
                            ("telemetry", (Figure.AGAIN_RATE, Figure.IDLE_RATE,
                                           Figure.HISTOGRAM_RATE)))
      for path in (ONE_DEVICE, VETH_1500)),
    Case("read-counters", Kind.ITEMS, "bench-items", 8, ONE_DEVICE,
         (Figure.ITEM_RATE, Figure.SYSFS_RATE), (SUBJECT,), objects=8000),
    *(Case(f"memory-qp-{depth}", Kind.QP_MEMORY, "bench-hold", SMALL, VETH_1500,
           (Figure.QP_MEMORY,), depth=depth)
      for depth in (16, 128)),
    Case("memory-region", Kind.REGION_MEMORY, "bench-hold", 2**30, ONE_DEVICE,
         (Figure.REGION_MEMORY,)),
    Case("idle-wakeups", Kind.WAKEUPS, "bench-hold", SMALL, VETH_1500, (Figure.WAKEUPS,)),
    *(Case(f"scale-{noun}", Kind.SCALE, "bench-hold", 1, ONE_DEVICE, SCALE_COSTS, (SUBJECT,),
           noun=noun, objects=objects)
      for noun, objects in (("qps", 100_000), ("regions", 1_000_000))),
]
CASE_NAMED = {case.name: case for case in CASES}

# A case on a driver.
Job = tuple[Case, str]
