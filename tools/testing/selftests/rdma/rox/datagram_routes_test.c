// SPDX-License-Identifier: GPL-2.0
/* Datagrams and the network: VLANs, groups, slow links and dead neighbours. */
#include <arpa/inet.h>
#include <net/if.h>

#include "lib/capture.h"
#include "lib/harness.h"

#define UD OPTIONS(.type = IBV_QPT_UD)
#define MULTICAST_QPN 0xffffff
#define VLAN_ID 5

/* Several times what a QP may have waiting in this host. */
#define FLOOD 1000

/* Both hosts have their addresses on a VLAN. */
FIXTURE(vlan) {
	struct port *a, *b;
	struct pair *pair;
};

FIXTURE_VARIANT(vlan) {
	const char *a, *b, *prefix;
	const char *group;
};

FIXTURE_VARIANT_ADD(vlan, ipv4) { "198.51.100.1", "198.51.100.2", "24", "233.252.0.1" };
FIXTURE_VARIANT_ADD(vlan, ipv6) { "2001:db8::1", "2001:db8::2", "64", "ff0e::db8:0:1" };
FIXTURE_VARIANT_ADD(vlan, link_local) { "fe80::1", "fe80::2", "64", "ff02::db8:0:1" };

static void add_vlan(const struct host *host, const char *addr, const char *prefix)
{
	ns_enter(host->ns);
	run_ip("link add top link %s up type vlan id %d\naddress add %s/%s dev top", host->netdev,
	       VLAN_ID, addr, prefix);
}

FIXTURE_SETUP(vlan)
{
	hosts_create(&host_a, &host_b, 1500);
	add_vlan(&host_b, variant->b, variant->prefix);
	add_vlan(&host_a, variant->a, variant->prefix);
	bed_create_devices("");
	ASSERT_TRUE(answers_ping("top", variant->b));
	self->a = port_open(DEVICE_A, variant->a);
	self->b = port_open(DEVICE_B, variant->b);
	self->pair = pair_connect(self->a, self->b, UD);
}

FIXTURE_TEARDOWN_PARENT(vlan)
{
	devices_remove();
}

static bool floods(struct end *end)
{
	for (int id = 0; id < FLOOD; id++)
		if (post(end, IBV_WR_SEND, id, 0, MTU) || !succeeds(end, id))
			return false;
	return true;
}

static bool is_in_group(const struct host *host, const char *netdev, const char *group)
{
	ns_enter(host->ns);
	return !run("ip maddress show dev %s | grep -qwF %s", netdev, group);
}

TEST_F(vlan, datagram_has_the_tag)
{
	int fd = capture_open(&host_b);
	struct capture seen;

	EXPECT_TRUE(transfers(&self->pair->a, IBV_WR_SEND, 0, MTU));
	seen = capture_close(fd);
	EXPECT_EQ(1, seen.datagrams);
	EXPECT_EQ(VLAN_ID, seen.headers.vlan);
}

/* The manager finds the GID to answer from by the VLAN id in its completion. */
TEST_F(vlan, connection_manager_connects)
{
	const char *scope = strncmp(variant->b, "fe80:", 5) ? "" : "%top";
	int fd = capture_open(&host_b);
	FILE *server;

	ns_enter(host_b.ns);
	server = popen(format("exec timeout 60 rping -s -V -C 3 -S 5000 -a %s%s 2>/dev/null",
			      variant->b, scope), "w");
	ASSERT_NE(NULL, server);
	ns_enter(host_a.ns);
	/* It is refused until the server listens. */
	EXPECT_TRUE(WAIT_FOR(!run("exec timeout 60 rping -c -V -C 3 -S 5000 -a %s%s 2>/dev/null",
				  variant->b, scope)));
	EXPECT_EQ(0, pclose(server));
	EXPECT_GT(capture_close(fd).bytes, 3 * 5000);
}

TEST_F(vlan, group_is_joined_and_left)
{
	struct end *a = &self->pair->a, *b = &self->pair->b;
	struct ibv_qp_attr attr;
	struct capture seen;
	union ibv_gid group;
	int fd;

	parse_gid(variant->group, &group);
	ASSERT_EQ(0, ibv_attach_mcast(b->qp, &group, 0));
	EXPECT_TRUE(is_in_group(&host_b, host_b.netdev, variant->group));

	attr = qp_attr(a, &group, MULTICAST_QPN);
	attr.ah_attr.grh.hop_limit = 7;
	attr.ah_attr.grh.traffic_class = 0x28;
	end_advance_with(a, attr, IBV_QPS_RTS);
	fd = capture_open(&host_b);
	EXPECT_TRUE(transfers(a, IBV_WR_SEND, 0, 100));
	seen = capture_close(fd);
	EXPECT_EQ(VLAN_ID, seen.headers.vlan);
	EXPECT_EQ(7, seen.headers.hop_limit);
	EXPECT_EQ(0x28, seen.headers.traffic_class);
	EXPECT_EQ(1, standard_counter(DEVICE_A, "multicast_xmit_packets"));
	EXPECT_EQ(1, standard_counter(DEVICE_B, "multicast_rcv_packets"));
	EXPECT_EQ(0, standard_counter(DEVICE_B, "unicast_rcv_packets"));

	ASSERT_EQ(0, ibv_detach_mcast(b->qp, &group, 0));
	EXPECT_FALSE(is_in_group(&host_b, host_b.netdev, variant->group));
	EXPECT_FALSE(is_in_group(&host_b, "top", variant->group));

	/* A member does not keep the VLAN. */
	ASSERT_EQ(0, ibv_attach_mcast(b->qp, &group, 0));
	run_ip("link delete top");
	EXPECT_EQ(0, ibv_detach_mcast(b->qp, &group, 0));
}

TEST_F(vlan, slow_link_loses_nothing)
{
	int fd = capture_open(&host_b);

	/* It holds what the QP may have waiting, and half of the flood. */
	run_tc("qdisc add dev %s root tbf rate 4mbit burst 4k limit 512k", host_a.netdev);
	ASSERT_TRUE(floods(&self->pair->a));
	EXPECT_TRUE(counts(self->b, ROX_COUNTER_OUT_OF_BUFFER, FLOOD));
	/* Two may share a batch, so count bytes: each has a BTH, a DETH and an ICRC. */
	EXPECT_EQ(FLOOD * (12 + 8 + MTU + 4), capture_close(fd).bytes);
}

TEST_F(vlan, dead_neighbour_stalls_nothing)
{
	const char *table = strchr(variant->b, ':') ? "ndisc_cache" : "arp_cache";

	ns_enter(host_b.ns);
	run_ip("link set top down");
	ns_enter(host_a.ns);
	/* The whole flood waits for an answer, for longer than the test does. */
	run_ip("ntable change name %s dev top retrans 600000 queue %d\nneighbour flush dev top",
	       table, 2 * FLOOD);
	EXPECT_TRUE(floods(&self->pair->a));
	EXPECT_EQ(0, counted(self->b, ROX_COUNTER_OUT_OF_BUFFER));
}

FIXTURE(plain) {
	struct pair *pair;
};

FIXTURE_SETUP(plain)
{
	hosts_create(&host_a, &host_b, 1500);
	bed_create_devices("");
	self->pair = pair_connect(port_open(DEVICE_A, host_a.addr),
				  port_open(DEVICE_B, host_b.addr), UD);
}

FIXTURE_TEARDOWN_PARENT(plain)
{
	devices_remove();
}

static union ibv_gid *nth_group(int index)
{
	static union ibv_gid gid;

	parse_gid(format("239.1.%d.%d", index / 256, index % 256), &gid);
	return &gid;
}

TEST_F(plain, device_joins_as_many_groups_as_it_promises)
{
	struct end *a = &self->pair->a, *b = &self->pair->b;
	struct ibv_device_attr device;
	int count;

	ASSERT_EQ(0, ibv_query_device(b->port->ctx, &device));
	count = device.max_mcast_grp;
	for (int i = 0; i < count; i++)
		ASSERT_EQ(0, ibv_attach_mcast(b->qp, nth_group(i), 0));
	EXPECT_EQ(ENOMEM, ibv_attach_mcast(b->qp, nth_group(count), 0));

	ASSERT_EQ(0, ibv_detach_mcast(b->qp, nth_group(0), 0));
	ASSERT_EQ(0, ibv_attach_mcast(b->qp, nth_group(count), 0));
	end_advance_with(a, qp_attr(a, nth_group(count), MULTICAST_QPN), IBV_QPS_RTS);
	EXPECT_TRUE(transfers(a, IBV_WR_SEND, 0, 100));
}

TEST_F(plain, member_hears_a_vlan_that_comes_later)
{
	static const char group[] = "233.252.0.1";
	struct end *b = &self->pair->b;
	union ibv_gid gid;
	struct end a;

	parse_gid(group, &gid);
	ASSERT_EQ(0, ibv_attach_mcast(b->qp, &gid, 0));
	add_vlan(&host_b, "198.51.100.2", "24");
	add_vlan(&host_a, "198.51.100.1", "24");
	ASSERT_TRUE(WAIT_FOR(is_in_group(&host_b, "top", group)));

	end_create(&a, port_open(DEVICE_A, "198.51.100.1"), UD);
	a.peer = b;
	b->peer = &a;
	end_advance_with(&a, qp_attr(&a, &gid, MULTICAST_QPN), IBV_QPS_RTS);
	EXPECT_TRUE(transfers(&a, IBV_WR_SEND, 0, 100));
}

/* Each VLAN is on a macvlan, as two containers would have them, and gets a copy of each frame. */
TEST_F(plain, member_hears_one_of_two_copies_of_a_vlan)
{
	static const char group[] = "233.252.0.1";
	struct end *b = &self->pair->b;
	union ibv_gid gid;

	ns_enter(host_b.ns);
	for (int i = 0; i < 2; i++) {
		run_ip("link add under%d link %s up type macvlan\n"
		       "link add top%d link under%d up type vlan id %d\n"
		       "address add 198.51.100.%d/24 dev top%d", i, host_b.netdev, i, i, VLAN_ID,
		       i + 2, i);
		port_open(DEVICE_B, format("198.51.100.%d", i + 2));
	}
	parse_gid(group, &gid);
	ASSERT_EQ(0, ibv_attach_mcast(b->qp, &gid, 0));
	EXPECT_TRUE(is_in_group(&host_b, "top0", group));
	EXPECT_FALSE(is_in_group(&host_b, "top1", group));

	run_ip("link delete top0");
	EXPECT_TRUE(WAIT_FOR(is_in_group(&host_b, "top1", group)));
}

TEST_F(plain, group_is_source_specific_again_once_left)
{
	struct group_source_req req = { .gsr_interface = if_nametoindex(host_a.netdev) };
	struct sockaddr_in *source = (void *)&req.gsr_source, *group = (void *)&req.gsr_group;
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	union ibv_gid gid;

	*source = (struct sockaddr_in){ AF_INET, .sin_addr.s_addr = inet_addr("192.0.2.7") };
	*group = (struct sockaddr_in){ AF_INET, .sin_addr.s_addr = inet_addr("232.1.1.1") };
	ASSERT_EQ(0, setsockopt(fd, IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP, &req, sizeof(req)));
	parse_gid("232.1.1.1", &gid);
	ASSERT_EQ(0, ibv_attach_mcast(self->pair->a.qp, &gid, 0));
	ASSERT_EQ(0, ibv_detach_mcast(self->pair->a.qp, &gid, 0));

	/* Only a group that is any-source gets through from a source that nobody named. */
	EXPECT_EQ(0, run("ip route get 232.1.1.1 from 192.0.2.7 iif %s >/dev/null", host_a.netdev));
	EXPECT_NE(0, run("ip route get 232.1.1.1 from 192.0.2.8 iif %s >/dev/null 2>&1",
			 host_a.netdev));
}

TEST_F(plain, wrong_qkey_counts_at_the_port)
{
	struct end *a = &self->pair->a, *b = &self->pair->b;
	struct ibv_port_attr port;
	struct request req;

	request_init(&req, a, IBV_WR_SEND, 1, 0, 100);
	req.wr.wr.ud.remote_qkey ^= 1;
	ASSERT_EQ(0, submit(a, &req));
	ASSERT_TRUE(counts(b->port, ROX_COUNTER_RX_DROP_QKEY, 1));
	ASSERT_EQ(0, ibv_query_port(b->port->ctx, 1, &port));
	EXPECT_EQ(1, port.qkey_viol_cntr);
}

TEST_F(plain, datagram_size_follows_the_mtu)
{
	struct end *a = &self->pair->a;

	ns_enter(host_b.ns);
	run_ip("link set %s mtu 9000", host_b.netdev);
	ns_enter(host_a.ns);
	run_ip("link set %s mtu 9000", host_a.netdev);
	EXPECT_TRUE(transfers(a, IBV_WR_SEND, 0, 4096));

	run_ip("link set %s mtu 1500", host_a.netdev);
	ASSERT_EQ(0, post(a, IBV_WR_SEND, 1, 0, MTU + 1));
	EXPECT_TRUE(completes(a, 1, IBV_WC_LOC_LEN_ERR));
}

TEST_MAIN(bed_init, "ping", "rping", "tc", "CONFIG_INFINIBAND_ADDR_TRANS", "CONFIG_IP_MULTICAST",
	  "CONFIG_MACVLAN", "CONFIG_NET_SCH_TBF", "CONFIG_VLAN_8021Q")
