// SPDX-License-Identifier: GPL-2.0
/* Both styles of posting, and what is left of a post that fails. */
#include "lib/operations.h"
#include "lib/pair_fixture.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

TEST_F(pair, posts_need_their_state)
{
	struct pair *pair = UNCONNECTED();

	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		end_advance(&pair->a, state);
		EXPECT_EQ(state, state_of(&pair->a));
		EXPECT_EQ(EINVAL, post(&pair->a, IBV_WR_SEND, 0, 0, 8));
		EXPECT_EQ(state == IBV_QPS_RESET ? EINVAL : 0, post_recv(&pair->a, state, 0, 8));
	}

	/* The receives that were accepted stand, and nothing that was refused does. */
	end_advance(&pair->a, IBV_QPS_RTS);
	end_advance(&pair->b, IBV_QPS_RTS);
	for (int id = IBV_QPS_INIT; id <= IBV_QPS_RTR; id++) {
		ASSERT_EQ(0, post(&pair->b, IBV_WR_SEND, id, 0, 8));
		ASSERT_TRUE(succeeds(&pair->b, id));
		ASSERT_TRUE(receives(&pair->a, IBV_WR_SEND, id, 8));
	}
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 100));
}

TEST_F(pair, every_operation_in_the_extended_style)
{
	for_each(op, operations) {
		struct pair *pair = CONNECT(.type = op->type, .every_operation = true,
					    .post_extended = true, .size = 16 * KIB);

		ASSERT_TRUE(transfers(&pair->a, op->opcode, 8, op_length(op, 3 * MTU + 1)));
		pair_destroy(pair);
	}
}

TEST_F(pair, extended_pieces_and_inline_limit_on_every_transport)
{
	for_each(type, transports) {
		struct pair *pair = CONNECT(.type = *type, .every_operation = true,
					    .post_extended = true);
		struct end *a = &pair->a, *b = &pair->b;
		struct ibv_sge sges[] = { sge_at(a, 0, 1), sge_at(a, 1, 100), sge_at(a, 101, 7) };
		struct ibv_data_buf pieces[] = { { a->buf, MAX_INLINE }, { a->buf, 1 } };
		struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);
		struct request req;

		request_init(&req, a, IBV_WR_SEND, 1, 0, 108);
		req.wr.sg_list = sges;
		req.wr.num_sge = ARRAY_SIZE(sges);
		ASSERT_EQ(0, post_recv(b, 1, 0, 200));
		ASSERT_EQ(0, submit(a, &req));
		ASSERT_TRUE(succeeds(a, 1) && receives(b, IBV_WR_SEND, 1, 108));
		EXPECT_TRUE(same_bytes(a->buf, b->buf, 108));

		ibv_wr_start(qp);
		ibv_wr_send(qp);
		if (a->ah)
			ibv_wr_set_ud_addr(qp, a->ah, a->remote_qpn, END_QKEY);
		ibv_wr_set_inline_data_list(qp, ARRAY_SIZE(pieces), pieces);
		EXPECT_EQ(EINVAL, ibv_wr_complete(qp));
		EXPECT_TRUE(transfers(a, IBV_WR_SEND, 0, 100));
	}
}

TEST_F(pair, failed_extended_post_leaves_nothing)
{
	struct pair *pair = CONNECT(.send_ops = ALL_SEND_OPS);
	struct ibv_data_buf pieces[] = { { pair->a.buf, MAX_INLINE }, { pair->a.buf, 1 } };
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair->a.qp);

	for (int abort = 0; abort < 2; abort++) {
		ibv_wr_start(qp);
		qp->wr_id = 1;
		qp->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_rdma_write(qp, pair->b.mr->rkey, (uintptr_t)pair->b.buf);
		ibv_wr_set_inline_data(qp, pair->a.buf, 8);
		if (abort) {
			ibv_wr_abort(qp);
		} else {
			ibv_wr_send(qp);
			ibv_wr_set_inline_data_list(qp, ARRAY_SIZE(pieces), pieces);
			EXPECT_LT(0, ibv_wr_complete(qp));
		}
		ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 4096, 100));
		EXPECT_TRUE(all_zero(pair->b.buf, 8));
	}
}

TEST_F(pair, bad_request_in_a_send_list)
{
	enum { TOO_MUCH_INLINE, TOO_MANY_PIECES, NEGATIVE_PIECES, FAULTS };
	struct ibv_sge sges[MAX_SGE + 1] = {};
	struct request reqs[4];
	struct ibv_send_wr *bad;

	for_each(type, transports) {
		struct pair *pair = CONNECT(.type = *type);
		struct end *a = &pair->a, *b = &pair->b;

		for (int fault = 0; fault < FAULTS; fault++) {
			for (int id = 0; id < 4; id++) {
				request_init(&reqs[id], a, IBV_WR_SEND, id, 0, MAX_INLINE + 1);
				reqs[id].wr.next = id < 3 ? &reqs[id + 1].wr : NULL;
			}
			if (fault == TOO_MUCH_INLINE)
				reqs[2].wr.send_flags |= IBV_SEND_INLINE;
			else
				reqs[2].wr.sg_list = sges;
			if (fault == TOO_MANY_PIECES)
				reqs[2].wr.num_sge = a->cap.max_send_sge + 1;
			if (fault == NEGATIVE_PIECES)
				reqs[2].wr.num_sge = -1;

			for (int id = 0; id < 2; id++)
				ASSERT_EQ(0, post_recv(b, id, 0, MTU));
			bad = NULL;
			EXPECT_EQ(EINVAL, ibv_post_send(a->qp, &reqs[0].wr, &bad));
			EXPECT_EQ(&reqs[2].wr, bad);
			for (int id = 0; id < 2; id++)
				ASSERT_TRUE(succeeds(a, id) && succeeds(b, id));
			ASSERT_TRUE(transfers(a, IBV_WR_SEND, 0, 8));
		}
	}
}

/* Programs for rxe can rely on each of these. */
TEST_F(pair, harmless_oddities_are_accepted)
{
	struct end *a = &CONNECT(.every_operation = true)->a, *b = a->peer;
	struct ibv_cq_init_attr_ex cq = {
		.cqe = 1,
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
		.parent_domain = self->port_a->pd,
	};
	struct ibv_qp_init_attr_ex attr = qp_init_attr(a);
	struct ibv_recv_wr recv = {}, *bad_recv = &recv;
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);
	struct ibv_srq *srq = shared_queue(self->port_a, 1, 1);
	struct ibv_srq_attr limit = { .srq_limit = 1 };
	struct request req;
	struct ibv_send_wr *bad = &req.wr;

	request_init(&req, a, IBV_WR_SEND, 1, 0, 0);
	req.wr.send_flags |= IBV_SEND_IP_CSUM | 1 << 20;
	ASSERT_EQ(0, ibv_post_recv(b->qp, &recv, &bad_recv));
	EXPECT_EQ(NULL, bad_recv);
	ASSERT_EQ(0, ibv_post_send(a->qp, &req.wr, &bad));
	EXPECT_EQ(NULL, bad);
	ASSERT_TRUE(succeeds(a, 1) && succeeds(b, 0));

	ibv_wr_start(qp);
	qp->wr_id = 2;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(qp, b->mr->rkey, (uintptr_t)b->buf, a->buf + 8);
	ibv_wr_set_inline_data(qp, a->buf, 8);
	ASSERT_EQ(0, ibv_wr_complete(qp));
	ASSERT_TRUE(succeeds(a, 2));
	EXPECT_TRUE(same_bytes(a->buf, b->buf, 8));

	attr.qp_type = IBV_QPT_UC;
	attr.send_ops_flags = ALL_SEND_OPS | IBV_QP_EX_WITH_SEND_WITH_INV;
	EXPECT_NE(NULL, ibv_create_qp_ex(self->port_a->ctx, &attr));
	EXPECT_NE(NULL, ibv_create_cq_ex(self->port_a->ctx, &cq));
	EXPECT_EQ(0, ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT | 1 << 7));
}

TEST_F(pair, send_list_overflows)
{
	struct request reqs[4];
	struct ibv_send_wr *bad;

	for_each(type, transports) {
		struct pair *pair = CONNECT(.type = *type, .depth = 8);
		struct end *a = &pair->a, *b = &pair->b;
		int depth = a->cap.max_send_wr;

		/* In SQD nothing leaves the queue. */
		ASSERT_EQ(0, set_state(a, IBV_QPS_SQD));
		for (int id = 0; id < depth - 2; id++)
			ASSERT_EQ(0, post(a, IBV_WR_SEND, id, 0, 8));
		for (int i = 0; i < 4; i++) {
			request_init(&reqs[i], a, IBV_WR_SEND, depth - 2 + i, 0, 8);
			reqs[i].wr.next = i < 3 ? &reqs[i + 1].wr : NULL;
		}
		EXPECT_EQ(ENOMEM, ibv_post_send(a->qp, &reqs[0].wr, &bad));
		EXPECT_EQ(&reqs[2].wr, bad);

		for (int id = 0; id < depth; id++)
			ASSERT_EQ(0, post_recv(b, id, 0, 8));
		ASSERT_EQ(0, set_state(a, IBV_QPS_RTS));
		for (int id = 0; id < depth; id++)
			ASSERT_TRUE(succeeds(a, id) && receives(b, IBV_WR_SEND, id, 8));
		EXPECT_TRUE(transfers(a, IBV_WR_SEND, 0, 100));
	}
}

/* The third of four receives is bad, or one too many. */
static bool receive_list_stops(struct pair *pair, int depth, int max_sge, bool overflows)
{
	struct end *a = &pair->a, *b = &pair->b;
	struct ibv_recv_wr wrs[4], *bad = NULL;
	int first = overflows ? depth - 2 : 0, err;
	struct ibv_sge sges[MAX_SGE + 1];

	for (int i = 0; i < ARRAY_SIZE(sges); i++)
		sges[i] = sge_at(b, 0, 100);
	for (int id = 0; id < first; id++)
		REQUIRE(!post_recv(b, id, 0, 100));
	for (int i = 0; i < 4; i++)
		wrs[i] = (struct ibv_recv_wr){ first + i, i < 3 ? &wrs[i + 1] : NULL, sges, 1 };
	if (!overflows)
		wrs[2].num_sge = max_sge + 1;

	err = b->qp->srq ? ibv_post_srq_recv(b->qp->srq, wrs, &bad) :
			   ibv_post_recv(b->qp, wrs, &bad);
	if (!same_field("the errno", overflows ? ENOMEM : EINVAL, err) ||
	    !same_field("bad_wr", (uintptr_t)&wrs[2], (uintptr_t)bad))
		return false;
	for (int id = 0; id < first + 2; id++)
		if (post(a, IBV_WR_SEND, id, 0, 8) || !succeeds(a, id) ||
		    !receives(b, IBV_WR_SEND, id, 8))
			return false;
	/* This would meet any other receive that had been taken. */
	return transfers(a, IBV_WR_SEND, 0, 200);
}

TEST_F(pair, receive_list_stops_at_the_bad_one)
{
	struct ibv_srq *srq = shared_queue(self->port_b, 8, 4);
	struct ibv_srq_attr attr;

	ASSERT_EQ(0, ibv_query_srq(srq, &attr));
	for_each(type, transports) {
		struct pair *own = CONNECT(.type = *type, .depth = 8);
		struct pair *shared = CONNECT(.type = *type, .srq = srq);
		struct ibv_qp_cap cap = own->b.cap;

		for (int full = 0; full < 2; full++) {
			EXPECT_TRUE(receive_list_stops(own, cap.max_recv_wr, cap.max_recv_sge,
						       full));
			EXPECT_TRUE(receive_list_stops(shared, attr.max_wr, attr.max_sge, full));
		}
	}
}

TEST_F(pair, full_queues)
{
	struct pair *pair = CONNECT(.depth = 6, .cqe = 64);
	int sends = pair->a.cap.max_send_wr, receives = pair->b.cap.max_recv_wr;
	struct ibv_recv_wr wrs[2] = { { .next = &wrs[1] } }, *bad = NULL;

	ASSERT_GE(sends, 6);
	ASSERT_EQ(sends, receives);
	for (int id = 0; id < sends; id++)
		ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, id, 0, 0));
	EXPECT_EQ(ENOMEM, post(&pair->a, IBV_WR_SEND, 99, 0, 0));

	/* Nobody sends to a, so its receives stay too. */
	for (int id = 1; id < receives; id++)
		ASSERT_EQ(0, post_recv(&pair->a, id, 0, 0));
	EXPECT_EQ(ENOMEM, ibv_post_recv(pair->a.qp, wrs, &bad));
	EXPECT_EQ(&wrs[1], bad);

	/* A completion that has been polled has made room. */
	for (int id = 0; id < 2 * sends; id++) {
		ASSERT_EQ(0, post_recv(&pair->b, id, 0, 0));
		ASSERT_TRUE(succeeds(&pair->a, id));
		ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, sends + id, 0, 0));
	}
}

TEST_MAIN(bed_create)
