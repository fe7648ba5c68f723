// SPDX-License-Identifier: GPL-2.0
/* Completion timestamps, on the default clock. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>

#define PAIR_OPTIONS OPTIONS(.wc_flags = RAW_STAMP | WALL_STAMP)

#include "lib/clock.h"
#include "lib/operations.h"
#include "lib/pair_fixture.h"
#include "lib/ring.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

/* The completion's stamps lie between @before and now. */
static bool stamped_since(struct end *end, __u64 id, enum ibv_wc_status status,
			  struct stamp before)
{
	struct stamp stamp = {};

	return completes_at(end, id, status, &stamp) &&
	       stamp_between(end, before, stamp, stamp_now(end->port));
}

static bool message_is_bracketed(struct pair *pair, enum ibv_wr_opcode opcode)
{
	struct stamp before_a = stamp_now(pair->a.port), before_b = stamp_now(pair->b.port);
	__u32 len = op_is_atomic(opcode) ? 8 : 3 * MTU;
	bool received = op_takes_receive(opcode);

	REQUIRE(!received || !post_recv(&pair->b, 1, 0, len));
	REQUIRE(!post(&pair->a, opcode, 1, 0, len));
	return stamped_since(&pair->a, 1, IBV_WC_SUCCESS, before_a) &&
	       (!received || stamped_since(&pair->b, 1, IBV_WC_SUCCESS, before_b));
}

TEST_F(pair, readings_bracket_it)
{
	static const __u64 flag_sets[] = {
		RAW_STAMP,
		WALL_STAMP,
		RAW_STAMP | WALL_STAMP,
		RAW_STAMP | WALL_STAMP | IBV_WC_STANDARD_FLAGS,
	};

	for_each(flags, flag_sets) {
		struct pair *pair = CONNECT(.wc_flags = *flags);

		for (int i = 0; i < 20; i++)
			ASSERT_TRUE(message_is_bracketed(pair, opcodes[i % ARRAY_SIZE(opcodes)]));
	}
}

TEST_F(pair, every_operation_has_one)
{
	struct ibv_srq *srq = shared_queue(self->port_b, 4, 2);
	struct stamp before;
	struct request req;
	struct pair *pair;

	for_each(op, operations) {
		pair = CONNECT(.type = op->type, .every_operation = true, .size = 4096,
			       .srq = (op - operations) % 2 ? srq : NULL,
			       .wc_flags = RAW_STAMP | WALL_STAMP);
		ASSERT_TRUE(message_is_bracketed(pair, op->opcode));
		pair_destroy(pair);
	}

	/* These involve no peer. */
	pair = CONNECT(.every_operation = true, .wc_flags = RAW_STAMP | WALL_STAMP);
	before = stamp_now(self->port_a);
	request_init_bind(&req, &pair->a, 1, ibv_alloc_mw(self->port_a->pd, IBV_MW_TYPE_2), 8);
	ASSERT_EQ(0, submit(&pair->a, &req));
	EXPECT_TRUE(stamped_since(&pair->a, 1, IBV_WC_SUCCESS, before));
	req.wr.opcode = IBV_WR_LOCAL_INV;
	req.wr.invalidate_rkey = req.wr.bind_mw.rkey;
	ASSERT_EQ(0, submit(&pair->a, &req));
	EXPECT_TRUE(stamped_since(&pair->a, 1, IBV_WC_SUCCESS, before));
}

TEST_F(pair, survives_a_resize)
{
	struct stamp before = stamp_now(self->port_a);

	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
	ASSERT_TRUE(WAIT_FOR(cq_produced(self->a)));
	ASSERT_EQ(0, ibv_resize_cq(self->a->cq, 1000));
	EXPECT_TRUE(stamped_since(self->a, 1, IBV_WC_SUCCESS, before));
	EXPECT_TRUE(message_is_bracketed(self->pair, IBV_WR_SEND));
}

TEST_F(pair, is_of_creation_and_not_of_the_post_or_poll)
{
	struct stamp before, after, stamp;

	/* The message cannot complete until the receive is posted. */
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 1, 0, 8));
	ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER) > 3));
	before = stamp_now(self->port_a);
	ASSERT_EQ(0, post_recv(self->b, 1, 0, 8));
	ASSERT_TRUE(WAIT_FOR(cq_produced(self->a)));
	after = stamp_now(self->port_a);

	ASSERT_TRUE(WAIT_FOR(now_ns(CLOCK_REALTIME) > after.wall + 5 * WALL_TOLERANCE_NS));
	ASSERT_TRUE(completes_at(self->a, 1, IBV_WC_SUCCESS, &stamp));
	EXPECT_TRUE(stamp_between(self->a, before, stamp, after));
}

TEST_F(pair, errors_and_flushes_carry_one)
{
	struct stamp before_a = stamp_now(self->port_a), before_b = stamp_now(self->port_b);

	ASSERT_EQ(0, post_recv(self->b, 1, 0, 1));
	ASSERT_EQ(0, post_recv(self->b, 2, 0, 1));
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 1, 0, 100));
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 2, 0, 100));

	EXPECT_TRUE(stamped_since(self->a, 1, IBV_WC_REM_INV_REQ_ERR, before_a));
	EXPECT_TRUE(stamped_since(self->a, 2, IBV_WC_WR_FLUSH_ERR, before_a));
	EXPECT_TRUE(stamped_since(self->b, 1, IBV_WC_LOC_LEN_ERR, before_b));
	EXPECT_TRUE(stamped_since(self->b, 2, IBV_WC_WR_FLUSH_ERR, before_b));
}

TEST_F(pair, only_a_cq_that_asked_has_one)
{
	struct pair *pairs[] = {
		CONNECT(), CONNECT(.wc_flags = IBV_WC_STANDARD_FLAGS), self->pair,
	};

	for_each(pair, pairs) {
		struct rox_cqe *sent = ring_entry(cq_ring(&(*pair)->a).ring, 0);
		struct rox_cqe *received = ring_entry(cq_ring(&(*pair)->b).ring, 0);

		ASSERT_TRUE(transfers(&(*pair)->a, IBV_WR_SEND, 0, 8));
		EXPECT_EQ(*pair == self->pair, sent->timestamp != 0);
		EXPECT_EQ(*pair == self->pair, received->timestamp != 0);
	}
}

static void write_batch(struct end *end, __u64 first_id, int count)
{
	struct request reqs[64];

	for (int i = 0; i < count; i++) {
		request_init(&reqs[i], end, IBV_WR_RDMA_WRITE, first_id + i, 0, 0);
		reqs[i].wr.next = i + 1 < count ? &reqs[i + 1].wr : NULL;
	}
	REQUIRE(!submit(end, reqs));
}

#define RACE_COUNT 1024

static void *send_many(void *end)
{
	for (int id = 0; id < RACE_COUNT; id++)
		REQUIRE(!post(end, IBV_WR_SEND, id, 0, 0));
	return NULL;
}

/* A QP's sends and receives complete into its CQ from two CPUs at once. */
TEST_F(pair, never_goes_backwards)
{
	struct pair *pair = CONNECT(.wc_flags = RAW_STAMP, .depth = RACE_COUNT);
	struct ibv_cq_ex *cq = pair->a.cq_ex;
	struct ibv_poll_cq_attr attr = {};
	__u64 last = 0, ticks;
	pthread_t thread;

	for (int id = 0; id < RACE_COUNT; id++) {
		ASSERT_EQ(0, post_recv(&pair->a, id, 0, 0));
		ASSERT_EQ(0, post_recv(&pair->b, id, 0, 0));
	}
	ASSERT_EQ(0, pthread_create(&thread, NULL, send_many, &pair->b));
	send_many(&pair->a);
	ASSERT_EQ(0, pthread_join(thread, NULL));

	for (int i = 0; i < 2 * RACE_COUNT; i++) {
		ASSERT_TRUE(WAIT_FOR(!ibv_start_poll(cq, &attr)));
		EXPECT_EQ(IBV_WC_SUCCESS, cq->status);
		ticks = ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
		ASSERT_GE(ticks, last);
		last = ticks;
	}
}

TEST_F(pair, survives_updates_of_the_clock_page)
{
	const __u64 total = variant->path != PATH_SAME_DEVICE ? 5000 : 100000;
	const __u32 *sign = &clock_page(self->port_a)->info.sign;
	const __u32 first_sign = __atomic_load_n(sign, __ATOMIC_RELAXED);
	const __u64 deadline = now_ns(CLOCK_MONOTONIC) + PATIENCE_NS;
	struct stamp before, stamp;
	__u64 id = 0;

	while (id < total || __atomic_load_n(sign, __ATOMIC_RELAXED) - first_sign < 2) {
		ASSERT_TRUE(id < total || now_ns(CLOCK_MONOTONIC) < deadline);
		before = stamp_now(self->port_a);
		write_batch(self->a, id, 64);
		for (int i = 0; i < 64; i++) {
			ASSERT_TRUE(completes_at(self->a, id++, IBV_WC_SUCCESS, &stamp));
			ASSERT_GE(stamp.ticks, before.ticks);
			ASSERT_GE(stamp.wall, before.wall - WALL_TOLERANCE_NS);
		}
		ASSERT_TRUE(stamp_between(self->a, before, stamp, stamp_now(self->port_a)));
	}
	EXPECT_TRUE(cq_is_empty(self->a));
}

static void enter_time_namespace(long seconds)
{
	int ns;

	REQUIRE(!unshare(CLONE_NEWTIME));
	REQUIRE(!write_file("/proc/self/timens_offsets", format("monotonic %ld 5000", seconds)));
	ns = open("/proc/self/ns/time_for_children", O_RDONLY);
	REQUIRE(ns >= 0 && !setns(ns, CLONE_NEWTIME));
	close(ns);
}

TEST_F(pair, holds_in_a_time_namespace)
{
	static const long offsets[] = { 1000000, -1 };

	for_each(seconds, offsets) {
		struct roxdv_device_attr attr;
		struct port *a, *b;
		struct pair *pair;

		enter_time_namespace(*seconds);
		path_open(variant->path, &a, &b);
		ASSERT_EQ(0, roxdv_query_device(a->ctx, &attr, sizeof(attr)));
		EXPECT_EQ(*seconds * (long long)NSEC_PER_SEC + 5000, attr.raw_offset_ns);

		pair = pair_connect(a, b, &self->a->options);
		for_each(opcode, opcodes)
			EXPECT_TRUE(message_is_bracketed(pair, *opcode));
	}
}

TEST_MAIN(bed_create, "CONFIG_TIME_NS")
