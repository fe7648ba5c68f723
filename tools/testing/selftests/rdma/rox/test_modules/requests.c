// SPDX-License-Identifier: GPL-2.0
/* What a kernel user can post on each transport, and the completions that it gets. */
#include <linux/ip.h>

#include "ends.h"

static void poll_decodes_each_opcode(struct kunit *test)
{
	/* These WRITEs are empty, and so need no key. */
	static const struct {
		enum ib_wr_opcode posted;
		u32 len;
		enum ib_wc_opcode sender, receiver;
		int flags;
	} rows[] = {
		{ IB_WR_SEND, 0, IB_WC_SEND, IB_WC_RECV },
		{ IB_WR_SEND, 100001, IB_WC_SEND, IB_WC_RECV },
		{ IB_WR_SEND_WITH_IMM, 3073, IB_WC_SEND, IB_WC_RECV, IB_WC_WITH_IMM },
		{ IB_WR_RDMA_WRITE_WITH_IMM, 0, IB_WC_RDMA_WRITE, IB_WC_RECV_RDMA_WITH_IMM,
		  IB_WC_WITH_IMM },
	};
	struct pair *pair = connect(test, PLAIN_CQ);
	struct ib_wc *wc;

	for (int i = 0; i < ARRAY_SIZE(rows); i++) {
		memset(pair->b.buf, 0, BUF_SIZE);
		KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, BUF_SIZE));
		KUNIT_ASSERT_EQ(test, 0, post(&pair->a, rows[i].posted, rows[i].len));
		KUNIT_EXPECT_EQ(test, rows[i].sender,
				completion(test, &pair->a, IB_WC_SUCCESS)->opcode);

		wc = completion(test, &pair->b, IB_WC_SUCCESS);
		KUNIT_EXPECT_EQ(test, rows[i].receiver, wc->opcode);
		KUNIT_EXPECT_EQ(test, rows[i].len, wc->byte_len);
		KUNIT_EXPECT_EQ(test, rows[i].flags,
				wc->wc_flags & (IB_WC_WITH_IMM | IB_WC_WITH_INVALIDATE));
		if (rows[i].flags)
			KUNIT_EXPECT_EQ(test, IMM, wc->ex.imm_data);
		KUNIT_EXPECT_EQ(test, 1, wc->port_num);
		expect_same_data(test, pair, rows[i].len);
	}

	KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_RDMA_WRITE, 0));
	KUNIT_EXPECT_EQ(test, IB_WC_RDMA_WRITE, completion(test, &pair->a, IB_WC_SUCCESS)->opcode);
	KUNIT_EXPECT_EQ(test, 0, ib_poll_cq(pair->b.cq, 1, &pair->b.wc));
}

static void scatter_gather(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_sge out[] = { sge_at(a, 0, 1), sge_at(a, 1, 5000), sge_at(a, 5001, 7) };
	struct ib_sge in[] = { sge_at(b, 20000, 1025), sge_at(b, 0, 0), sge_at(b, 3, 8000) };
	struct ib_rdma_wr wr = request(a, IB_WR_SEND, out, ARRAY_SIZE(out));

	KUNIT_ASSERT_EQ(test, 0, post_recv_list(b, in, ARRAY_SIZE(in)));
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(a->qp, &wr.wr, NULL));
	KUNIT_EXPECT_EQ(test, 5008, completion(test, b, IB_WC_SUCCESS)->byte_len);
	KUNIT_EXPECT_EQ(test, 0, memcmp(a->buf, b->buf + 20000, 1025));
	KUNIT_EXPECT_EQ(test, 0, memcmp(a->buf + 1025, b->buf + 3, 5008 - 1025));
}

static void inline_data_is_copied_by_the_post(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct ib_sge sge = sge_at(&pair->a, 4096, 512);
	struct ib_rdma_wr wr = request(&pair->a, IB_WR_SEND, &sge, 1);

	memcpy(pair->a.buf + 4096, pair->a.buf, 512);
	wr.wr.send_flags |= IB_SEND_INLINE;
	sge.lkey = 0;
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(pair->a.qp, &wr.wr, NULL));
	memset(pair->a.buf + 4096, 0, 512);

	KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, 512));
	completion(test, &pair->b, IB_WC_SUCCESS);
	expect_same_data(test, pair, 512);

	sge.length = 513;
	KUNIT_EXPECT_EQ(test, -EINVAL, ib_post_send(pair->a.qp, &wr.wr, NULL));
}

static void unreliable_connection(struct kunit *test)
{
	struct pair *pair = connect_with(test, (struct options){ IB_QPT_UC, PLAIN_CQ });

	KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, BUF_SIZE));
	KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_SEND, 5000));
	completion(test, &pair->a, IB_WC_SUCCESS);
	KUNIT_EXPECT_EQ(test, 5000, completion(test, &pair->b, IB_WC_SUCCESS)->byte_len);
	expect_same_data(test, pair, 5000);

	KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_RDMA_READ, 8));
	completion(test, &pair->a, IB_WC_LOC_QP_OP_ERR);
}

static void datagram_can_be_answered(struct kunit *test)
{
	struct pair *pair = connect_with(test, (struct options){ IB_QPT_UD, PLAIN_CQ });
	const int flags = IB_WC_GRH | IB_WC_WITH_NETWORK_HDR_TYPE | IB_WC_WITH_IMM;
	struct end *a = &pair->a, *b = &pair->b;
	union rdma_network_hdr *header = (void *)b->buf;
	struct ib_wc *wc;

	KUNIT_ASSERT_EQ(test, 0, post_recv(b, sizeof(*header) + 1001));
	KUNIT_ASSERT_EQ(test, 0, post(a, IB_WR_SEND_WITH_IMM, 1001));
	KUNIT_EXPECT_EQ(test, IB_WC_SEND, completion(test, a, IB_WC_SUCCESS)->opcode);
	wc = completion(test, b, IB_WC_SUCCESS);
	KUNIT_EXPECT_EQ(test, IB_WC_RECV, wc->opcode);
	KUNIT_EXPECT_EQ(test, sizeof(*header) + 1001, wc->byte_len);
	KUNIT_EXPECT_EQ(test, flags, wc->wc_flags & (flags | IB_WC_WITH_VLAN));
	KUNIT_EXPECT_EQ(test, RDMA_NETWORK_IPV4, wc->network_hdr_type);
	KUNIT_EXPECT_EQ(test, IMM, wc->ex.imm_data);
	KUNIT_EXPECT_EQ(test, a->qp->qp_num, wc->src_qp);
	KUNIT_EXPECT_EQ(test, 0, wc->pkey_index);
	KUNIT_EXPECT_MEMEQ(test, &a->gid->gid.raw[12], &header->roce4grh.saddr, 4);
	KUNIT_EXPECT_MEMEQ(test, a->buf, b->buf + sizeof(*header), 1001);

	rdma_destroy_ah(b->ah, RDMA_DESTROY_AH_SLEEPABLE);
	b->ah = ib_create_ah_from_wc(b->pd, wc, &header->ibgrh, 1);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, b->ah);
	KUNIT_ASSERT_EQ(test, 0, post_recv(a, 1000));
	KUNIT_ASSERT_EQ(test, 0, post(b, IB_WR_SEND, 100));
	KUNIT_EXPECT_EQ(test, b->qp->qp_num, completion(test, a, IB_WC_SUCCESS)->src_qp);
}

static void shared_receive_queue(struct kunit *test)
{
	struct pair *pair = connect_with(test, (struct options){ IB_QPT_RC, PLAIN_CQ, true });
	struct ib_srq_attr attr = { .max_wr = 2 * DEPTH, .srq_limit = 3 };
	struct end *a = &pair->a, *b = &pair->b;

	/* The resize comes between the receives, which each have a place of their own. */
	for (int n = 0; n < 2 * DEPTH; n++) {
		struct ib_sge sge = sge_at(b, n * SZ_2K, SZ_2K);

		if (n == DEPTH) {
			KUNIT_ASSERT_EQ(test, -ENOMEM, post_recv_list(b, &sge, 1));
			KUNIT_ASSERT_EQ(test, 0,
					ib_modify_srq(b->srq, &attr, IB_SRQ_MAX_WR | IB_SRQ_LIMIT));
		}
		KUNIT_ASSERT_EQ(test, 0, post_recv_list(b, &sge, 1));
	}
	for (int n = 0; n < 2 * DEPTH; n++) {
		if (n == 2 * DEPTH - 3)
			KUNIT_EXPECT_FALSE(test, has_raised(b, IB_EVENT_SRQ_LIMIT_REACHED));
		KUNIT_ASSERT_EQ(test, 0, post(a, IB_WR_SEND, 1500));
		completion(test, a, IB_WC_SUCCESS);
		completion(test, b, IB_WC_SUCCESS);
		KUNIT_ASSERT_MEMEQ(test, a->buf, b->buf + n * SZ_2K, 1500);
	}
	KUNIT_EXPECT_TRUE(test, WAIT_FOR(has_raised(b, IB_EVENT_SRQ_LIMIT_REACHED)));
}

static void bad_local_key(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct ib_sge sge = sge_at(&pair->a, 0, 100);
	struct ib_rdma_wr wr = request(&pair->a, IB_WR_SEND, &sge, 1);

	sge.lkey ^= 0x55;
	KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, 100));
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(pair->a.qp, &wr.wr, NULL));
	completion(test, &pair->a, IB_WC_LOC_PROT_ERR);
	expect_same_data(test, pair, 0);
}

static void write_with_immediate_needs_the_capability(struct kunit *test)
{
	static const struct data_path path = { .a = "kst_off", .b = "kst_off" };
	struct pair *pair = connect_on(test, &path, (struct options){ IB_QPT_RC, PLAIN_CQ });
	struct ib_rdma_wr first = request(&pair->a, IB_WR_RDMA_WRITE, NULL, 0);
	struct ib_rdma_wr second = request(&pair->a, IB_WR_RDMA_WRITE_WITH_IMM, NULL, 0);
	const struct ib_send_wr *bad = NULL;

	first.wr.next = &second.wr;
	KUNIT_EXPECT_EQ(test, -EOPNOTSUPP, ib_post_send(pair->a.qp, &first.wr, &bad));
	KUNIT_EXPECT_PTR_EQ(test, &second.wr, bad);
	completion(test, &pair->a, IB_WC_SUCCESS);
}

/* Posts until the CQ's room, and not just the queue's, has run out. Returns how many it took. */
static int flood(struct kunit *test, struct end *end, bool receives)
{
	int count = 0, err = 0;

	while (!err && count < 2 * end->cq->cqe) {
		atomic_set(&end->calls, 0);
		ib_req_notify_cq(end->cq, IB_CQ_NEXT_COMP);
		err = receives ? post_recv(end, 0) : post(end, IB_WR_RDMA_WRITE, 0);
		if (!err) {
			KUNIT_ASSERT_TRUE(test, WAIT_FOR(atomic_read(&end->calls)));
			count++;
		}
	}
	KUNIT_EXPECT_EQ(test, -ENOMEM, err);
	return count;
}

static void posting_stops_before_the_cq_overruns(struct kunit *test)
{
	struct end *a = &connect(test, PLAIN_CQ)->a;
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	int sends = flood(test, a, false), receives;

	/* The CQ has room for more than the send queue holds, and keeps some for receives. */
	KUNIT_EXPECT_GT(test, sends, 2 * DEPTH);
	KUNIT_ASSERT_EQ(test, 0, ib_modify_qp(a->qp, &attr, IB_QP_STATE));
	receives = flood(test, a, true);
	KUNIT_EXPECT_EQ(test, DEPTH, receives);

	while (sends--)
		completion(test, a, IB_WC_SUCCESS);
	while (receives--)
		completion(test, a, IB_WC_WR_FLUSH_ERR);
	KUNIT_EXPECT_EQ(test, 0, post(a, IB_WR_RDMA_WRITE, 0));
}

static void sends_leave_room_for_the_srq(struct kunit *test)
{
	struct pair *pair = connect_with(test, (struct options){ IB_QPT_RC, PLAIN_CQ, true });
	struct end *a = &pair->a, *b = &pair->b;
	int sends = flood(test, a, false);

	KUNIT_EXPECT_GT(test, sends, 2 * DEPTH);
	for (int n = 0; n < DEPTH; n++) {
		KUNIT_ASSERT_EQ(test, 0, post_recv(a, 0));
		KUNIT_ASSERT_EQ(test, 0, post(b, IB_WR_SEND, 0));
		completion(test, b, IB_WC_SUCCESS);
	}
	for (int n = 0; n < sends + DEPTH; n++)
		completion(test, a, IB_WC_SUCCESS);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(poll_decodes_each_opcode, each_path),
	KUNIT_CASE_PARAM(scatter_gather, each_path),
	KUNIT_CASE_PARAM(inline_data_is_copied_by_the_post, each_path),
	KUNIT_CASE_PARAM(unreliable_connection, each_path),
	KUNIT_CASE_PARAM(datagram_can_be_answered, each_path),
	KUNIT_CASE_PARAM(shared_receive_queue, each_path),
	KUNIT_CASE_PARAM(bad_local_key, each_path),
	KUNIT_CASE_PARAM(posting_stops_before_the_cq_overruns, each_path),
	KUNIT_CASE_PARAM(sends_leave_room_for_the_srq, each_path),
	KUNIT_CASE(write_with_immediate_needs_the_capability),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_kernel_requests",
	.test_cases = cases,
};

kunit_test_suite(suite);
