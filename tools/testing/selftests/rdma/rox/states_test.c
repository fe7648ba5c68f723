// SPDX-License-Identifier: GPL-2.0
/* The states in which a QP holds back or flushes its requests: SQD, SQE and ERR. */
#include "lib/operations.h"
#include "lib/pair_fixture.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static const enum ibv_qp_type unreliable[] = { IBV_QPT_UC, IBV_QPT_UD };

static int drain(struct end *end, bool notify)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = notify };

	return ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

static bool is_draining(struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	REQUIRE(!ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.sq_draining;
}

TEST_F(pair, sqd_holds_new_sends_and_goes_on_receiving)
{
	for_each(type, transports) {
		struct pair *pair = CONNECT(.type = *type);
		struct end *a = &pair->a, *b = &pair->b;

		ASSERT_EQ(0, drain(a, true));
		ASSERT_TRUE(raises(self->port_a, IBV_EVENT_SQ_DRAINED, a->qp));
		EXPECT_EQ(IBV_QPS_SQD, state_of(a));
		for (int id = 0; id < 3; id++) {
			ASSERT_EQ(0, post_recv(b, id, id * 100, 100));
			ASSERT_EQ(0, post(a, IBV_WR_SEND, id, id * 100, 100));
		}
		ASSERT_TRUE(transfers(b, IBV_WR_SEND, 4096, 3000));
		EXPECT_TRUE(cq_is_empty(a) && cq_is_empty(b) && all_zero(b->buf, 300));

		ASSERT_EQ(0, set_state(a, IBV_QPS_RTS));
		for (int id = 0; id < 3; id++)
			ASSERT_TRUE(succeeds(a, id) && receives(b, IBV_WR_SEND, id, 100));
		EXPECT_TRUE(same_bytes(a->buf, b->buf, 300));
		EXPECT_TRUE(raised_nothing(self->port_a));
	}
}

TEST_F(pair, sqd_finishes_what_has_begun)
{
	struct end *a = self->a, *b = self->b;

	for (int notify = 0; notify < 2; notify++) {
		__u64 naks = counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER);

		ASSERT_EQ(0, post(a, IBV_WR_SEND, 1, 0, 3 * MTU));
		ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER) > naks));
		ASSERT_EQ(0, drain(a, notify));
		ASSERT_EQ(0, post(a, IBV_WR_RDMA_WRITE, 2, 0, 8));
		EXPECT_TRUE(is_draining(a));
		EXPECT_TRUE(raised_nothing(self->port_a));

		ASSERT_EQ(0, post_recv(b, 1, 0, 3 * MTU));
		ASSERT_TRUE(succeeds(a, 1) && receives(b, IBV_WR_SEND, 1, 3 * MTU));
		if (notify)
			ASSERT_TRUE(raises(self->port_a, IBV_EVENT_SQ_DRAINED, a->qp));
		EXPECT_FALSE(is_draining(a));
		EXPECT_TRUE(cq_is_empty(a));

		ASSERT_EQ(0, set_state(a, IBV_QPS_RTS));
		ASSERT_TRUE(succeeds(a, 2));
		EXPECT_TRUE(raised_nothing(self->port_a));
	}
}

TEST_F(pair, sqd_lets_attributes_change)
{
	const int mask = IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
	struct ibv_qp_attr attr = { .rnr_retry = 0, .max_rd_atomic = 4, .max_dest_rd_atomic = 4 };
	struct pair *pair = CONNECT(.rd_atomic = 0);
	struct end *ends[] = { &pair->a, &pair->b };

	for_each(end, ends) {
		attr.qp_state = IBV_QPS_RTS;
		EXPECT_EQ(EINVAL, ibv_modify_qp((*end)->qp, &attr, IBV_QP_STATE | mask));
		ASSERT_EQ(0, drain(*end, false));
		ASSERT_EQ(0, ibv_modify_qp((*end)->qp, &attr, mask));
		ASSERT_EQ(0, set_state(*end, IBV_QPS_RTS));
	}
	EXPECT_TRUE(streams(&pair->a, IBV_WR_RDMA_READ, 20, 3000));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, 8));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_RNR_RETRY_EXC_ERR));
}

TEST_F(pair, error_in_sqd_flushes_what_was_held)
{
	ASSERT_EQ(0, drain(self->a, false));
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
	ASSERT_EQ(0, set_state(self->a, IBV_QPS_ERR));
	EXPECT_TRUE(completes(self->a, 1, IBV_WC_WR_FLUSH_ERR));
	EXPECT_TRUE(all_zero(self->b->buf, 8));
}

static bool fail_a_send(struct end *end)
{
	struct request req;

	request_init(&req, end, IBV_WR_SEND, 1, 0, 100);
	req.sge.lkey ^= 0x55;
	return !submit(end, &req) && completes(end, 1, IBV_WC_LOC_PROT_ERR) &&
	       same_field("the state", IBV_QPS_SQE, state_of(end));
}

TEST_F(pair, sqe_flushes_sends_and_goes_on_receiving)
{
	for_each(type, unreliable) {
		struct pair *pair = CONNECT(.type = *type);
		struct end *a = &pair->a, *b = &pair->b;

		for (int round = 0; round < 2; round++) {
			ASSERT_EQ(0, post_recv(a, 7, 4096, 3000));
			ASSERT_TRUE(fail_a_send(a));
			ASSERT_EQ(0, post(a, IBV_WR_SEND, 2, 0, 100));
			ASSERT_TRUE(completes(a, 2, IBV_WC_WR_FLUSH_ERR));

			/* Receives from before the error and from after it both work. */
			ASSERT_EQ(0, post(b, IBV_WR_SEND, 7, 4096, 3000));
			ASSERT_TRUE(succeeds(b, 7) && receives(a, IBV_WR_SEND, 7, 3000));
			ASSERT_TRUE(transfers(b, IBV_WR_SEND_WITH_IMM, 4096, 3000));

			ASSERT_EQ(0, set_state(a, IBV_QPS_RTS));
			ASSERT_TRUE(transfers(a, IBV_WR_SEND, 0, 3000));
		}

		ASSERT_EQ(0, post_recv(a, 8, 0, 8));
		ASSERT_TRUE(fail_a_send(a));
		ASSERT_EQ(0, set_state(a, IBV_QPS_ERR));
		EXPECT_TRUE(completes(a, 8, IBV_WC_WR_FLUSH_ERR));
		EXPECT_TRUE(raised_nothing(self->port_a));
	}
}

TEST_F(pair, sqe_cannot_be_asked_for)
{
	for_each(type, transports)
		EXPECT_EQ(EINVAL, set_state(&CONNECT(.type = *type)->a, IBV_QPS_SQE));
}

TEST_F(pair, posts_in_err_flush_in_order)
{
	struct request req;

	for_each(op, operations) {
		struct pair *pair = CONNECT(.type = op->type, .every_operation = true,
					    .size = 4096);
		struct end *a = &pair->a;

		ASSERT_EQ(0, set_state(a, IBV_QPS_ERR));
		for (int id = 0; id < 4; id++) {
			request_init(&req, a, op->opcode, id, 0, 8);
			req.wr.send_flags = id % 2 ? IBV_SEND_SIGNALED : 0;
			ASSERT_EQ(0, submit(a, &req));
		}
		for (int id = 0; id < 4; id++)
			ASSERT_TRUE(completes(a, id, IBV_WC_WR_FLUSH_ERR));
		for (int id = 4; id < 8; id++)
			ASSERT_EQ(0, post_recv(a, id, 0, 8));
		for (int id = 4; id < 8; id++)
			ASSERT_TRUE(completes(a, id, IBV_WC_WR_FLUSH_ERR));
		EXPECT_TRUE(cq_is_empty(a) && all_zero(pair->b.buf, 8));
		pair_destroy(pair);
	}
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_TX_PKTS, 0));
}

TEST_MAIN(bed_create)
