// SPDX-License-Identifier: GPL-2.0
/* Trouble that the kernel causes for any device, and that the manual's remedies work. */
#include <arpa/inet.h>
#include <sched.h>

#include "lib/crossing.h"
#include "lib/harness.h"

#define UD OPTIONS(.type = IBV_QPT_UD)
#define GID_0(device) read_file(SYSFS "/" device "/ports/1/gids/0")

FIXTURE(manager) {
};

FIXTURE_SETUP(manager)
{
	ns_create();
	run_ip("link set lo up\nlink add dummy0 up type dummy\n"
	       "address add 192.0.2.1/24 dev dummy0");
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "lo"));
}

FIXTURE_TEARDOWN_PARENT(manager)
{
	devices_remove();
}

static bool manager_connects(const char *addr)
{
	FILE *server = popen("exec timeout 60 rping -s -V -C 1 -a 0.0.0.0 2>/dev/null", "w");
	bool connected;

	REQUIRE(server);
	/* It is refused until the server listens. */
	connected = WAIT_FOR(!run("exec timeout 60 rping -c -V -C 1 -a %s >/dev/null 2>&1", addr));
	return !pclose(server) && connected;
}

TEST_F(manager, connects_to_a_dummy_in_place_of_lo)
{
	ASSERT_EQ(0, link_add(DEVICE_B, "rox", "dummy0"));
	EXPECT_TRUE(manager_connects("192.0.2.1"));
}

/* Each of these needs a patch to the kernel, and so fails without it. */
FIXTURE(mended) {
};

FIXTURE_SETUP(mended)
{
	ns_create();
	run_ip("link set lo up");
}

FIXTURE_TEARDOWN_PARENT(mended)
{
	devices_remove();
}

/* "RDMA/cma: Find a RoCE port on any kind of netdev" */
TEST_F(mended, manager_connects_without_ethernet)
{
	run_ip("address add 192.0.2.1 dev lo");
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "lo"));
	EXPECT_TRUE(manager_connects("192.0.2.1"));
}

/* "RDMA/core: Make a GID from the local end of an IPv4 address" */
TEST_F(mended, point_to_point_address_has_a_gid)
{
	run_ip("link add dummy0 up type dummy\naddress add 192.0.2.1 peer 192.0.2.2 dev dummy0");
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "dummy0"));
	EXPECT_STREQ("0000:0000:0000:0000:0000:ffff:c000:0201",
		     read_file(SYSFS "/" DEVICE_A "/ports/1/gids/1"));
}

/* "net: Do not queue a packet with another namespace's route" */
TEST_F(mended, queued_packet_keeps_no_foreign_route)
{
	struct sockaddr_in6 peer = { .sin6_family = AF_INET6, .sin6_port = htons(9) };
	int host = ns_current(), container = ns_create(), fd = socket(AF_INET6, SOCK_DGRAM, 0);
	cpu_set_t cpus;

	/* Each CPU has its own copy of a route. */
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	ASSERT_EQ(0, sched_setaffinity(0, sizeof(cpus), &cpus));
	ns_enter(host);
	run_ip("link add top up type bridge\nlink add dummy0 up master top type dummy\n"
	       "link add inner link top netns /proc/self/fd/%d type macvlan", container);
	run_tc("qdisc add dev top root netem delay 1000s");
	ns_enter(container);
	run_ip("link set inner arp off up\naddress add 2001:db8::1/64 dev inner");

	inet_pton(AF_INET6, "2001:db8::2", &peer.sin6_addr);
	for (int i = 0; i < 20; i++)
		ASSERT_EQ(1, sendto(fd, "", 1, 0, (struct sockaddr *)&peer, sizeof(peer)));
	EXPECT_EQ(0, run("ip -s route get 2001:db8::2 | grep -qw 'users [0-9]'"));
	ns_enter(host);
	EXPECT_EQ(0, run("tc -s qdisc show dev top | grep -q 'backlog .* [2-9][0-9]p'"));
}

FIXTURE(failover) {
	struct port *a, *b;
};

/* A's port is on a bond of two veths, whose other ends B has in a bridge. */
FIXTURE_SETUP(failover)
{
	host_b = (struct host){ ns_create(), "bridge0", host_b.addr };
	host_a = (struct host){ ns_create(), "bond0", host_a.addr };
	run_ip("link add bond0 type bond mode active-backup\n"
	       "link add one index 50 master bond0 type veth peer one index 51 netns %s\n"
	       "link add two index 52 master bond0 type veth peer two index 53 netns %s\n"
	       "link set bond0 up\naddress add %s/24 dev bond0",
	       format("/proc/self/fd/%d", host_b.ns), format("/proc/self/fd/%d", host_b.ns),
	       host_a.addr);
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "bond0"));
	ns_enter(host_b.ns);
	run_ip("link add bridge0 up address 02:00:00:00:00:02 type bridge\n"
	       "link set one up master bridge0\nlink set two up master bridge0\n"
	       "address add %s/24 dev bridge0", host_b.addr);
	ASSERT_EQ(0, link_add(DEVICE_B, "rox", "bridge0"));
	ns_enter(host_a.ns);
	ASSERT_TRUE(answers_ping(NULL, host_b.addr));
	ASSERT_TRUE(answers_ping("bond0", GID_0(DEVICE_B)));
	self->a = port_open(DEVICE_A, GID_0(DEVICE_A));
	self->b = port_open(DEVICE_B, GID_0(DEVICE_B));
	ASSERT_EQ(0, self->a->gid_index);
}

FIXTURE_TEARDOWN_PARENT(failover)
{
	devices_remove();
}

static bool has_gid_0(struct port *port)
{
	struct ibv_gid_entry entry;

	return !ibv_query_gid_ex(port->ctx, 1, 0, &entry, 0);
}

/* The core deletes every GID of the bond, and adds them again. */
static void fail_over(void)
{
	run_ip("link set bond0 type bond active_slave two\naddress add 192.0.2.9/24 dev bond0");
	/* Its work is in order, so it has finished when it has this address. */
	port_close(port_open(DEVICE_A, "192.0.2.9"));
	REQUIRE(answers_ping(NULL, host_b.addr));
}

TEST_F(failover, gid_index_0_returns_when_its_users_have_gone)
{
	struct pair *connected = pair_connect(self->a, self->b, OPTIONS());
	struct pair *datagrams = pair_connect(self->a, self->b, UD);
	char addr[INET6_ADDRSTRLEN];

	fail_over();
	EXPECT_TRUE(transfers(&connected->a, IBV_WR_SEND, 0, 3 * MTU));
	EXPECT_TRUE(transfers(&datagrams->a, IBV_WR_SEND, 0, MTU));
	EXPECT_TRUE(transfers(&datagrams->b, IBV_WR_SEND, 0, MTU));

	/* Until then, the same address is at another index. */
	EXPECT_FALSE(has_gid_0(self->a));
	inet_ntop(AF_INET6, &self->a->gid, addr, sizeof(addr));
	EXPECT_TRUE(exchanges(port_open(DEVICE_A, addr), &host_a, self->b, &host_b));

	pair_destroy(datagrams);
	pair_destroy(connected);
	ASSERT_TRUE(WAIT_FOR(has_gid_0(self->a)));
	EXPECT_TRUE(exchanges(self->a, &host_a, self->b, &host_b));
}

TEST_F(failover, gid_index_0_returns_after_an_address_handle)
{
	struct pair *pair = pair_connect(self->a, self->b, UD);

	fail_over();
	pair_destroy(pair);
	EXPECT_TRUE(WAIT_FOR(has_gid_0(self->a)));
}

TEST_F(failover, gid_index_0_returns_after_a_qp_has_taken_another)
{
	struct pair *pair = pair_connect(self->a, self->b, OPTIONS());

	fail_over();
	pair->a.port = port_open(DEVICE_A, host_a.addr);
	pair->b.port = port_open(DEVICE_B, host_b.addr);
	ASSERT_EQ(0, set_state(&pair->a, IBV_QPS_RESET));
	end_advance(&pair->a, IBV_QPS_RTR);
	EXPECT_TRUE(WAIT_FOR(has_gid_0(self->a)));
}

/* The address comes back at another index, since the handle keeps the old one. */
TEST_F(failover, address_handle_outlives_its_index)
{
	struct port *a = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(a, port_open(DEVICE_B, host_b.addr), UD);

	fail_over();
	EXPECT_NE(a->gid_index, port_open(DEVICE_A, host_a.addr)->gid_index);
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, MTU));
}

TEST_MAIN(bed_init, "ping", "rping", "tc", "CONFIG_BONDING", "CONFIG_BRIDGE",
	  "CONFIG_INFINIBAND_ADDR_TRANS", "CONFIG_MACVLAN", "CONFIG_NET_SCH_NETEM")
