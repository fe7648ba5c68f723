// SPDX-License-Identifier: GPL-2.0
/*
 * Two network cards that are joined back to back, and are called card0 and card1. The test moves
 * them into namespaces of its own, so they lose their addresses.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <sched.h>

#include "lib/capture.h"
#include "lib/harness.h"
#include "lib/operations.h"

static const char *const addresses[][2] = {
	{ "198.51.100.1", "198.51.100.2" },
	{ "2001:db8::1", "2001:db8::2" },
};

static struct host *const hosts[] = { &host_a, &host_b };

FIXTURE(cards) {
	int container;
};

/* The hosts have their addresses on an interface called "top", which for A may be a container's. */
FIXTURE_VARIANT(cards) {
	/* A format, for the local and the remote address of the cards. */
	const char *commands;
	bool in_container;
	/* For ethtool to turn on. */
	const char *feature;
	bool is_tunnel;
};

#define MACVLAN "link add top link card type macvlan\n"

FIXTURE_VARIANT_ADD(cards, plain) { MACVLAN };
FIXTURE_VARIANT_ADD(cards, gro_list) { MACVLAN, .feature = "rx-gro-list" };
FIXTURE_VARIANT_ADD(cards, gro_forwarding) { MACVLAN, .feature = "rx-udp-gro-forwarding" };
FIXTURE_VARIANT_ADD(cards, gretap) {
	"link add top type gretap local %s remote %s\n", .is_tunnel = true
};

FIXTURE_VARIANT_ADD(cards, vxlan) {
	"link add top type vxlan id 5 dstport 4789 local %s remote %s\n", .is_tunnel = true
};

FIXTURE_VARIANT_ADD(cards, container) {
	"link add top type veth peer name port\nlink add bridge up type bridge\n"
	"link set port master bridge up\nlink set card master bridge\n", true
};

FIXTURE_SETUP(cards)
{
	self->container = ns_create();
	for (int side = 1; side >= 0; side--) {
		ns_enter(hosts[side]->ns);
		run_ip("%s", format(variant->commands, hosts[side]->addr, hosts[!side]->addr));
		if (variant->feature)
			ASSERT_EQ(0, run("ethtool --features card %s on", variant->feature));
		/* QEMU's igb spoils every UDP checksum inside a tunnel. */
		if (variant->is_tunnel)
			ASSERT_EQ(0, run("ethtool --features card tx off >/dev/null"));
		if (variant->in_container && !side) {
			run_ip("link set top netns /proc/self/fd/%d", self->container);
			ns_enter(self->container);
		}
		run_ip("link set top up\naddress add %s/24 dev top\n"
		       "address add %s/64 dev top nodad", addresses[0][side], addresses[1][side]);
		ASSERT_EQ(0, link_add(side ? DEVICE_B : DEVICE_A, "rox", "top"));
	}
	for_each(row, addresses)
		ASSERT_TRUE(answers_ping(NULL, (*row)[1]));
}

FIXTURE_TEARDOWN_PARENT(cards)
{
	devices_remove();
	for_each(host, hosts) {
		ns_enter((*host)->ns);
		run("{ ip link delete top; ip link delete bridge; ip link delete port;"
		    "tc qdisc delete dev card root;"
		    "ethtool --features card tx on tx-udp-segmentation on;"
		    "ethtool --features card rx-gro-list off rx-udp-gro-forwarding off;"
		    "} >/dev/null 2>&1");
	}
}

/* Whether nothing has been damaged, or has arrived out of order. */
static bool is_clean(const FIXTURE_VARIANT(cards) * variant, struct port *port)
{
	/* veth queues packets on the CPU that sent them, so a few can overtake others. */
	return counts(port, ROX_COUNTER_RX_ICRC_ENCAPSULATED, 0) &&
	       (variant->in_container || (counts(port, ROX_COUNTER_OUT_OF_SEQUENCE, 0) &&
					  counts(port, ROX_COUNTER_TX_RETRANSMITTED_PKTS, 0)));
}

/* QEMU's igb segments any UDP batch wrongly, and over IPv6 rox would give it batches. */
static void avoid_card_segmentation(const char *addr)
{
	if (!strchr(addr, ':'))
		return;
	for_each(host, hosts) {
		ns_enter((*host)->ns);
		REQUIRE(!run("ethtool --features card tx-udp-segmentation off >/dev/null"));
	}
}

static void move_to_cpu(int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	REQUIRE(!sched_setaffinity(0, sizeof(cpus), &cpus));
}

TEST_F(cards, batches_arrive_whole_and_in_order)
{
	static const enum ibv_wr_opcode operations[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ
	};

	for_each(row, addresses) {
		struct port *a = port_open(DEVICE_A, (*row)[0]);
		struct port *b = port_open(DEVICE_B, (*row)[1]);
		struct pair *pair = pair_connect(a, b, OPTIONS(.size = 100 * KIB));

		avoid_card_segmentation((*row)[0]);
		for_each(operation, operations)
			for (__u32 len = 2 * MTU + 1; len < 100 * KIB; len *= 3)
				ASSERT_TRUE(streams(&pair->a, *operation, 8, len));
		EXPECT_TRUE(is_clean(variant, a) && is_clean(variant, b))
			TH_LOG("from %s", (*row)[0]);
	}
}

/* Sends a WRITE of 16 packets, and returns the longest frame that the card is given for it. */
static ssize_t longest_frame(const char *const ends[2])
{
	struct pair *pair = pair_connect(port_open(DEVICE_A, ends[0]), port_open(DEVICE_B, ends[1]),
					 OPTIONS(.type = IBV_QPT_UC));
	ssize_t longest = 0;
	int tap;

	ns_enter(host_a.ns);
	REQUIRE(!run("ethtool --features card tx on >/dev/null"));
	tap = tap_open(host_a.ns, "card", ETH_P_ALL, true);

	REQUIRE(!post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 16 * MTU));
	for (int packets = 0; packets < 16 && longest < 2 * MTU;) {
		ssize_t len = recv(tap, NULL, 0, MSG_TRUNC);

		REQUIRE(len > 0);
		packets += len > MTU;
		if (len > longest)
			longest = len;
	}
	return longest;
}

TEST_F(cards, no_ipv4_batch_reaches_the_card)
{
	EXPECT_LT(longest_frame(addresses[0]), 2 * MTU);
}

TEST_F(cards, ipv6_batch_reaches_the_card)
{
	EXPECT_GT(longest_frame(addresses[1]), 2 * MTU);
}

/* The first queue is slower than the second, and each CPU has its own. */
TEST_F(cards, qp_keeps_to_one_transmit_queue)
{
	ns_enter(host_a.ns);
	ASSERT_EQ(0, run("unshare -m sh -ec 'mount -t sysfs none /sys;"
			 "cd /sys/class/net/card/queues;"
			 "echo 1 >tx-0/xps_cpus; echo 2 >tx-1/xps_cpus'"));
	run_tc("qdisc replace dev card root handle 1: mq\n"
	       "qdisc replace dev card parent 1:1 netem delay 20ms");

	for_each(row, addresses) {
		struct port *a = port_open(DEVICE_A, (*row)[0]);
		struct port *b = port_open(DEVICE_B, (*row)[1]);
		struct pair *pair = pair_connect(a, b, OPTIONS());

		avoid_card_segmentation((*row)[0]);
		/* For IPv4, the stack chooses a socket's queue again once a second. */
		for (__u64 end = now_ns(CLOCK_MONOTONIC) + 3 * NSEC_PER_SEC / 2;
		     now_ns(CLOCK_MONOTONIC) < end;) {
			for (int id = 0; id < 4; id++) {
				move_to_cpu(id % 2);
				ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, id, 0, MTU));
			}
			for (int id = 0; id < 4; id++)
				ASSERT_TRUE(succeeds(&pair->a, id));
		}
		EXPECT_TRUE(is_clean(variant, a) && is_clean(variant, b))
			TH_LOG("from %s", (*row)[0]);
	}
}

static void setup(void)
{
	int home = ns_current();

	if (!if_nametoindex("card0") || !if_nametoindex("card1"))
		ksft_exit_skip("there are no interfaces called card0 and card1\n");
	bed_init();
	for (int side = 0; side < 2; side++) {
		hosts[side]->ns = ns_create();
		ns_enter(home);
		run_ip("link set card%d netns /proc/self/fd/%d name card", side, hosts[side]->ns);
		ns_enter(hosts[side]->ns);
		run_ip("link set card up\naddress add %s/24 dev card", hosts[side]->addr);
	}
	REQUIRE(answers_ping(NULL, host_a.addr));
}

TEST_MAIN(setup, "tc", "ping", "ethtool", "CONFIG_NET_SCH_NETEM", "CONFIG_BRIDGE",
	  "CONFIG_MACVLAN", "CONFIG_NET_IPGRE", "CONFIG_VXLAN")
