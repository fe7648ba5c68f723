# SPDX-License-Identifier: GPL-2.0
"""Reads of a RAM disk through NVMe over Fabrics, with fio.

The host and the target work only in the initial namespace, where one driver at
a time can have UDP port 4791. So each run makes its device and connects afresh.
"""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from cases import Case
from links import add_device, make_interface
from processes import BenchError, execute, wait_until
from results import Result, throughput

CONFIGFS = Path("/sys/kernel/config/nvmet")
SERVICE = 4420
DISK = Path("/dev/ram0")
DISK_MIB = 16
QUEUE_DEPTH = 32
WARM_UP_MS = 20


def configure(cleanup: ExitStack, directory: Path, **settings: object) -> None:
    """Make a configfs directory, which lasts until cleanup closes."""
    directory.mkdir()
    cleanup.callback(directory.rmdir)
    for name, value in settings.items():
        (directory / name).write_text(str(value))


class Target:
    """A subsystem with one disk, and an interface on which to offer it."""

    def __init__(self, cleanup: ExitStack):
        if Path("/sys/module/brd").exists():
            raise BenchError(f"brd is loaded already, so {DISK} may hold somebody's data")
        execute("modprobe", "--all", "nvme-rdma", "nvmet-rdma")
        execute("modprobe", "brd", "rd_nr=1", f"rd_size={DISK_MIB * 1024}")
        cleanup.callback(execute, "rmmod", "brd")
        self.pattern = os.urandom(4096) * 256
        DISK.write_bytes(self.pattern * DISK_MIB)

        self.end = make_interface(cleanup, "nvme", "203.0.113.1")
        self.subsystem = CONFIGFS / "subsystems" / f"nqn.2014-08.org.example:{self.end.name}"
        configure(cleanup, self.subsystem, attr_allow_any_host=1)
        configure(cleanup, self.subsystem / "namespaces/1", device_path=DISK, enable=1)

    def connect(self, cleanup: ExitStack, driver: str) -> Path:
        """Return the host's view of the disk, which lasts until cleanup closes."""
        add_device(cleanup, driver, self.end)
        port = CONFIGFS / "ports" / str(SERVICE)
        configure(cleanup, port, addr_trtype="rdma", addr_adrfam="ipv4",
                  addr_traddr=self.end.address, addr_trsvcid=SERVICE)
        offer = port / "subsystems" / self.subsystem.name
        offer.symlink_to(self.subsystem)
        cleanup.callback(offer.unlink)

        with open("/dev/nvme-fabrics", "r+b", buffering=0) as fabrics:
            fabrics.write(f"transport=rdma,traddr={self.end.address},trsvcid={SERVICE},"
                          f"nqn={self.subsystem.name}".encode())
            answer = dict(item.split("=") for item in fabrics.read(256).decode().split(","))
        name = f"nvme{answer['instance']}"
        cleanup.callback(Path("/sys/class/nvme", name, "delete_controller").write_text, "1")

        disk = Path(f"/dev/{name}n1")
        # The node appears before it can be opened; the disk's queue directory, after.
        if not wait_until(Path("/sys/block", disk.name, "queue").exists):
            raise BenchError(f"{disk} did not appear")
        with disk.open("rb") as contents:
            if contents.read(len(self.pattern)) != self.pattern:
                raise BenchError(f"{disk} does not hold the target's data")
        return disk


def measure(case: Case, driver: str, seconds: float) -> Result:
    """Time random direct reads."""
    with ExitStack() as cleanup:
        output = execute(
            "fio", "--output-format=json", "--readonly", f"--name={case.name}",
            f"--filename={Target(cleanup).connect(cleanup, driver)}", "--rw=randread", "--direct=1",
            f"--bs={case.size}", "--ioengine=libaio", f"--iodepth={QUEUE_DEPTH}", "--time_based",
            f"--ramp_time={WARM_UP_MS}ms", f"--runtime={max(1, round(seconds * 1000))}ms",
            seconds=seconds,
        )
    reads = json.loads(output)["jobs"][0]["read"]
    if not reads["iops"]:
        raise BenchError("no read completed in time")
    return throughput(case, reads["total_ios"], reads["iops"])
