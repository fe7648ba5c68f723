// SPDX-License-Identifier: GPL-2.0
/* Which counter set each port gets, and that the pool gets back what it gave. */
#include <netinet/in.h>

#include <infiniband/roxdv.h>

#include "lib/harness.h"

/* Small enough to run out. */
#define POOL 4

#define BOND_ADDR "203.0.113.1"

/* A second veth pair between the two namespaces. */
static struct host second_a = { .netdev = "second_a", .addr = "198.51.100.1" };
static struct host second_b = { .netdev = "second_b", .addr = "198.51.100.2" };

static void set_pool(int size)
{
	module_reload(format("counter_sets=%d", size));
}

static __u64 set_of(const char *device, int port)
{
	return read_number(format(DEBUGFS "/devices/%s/ports/%d/counter_set", device, port));
}

/* A letter a port: A if it allocated a set, D for its default, S for port 1's from the pool. */
static const char *policy(const char *device)
{
	struct ibv_context *ctx = open_device(device);
	struct roxdv_port_attr attr;
	char letters[9] = {};

	for (int port = 1; exists(format(SYSFS "/%s/ports/%d", device, port)); port++) {
		const char *dir = format(DEBUGFS "/devices/%s/ports/%d", device, port);
		bool allocated = read_number(format("%s/counter_set_allocated", dir));
		__u64 set = set_of(device, port);

		REQUIRE(!roxdv_query_port(ctx, port, &attr, sizeof(attr)));
		REQUIRE(attr.counter_set == set);
		REQUIRE(attr.flags == (allocated ? ROXDV_PORT_OWNS_COUNTER_SET : 0));
		if (allocated)
			letters[port - 1] = set >= 1 && set <= POOL ? 'A' : '?';
		else
			letters[port - 1] = !set ? 'D' : set == set_of(device, 1) ? 'S' : '?';
	}
	REQUIRE(roxdv_query_port(ctx, 0, &attr, sizeof(attr)) == EINVAL);
	REQUIRE(roxdv_query_port(ctx, strlen(letters) + 1, &attr, sizeof(attr)) == EINVAL);
	REQUIRE(!ibv_close_device(ctx));
	return format("%s", letters);
}

static bool sends_to_itself(const char *device, int num, const char *addr, __u32 len)
{
	struct port *port = port_open_nth(device, num, addr);
	struct pair *pair = pair_connect(port, port, OPTIONS(.timeout = 24));

	return transfers(&pair->a, IBV_WR_SEND, 0, len) && counts(port, ROX_COUNTER_TX_BYTES, len);
}

static __u64 tx_bytes(const char *device, int port)
{
	return hw_counter(device, port, "tx_bytes");
}

FIXTURE(ports) {
};

FIXTURE_SETUP(ports)
{
	ASSERT_EQ(POOL, pool_free());
}

FIXTURE_TEARDOWN_PARENT(ports)
{
	devices_remove();
	EXPECT_TRUE(WAIT_FOR(pool_free() == POOL));
}

TEST_F(ports, link_takes_one_set)
{
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "veth_a"));
	EXPECT_STREQ("A", policy(DEVICE_A));
	EXPECT_EQ(POOL - 1, pool_free());
}

TEST_F(ports, port_on_lo_takes_a_set_too)
{
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "lo"));
	EXPECT_STREQ("A", policy(DEVICE_A));
}

TEST_F(ports, two_ports_count_apart)
{
	struct port *ends[2][2];

	ns_enter(host_b.ns);
	device_create(DEVICE_B, "veth_b second_b", "");
	ns_enter(host_a.ns);
	device_create(DEVICE_A, "veth_a second_a", "");
	EXPECT_STREQ("AA", policy(DEVICE_A));
	EXPECT_STREQ("AA", policy(DEVICE_B));
	EXPECT_EQ(0, pool_free());
	EXPECT_EQ(0x1e, 1 << set_of(DEVICE_A, 1) | 1 << set_of(DEVICE_A, 2) |
			1 << set_of(DEVICE_B, 1) | 1 << set_of(DEVICE_B, 2));

	ends[0][0] = port_open(DEVICE_A, host_a.addr);
	ends[0][1] = port_open(DEVICE_B, host_b.addr);
	ends[1][0] = port_open(DEVICE_A, second_a.addr);
	ends[1][1] = port_open(DEVICE_B, second_b.addr);
	for (int i = 0; i < 2; i++) {
		struct pair *pair = pair_connect(ends[i][0], ends[i][1], OPTIONS(.timeout = 24));

		ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 3000 + i));
	}
	for (int i = 0; i < 2; i++) {
		EXPECT_TRUE(counts(ends[i][0], ROX_COUNTER_TX_BYTES, 3000 + i));
		EXPECT_TRUE(counts(ends[i][1], ROX_COUNTER_RX_BYTES, 3000 + i));
		EXPECT_EQ(3000 + i, tx_bytes(DEVICE_A, i + 1));
		EXPECT_EQ(3000 + i, hw_counter(DEVICE_B, i + 1, "rx_bytes"));
	}

	ASSERT_TRUE(sends_to_itself(DEVICE_A, 2, second_a.addr, 100));
	EXPECT_EQ(3000, tx_bytes(DEVICE_A, 1));
	EXPECT_EQ(3101, tx_bytes(DEVICE_A, 2));
}

TEST_F(ports, empty_pool_leaves_default_sets)
{
	device_create(DEVICE_B, "spare1 spare2 spare3", "");
	device_create(DEVICE_A, "spare4 veth_a second_a", "");
	EXPECT_STREQ("ADD", policy(DEVICE_A));
	EXPECT_EQ(0, pool_free());

	/* Each port has a default set of its own. */
	ASSERT_TRUE(sends_to_itself(DEVICE_A, 2, host_a.addr, 200));
	ASSERT_TRUE(sends_to_itself(DEVICE_A, 3, second_a.addr, 300));
	EXPECT_EQ(0, tx_bytes(DEVICE_A, 1));
	EXPECT_EQ(200, tx_bytes(DEVICE_A, 2));
	EXPECT_EQ(300, tx_bytes(DEVICE_A, 3));

	ASSERT_EQ(0, config_remove(DEVICE_B));
	EXPECT_EQ(3, pool_free());
	EXPECT_STREQ("ADD", policy(DEVICE_A));
}

TEST_F(ports, bonded_ports_share_a_set)
{
	device_create(DEVICE_A, "slave1 slave2 veth_a", "");
	EXPECT_STREQ("ASA", policy(DEVICE_A));
	EXPECT_EQ(POOL - 2, pool_free());

	ASSERT_TRUE(sends_to_itself(DEVICE_A, 1, BOND_ADDR, 100));
	ASSERT_TRUE(sends_to_itself(DEVICE_A, 2, BOND_ADDR, 20));
	EXPECT_EQ(120, tx_bytes(DEVICE_A, 1));
	EXPECT_EQ(120, tx_bytes(DEVICE_A, 2));
	EXPECT_EQ(0, tx_bytes(DEVICE_A, 3));
}

TEST_F(ports, bonded_ports_agree_on_bound_qps)
{
	struct port *ports[2];
	__u64 sent = 0;

	device_create(DEVICE_A, "slave1 slave2 veth_a", "");
	for (int i = 0; i < 2; i++)
		ports[i] = port_open_nth(DEVICE_A, i + 1, BOND_ADDR);

	for_each(bound, ports) {
		struct pair *pair = pair_connect(*bound, *bound, OPTIONS(.timeout = 24));

		ASSERT_EQ(0, run("rdma statistic qp bind link " DEVICE_A "/%d lqpn %u",
				 (*bound)->num, pair->a.qp->qp_num));
		ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 100));
		sent += 100;

		/* The second time, the core has only the counter's history. */
		for (int gone = 0; gone < 2; gone++) {
			for_each(port, ports) {
				EXPECT_TRUE(counts(*port, ROX_COUNTER_TX_BYTES, sent));
				EXPECT_EQ(sent, tx_bytes(DEVICE_A, (*port)->num));
			}
			if (!gone)
				pair_destroy(pair);
		}
	}
	EXPECT_EQ(read_number(SYSFS "/" DEVICE_A "/ports/1/counters/port_xmit_data"),
		  read_number(SYSFS "/" DEVICE_A "/ports/2/counters/port_xmit_data"));
	EXPECT_EQ(0, tx_bytes(DEVICE_A, 3));
}

TEST_F(ports, bonded_ports_share_a_default_set)
{
	device_create(DEVICE_B, "spare1 spare2 spare3 spare4", "");
	device_create(DEVICE_A, "slave1 slave2", "");
	EXPECT_STREQ("DD", policy(DEVICE_A));

	ASSERT_TRUE(sends_to_itself(DEVICE_A, 2, BOND_ADDR, 20));
	EXPECT_EQ(20, tx_bytes(DEVICE_A, 1));
	ASSERT_EQ(0, config_remove(DEVICE_A));
	EXPECT_EQ(0, pool_free());
}

TEST_F(ports, only_a_bond_with_port_1_counts)
{
	static const struct {
		const char *netdevs, *policy;
	} rows[] = {
		{ "slave1 spare1 slave2", "AAS" },
		{ "spare1 slave1 slave2", "AAA" },
		{ "slave1 other_slave", "AA" },
		{ "bridged1 bridged2", "AA" },
	};

	for_each(row, rows) {
		device_create(DEVICE_A, row->netdevs, "");
		EXPECT_STREQ(row->policy, policy(DEVICE_A))
			TH_LOG("on %s", row->netdevs);
		ASSERT_EQ(0, config_remove(DEVICE_A));
		EXPECT_EQ(POOL, pool_free());
	}
}

TEST_F(ports, bonding_is_judged_once)
{
	run_ip("link add late_bond type bond\nlink add late1 type veth peer name late2");
	device_create(DEVICE_A, "late1 late2", "");
	run_ip("link set late1 master late_bond\nlink set late2 master late_bond");
	EXPECT_STREQ("AA", policy(DEVICE_A));

	ASSERT_EQ(0, config_set(DEVICE_A, "enable", "0"));
	EXPECT_EQ(POOL, pool_free());
	ASSERT_EQ(0, config_set(DEVICE_A, "enable", "1"));
	EXPECT_STREQ("AS", policy(DEVICE_A));

	run_ip("link set late2 nomaster");
	EXPECT_STREQ("AS", policy(DEVICE_A));
	EXPECT_EQ(POOL - 1, pool_free());
}

TEST_F(ports, every_kind_of_removal_returns_the_sets)
{
	run_ip("link add doomed type veth");
	device_create(DEVICE_B, "spare1", "");
	device_create(DEVICE_A, "veth_a doomed", "");

	/* A process that holds the device open does not hold its sets. */
	ASSERT_TRUE(sends_to_itself(DEVICE_A, 1, host_a.addr, 100));
	ASSERT_EQ(0, link_delete(DEVICE_A));
	EXPECT_EQ(POOL - 1, pool_free());

	ASSERT_EQ(0, config_set(DEVICE_A, "enable", "1"));
	EXPECT_EQ(POOL - 3, pool_free());
	run_ip("link delete doomed");
	EXPECT_TRUE(WAIT_FOR(!device_exists(DEVICE_A) && pool_free() == POOL - 1));
	EXPECT_STREQ("A", policy(DEVICE_B));
}

TEST_F(ports, reused_set_starts_at_zero)
{
	device_create(DEVICE_B, "spare1 spare2 spare3", "");
	for (int round = 0; round < 2; round++) {
		device_create(DEVICE_A, "veth_a", "");
		EXPECT_STREQ("A", policy(DEVICE_A));
		EXPECT_EQ(0, tx_bytes(DEVICE_A, 1));
		ASSERT_TRUE(sends_to_itself(DEVICE_A, 1, host_a.addr, 100));
		ASSERT_EQ(0, config_remove(DEVICE_A));
	}
}

TEST_F(ports, failed_creation_returns_the_sets)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(ROCE_PORT) };
	int squatter = host_socket(&host_a, SOCK_DGRAM, 0);

	config_create(DEVICE_A, "spare1 spare2", "");
	ASSERT_EQ(0, bind(squatter, (struct sockaddr *)&addr, sizeof(addr)));
	EXPECT_EQ(EADDRINUSE, config_set(DEVICE_A, "enable", "1"));
	EXPECT_EQ(POOL, pool_free());
	close(squatter);

	/* A name in use is found last, at registration. */
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "spare3"));
	EXPECT_NE(0, config_set(DEVICE_A, "enable", "1"));
	EXPECT_EQ(POOL - 1, pool_free());

	config_create(DEVICE_B, "spare1 spare2 spare3", "");
	EXPECT_EQ(EEXIST, config_set(DEVICE_B, "enable", "1"));
	EXPECT_EQ(POOL - 1, pool_free());
	ASSERT_EQ(0, config_set(DEVICE_B, "netdevs", "spare1 spare2 missing"));
	EXPECT_EQ(ENODEV, config_set(DEVICE_B, "enable", "1"));
	EXPECT_EQ(POOL - 1, pool_free());

	/* The interfaces were let go as well. */
	ASSERT_EQ(0, config_set(DEVICE_B, "netdevs", "spare1 spare2"));
	ASSERT_EQ(0, config_set(DEVICE_B, "enable", "1"));
	EXPECT_STREQ("AA", policy(DEVICE_B));
}

TEST_F(ports, pool_size_is_a_parameter)
{
	module_reload("");
	EXPECT_EQ(64, pool_free());

	set_pool(0);
	EXPECT_EQ(0, link_add(DEVICE_A, "rox", "veth_a"));
	EXPECT_STREQ("D", policy(DEVICE_A));
	EXPECT_EQ(0, pool_free());
	set_pool(POOL);
}

static void restore_pool(void)
{
	devices_remove();
	module_reload("");
}

static void setup(void)
{
	bed_create_hosts();
	second_a.ns = host_a.ns;
	second_b.ns = host_b.ns;
	hosts_join(&second_a, &second_b, 1500);
	run_ip("link add spare1 type veth peer name spare2\n"
	       "link add spare3 type veth peer name spare4\n"
	       "link add bond0 type bond mode balance-rr\n"
	       "link add slave1 type veth peer name far1\n"
	       "link add slave2 type veth peer name far2\n"
	       "link set slave1 master bond0\n"
	       "link set slave2 master bond0\n"
	       "link set far1 up\n"
	       "link set far2 up\n"
	       "link set bond0 up\n"
	       "address add " BOND_ADDR "/24 dev bond0\n"
	       "link add other_bond type bond\n"
	       "link add other_slave type veth\n"
	       "link set other_slave master other_bond\n"
	       "link add bridge0 type bridge\n"
	       "link add bridged1 type veth peer name bridged2\n"
	       "link set bridged1 master bridge0\n"
	       "link set bridged2 master bridge0");
	set_pool(POOL);
	atexit(restore_pool);
}

TEST(an_item_is_found_by_its_name)
{
	struct roxdv_counter_item item;
	struct ibv_context *ctx;

	device_create(PREFIX "named", "lo", "");
	ctx = open_device(PREFIX "named");
	ASSERT_EQ(0, roxdv_find_counter_item(ctx, 1, "RX_Bytes", &item, sizeof(item)));
	EXPECT_EQ(roxdv_port_item(1, ROXDV_COUNTER_RX_BYTES), item.item);
	ASSERT_EQ(0, roxdv_find_counter_item(ctx, 0, "tx_bytes", &item, sizeof(item)));
	EXPECT_EQ(roxdv_qp_item(0, ROXDV_COUNTER_TX_BYTES), item.item);
	EXPECT_EQ(ENOENT, roxdv_find_counter_item(ctx, 2, "tx_bytes", &item, sizeof(item)));
	EXPECT_EQ(ENOENT, roxdv_find_counter_item(ctx, 1, "tx_byte", &item, sizeof(item)));
	ASSERT_EQ(0, config_remove(PREFIX "named"));
}

TEST_MAIN(setup, "rdma", "rmmod", "CONFIG_BONDING", "CONFIG_BRIDGE")
