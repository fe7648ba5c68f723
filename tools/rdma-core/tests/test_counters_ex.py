# SPDX-License-Identifier: (GPL-2.0 OR Linux-OpenIB)
"""
Test module for ibv_read_counters_ex().

Item numbers belong to the provider. These tests assume only that the first few
exist, and that the traffic of a port moves at least one of them.
"""

import errno
import time
import unittest

from pyverbs.counters import Counters
from pyverbs.device import Context
from pyverbs.libibverbs_enums import ibv_read_counters_flags
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError

import tests.utils as u
from tests.base import PyverbsAPITestCase, RCResources, RDMATestCase

FIRST_ITEMS = [0, 1, 2, 3]
UNDEFINED_ITEM = 2**64 - 1
IPV4_GID_PREFIX = "0000:0000:0000:0000:0000:ffff:"
# An attribute's length is 16 bits.
MAX_ITEMS = 8191
# How far a device's idea of the time may be from the host's
SLACK_NS = 2_000_000


def create_counters(ctx):
    """
    Creates a counters object, or skips the test if it cannot be read by item.
    """
    try:
        counters = Counters(ctx)
        counters.read_ex([0])
    except PyverbsRDMAError as ex:
        if ex.error_code == errno.EOPNOTSUPP:
            raise unittest.SkipTest("Reading counters by item is not supported") from ex
        raise
    return counters


class CountersExAPITest(PyverbsAPITestCase):
    def setUp(self):
        super().setUp()
        # tearDown() does not run after a skip in setUp().
        self.addCleanup(self.ctx.close)
        self.counters = create_counters(self.ctx)

    def assert_fails(self, error_code, func, *args, **kwargs):
        with self.assertRaises(PyverbsRDMAError) as caught:
            func(*args, **kwargs)
        self.assertEqual(caught.exception.error_code, error_code)

    def test_timestamps_are_sample_times(self):
        before = time.time_ns()
        _, stamps = self.counters.read_ex(FIRST_ITEMS)
        after = time.time_ns()
        for stamp in stamps:
            self.assertGreaterEqual(stamp, before - SLACK_NS)
            self.assertLessEqual(stamp, after + SLACK_NS)

    def test_cached_sample_is_not_from_the_future(self):
        flags = ibv_read_counters_flags.IBV_READ_COUNTERS_ATTR_PREFER_CACHED
        _, [stamp] = self.counters.read_ex([0], flags=flags)
        self.assertGreater(stamp, 0)
        self.assertLessEqual(stamp, time.time_ns() + SLACK_NS)

    def test_undefined_item_has_no_sample(self):
        values, stamps = self.counters.read_ex([0, UNDEFINED_ITEM, 1])
        self.assertEqual(values[1], 0)
        self.assertEqual([stamp != 0 for stamp in stamps], [True, False, True])

    def test_single_item(self):
        """
        A single item travels in the attribute, not behind a pointer.
        """
        self.assertNotEqual(self.counters.read_ex([1])[1], [0])
        self.assertEqual(self.counters.read_ex([UNDEFINED_ITEM]), ([0], [0]))

    def test_most_items(self):
        _, stamps = self.counters.read_ex([0] * MAX_ITEMS)
        self.assertNotIn(0, stamps)

    def test_bad_item_count(self):
        for count in (0, MAX_ITEMS + 1):
            self.assert_fails(errno.EINVAL, self.counters.read_ex, [0] * count)

    def test_unknown_flag(self):
        self.assert_fails(errno.EINVAL, self.counters.read_ex, [0], flags=1 << 31)

    def test_unknown_comp_mask(self):
        self.assert_fails(errno.EOPNOTSUPP, Counters, self.ctx, comp_mask=1 << 31)

    def test_closed_with_its_context(self):
        self.ctx.close()
        with self.assertRaises(PyverbsUserError):
            self.counters.read_ex([0])


class CountersExTrafficTest(RDMATestCase):
    """
    These compare one read with the next, so the port must be otherwise idle.
    """

    def setUp(self):
        super().setUp()
        self.create_players(RCResources)
        self.addCleanup(self.client.ctx.close)
        self.addCleanup(self.server.ctx.close)
        self.counters = create_counters(self.client.ctx)
        u.traffic(**self.traffic_args)
        self.values, _ = self.counters.read_ex(FIRST_ITEMS)
        self.assertTrue(any(self.values), "Traffic moved no counter")

    def _select_config(self):
        """
        Prefers an IPv4 GID. The first GID is link-local, and may reach nothing.
        """
        with Context(name=self.args[0][0]) as ctx:
            ipv4 = [
                arg
                for arg in self.args
                if arg[0] == ctx.name
                and arg[2] is not None
                and ctx.query_gid(arg[1], arg[2]).gid.startswith(IPV4_GID_PREFIX)
            ]
        self.args = ipv4 or self.args
        super()._select_config()

    def test_values_come_in_item_order(self):
        items = [3, 0, 2, 2, 1, 0]
        values, _ = self.counters.read_ex(items)
        self.assertEqual(values, [self.values[item] for item in items])

    def test_items_alone(self):
        values, _ = self.counters.read_ex(FIRST_ITEMS[::-1], timestamps=False)
        self.assertEqual(values, self.values[::-1])

    def test_timestamps_alone(self):
        values, stamps = self.counters.read_ex(ncounters=len(FIRST_ITEMS))
        self.assertEqual(values, self.values)
        self.assertNotIn(0, stamps)

    def test_plain_read(self):
        self.assertEqual(self.counters.read(len(FIRST_ITEMS)), self.values)

    def test_new_object_starts_at_zero(self):
        values, _ = Counters(self.client.ctx).read_ex(FIRST_ITEMS)
        self.assertEqual(values, [0] * len(FIRST_ITEMS))
        self.assertEqual(self.counters.read_ex(FIRST_ITEMS)[0], self.values)
