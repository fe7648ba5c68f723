// SPDX-License-Identifier: GPL-2.0
/* Mixed RC traffic over a link that loses, duplicates and reorders single packets. */
#include <pthread.h>
#include <sched.h>

#include "lib/harness.h"
#include "lib/operations.h"

#define LONGEST (8 * MTU)
#define DEPTH 16

/* SENDs and WRITEs come first. rxe can complete the others with the wrong data. */
static const enum ibv_wr_opcode mix[] = {
	IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
	IBV_WR_ATOMIC_WRITE, IBV_WR_FLUSH,
};

FIXTURE(lossy) {
	struct port *a, *b;
	struct end *sender;
	size_t choices;
};

FIXTURE_VARIANT(lossy) {
	const char *driver_b;
	bool b_sends;
};

FIXTURE_VARIANT_ADD(lossy, rox_to_rox) { "rox" };
FIXTURE_VARIANT_ADD(lossy, rox_to_rxe) { "rxe" };
FIXTURE_VARIANT_ADD(lossy, rxe_to_rox) { "rxe", true };

FIXTURE_SETUP(lossy)
{
	bool with_rxe = !strcmp(variant->driver_b, "rxe");
	struct pair *pair;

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
	pair = pair_connect(self->a, self->b,
			    OPTIONS(.timeout = 15, .retry_cnt = 7, .depth = DEPTH,
				    .size = DEPTH * LONGEST, .every_operation = !with_rxe));
	self->sender = variant->b_sends ? &pair->b : &pair->a;
	self->choices = with_rxe ? ARRAY_SIZE(opcodes) : ARRAY_SIZE(mix);
	/* This also resolves both neighbours while the link is sound. */
	ASSERT_TRUE(transfers(self->sender, IBV_WR_SEND, 0, 1));
}

FIXTURE_TEARDOWN_PARENT(lossy)
{
	devices_remove();
}

/* netem reorders by sending a packet ahead of those that it delays. */
static void spoil_link(int percent)
{
	const struct host *hosts[] = { &host_a, &host_b };
	const char *troubles = format("loss %1$d%% duplicate %1$d%% reorder %1$d%%", percent);

	for_each(host, hosts) {
		ns_enter((*host)->ns);
		run_tc("qdisc add dev %s root netem delay 1ms %s", (*host)->netdev, troubles);
	}
}

static __u64 repairs(struct port *port)
{
	return counted(port, ROX_COUNTER_TX_RETRANSMITTED_PKTS) +
	       counted(port, ROX_COUNTER_OUT_OF_SEQUENCE);
}

TEST_F_TIMEOUT(lossy, everything_arrives_at_5_percent, SOAK_TIMEOUT)
{
	const unsigned int count = rounds(60, 5000);

	spoil_link(5);
	EXPECT_EQ(count, mixes(self->sender, mix, self->choices, count, LONGEST, 5));
	EXPECT_TRUE(cq_is_empty(self->sender) && cq_is_empty(self->sender->peer));
	EXPECT_GT(repairs(self->a), 0);
}

TEST_F_TIMEOUT(lossy, only_retries_run_out_at_20_percent, SOAK_TIMEOUT)
{
	const unsigned int count = rounds(12, 500);
	unsigned int done;

	spoil_link(20);
	done = mixes(self->sender, mix, self->choices, count, LONGEST, 20);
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
