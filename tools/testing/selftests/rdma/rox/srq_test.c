// SPDX-License-Identifier: GPL-2.0
/* Shared receive queues. */
#include <pthread.h>

#include "lib/harness.h"
#include "lib/operations.h"

#define DEPTH 16
#define LEN (2 * MTU + 1)

/* Of an RC pair, whose end b takes its receives from the SRQ. */
FIXTURE(shared) {
	struct port *port_a, *port_b;
	struct ibv_srq *srq;
	struct end *a, *b;
};

FIXTURE_VARIANT(shared) {
	enum path path;
};

FIXTURE_VARIANT_ADD(shared, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(shared, udp) { PATH_UDP };

#define SHARING(...) \
	pair_connect(self->port_a, self->port_b, OPTIONS(.srq = self->srq, __VA_ARGS__))

FIXTURE_SETUP(shared)
{
	struct pair *pair;

	path_open(variant->path, &self->port_a, &self->port_b);
	self->srq = shared_queue(self->port_b, DEPTH, 4);
	pair = SHARING();
	self->a = &pair->a;
	self->b = &pair->b;
}

FIXTURE_TEARDOWN(shared)
{
	port_close(self->port_a);
	port_close(self->port_b);
}

static struct ibv_srq_attr query(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	REQUIRE(!ibv_query_srq(srq, &attr));
	return attr;
}

static int resize(struct ibv_srq *srq, __u32 max_wr)
{
	struct ibv_srq_attr attr = { .max_wr = max_wr };

	return ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR);
}

static int arm(struct ibv_srq *srq, __u32 limit)
{
	struct ibv_srq_attr attr = { .srq_limit = limit };

	return ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT);
}

/* Receive @id has its own place in the owner's buffer. */
static void supply(struct end *owner, int first, int count)
{
	for (int id = first; id < first + count; id++)
		REQUIRE(!post_recv(owner, id, id % 32 * LEN, LEN));
}

/* Sends a message, and checks that it lands in that receive of the owner's. */
static bool consumes(struct end *from, struct end *owner, int id)
{
	fill_random(from->buf, LEN, id);
	REQUIRE(!post(from, IBV_WR_SEND_WITH_IMM, id, 0, LEN));
	return succeeds(from, id) && receives(from->peer, IBV_WR_SEND_WITH_IMM, id, LEN) &&
	       same_bytes(from->buf, owner->buf + id % 32 * LEN, LEN);
}

TEST_F(shared, serves_every_transport)
{
	for_each(op, operations) {
		struct pair *pair;

		if (!op_takes_receive(op->opcode))
			continue;
		pair = SHARING(.type = op->type, .depth = DEPTH);
		ASSERT_TRUE(transfers(&pair->a, op->opcode, 0, 0));
		ASSERT_TRUE(streams(&pair->a, op->opcode, 3 * DEPTH, LEN));
	}
}

TEST_F(shared, qps_take_receives_in_order)
{
	struct end *senders[] = { self->a, &SHARING()->a, &SHARING(.type = IBV_QPT_UC)->a };

	supply(self->b, 0, DEPTH);
	for (int id = 0; id < DEPTH; id++)
		ASSERT_TRUE(consumes(senders[id * id % 5 % 3], self->b, id));
}

#define RACE_COUNT 200

static void *send_marks(void *arg)
{
	struct end *end = arg;

	memset(end->buf, end->qp->qp_num, LEN);
	for (int id = 0; id < RACE_COUNT; id++)
		if (post(end, IBV_WR_SEND, id, 0, LEN) || !succeeds(end, id))
			return NULL;
	return end;
}

TEST_F(shared, racing_qps_and_resizes_use_each_receive_once)
{
	struct end *senders[] = { self->a, &SHARING()->a };
	__u8 seen[2 * RACE_COUNT] = {}, marks[LEN];
	bool busy[DEPTH] = {};
	int posted = 0, done = 0;
	pthread_t threads[2];
	struct ibv_wc wc;
	void *result;

	for (int i = 0; i < 2; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, send_marks, senders[i]));
	for (; done < ARRAY_SIZE(seen); done++) {
		struct end *from;

		for (; posted < ARRAY_SIZE(seen) && !busy[posted % DEPTH]; posted++) {
			busy[posted % DEPTH] = true;
			ASSERT_EQ(0, post_recv(self->b, posted, posted % DEPTH * LEN, LEN));
		}
		if (done % 8 == 0)
			ASSERT_EQ(0, resize(self->srq, done % 16 ? DEPTH : 4 * DEPTH));

		ASSERT_TRUE(WAIT_FOR(ibv_poll_cq((from = senders[0])->peer->cq, 1, &wc) ||
				     ibv_poll_cq((from = senders[1])->peer->cq, 1, &wc)));
		ASSERT_EQ(IBV_WC_SUCCESS, wc.status);
		ASSERT_LT(wc.wr_id, posted);
		ASSERT_EQ(0, seen[wc.wr_id]++);
		memset(marks, from->qp->qp_num, LEN);
		ASSERT_TRUE(same_bytes(marks, self->b->buf + wc.wr_id % DEPTH * LEN, LEN));
		busy[wc.wr_id % DEPTH] = false;
	}
	for_each(thread, threads) {
		ASSERT_EQ(0, pthread_join(*thread, &result));
		EXPECT_NE(NULL, result);
	}
}

TEST_F(shared, sender_waits_while_it_is_empty)
{
	for_each(opcode, opcodes) {
		__u64 naks = counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER);

		if (!op_takes_receive(*opcode))
			continue;
		fill_random(self->a->buf, LEN, *opcode);
		ASSERT_EQ(0, post(self->a, *opcode, 0, 0, LEN));
		/* More than seven, to show that seven retries means for ever. */
		ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER) > naks + 8));
		ASSERT_TRUE(cq_is_empty(self->a));

		supply(self->b, 0, 2);
		ASSERT_TRUE(receives(self->b, *opcode, 0, LEN) && succeeds(self->a, 0));
		EXPECT_TRUE(same_bytes(self->a->buf, self->b->buf, LEN));
		/* It took only one. */
		ASSERT_TRUE(consumes(self->a, self->b, 1));
	}
}

TEST_F(shared, limit_event_comes_once_for_each_arming)
{
	int id = 0;

	for (int round = 0; round < 2; round++) {
		supply(self->b, id, 6);
		ASSERT_EQ(0, arm(self->srq, 4));
		for (int left = 5; left >= 0; left--) {
			ASSERT_TRUE(consumes(self->a, self->b, id++));
			if (left == 3)
				ASSERT_TRUE(raises(self->port_b, IBV_EVENT_SRQ_LIMIT_REACHED,
						   self->srq));
			ASSERT_TRUE(raised_nothing(self->port_b));
			ASSERT_EQ(left > 3 ? 4 : 0, query(self->srq).srq_limit);
		}
	}
	EXPECT_EQ(EINVAL, arm(self->srq, query(self->srq).max_wr + 1));
}

TEST_F(shared, resize_keeps_the_receives)
{
	/* They wrap around the end of the ring. */
	supply(self->b, 0, DEPTH);
	for (int id = 0; id < 10; id++)
		ASSERT_TRUE(consumes(self->a, self->b, id));
	supply(self->b, DEPTH, 10);
	ASSERT_EQ(ENOMEM, post_recv(self->b, 99, 0, 0));

	EXPECT_EQ(EINVAL, resize(self->srq, DEPTH - 1));
	EXPECT_EQ(EINVAL, resize(self->srq, 0xffffffff));
	EXPECT_EQ(DEPTH, query(self->srq).max_wr);
	ASSERT_EQ(0, resize(self->srq, 100));
	EXPECT_GE(query(self->srq).max_wr, 100);
	supply(self->b, DEPTH + 10, 100 - DEPTH);
	for (int id = 10; id < 107; id++)
		ASSERT_TRUE(consumes(self->a, self->b, id));

	ASSERT_EQ(0, resize(self->srq, 3));
	EXPECT_LT(query(self->srq).max_wr, DEPTH);
	for (int id = 107; id < 110; id++)
		ASSERT_TRUE(consumes(self->a, self->b, id));
}

TEST_F(shared, last_wqe_event_comes_once_and_leaves_the_receives)
{
	for_each(type, transports) {
		struct pair *pair = SHARING(.type = *type);

		/* A QP that has been reset raises it again. */
		for (int round = 0; round < 2; round++) {
			ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, LEN));
			supply(self->b, 0, 1);
			ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
			ASSERT_TRUE(raises(self->port_b, IBV_EVENT_QP_LAST_WQE_REACHED,
					   pair->b.qp));

			ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
			ASSERT_EQ(0, post(&pair->b, IBV_WR_SEND, 1, 0, 0));
			ASSERT_TRUE(completes(&pair->b, 1, IBV_WC_WR_FLUSH_ERR));
			ASSERT_TRUE(consumes(self->a, self->b, 0));
			EXPECT_TRUE(cq_is_empty(&pair->b));
			EXPECT_TRUE(raised_nothing(self->port_b));
			ends_reconnect(&pair->a, &pair->b);
		}
	}
}

TEST_F(shared, last_wqe_event_follows_the_last_completion)
{
	struct pair *pair = SHARING(.size = 4 * MIB, .timeout = 14, .retry_cnt = 7);
	struct ibv_wc wc;
	int taken = 0;

	/* The move to ERR comes in the middle of these, and may cut one short. */
	for (int id = 0; id < DEPTH; id++)
		ASSERT_EQ(0, post_recv(&pair->b, id, 0, 4 * MIB));
	for (int id = 0; id < DEPTH - 1; id++)
		ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, id, 0, 4 * MIB));
	ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_RX_BYTES)));
	ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
	ASSERT_TRUE(raises(self->port_b, IBV_EVENT_QP_LAST_WQE_REACHED, pair->b.qp));

	while (ibv_poll_cq(pair->b.cq, 1, &wc) == 1)
		ASSERT_EQ(taken++, wc.wr_id);
	EXPECT_GT(taken, 0);

	/* So every receive has either completed or is still there. */
	for (int id = taken; id < DEPTH; id++) {
		ASSERT_EQ(0, post(self->a, IBV_WR_SEND, id, 0, 8));
		ASSERT_TRUE(receives(self->b, IBV_WR_SEND, id, 8));
	}
	EXPECT_TRUE(cq_is_empty(&pair->b));
	EXPECT_TRUE(raised_nothing(self->port_b));
}

TEST_F(shared, bad_receive_fails_only_the_qp_that_took_it)
{
	struct pair *pair = SHARING();

	ASSERT_EQ(0, post_recv(self->b, 0, 0, LEN - 1));
	supply(self->b, 1, 1);
	ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 0, 0, LEN));
	ASSERT_TRUE(completes(&pair->a, 0, IBV_WC_REM_INV_REQ_ERR));
	ASSERT_TRUE(raises(self->port_b, IBV_EVENT_QP_LAST_WQE_REACHED, pair->b.qp));
	ASSERT_EQ(1, ibv_poll_cq(pair->b.cq, 1, &pair->b.wc));
	EXPECT_EQ(IBV_WC_LOC_LEN_ERR, pair->b.wc.status);
	EXPECT_TRUE(consumes(self->a, self->b, 1));
}

TEST_F(shared, keys_belong_to_its_own_pd)
{
	struct port other = *self->port_b;
	struct ibv_qp_init_attr_ex attr;
	struct pair *pair;

	other.pd = ibv_alloc_pd(other.ctx);
	pair = pair_create(self->port_a, &other, OPTIONS());
	attr = qp_init_attr(&pair->b);
	attr.srq = self->srq;
	pair->b.qp = ibv_create_qp_ex(other.ctx, &attr);
	ASSERT_NE(NULL, pair->b.qp);
	ends_reconnect(&pair->a, &pair->b);

	supply(self->b, 0, 1);
	EXPECT_TRUE(consumes(&pair->a, self->b, 0));
	supply(&pair->b, 1, 1);
	ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, LEN));
	EXPECT_TRUE(completes(&pair->b, 1, IBV_WC_LOC_PROT_ERR));
}

TEST_F(shared, outlives_its_qps)
{
	struct pair *pair = SHARING();
	struct ibv_recv_wr wr = {}, *bad = NULL;

	EXPECT_EQ(EINVAL, ibv_post_recv(self->b->qp, &wr, &bad));
	EXPECT_EQ(&wr, bad);

	supply(self->b, 0, 2);
	ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_RESET));
	pair_destroy(pair);
	EXPECT_TRUE(consumes(self->a, self->b, 0));
	EXPECT_EQ(EBUSY, ibv_destroy_srq(self->srq));
	ASSERT_EQ(0, ibv_destroy_qp(self->b->qp));
	EXPECT_EQ(0, ibv_destroy_srq(self->srq));
}

TEST_MAIN(bed_create)
