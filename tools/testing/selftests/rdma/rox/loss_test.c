// SPDX-License-Identifier: GPL-2.0
/* Links that lose, damage, reorder or delay packets. */

/* 134 ms, so that eight time-outs in a row are not a busy machine's doing. */
#define PAIR_OPTIONS OPTIONS(.timeout = 15, .size = 512 * KIB)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

/* netem takes a GSO batch as one packet, so the two variants lose differently. */
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };
FIXTURE_VARIANT_ADD(pair, udp_no_gso) { PATH_UDP_NO_GSO };

#define MAC_A "02:00:00:00:00:0a"
#define MAC_B "02:00:00:00:00:0b"

/* Keeps ARP out of netem's way: a damaged reply would cut the link for good. */
static void pin_neighbour(const struct host *host)
{
	const char *peer = host == &host_a ? host_b.addr : host_a.addr;

	ns_enter(host->ns);
	run_ip("neighbour replace %s lladdr %s dev %s", peer, host == &host_a ? MAC_B : MAC_A,
	       host->netdev);
}

/* Replacing a qdisc with one of its own kind would keep its options. */
static void set_qdisc(const struct host *host, const char *qdisc)
{
	ns_enter(host->ns);
	run_tc("qdisc replace dev %s root bfifo\nqdisc replace dev %s root %s", host->netdev,
	       host->netdev, qdisc);
}

static void set_qdiscs(const char *from_a, const char *from_b)
{
	set_qdisc(&host_a, from_a);
	set_qdisc(&host_b, from_b);
}

/* Streams until the link has certainly made its trouble. */
static bool endures(struct end *from, enum rox_counter sign_of_trouble, struct port *where)
{
	for (int round = 0; round < 100; round++) {
		if (!streams(from, opcodes[round % ARRAY_SIZE(opcodes)], 20, 12 * MTU + 1))
			return false;
		if (round >= 3 && counted(where, sign_of_trouble))
			return true;
	}
	note("the link made no trouble");
	return false;
}

TEST_F(pair, lost_requests_and_acks)
{
	set_qdiscs("netem loss 3%", "netem loss 10%");
	EXPECT_TRUE(endures(self->a, ROX_COUNTER_OUT_OF_SEQUENCE, self->port_b));
	EXPECT_GT(counted(self->port_a, ROX_COUNTER_TX_RETRANSMITTED_PKTS), 0);
}

TEST_F(pair, large_message)
{
	set_qdiscs("netem loss 2%", "pfifo");
	for (int i = 0; !counted(self->port_a, ROX_COUNTER_TX_RETRANSMITTED_PKTS); i++) {
		ASSERT_LT(i, 200);
		ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 512 * KIB));
	}
}

TEST_F(pair, duplicates)
{
	set_qdiscs("netem duplicate 20%", "netem duplicate 20%");
	EXPECT_TRUE(endures(self->a, ROX_COUNTER_DUPLICATE_REQUEST, self->port_b));
}

TEST_F(pair, reordering)
{
	set_qdiscs("netem delay 2ms reorder 98%", "netem delay 2ms reorder 80%");
	EXPECT_TRUE(endures(self->a, ROX_COUNTER_OUT_OF_SEQUENCE, self->port_b));
}

TEST_F(pair, damage)
{
	set_qdiscs("netem corrupt 2%", "netem corrupt 2%");
	EXPECT_TRUE(endures(self->a, ROX_COUNTER_TX_RETRANSMITTED_PKTS, self->port_a));
}

static const char *const troubles[] = {
	"netem loss 5%", "netem duplicate 20%", "netem delay 1ms reorder 90%",
};

/* Whether either end has had to put something right. */
static __u64 repairs(FIXTURE_DATA(pair) * self)
{
	return counted(self->port_a, ROX_COUNTER_TX_RETRANSMITTED_PKTS) +
	       counted(self->port_b, ROX_COUNTER_DUPLICATE_REQUEST);
}

TEST_F(pair, reads_return_the_right_data)
{
	for_each(trouble, troubles) {
		__u64 before = repairs(self);

		set_qdiscs(*trouble, *trouble);
		for (int round = 0; round < 2 || repairs(self) == before; round++) {
			ASSERT_LT(round, 100);
			ASSERT_TRUE(streams(self->a, IBV_WR_RDMA_READ, 12, 9 * MTU + 1))
				TH_LOG("%s", *trouble);
			ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_READ, 0, 0));
		}
	}
}

/* Each atomic is followed by a WRITE, whose ACK must not stand in for a lost response. */
static bool counts_up(struct end *a, __u64 *total)
{
	struct request reqs[32];
	__u64 *results = (__u64 *)a->buf;

	for (int id = 0; id < ARRAY_SIZE(reqs); id += 2) {
		struct ibv_send_wr *wr = &reqs[id].wr;
		bool swaps = id % 4;

		request_init(&reqs[id], a, swaps ? IBV_WR_ATOMIC_CMP_AND_SWP :
						   IBV_WR_ATOMIC_FETCH_AND_ADD, id, 0, 8);
		reqs[id].sge = sge_at(a, id * 8, 8);
		wr->wr.atomic.compare_add = swaps ? *total + id / 2 : 1;
		wr->wr.atomic.swap = *total + id / 2 + 1;
		wr->next = &reqs[id + 1].wr;
		request_init(&reqs[id + 1], a, IBV_WR_RDMA_WRITE, id + 1, 4096, 100);
		wr->next->next = id + 2 < ARRAY_SIZE(reqs) ? &reqs[id + 2].wr : NULL;
		results[id] = ~0ULL;
	}
	REQUIRE(!submit(a, reqs));

	for (int id = 0; id < ARRAY_SIZE(reqs); id += 2)
		if (!succeeds(a, id) || !same_field("the result", (*total)++, results[id]) ||
		    !succeeds(a, id + 1))
			return false;
	return same_field("the word", *total, *(__u64 *)a->peer->buf);
}

TEST_F(pair, atomics_are_executed_exactly_once)
{
	__u64 total = 0;

	for_each(trouble, troubles) {
		__u64 before = counted(self->port_b, ROX_COUNTER_DUPLICATE_REQUEST);

		set_qdiscs(*trouble, *trouble);
		for (int round = 0; round < 3 ||
		     counted(self->port_b, ROX_COUNTER_DUPLICATE_REQUEST) == before; round++) {
			ASSERT_LT(round, 100);
			ASSERT_TRUE(counts_up(self->a, &total))
				TH_LOG("%s", *trouble);
		}
	}
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_ATOMIC_REQUESTS, total));
}

/* A message that lost a packet is dropped whole, and the next one gets its receive. */
TEST_F(pair, uc_delivers_whole_messages_or_none)
{
	const __u32 len = 4 * MTU, count = 60;
	struct pair *pair = CONNECT(.type = IBV_QPT_UC, .size = 512 * KIB);
	struct end *a = &pair->a, *b = &pair->b;
	int arrived = 0, last = -1;

	for (int id = 0; id <= count; id++)
		ASSERT_EQ(0, post_recv(b, id, id * len, len));
	set_qdiscs("netem loss 30%", "pfifo");
	for (int id = 0; id <= count; id++) {
		if (id == count)
			set_qdisc(&host_a, "pfifo");
		ASSERT_EQ(0, post(a, IBV_WR_SEND_WITH_IMM, id, id * len, len));
		ASSERT_TRUE(succeeds(a, id));
	}

	for (; last != count; arrived++) {
		int id;

		ASSERT_TRUE(succeeds(b, arrived));
		id = be32toh(b->wc.imm_data) - be32toh(IMM(0));
		ASSERT_TRUE(id > last && id <= count);
		ASSERT_EQ(len, b->wc.byte_len);
		ASSERT_TRUE(same_bytes(a->buf + id * len, b->buf + arrived * len, len));
		last = id;
	}
	EXPECT_LT(arrived, count);
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_TX_RETRANSMITTED_PKTS, 0));
}

/* Packets wait here for a second, which is four times what the retries allow. */
TEST_F(pair, queued_packets_are_not_lost)
{
	const __u32 len = 8 * MTU;
	const int count = 8;
	struct pair *pairs[8];

	for (int i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = CONNECT(.timeout = 13);
	set_qdiscs("tbf rate 4mbit burst 16k limit 64m", "pfifo");

	for_each(pair, pairs)
		for (int id = 0; id < count; id++)
			ASSERT_EQ(0, post(&(*pair)->a, IBV_WR_RDMA_WRITE, id, id * len, len));
	for_each(pair, pairs) {
		for (int id = 0; id < count; id++)
			ASSERT_TRUE(succeeds(&(*pair)->a, id));
		EXPECT_TRUE(same_bytes((*pair)->a.buf, (*pair)->b.buf, count * len));
	}
}

/* Most of what these offer finds no room, for far longer than the retries allow. */
TEST_F(pair, short_busy_queue_uses_up_no_retries)
{
	const __u32 len = 4 * MTU;
	const int count = 8;
	struct pair *pairs[24];

	for (int i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = CONNECT(.timeout = 12, .size = count * len);
	set_qdiscs("tbf rate 8mbit burst 16k limit 32k", "pfifo");

	for_each(pair, pairs)
		for (int id = 0; id < count; id++)
			ASSERT_EQ(0, post(&(*pair)->a, IBV_WR_RDMA_WRITE, id, id * len, len));
	for_each(pair, pairs) {
		for (int id = 0; id < count; id++)
			ASSERT_TRUE(succeeds(&(*pair)->a, id));
		EXPECT_TRUE(same_bytes((*pair)->a.buf, (*pair)->b.buf, count * len));
	}
	EXPECT_GT(counted(self->port_a, ROX_COUNTER_TX_DROP_STACK), 0);
}

/* After a loss, a QP also probes between its time-outs. */
TEST_F(pair, busy_queue_uses_up_no_retries_after_a_loss)
{
	struct pair *pair = CONNECT(.timeout = 15), *other = CONNECT(.timeout = 22);

	set_qdiscs("netem loss 5%", "pfifo");
	for (int i = 0; !counted(self->port_a, ROX_COUNTER_TX_RETRANSMITTED_PKTS); i++) {
		ASSERT_LT(i, 2000);
		ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_WRITE, 0, 8));
	}

	/* One packet fills this queue for 22 time-outs. */
	set_qdisc(&host_a, "netem delay 3s limit 1");
	ASSERT_EQ(0, post(&other->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
	ASSERT_TRUE(qp_counts(&other->a, ROX_COUNTER_TX_PKTS, 1));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 2, 0, 8));
	EXPECT_TRUE(succeeds(&other->a, 1));
	EXPECT_TRUE(succeeds(&pair->a, 2));
}

TEST_F(pair, full_qdisc_is_a_counted_drop)
{
	struct pair *pair = CONNECT(.timeout = 18);

	set_qdiscs("pfifo limit 0", "pfifo");
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 4 * MTU));
	EXPECT_TRUE(WAIT_FOR(counted(self->port_a, ROX_COUNTER_TX_DROP_STACK) >= 4));
	set_qdisc(&host_a, "pfifo");
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, 4 * MTU));
}

TEST_F(pair, link_goes_down_and_up)
{
	struct pair *pair = CONNECT(.timeout = 18);

	set_qdiscs("pfifo", "pfifo");
	ns_enter(host_a.ns);
	run_ip("link set %s down", host_a.netdev);
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_PORT_ERR, NULL));
	EXPECT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 5000));
	EXPECT_TRUE(WAIT_FOR(counted(self->port_a, ROX_COUNTER_TX_DROP_NO_ROUTE)));

	run_ip("link set %s up", host_a.netdev);
	pin_neighbour(&host_a);
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_PORT_ACTIVE, NULL));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, 5000));
}

TEST_F(pair, silent_peer)
{
	struct pair *pair = CONNECT(.timeout = 12, .retry_cnt = 3);
	__u64 start;

	set_qdiscs("pfifo", "netem loss 100%");
	start = now_ns(CLOCK_MONOTONIC);
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 2, 0, 100));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_RETRY_EXC_ERR));
	EXPECT_GE(now_ns(CLOCK_MONOTONIC) - start, 4 * (4096ULL << 12));
	EXPECT_TRUE(completes(&pair->a, 2, IBV_WC_WR_FLUSH_ERR));

	/* Waiting for a neighbour is not waiting in a qdisc: it uses up retries. */
	ns_enter(host_a.ns);
	ASSERT_EQ(0, write_file("/proc/sys/net/ipv4/neigh/veth_a/mcast_solicit", "1000"));
	run_ip("neighbour delete %s dev veth_a", host_b.addr);
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(completes(self->a, 1, IBV_WC_RETRY_EXC_ERR));
	pin_neighbour(&host_a);
}

/* The first QP's wait stands for congestion, which the second cannot see for itself. */
TEST_F(pair, late_answer_makes_other_qps_patient)
{
	struct pair *pair = CONNECT(.timeout = 12, .retry_cnt = 3);
	__u64 start;

	set_qdiscs("pfifo", "pfifo");
	ASSERT_EQ(0, inject(DEVICE_B, "drop direction=tx"));
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(WAIT_FOR(counted(self->port_a, ROX_COUNTER_LOCAL_ACK_TIMEOUT_ERR) >= 3));
	ASSERT_EQ(0, inject(DEVICE_B, "clear"));
	ASSERT_TRUE(succeeds(self->a, 1));

	ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
	start = now_ns(CLOCK_MONOTONIC);
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_RETRY_EXC_ERR));
	EXPECT_GE(now_ns(CLOCK_MONOTONIC) - start, (1 + 2 + 4 + 8) * (4096ULL << 12));
}

static void setup(void)
{
	bed_create_hosts();
	run_ip("link set %s address " MAC_A, host_a.netdev);
	pin_neighbour(&host_a);
	ns_enter(host_b.ns);
	run_ip("link set %s address " MAC_B, host_b.netdev);
	pin_neighbour(&host_b);
	bed_create_devices("");
}

TEST_MAIN(setup, "tc", "CONFIG_NET_SCH_NETEM", "CONFIG_NET_SCH_TBF")
