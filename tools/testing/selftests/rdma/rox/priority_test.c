// SPDX-License-Identifier: GPL-2.0
/* The service level, as the priority in a VLAN's tag. */
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <linux/if_packet.h>

#include "lib/capture.h"
#include "lib/harness.h"
#include "lib/operations.h"

#define ADDR_A "198.51.100.1"
#define ADDR_B "198.51.100.2"
#define VLAN_ID 5
#define PRIORITY_SHIFT 13

/* Closes a capture, and returns a bit for each priority that an IPv4 RoCE packet in it had. */
static unsigned int priorities_seen(int fd)
{
	long control[CMSG_SPACE(sizeof(struct tpacket_auxdata)) / sizeof(long)];
	unsigned int seen = 0;
	struct {
		struct iphdr ip;
		struct udphdr udp;
	} frame;
	struct msghdr msg = {
		.msg_iov = &(struct iovec){ &frame, sizeof(frame) },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};

	while (recvmsg(fd, &msg, MSG_DONTWAIT) > 0) {
		struct tpacket_auxdata *aux = (void *)CMSG_DATA(CMSG_FIRSTHDR(&msg));

		if (frame.ip.version != IPVERSION || frame.ip.protocol != IPPROTO_UDP ||
		    ntohs(frame.udp.dest) != ROCE_PORT)
			continue;
		REQUIRE(aux->tp_vlan_tci % (1 << PRIORITY_SHIFT) == VLAN_ID);
		seen |= 1 << (aux->tp_vlan_tci >> PRIORITY_SHIFT);
	}
	close(fd);
	return seen;
}

FIXTURE(vlan) {
	struct port *a, *b;
};

/* Both hosts have their addresses on an interface called "top". */
FIXTURE_VARIANT(vlan) {
	const char *commands;
	/* What the egress map makes of a low-delay TOS, which is the stack's priority 6. */
	int low_delay;
};

#define VLAN(name, options) "link add " name " link wire up type vlan id 5 " options "\n"

FIXTURE_VARIANT_ADD(vlan, plain) { VLAN("top", "") };
FIXTURE_VARIANT_ADD(vlan, mapped) { VLAN("top", "egress-qos-map 3:1 5:2 6:5"), 5 };
FIXTURE_VARIANT_ADD(vlan, tag_in_frame) { VLAN("top", "reorder_hdr off") };
FIXTURE_VARIANT_ADD(vlan, under_macvlan) {
	VLAN("middle", "") "link add top link middle up type macvlan\n"
};

FIXTURE_SETUP(vlan)
{
	host_a.netdev = "wire";
	host_b.netdev = "wire";
	hosts_create(&host_a, &host_b, 1500);
	ns_enter(host_b.ns);
	run_ip("%saddress add " ADDR_B "/24 dev top", variant->commands);
	bed_create_devices("");
	run_ip("%saddress add " ADDR_A "/24 dev top", variant->commands);
	ASSERT_TRUE(answers_ping(NULL, ADDR_B));
	self->a = port_open(DEVICE_A, ADDR_A);
	self->b = port_open(DEVICE_B, ADDR_B);
}

FIXTURE_TEARDOWN_PARENT(vlan)
{
	devices_remove();
}

static void connect_at(struct end *end, int level, int traffic_class)
{
	struct ibv_qp_attr attr = qp_attr(end, &end->peer->port->gid, end->peer->qp->qp_num);

	attr.ah_attr.sl = level;
	attr.ah_attr.grh.traffic_class = traffic_class;
	end_advance_with(end, attr, IBV_QPS_RTS);
}

TEST_F(vlan, service_level_is_the_priority)
{
	static const struct {
		int level, traffic_class, priority;
	} rows[] = { { 3, 0, 3 }, { 7, IPTOS_LOWDELAY, 7 }, { 9, 0, 1 }, { 0, 0, 0 } };

	for_each(type, transports) {
		for_each(row, rows) {
			struct pair *pair = pair_create(self->a, self->b, OPTIONS(.type = *type));
			int requests = capture_open(&host_b), answers = capture_open(&host_a);
			bool reliable = *type == IBV_QPT_RC;

			connect_at(&pair->a, row->level, row->traffic_class);
			connect_at(&pair->b, 5, 0);
			EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, MTU));
			if (reliable)
				EXPECT_TRUE(transfers(&pair->a, IBV_WR_RDMA_READ, 0, 5 * MTU));
			EXPECT_EQ(1 << row->priority, priorities_seen(requests))
				TH_LOG("at level %d, on a QP of type %d", row->level, *type);
			EXPECT_EQ(reliable << 5, priorities_seen(answers));
			pair_destroy(pair);
		}
	}
}

/* This is how rox marks a packet of its own that is to have priority 7. */
TEST_F(vlan, socket_cannot_ask_for_a_priority)
{
	struct sockaddr_in peer = { AF_INET, htons(ROCE_PORT), { inet_addr(ADDR_B) } };
	int fd = capture_open(&host_b), sender = socket(AF_INET, SOCK_DGRAM, 0), mark = 0xb770;

	ASSERT_EQ(0, setsockopt(sender, SOL_SOCKET, SO_PRIORITY, &mark, sizeof(mark)));
	ASSERT_EQ(1, sendto(sender, "", 1, 0, (struct sockaddr *)&peer, sizeof(peer)));
	ASSERT_TRUE(counts(self->b, ROX_COUNTER_RX_DROP_MALFORMED, 1));
	EXPECT_EQ(1 << 0, priorities_seen(fd));
}

/* rdma_cm takes its service level from the egress map, which must not apply a second time. */
TEST_F(vlan, connection_manager_maps_its_tos_once)
{
	const char *ports = "/sys/kernel/config/rdma_cm/" DEVICE_A;
	int fd = capture_open(&host_b);
	FILE *server;

	ASSERT_EQ(0, run("modprobe rdma_ucm && mkdir %s", ports));
	EXPECT_EQ(0, write_file(format("%s/ports/1/default_roce_tos", ports),
				format("%d", IPTOS_LOWDELAY)));
	ASSERT_EQ(0, rmdir(ports));
	ns_enter(host_b.ns);
	server = popen("exec timeout 60 rping -s -V -C 1 -a " ADDR_B " 2>/dev/null", "w");
	ASSERT_NE(NULL, server);
	ns_enter(host_a.ns);
	/* It is refused until the server listens. */
	EXPECT_TRUE(WAIT_FOR(!run("exec timeout 60 rping -c -V -C 1 -a " ADDR_B " 2>/dev/null")));
	EXPECT_EQ(0, pclose(server));
	EXPECT_EQ(1 << variant->low_delay, priorities_seen(fd));
}

TEST_MAIN(bed_init, "ping", "rping", "CONFIG_INFINIBAND_ADDR_TRANS_CONFIGFS", "CONFIG_MACVLAN",
	  "CONFIG_VLAN_8021Q")
