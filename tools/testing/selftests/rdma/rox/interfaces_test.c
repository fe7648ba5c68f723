// SPDX-License-Identifier: GPL-2.0
/* Each kind of interface, as a port and above one, with each kind of address. */
#include "lib/crossing.h"
#include "lib/harness.h"

#define VLAN(lower) "link add vlan5 link " lower " type vlan id 5\n"
#define BOND "link add bond0 type bond mode active-backup\n" \
	     "link set wire down\nlink set wire master bond0\nlink set bond0 up\n"
#define BRIDGE "link add top type bridge\nlink set wire master top\n"
#define MACVLAN "link add top link wire type macvlan\n"

static const char *const addresses[][2] = {
	{ "198.51.100.1", "198.51.100.2" },
	{ "2001:db8::1", "2001:db8::2" },
	{ "fe80::1", "fe80::2" },
};

FIXTURE(interface) {
	struct host hosts[2];
};

/* Both hosts have the same stack of interfaces, on a veth called "wire". */
FIXTURE_VARIANT(interface) {
	const char *commands;
	const char *port;
	/* Where the addresses are. */
	const char *top;
	int vlan;
};

FIXTURE_VARIANT_ADD(interface, veth) { "", "wire", "wire" };
FIXTURE_VARIANT_ADD(interface, under_vlan) { VLAN("wire"), "wire", "vlan5", 5 };
FIXTURE_VARIANT_ADD(interface, bond) { BOND, "bond0", "bond0" };
FIXTURE_VARIANT_ADD(interface, under_bond) { BOND, "wire", "bond0" };
FIXTURE_VARIANT_ADD(interface, bond_under_vlan) { BOND VLAN("bond0"), "bond0", "vlan5", 5 };
FIXTURE_VARIANT_ADD(interface, bridge) { BRIDGE, "top", "top" };
FIXTURE_VARIANT_ADD(interface, under_bridge) { BRIDGE, "wire", "top" };
FIXTURE_VARIANT_ADD(interface, macvlan) { MACVLAN, "top", "top" };
FIXTURE_VARIANT_ADD(interface, under_macvlan) { MACVLAN, "wire", "top" };

static void add_addresses(const char *netdev, int side)
{
	run_ip("address add %s/24 dev %s\naddress add %s/64 dev %s\naddress add %s/64 dev %s",
	       addresses[0][side], netdev, addresses[1][side], netdev, addresses[2][side], netdev);
}

FIXTURE_SETUP(interface)
{
	self->hosts[0] = (struct host){ .netdev = "wire", .addr = "192.0.2.1" };
	self->hosts[1] = (struct host){ .netdev = "wire", .addr = "192.0.2.2" };
	hosts_create(&self->hosts[0], &self->hosts[1], 1500);

	/* One device finds its addresses there, and the other sees them come. */
	for (int side = 1; side >= 0; side--) {
		ns_enter(self->hosts[side].ns);
		run_ip("%slink set %s up", variant->commands, variant->top);
		if (side)
			add_addresses(variant->top, side);
		ASSERT_EQ(0, link_add(side ? DEVICE_B : DEVICE_A, "rox", variant->port));
		if (!side)
			add_addresses(variant->top, side);
	}
}

FIXTURE_TEARDOWN_PARENT(interface)
{
	devices_remove();
}

TEST_F(interface, carries_every_kind_of_address)
{
	for_each(row, addresses) {
		struct port *a = port_open(DEVICE_A, (*row)[0]);
		struct port *b = port_open(DEVICE_B, (*row)[1]);
		struct capture seen;
		struct pair *pair;

		ASSERT_TRUE(answers_ping(variant->top, (*row)[1]));
		pair = pair_connect(a, b, OPTIONS());
		ASSERT_TRUE(crosses(&pair->b, &self->hosts[0], NULL))
			TH_LOG("from %s", (*row)[1]);
		ASSERT_TRUE(crosses(&pair->a, &self->hosts[1], &seen))
			TH_LOG("from %s", (*row)[0]);
		EXPECT_EQ(variant->vlan, seen.headers.vlan);
		/* The packets were still in batches. */
		EXPECT_GT(seen.largest, 2 * MTU);
	}
}

FIXTURE(dummy) {
	struct host lo;
};

FIXTURE_SETUP(dummy)
{
	self->lo = (struct host){ .ns = ns_create(), .netdev = "lo" };
	run_ip("link set lo up\nlink add dummy0 up type dummy");
	add_addresses("dummy0", 0);
	add_addresses("dummy0", 1);
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "dummy0"));
}

FIXTURE_TEARDOWN_PARENT(dummy)
{
	devices_remove();
}

TEST_F(dummy, joins_its_own_addresses_by_both_paths)
{
	for_each(row, addresses) {
		struct port *a = port_open(DEVICE_A, (*row)[0]);
		struct port *b = port_open(DEVICE_A, (*row)[1]);
		struct pair *pair;
		int fd;

		ASSERT_TRUE(answers_ping("dummy0", (*row)[1]));
		pair = pair_connect(a, b, OPTIONS());
		device_switch(DEVICE_A, "same_device", false);
		fd = capture_open(&self->lo);
		EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 3 * MTU));
		EXPECT_GT(capture_close(fd).bytes, 3 * MTU)
			TH_LOG("from %s", (*row)[0]);
		EXPECT_EQ(0, counted(a, ROX_COUNTER_TX_SAME_DEVICE_PKTS));

		device_switch(DEVICE_A, "same_device", true);
		fd = capture_open(&self->lo);
		EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 3 * MTU));
		EXPECT_EQ(0, capture_close(fd).datagrams)
			TH_LOG("from %s", (*row)[0]);
	}
}

TEST_MAIN(bed_init, "ping", "CONFIG_BONDING", "CONFIG_BRIDGE", "CONFIG_MACVLAN",
	  "CONFIG_VLAN_8021Q")
