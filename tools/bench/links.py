# SPDX-License-Identifier: GPL-2.0
"""Pairs of RDMA devices, joined by veth."""

import ipaddress
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

# The module of each link type.
DRIVERS = {"rox": "rdma_rox", "rxe": "rdma_rxe"}
INTERFACE = "veth0"


class BenchError(Exception):
    """A step failed, so there is no figure to trust."""


def execute(*command: str) -> str:
    """Run a command, and return its output."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BenchError(f"{shlex.join(command)}: {done.stderr.strip()}")
    return done.stdout


@dataclass(frozen=True)
class End:
    """A device, in a network namespace of the same name.

    Each has its own, because two drivers cannot share UDP port 4791.
    """

    name: str
    address: str

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move this process into the namespace, for the length of a block."""
        with open("/proc/self/ns/net") as home, open(f"/run/netns/{self.name}") as there:
            os.setns(there, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(home, os.CLONE_NEWNET)

    def gid_index(self) -> int:
        """Find the GID of the IPv4 address."""
        wanted = ipaddress.IPv6Address(f"::ffff:{self.address}")
        table = Path("/sys/class/infiniband", self.name, "ports/1/gids")
        for index in sorted(int(entry.name) for entry in table.iterdir()):
            if ipaddress.IPv6Address((table / str(index)).read_text().strip()) == wanted:
                return index
        raise BenchError(f"{self.name} has no GID for {self.address}")

    def received_bytes(self) -> int:
        """Read the interface's own count.

        An nftables counter would cost time for each skb, and so favour a
        driver that sends fewer.
        """
        with self.entered():
            table = Path("/proc/self/net/dev").read_text()
        return int(table.split(f" {INTERFACE}:")[1].split()[0])


def make_link(cleanup: ExitStack, driver: str, mtu: int) -> tuple[End, End]:
    """Make two joined devices, which last until cleanup closes."""
    prefix = f"{driver}{mtu}-{os.getpid()}"
    ends = End(f"{prefix}a", "192.0.2.1"), End(f"{prefix}b", "192.0.2.2")

    if not Path("/sys/module", DRIVERS[driver]).exists():
        execute("modprobe", DRIVERS[driver])
    for end in ends:
        execute("ip", "netns", "add", end.name)
        cleanup.callback(execute, "ip", "netns", "delete", end.name)
    execute("ip", "link", "add", INTERFACE, "netns", ends[0].name, "type", "veth",
            "peer", "name", INTERFACE, "netns", ends[1].name)
    for end in ends:
        with end.entered():
            execute("ip", "address", "add", f"{end.address}/24", "dev", INTERFACE)
            execute("ip", "link", "set", "lo", "up")
            execute("ip", "link", "set", INTERFACE, "mtu", str(mtu), "up")
            execute("rdma", "link", "add", end.name, "type", driver, "netdev", INTERFACE)
        cleanup.callback(execute, "rdma", "link", "delete", end.name)
    return ends
