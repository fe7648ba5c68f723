// SPDX-License-Identifier: GPL-2.0
/* Ports on lo, on tunnels and in VRFs. Most of them have no MAC address. */
#include <fcntl.h>
#include <net/if.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include "lib/harness.h"
#include "lib/operations.h"

static const char *const addresses[][2] = {
	{ "198.51.100.1", "198.51.100.2" },
	{ "2001:db8::1", "2001:db8::2" },
};

/* Returns the index of an address in the table of port 1, or -1. */
static int gid_index(struct ibv_context *ctx, const char *addr)
{
	struct ibv_gid_entry entries[32];
	ssize_t count = ibv_query_gid_table(ctx, entries, ARRAY_SIZE(entries), 0);
	union ibv_gid gid;

	REQUIRE(count >= 0);
	parse_gid(addr, &gid);
	for (int i = 0; i < count; i++)
		if (!memcmp(&entries[i].gid, &gid, sizeof(gid)))
			return entries[i].gid_index;
	return -1;
}

static struct ibv_port_attr query(struct port *port)
{
	struct ibv_port_attr attr;

	REQUIRE(!ibv_query_port(port->ctx, 1, &attr));
	return attr;
}

static __u64 guid_of(struct port *port)
{
	return ibv_get_device_guid(port->ctx->device);
}

/* Uses each transport in both directions, with packets of the whole active MTU. */
static bool carries_every_transport(struct port *a, struct port *b)
{
	enum ibv_mtu mtu = query(a).active_mtu;

	for_each(type, transports) {
		struct pair *pair = pair_connect(a, b, OPTIONS(.type = *type, .mtu = mtu));
		__u32 len = *type == IBV_QPT_UD ? 128 << mtu : 9 * KIB + 1;

		if (!transfers(&pair->a, IBV_WR_SEND, 0, len) ||
		    !transfers(&pair->b, IBV_WR_SEND_WITH_IMM, 3, len) ||
		    (*type == IBV_QPT_RC && !transfers(&pair->a, IBV_WR_RDMA_READ, 0, len))) {
			note("on a QP of type %d", *type);
			return false;
		}
		pair_destroy(pair);
	}
	return true;
}

FIXTURE(lo) {
};

FIXTURE_VARIANT(lo) {
	bool by_directory;
};

FIXTURE_VARIANT_ADD(lo, link) { false };
FIXTURE_VARIANT_ADD(lo, directory) { true };

/* The link finds its addresses there, and the directory's device sees them come. */
FIXTURE_SETUP(lo)
{
	ns_create();
	if (variant->by_directory)
		device_create(DEVICE_A, "lo", "");
	run_ip("link set lo up");
	if (!variant->by_directory)
		ASSERT_EQ(0, link_add(DEVICE_A, "rox", "lo"));
}

FIXTURE_TEARDOWN_PARENT(lo)
{
	devices_remove();
}

TEST_F(lo, carries_every_transport_by_both_paths)
{
	static const char *const addrs[] = { "127.0.0.1", "::1" };

	for_each(addr, addrs) {
		struct port *port = port_open(DEVICE_A, *addr);

		EXPECT_EQ(IBV_PORT_ACTIVE, query(port).state);
		EXPECT_EQ(IBV_MTU_4096, query(port).active_mtu);
		EXPECT_NE(0, guid_of(port));

		device_switch(DEVICE_A, "same_device", false);
		EXPECT_TRUE(carries_every_transport(port, port));
		EXPECT_EQ(0, counted(port, ROX_COUNTER_TX_SAME_DEVICE_PKTS));
		device_switch(DEVICE_A, "same_device", true);
		EXPECT_TRUE(carries_every_transport(port, port));
		EXPECT_GT(counted(port, ROX_COUNTER_TX_SAME_DEVICE_PKTS), 0);
	}
}

/* The core does this only for Ethernet. */
TEST_F(lo, gids_follow_the_addresses)
{
	for_each(row, addresses) {
		struct port *leaving, *staying;
		struct pair *pair;

		run_ip("address add %s dev lo", (*row)[0]);
		leaving = port_open(DEVICE_A, (*row)[0]);
		run_ip("address add %s dev lo", (*row)[1]);
		staying = port_open(DEVICE_A, (*row)[1]);
		pair = pair_connect(staying, staying, OPTIONS(.type = IBV_QPT_UD));

		run_ip("address delete %s dev lo", format("%s/%d", (*row)[0],
							  row == addresses ? 32 : 128));
		EXPECT_TRUE(WAIT_FOR(gid_index(leaving->ctx, (*row)[0]) < 0));
		EXPECT_TRUE(raises(staying, IBV_EVENT_GID_CHANGE, NULL));
		EXPECT_EQ(staying->gid_index, gid_index(staying->ctx, (*row)[1]));
		EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 100));
	}
}

/* Makes a TUN or TAP interface called "top". */
static int tun_open(int flags)
{
	struct ifreq req = { .ifr_name = "top", .ifr_flags = flags | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	REQUIRE(fd >= 0 && !ioctl(fd, TUNSETIFF, &req));
	return fd;
}

static void *relay(void *arg)
{
	const int *fds = arg;
	char packet[2 * KIB];
	ssize_t len;

	/* An interface that is down refuses the packet. */
	while ((len = read(fds[0], packet, sizeof(packet))) > 0)
		if (write(fds[1], packet, len) < 0 && errno != EIO)
			break;
	return NULL;
}

/* Gives each host such an interface, and joins the two. */
static void tuns_create(int flags)
{
	static int fds[3];
	pthread_t thread;

	ns_enter(host_a.ns);
	fds[0] = tun_open(flags);
	fds[2] = fds[0];
	ns_enter(host_b.ns);
	fds[1] = tun_open(flags);
	REQUIRE(!pthread_create(&thread, NULL, relay, fds));
	REQUIRE(!pthread_create(&thread, NULL, relay, fds + 1));
}

static void configure_wireguard(int side, const char *remote)
{
	/* The pairs of keys in RFC 7748, section 6.1. */
	static const char *const private[] = {
		"dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo=",
		"XasIfmJKikt54X+Lg4AO5m87sSkmGLb9HC+LJ/+I4Os=",
	};
	static const char *const public[] = {
		"hSDwCYkwp1R0i33ctD73Wg2/Og0mOBr066SpjqqbTmo=",
		"3p7bfXt9wbTTW2HC7OQ1Nz+DQ8hbeGdNrfx+FG+IK08=",
	};

	REQUIRE(!run("echo %s | wg set top listen-port 51820 private-key /dev/stdin peer %s %s",
		     private[side], public[!side],
		     format("endpoint %s:51820 allowed-ips 0.0.0.0/0,::/0", remote)));
}

FIXTURE(tunnel) {
};

/* Both hosts have their addresses on an interface called "top". */
FIXTURE_VARIANT(tunnel) {
	/* A format, for the local and the remote address of the veth pair. */
	const char *commands;
	int tun_flags;
	bool outer_ipv6;
	bool only_ipv4;
	void (*configure)(int side, const char *remote);
	/* Comes after the device has been added. */
	const char *afterwards;
	/* Is under "top", if it is not NULL. */
	const char *port;
};

#define TUNNEL(type) "link add top type " type " local %s remote %s\n"
#define VRF "link add red up type vrf table 10\n"
#define MACVLAN "link add top link wire type macvlan\n"

FIXTURE_VARIANT_ADD(tunnel, tun) { "", IFF_TUN };
FIXTURE_VARIANT_ADD(tunnel, tap) { "", IFF_TAP };
FIXTURE_VARIANT_ADD(tunnel, ipip) { TUNNEL("ipip"), .only_ipv4 = true };
FIXTURE_VARIANT_ADD(tunnel, gre) { TUNNEL("gre") };
FIXTURE_VARIANT_ADD(tunnel, ip6tnl) { TUNNEL("ip6tnl mode any"), .outer_ipv6 = true };
FIXTURE_VARIANT_ADD(tunnel, vxlan) { TUNNEL("vxlan id 5 dstport 4789") };
FIXTURE_VARIANT_ADD(tunnel, ipvlan) { "link add top link wire type ipvlan mode l2\n" };
FIXTURE_VARIANT_ADD(tunnel, in_vrf) { VRF MACVLAN "link set top master red\n" };
FIXTURE_VARIANT_ADD(tunnel, wireguard) {
	"link add top type wireguard\n", .configure = configure_wireguard
};

FIXTURE_VARIANT_ADD(tunnel, into_vrf) {
	VRF MACVLAN, .afterwards = "link set top master red", .port = "wire"
};

static void add_addresses(int side)
{
	run_ip("address replace %s/24 dev top\naddress replace %s/64 dev top nodad",
	       addresses[0][side], addresses[1][side]);
}

FIXTURE_SETUP(tunnel)
{
	static const char *const outer[][2] = {
		{ "192.0.2.1", "192.0.2.2" }, { "2001:db8:1::1", "2001:db8:1::2" }
	};
	const char *const *ends = outer[variant->outer_ipv6];

	host_a.netdev = "wire";
	host_b.netdev = "wire";
	hosts_create(&host_a, &host_b, 1500);
	if (variant->tun_flags)
		tuns_create(variant->tun_flags);

	/* One device finds its addresses there, and the other sees them come. */
	for (int side = 1; side >= 0; side--) {
		ns_enter(side ? host_b.ns : host_a.ns);
		run_ip("address add %s/64 dev wire nodad\n%slink set top up", outer[1][side],
		       format(variant->commands, ends[side], ends[!side]));
		if (variant->configure)
			variant->configure(side, ends[!side]);
		if (side)
			add_addresses(side);
		ASSERT_EQ(0, link_add(side ? DEVICE_B : DEVICE_A, "rox", variant->port ?: "top"));
		if (variant->afterwards)
			run_ip("%s", variant->afterwards);
		if (!side || variant->afterwards)
			add_addresses(side);
	}
}

FIXTURE_TEARDOWN_PARENT(tunnel)
{
	devices_remove();
}

static bool answers_on_top(const char *addr)
{
	return WAIT_FOR(!run("exec ping -qc1 -W0.2 -I top %s >/dev/null 2>&1", addr));
}

TEST_F(tunnel, carries_every_transport)
{
	for (int i = 0; i < (variant->only_ipv4 ? 1 : 2); i++) {
		struct port *a = port_open(DEVICE_A, addresses[i][0]);
		struct port *b = port_open(DEVICE_B, addresses[i][1]);

		EXPECT_EQ(IBV_PORT_ACTIVE, query(a).state);
		EXPECT_EQ(IBV_MTU_1024, query(a).active_mtu);
		EXPECT_NE(0, guid_of(a));
		EXPECT_NE(guid_of(a), guid_of(b));

		/* What B sends is in batches, which the stack cuts for the tunnel. */
		device_switch(DEVICE_B, "hardware_gso", true);
		ASSERT_TRUE(answers_on_top(addresses[i][1]));
		EXPECT_TRUE(carries_every_transport(a, b))
			TH_LOG("from %s", addresses[i][0]);
		EXPECT_EQ(0, counted(a, ROX_COUNTER_RX_ICRC_ENCAPSULATED));
		EXPECT_EQ(0, counted(b, ROX_COUNTER_RX_ICRC_ENCAPSULATED));
	}

	/* This waits for every GID to let go of the interface. */
	run_ip("link delete top");
	EXPECT_TRUE(variant->port || WAIT_FOR(!device_exists(DEVICE_A)));
}

FIXTURE(tun) {
};

FIXTURE_SETUP(tun)
{
	host_a.ns = ns_create();
	host_b.ns = ns_create();
	tuns_create(IFF_TUN);
	for (int side = 1; side >= 0; side--) {
		ns_enter(side ? host_b.ns : host_a.ns);
		run_ip("link set top up");
		add_addresses(side);
	}
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "top"));
	ns_enter(host_b.ns);
}

FIXTURE_TEARDOWN_PARENT(tun)
{
	devices_remove();
}

/* rxe checks each ICRC too. On TUN it would loop its own packets back, so it is behind a router. */
TEST_F(tun, reaches_rxe)
{
	static const char *const far_addrs[] = { "192.0.2.2", "2001:db8:1::2" };
	struct host router = { host_b.ns, "onward", "192.0.2.1" };
	struct host far = { ns_create(), "far", far_addrs[0] };

	hosts_join(&router, &far, 1500);
	ASSERT_EQ(0, write_file("/proc/sys/net/ipv4/ip_forward", "1"));
	ASSERT_EQ(0, write_file("/proc/sys/net/ipv6/conf/all/forwarding", "1"));
	run_ip("address add 2001:db8:1::1/64 dev onward");
	ns_enter(far.ns);
	run_ip("address add %s/64 dev far\nroute add default via %s\n"
	       "route add default via 2001:db8:1::1", far_addrs[1], router.addr);
	ASSERT_EQ(0, link_add(DEVICE_B, "rxe", "far"));
	ns_enter(host_a.ns);
	run_ip("route add 0.0.0.0/0 dev top\nroute add ::/0 dev top");

	for (int i = 0; i < 2; i++) {
		struct pair *pair;

		ASSERT_TRUE(answers_ping(NULL, far_addrs[i]));
		pair = pair_connect(port_open(DEVICE_A, addresses[i][0]),
				    port_open(DEVICE_B, far_addrs[i]), OPTIONS());
		EXPECT_TRUE(transfers(&pair->a, IBV_WR_RDMA_WRITE, 0, 9 * KIB));
		EXPECT_TRUE(transfers(&pair->a, IBV_WR_RDMA_READ, 0, 9 * KIB));
	}
}

TEST_F(tun, port_follows_the_interface_to_another_namespace)
{
	struct port *before = port_open(DEVICE_A, addresses[0][0]);
	int container;

	ASSERT_EQ(0, link_add(DEVICE_B, "rox", "top"));
	container = ns_create();
	ns_enter(host_a.ns);
	run_ip("link set top netns /proc/self/fd/%d", container);
	EXPECT_EQ(-1, gid_index(before->ctx, addresses[0][0]));
	EXPECT_EQ(IBV_PORT_DOWN, query(before).state);

	ns_enter(container);
	run_ip("link set top up");
	add_addresses(0);
	for_each(row, addresses)
		EXPECT_TRUE(carries_every_transport(port_open(DEVICE_A, (*row)[0]),
						    port_open(DEVICE_B, (*row)[1])));
}

/* The core takes the peer's address of such a pair for the port's own. */
TEST_F(tun, peer_of_a_point_to_point_address_is_not_local)
{
	struct port *a = port_open(DEVICE_A, addresses[0][0]);

	run_ip("address add 203.0.113.2/32 dev top");
	ASSERT_EQ(0, link_add(DEVICE_B, "rox", "top"));
	ns_enter(host_a.ns);
	run_ip("address add 203.0.113.1 peer 203.0.113.2 dev top\naddress add 192.0.2.1 dev top");
	port_open(DEVICE_A, "192.0.2.1");
	EXPECT_TRUE(carries_every_transport(a, port_open(DEVICE_B, "203.0.113.2")));
}

/* The core would keep the GIDs, and they the interface. */
TEST(upper_without_ethernet_can_be_deleted)
{
	struct ibv_context *ctx;

	ns_create();
	run_ip("link set lo up\n"
	       "link add top up type vxlan external gpe dstport 4790 dev lo\n"
	       "address add %s/24 dev top", addresses[0][0]);
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "lo"));
	ctx = port_open(DEVICE_A, addresses[0][0])->ctx;
	run_ip("link delete top");
	EXPECT_EQ(-1, gid_index(ctx, addresses[0][0]));
	EXPECT_EQ(0, link_delete(DEVICE_A));
}

TEST(addresses_of_one_device_are_local_only_within_a_vrf)
{
	static const char *const vrfs[] = { "red", "red", "blue" };
	struct port *ports[ARRAY_SIZE(vrfs)];

	ns_create();
	run_ip(VRF "link add blue up type vrf table 11\n"
	       "link add wire up type veth peer name other\nlink set other up");
	ASSERT_EQ(0, link_add(DEVICE_A, "rox", "wire"));
	for (int i = 0; i < ARRAY_SIZE(vrfs); i++) {
		run_ip("link add top%d link wire up master %s type macvlan mode bridge\n"
		       "address add 192.0.2.%d/24 dev top%d", i, vrfs[i], i + 1, i);
		ports[i] = port_open(DEVICE_A, format("192.0.2.%d", i + 1));
	}
	/* The core sends an ARP request for the peer, which then has a local source. */
	ASSERT_EQ(0, write_file("/proc/sys/net/ipv4/conf/all/accept_local", "1"));

	EXPECT_TRUE(carries_every_transport(ports[0], ports[2]));
	EXPECT_EQ(0, counted(ports[0], ROX_COUNTER_TX_SAME_DEVICE_PKTS));
	EXPECT_TRUE(carries_every_transport(ports[0], ports[1]));
	EXPECT_GT(counted(ports[0], ROX_COUNTER_TX_SAME_DEVICE_PKTS), 0);
	device_switch(DEVICE_A, "same_device", false);
	EXPECT_TRUE(carries_every_transport(ports[0], ports[1]));
	EXPECT_EQ(0, link_delete(DEVICE_A));
}

static void unload_tunnels(void)
{
	run("exec modprobe -qr ipip ip_gre ip6_tunnel");
}

static void setup(void)
{
	/* Each of these adds an interface to every namespace. */
	if (!exists("/sys/module/ip_tunnel") && !exists("/sys/module/ip6_tunnel"))
		atexit(unload_tunnels);
	bed_init();
}

TEST_MAIN(setup, "ping", "wg", "CONFIG_IPV6_TUNNEL", "CONFIG_IPVLAN", "CONFIG_MACVLAN",
	  "CONFIG_NET_IPGRE", "CONFIG_NET_IPIP", "CONFIG_NET_VRF", "CONFIG_RDMA_RXE", "CONFIG_TUN",
	  "CONFIG_VXLAN", "CONFIG_WIREGUARD")
