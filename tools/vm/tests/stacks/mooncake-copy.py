#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Has one Mooncake engine write a MiB to another and read it back, and compares all three."""

import numpy
from mooncake.engine import TransferEngine

SIZE = 1 << 20
ADDRESS = "192.0.2.1"


def make_engine(*arrays):
    engine = TransferEngine()
    assert engine.initialize(ADDRESS, "P2PHANDSHAKE", "rdma", "rox0") == 0
    for array in arrays:
        assert engine.register_memory(array.ctypes.data, SIZE) == 0
    return engine


sent = numpy.random.default_rng(1).integers(1, 255, SIZE, numpy.uint8)
stored, fetched = numpy.zeros(SIZE, numpy.uint8), numpy.zeros(SIZE, numpy.uint8)
client, server = make_engine(sent, fetched), make_engine(stored)
peer = f"{ADDRESS}:{server.get_rpc_port()}"

assert client.transfer_sync_write(peer, sent.ctypes.data, stored.ctypes.data, SIZE) == 0
assert client.transfer_sync_read(peer, fetched.ctypes.data, stored.ctypes.data, SIZE) == 0
assert (sent == stored).all() and (sent == fetched).all()
