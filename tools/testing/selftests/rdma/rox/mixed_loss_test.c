// SPDX-License-Identifier: GPL-2.0
/* Mixed RC traffic over a link that loses, duplicates and reorders single packets. */
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>

#include "lib/harness.h"
#include "lib/operations.h"

#define LONGEST (8 * MTU)
#define DEPTH 16

#define OP(name) (1 << IBV_WR_##name)
#define ACKED (OP(SEND) | OP(SEND_WITH_IMM) | OP(RDMA_WRITE) | OP(RDMA_WRITE_WITH_IMM))
#define READ OP(RDMA_READ)
#define FETCHES (OP(ATOMIC_CMP_AND_SWP) | OP(ATOMIC_FETCH_AND_ADD))
#define ANY (ACKED | READ | FETCHES | OP(ATOMIC_WRITE) | OP(FLUSH))

/*
 * These are left out with rxe, since each fails between two rxe devices too:
 *
 * - An ACK that a READ's response overtakes can make rxe's requester complete
 *   the READ with part of its data. So where answers change places, it gets
 *   either no READ of several packets, or nothing that draws an ACK.
 * - rxe's requester repeats an atomic WRITE with an address of zero. So those
 *   go only where no request is lost.
 * - rxe's responder fails a duplicate READ if that or the latest request is
 *   empty. mixes() makes no empty request.
 *
 * And only rxe agrees with the ICRC that rxe gives a FLUSH.
 */

FIXTURE(lossy) {
	struct port *a, *b;
	struct end *sender;
	/* The operations that the two devices can exchange. */
	unsigned int shared;
};

FIXTURE_VARIANT(lossy) {
	const char *driver_b;
	bool b_sends;
};

FIXTURE_VARIANT_ADD(lossy, rox_to_rox) { "rox" };
FIXTURE_VARIANT_ADD(lossy, rox_to_rxe) { "rxe" };
FIXTURE_VARIANT_ADD(lossy, rxe_to_rox) { "rxe", true };

/* Returns the sending end of a new connection. */
static struct end *new_sender(FIXTURE_DATA(lossy) * self, bool b_sends, int timeout)
{
	struct pair *pair = pair_connect(self->a, self->b,
					 OPTIONS(.timeout = timeout, .depth = DEPTH,
						 .size = DEPTH * LONGEST, .every_operation = true));

	return b_sends ? &pair->b : &pair->a;
}

FIXTURE_SETUP(lossy)
{
	bool with_rxe = !strcmp(variant->driver_b, "rxe");

	hosts_create(&host_a, &host_b, 1500);
	/* netem would take a batch for one packet. */
	device_create(DEVICE_A, host_a.netdev, "gso=0");
	ns_enter(host_b.ns);
	if (with_rxe)
		REQUIRE(!link_add(DEVICE_B, "rxe", host_b.netdev));
	else
		device_create(DEVICE_B, host_b.netdev, "gso=0");
	self->a = port_open(DEVICE_A, host_a.addr);
	self->b = port_open(DEVICE_B, host_b.addr);
	self->sender = new_sender(self, variant->b_sends, 15);
	self->shared = with_rxe ? ANY & ~OP(FLUSH) : ANY;
	/* This also resolves both neighbours while the link is sound. */
	ASSERT_TRUE(transfers(self->sender, IBV_WR_SEND, 0, 1));
}

FIXTURE_TEARDOWN_PARENT(lossy)
{
	devices_remove();
}

/* netem reorders by sending a packet ahead of those that it delays. */
static void spoil_egress(const struct host *host, int percent, bool reorders)
{
	ns_enter(host->ns);
	run_tc("qdisc add dev %s root netem delay 1ms loss %d%% duplicate %d%% reorder %d%%",
	       host->netdev, percent, percent, reorders ? percent : 0);
}

static void spoil_link(int percent)
{
	spoil_egress(&host_a, percent, true);
	spoil_egress(&host_b, percent, true);
}

static void set_offload(const struct host *host, __u32 command, bool on)
{
	struct ethtool_value value = { command, on };
	struct ifreq request = { .ifr_data = (void *)&value };

	strcpy(request.ifr_name, host->netdev);
	REQUIRE(!ioctl(host_socket(host, SOCK_DGRAM, 0), SIOCETHTOOL, &request));
}

/*
 * Across veth, packets that leave from different CPUs can change places. With
 * GRO on and TSO off, veth passes them through one ring instead.
 */
static void keep_order(void)
{
	const struct host *hosts[] = { &host_a, &host_b };

	for_each(host, hosts) {
		set_offload(*host, ETHTOOL_STSO, false);
		set_offload(*host, ETHTOOL_SGRO, true);
	}
}

static __u64 repairs(struct port *port)
{
	return counted(port, ROX_COUNTER_TX_RETRANSMITTED_PKTS) +
	       counted(port, ROX_COUNTER_OUT_OF_SEQUENCE) +
	       counted(port, ROX_COUNTER_DUPLICATE_REQUEST);
}

/* Is like mixes(), for a set of operations. */
static unsigned int mixes_of(struct end *sender, unsigned int ops, unsigned int count,
			     __u32 longest, unsigned int seed)
{
	enum ibv_wr_opcode choices[32];
	size_t choice_count = 0;

	for (int opcode = 0; ops >> opcode; opcode++)
		if (ops >> opcode & 1)
			choices[choice_count++] = opcode;
	return mixes(sender, choices, choice_count, count, longest, seed);
}

static bool all_arrive(struct end *sender, unsigned int ops, unsigned int count, __u32 longest)
{
	static unsigned int seed = 5;

	return mixes_of(sender, ops, count, longest, seed++) == count && cq_is_empty(sender) &&
	       cq_is_empty(sender->peer);
}

TEST_F_TIMEOUT(lossy, everything_arrives_at_5_percent, SOAK_TIMEOUT)
{
	const unsigned int count = rounds(60, 5000);

	spoil_link(5);
	if (variant->b_sends) {
		EXPECT_TRUE(all_arrive(new_sender(self, true, 15), READ | FETCHES, count / 2,
				       LONGEST));
		EXPECT_TRUE(all_arrive(self->sender, ACKED | FETCHES, count / 2, LONGEST));
		EXPECT_TRUE(all_arrive(self->sender, ACKED | READ | FETCHES, count, MTU));
	} else {
		EXPECT_TRUE(all_arrive(self->sender, self->shared, count, LONGEST));
	}
	EXPECT_GT(repairs(self->a), 0);
}

TEST_F_TIMEOUT(lossy, long_reads_mix_with_the_rest_where_answers_keep_order, SOAK_TIMEOUT)
{
	keep_order();
	spoil_egress(&host_a, 5, !variant->b_sends);
	spoil_egress(&host_b, 5, variant->b_sends);
	EXPECT_TRUE(all_arrive(self->sender, ACKED | READ | FETCHES, rounds(60, 5000), LONGEST));
	EXPECT_GT(repairs(self->a), 0);
}

TEST_F_TIMEOUT(lossy, atomic_writes_outlast_harm_to_the_answers, SOAK_TIMEOUT)
{
	const unsigned int ops = OP(ATOMIC_WRITE) | OP(RDMA_WRITE) | READ;

	keep_order();
	spoil_egress(variant->b_sends ? &host_a : &host_b, 10, true);
	/* rxe's requester loses one of its max_rd_atomic with each response that it misses. */
	for (int round = 0; round < rounds(2, 100); round++)
		ASSERT_TRUE(all_arrive(new_sender(self, variant->b_sends, 15), ops, 24, MTU));
}

TEST_F_TIMEOUT(lossy, only_retries_run_out_at_20_percent, SOAK_TIMEOUT)
{
	const unsigned int count = rounds(12, 500);
	unsigned int done;

	spoil_link(20);
	if (variant->b_sends)
		done = mixes_of(self->sender, ACKED | READ | FETCHES, count, MTU, 20);
	else
		done = mixes_of(self->sender, self->shared, count, LONGEST, 20);
	TH_LOG("%u of %u completed", done, count);
	if (done < count) {
		EXPECT_EQ(done, self->sender->wc.wr_id);
		EXPECT_EQ(IBV_WC_RETRY_EXC_ERR, self->sender->wc.status);
		EXPECT_EQ(IBV_QPS_ERR, state_of(self->sender));
	}
	EXPECT_GT(repairs(self->a), 0);
}

struct bystander {
	pthread_t thread;
	unsigned int turns;
};

static void *take_turns(void *arg)
{
	struct bystander *bystander = arg;

	while (!usleep(1000))
		__atomic_add_fetch(&bystander->turns, 1, __ATOMIC_RELAXED);
	return NULL;
}

/* Starts one on each CPU that the test may use, and returns how many those are. */
static int start_bystanders(struct bystander *bystanders)
{
	cpu_set_t allowed, one;
	int count = 0;

	REQUIRE(!sched_getaffinity(0, sizeof(allowed), &allowed));
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		struct bystander *next = &bystanders[count];

		if (!CPU_ISSET(cpu, &allowed))
			continue;
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		REQUIRE(!pthread_create(&next->thread, NULL, take_turns, next));
		REQUIRE(!pthread_setaffinity_np(next->thread, sizeof(one), &one));
		count++;
	}
	return count;
}

/* The whole queue is posted at once, so that the kernel could keep a CPU until it is done. */
TEST_F_TIMEOUT(lossy, steady_loss_leaves_each_cpu_to_other_tasks, SOAK_TIMEOUT)
{
	static struct bystander bystanders[CPU_SETSIZE];
	const struct host *host = variant->b_sends ? &host_b : &host_a;
	const int cpus = start_bystanders(bystanders);
	struct end *sender = self->sender;
	const __u32 len = DEPTH * LONGEST;
	struct request reqs[DEPTH];

	ns_enter(host->ns);
	run_tc("qdisc add dev %s root netem loss 2%%", host->netdev);
	for (int round = 0; round < rounds(1, 10); round++) {
		fill_random(sender->buf, len, round);
		for (int id = 0; id < DEPTH; id++) {
			request_init(&reqs[id], sender, IBV_WR_RDMA_WRITE, id, 0, len);
			reqs[id].wr.next = id + 1 < DEPTH ? &reqs[id + 1].wr : NULL;
		}
		for (int i = 0; i < cpus; i++)
			__atomic_store_n(&bystanders[i].turns, 0, __ATOMIC_RELAXED);
		ASSERT_EQ(0, submit(sender, reqs));
		for (int id = 0; id < DEPTH; id++)
			ASSERT_TRUE(succeeds(sender, id));
		/* One turn may have come before the first packet, and one after the last. */
		for (int i = 0; i < cpus; i++)
			ASSERT_GT(__atomic_load_n(&bystanders[i].turns, __ATOMIC_RELAXED), 2);
		ASSERT_TRUE(same_bytes(sender->buf, sender->peer->buf, len));
	}
	EXPECT_GT(repairs(self->a), 0);
}

TEST_MAIN(bed_init, "tc", "CONFIG_NET_SCH_NETEM", "CONFIG_RDMA_RXE")
