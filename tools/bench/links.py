# SPDX-License-Identifier: GPL-2.0
"""RDMA devices, and the networks between them."""

import ipaddress
import itertools
import os
import pathlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from cases import MACHINE, Path, Wire
from processes import BenchError, execute

# The module of each link type.
MODULES = {"rox": "rdma_rox", "rxe": "rdma_rxe", "siw": "siw"}


@contextmanager
def inside(namespace: str | None) -> Iterator[None]:
    """Move this process into a network namespace, if one is named, for the length of a block."""
    if not namespace:
        yield
        return
    with open("/proc/self/ns/net") as home, open(f"/run/netns/{namespace}") as there:
        os.setns(there, os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(home, os.CLONE_NEWNET)


def batch(program: str, *lines: str) -> None:
    """Give ip or tc several commands. Starting a program is slow under emulation."""
    execute(program, "-batch", "-", stdin="\n".join(lines) + "\n")


@dataclass(frozen=True)
class Traffic:
    """An interface's own counts, in which a GSO batch is one packet.

    An nftables counter would cost time for each skb, and so favour a driver
    that sends fewer.
    """

    received_bytes: int
    sent: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(self.received_bytes - earlier.received_bytes, self.sent - earlier.sent)


@dataclass(frozen=True)
class End:
    """A device, and the interface beneath it."""

    name: str
    address: str
    interface: str
    namespace: str | None

    @cached_property
    def gid_index(self) -> int:
        """Find the GID of the IPv4 address."""
        wanted = ipaddress.IPv6Address(f"::ffff:{self.address}")
        table = pathlib.Path("/sys/class/infiniband", self.name, "ports/1/gids")
        for index in itertools.takewhile(lambda i: (table / str(i)).exists(), itertools.count()):
            if ipaddress.IPv6Address((table / str(index)).read_text().strip()) == wanted:
                return index
        raise BenchError(f"{self.name} has no GID for {self.address}")

    def traffic(self) -> Traffic:
        """Read the interface's counts."""
        with inside(self.namespace):
            table = pathlib.Path("/proc/self/net/dev").read_text()
        rows = (line.replace(":", " ").split() for line in table.splitlines())
        row = next(row for row in rows if row[0] == self.interface)
        return Traffic(int(row[1]), int(row[10]))


@dataclass(frozen=True)
class Link:
    """Where a case's requests come from, and the device at the other end of the wire."""

    near: End
    far: End

    def receiver(self, path: Path) -> End:
        """Return the end that takes the requests."""
        return self.far if path.crosses_link else self.near


class Crossing:
    """What crosses a link from now on. A tool can succeed without touching it."""

    def __init__(self, link: Link, path: Path):
        self.link = link
        self.path = path
        self.before = link.near.traffic(), link.far.traffic()

    def so_far(self) -> tuple[Traffic, Traffic]:
        """Return the counts of the near end and the far one."""
        return self.link.near.traffic() - self.before[0], self.link.far.traffic() - self.before[1]

    def checked_bytes(self, payload: int) -> int:
        """Return the bytes that went the busier way, if the payload took the right path."""
        link_bytes = max(end.received_bytes for end in self.so_far())
        if (link_bytes >= payload) != self.path.crosses_link:
            raise BenchError(f"{link_bytes} bytes crossed the link, for {payload} of payload")
        return link_bytes


def add_device(cleanup: ExitStack, driver: str, end: End) -> None:
    """Put a device on an interface, until cleanup closes."""
    if driver == MACHINE:
        return
    if not pathlib.Path("/sys/module", MODULES[driver]).exists():
        execute("modprobe", MODULES[driver])
    with inside(end.namespace):
        execute("rdma", "link", "add", end.name, "type", driver, "netdev", end.interface)
    cleanup.callback(execute, "rdma", "link", "delete", end.name)


def make_interface(cleanup: ExitStack, name: str, address: str) -> End:
    """Make a dummy interface in the initial namespace, for siw and NVMe, which need that."""
    end = End(f"{name}-{os.getpid()}", address, f"{name}{os.getpid()}", None)
    batch("ip", f"link add {end.interface} up type dummy",
          f"address add {address}/24 dev {end.interface}")
    cleanup.callback(execute, "ip", "link", "delete", end.interface)
    return end


def veth(index: int, name: str, namespace: str, peer: str, peer_namespace: str) -> str:
    """Describe a veth pair. The kernel is slow to see a carrier if the indices are equal."""
    return (f"link add {name} index {index} netns {namespace} type veth "
            f"peer name {peer} index {index + 1} netns {peer_namespace}")


def make_link(cleanup: ExitStack, driver: str, wire: Wire) -> Link:
    """Make two joined devices, each in its own namespace, which last until cleanup closes."""
    if driver == "siw":
        end = make_interface(cleanup, driver, "198.51.100.1")
        add_device(cleanup, driver, end)
        return Link(end, end)

    prefix, kind = f"{driver}{os.getpid()}", "card" if wire.is_card else "veth"
    near = End(f"{prefix}a", "192.0.2.1", f"{kind}0", f"{prefix}a")
    far = End(f"{prefix}b", "192.0.2.2", f"{kind}1", f"{prefix}b")
    batch("ip", *(f"netns add {end.name}" for end in (near, far)))
    cleanup.callback(batch, "ip", *(f"netns delete {end.name}" for end in (near, far)))
    if not wire.is_card:
        batch("ip", veth(10, near.interface, near.name, far.interface, far.name))
    for end in near, far:
        if wire.is_card:
            execute("ip", "link", "set", end.interface, "netns", end.name)
            cleanup.callback(execute, "ip", "-netns", end.name, "link", "set", end.interface,
                             "netns", str(os.getpid()))
        with inside(end.namespace):
            batch("ip", f"address add {end.address}/24 dev {end.interface}", "link set lo up",
                  f"link set {end.interface} mtu {wire.mtu} up")
    for end in near, far:
        add_device(cleanup, driver, end)
    return Link(near, far)
