// SPDX-License-Identifier: GPL-2.0
/* Packets that cross the link one by one, as a card delivers them, and that GRO may merge. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <netdb.h>
#include <netinet/udp.h>

#include "lib/capture.h"
#include "lib/harness.h"
#include "lib/operations.h"

#define BATCH 16

FIXTURE(gro) {
	/* Sees what arrives at B, after GRO. */
	int tap;
};

FIXTURE_VARIANT(gro) {
	__u16 protocol;
	const char *a, *b;
	/* An address that A reaches through B. */
	const char *beyond;
};

FIXTURE_VARIANT_ADD(gro, ipv4) { ETH_P_IP, "192.0.2.1", "192.0.2.2", "203.0.113.1" };
FIXTURE_VARIANT_ADD(gro, ipv6) { ETH_P_IPV6, ADDR6_A, ADDR6_B, "2001:db8:1::1" };

FIXTURE_SETUP(gro)
{
	ns_enter(host_a.ns);
	ASSERT_TRUE(answers_ping(NULL, variant->b));
	self->tap = tap_open(host_b.ns, host_b.netdev, variant->protocol, false);
}

FIXTURE_TEARDOWN(gro)
{
}

/* Waits for BATCH packets of MTU bytes, and returns how many skbs they came in, or -1. */
static int skbs_for_batch(int tap)
{
	int skbs = 0;

	for (int packets = 0; packets < BATCH;) {
		ssize_t len = recv(tap, NULL, 0, MSG_TRUNC);

		if (len < 0)
			return -1;
		packets += len / MTU;
		skbs += len >= MTU;
	}
	return skbs;
}

/* Sends BATCH datagrams to RoCE's port, in one GSO batch. */
static void send_batch(const char *addr)
{
	static const char zeros[BATCH * MTU];
	struct addrinfo *to, hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM };
	int fd, size = MTU;

	REQUIRE(!getaddrinfo(addr, format("%d", ROCE_PORT), &hints, &to));
	fd = socket(to->ai_family, SOCK_DGRAM, 0);
	REQUIRE(!setsockopt(fd, SOL_UDP, UDP_SEGMENT, &size, sizeof(size)));
	REQUIRE(sendto(fd, zeros, sizeof(zeros), 0, to->ai_addr, to->ai_addrlen) == sizeof(zeros));
	freeaddrinfo(to);
}

TEST_F(gro, message_crosses_the_ip_stack_in_batches)
{
	struct port *b = port_open(DEVICE_B, variant->b);
	struct pair *pair = pair_connect(port_open(DEVICE_A, variant->a), b,
					 OPTIONS(.type = IBV_QPT_UC));
	int skbs;

	ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, BATCH * MTU));
	skbs = skbs_for_batch(self->tap);
	ASSERT_GT(skbs, 0);
	if (skbs == BATCH)
		SKIP(return, "the kernel lacks udp_encap_enable_gro()");
	EXPECT_LE(skbs, BATCH / 2);
	EXPECT_TRUE(counts(b, ROX_COUNTER_RX_ICRC_ENCAPSULATED, 0));
}

TEST_F(gro, merged_packets_keep_their_data_and_order)
{
	static const enum ibv_wr_opcode operations[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ
	};
	struct port *ports[] = { port_open(DEVICE_A, variant->a), port_open(DEVICE_B, variant->b) };
	struct pair *pair = pair_connect(ports[0], ports[1], OPTIONS(.size = 100 * KIB));

	for_each(operation, operations)
		for (__u32 len = 1; len < 100 * KIB; len = 5 * len + 1)
			ASSERT_TRUE(streams(&pair->a, *operation, 8, len));
	for_each(port, ports) {
		EXPECT_TRUE(counts(*port, ROX_COUNTER_RX_ICRC_ENCAPSULATED, 0));
		EXPECT_TRUE(counts(*port, ROX_COUNTER_OUT_OF_SEQUENCE, 0));
	}
}

/* Segmenting them again could change their IPv4 ids, and so spoil their ICRCs. */
TEST_F(gro, packets_for_another_host_are_not_merged)
{
	run_ip("route replace %s via %s", variant->beyond, variant->b);
	send_batch(variant->beyond);
	EXPECT_EQ(BATCH, skbs_for_batch(self->tap));
}

static void setup(void)
{
	struct host *hosts[] = { &host_b, &host_a };

	bed_create_dual_stack();
	for_each(host, hosts) {
		ns_enter((*host)->ns);
		REQUIRE(!run("ethtool -K %s gro on tso off tx-udp-segmentation off >/dev/null",
			     (*host)->netdev));
	}
}

TEST_MAIN(setup, "ping", "ethtool")
