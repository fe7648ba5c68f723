// SPDX-License-Identifier: GPL-2.0
/* Queries, limits, QP states, and what a bad argument gets. */
#include <infiniband/roxdv.h>

#include "lib/pair_fixture.h"

#define DUMMY_DEVICE PREFIX "dummy"
#define DUMMY_ADDR "2001:db8::1"

FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static struct ibv_device_attr limits(struct port *port)
{
	struct ibv_device_attr attr = {};

	REQUIRE(!ibv_query_device(port->ctx, &attr));
	return attr;
}

TEST_F(pair, limits_do_not_change)
{
	struct ibv_device_attr before = limits(self->port_a), during, after;
	struct pair *pair = CONNECT();

	during = limits(self->port_a);
	pair_destroy(pair);
	after = limits(self->port_a);
	EXPECT_TRUE(same_bytes(&before, &during, sizeof(before)));
	EXPECT_TRUE(same_bytes(&before, &after, sizeof(before)));
	EXPECT_EQ(MAX_SGE, before.max_sge);
	EXPECT_EQ(1, before.phys_port_cnt);
	EXPECT_NE(0, before.vendor_id);
	EXPECT_TRUE(roxdv_is_supported(self->port_a->ctx->device));
}

TEST_F(pair, guids_are_nonzero_and_differ)
{
	__be64 a = limits(self->port_a).node_guid, b = limits(self->port_b).node_guid;
	__be64 dummy = ibv_get_device_guid(open_device(DUMMY_DEVICE)->device);

	EXPECT_TRUE(a && b && dummy);
	EXPECT_TRUE(a != b && a != dummy && b != dummy);
}

TEST_F(pair, port)
{
	struct ibv_port_attr attr;
	__be16 pkey;

	ASSERT_EQ(0, ibv_query_port(self->port_a->ctx, 1, &attr));
	EXPECT_EQ(IBV_PORT_ACTIVE, attr.state);
	EXPECT_EQ(IBV_LINK_LAYER_ETHERNET, attr.link_layer);
	EXPECT_EQ(IBV_MTU_4096, attr.active_mtu);
	ASSERT_EQ(0, ibv_query_pkey(self->port_a->ctx, 1, 0, &pkey));
	EXPECT_EQ(0xffff, pkey);
	EXPECT_EQ(EINVAL, ibv_query_port(self->port_a->ctx, 2, &attr));

	/* This interface has an MTU of 1500 and reports no speed. */
	ASSERT_EQ(0, ibv_query_port(open_device(DUMMY_DEVICE), 1, &attr));
	EXPECT_EQ(IBV_MTU_1024, attr.active_mtu);
	EXPECT_NE(0, attr.active_speed);
	EXPECT_NE(0, attr.active_width);
}

/* Returns the errno of creating a QP, which it destroys again. */
static int try_qp(struct ibv_qp_init_attr_ex attr)
{
	struct ibv_qp *qp = ibv_create_qp_ex(attr.pd->context, &attr);

	return qp ? ibv_destroy_qp(qp) : errno;
}

TEST_F(pair, qp_limits)
{
	struct ibv_device_attr device = limits(self->port_a);
	struct ibv_qp_init_attr_ex attr = qp_init_attr(self->a);
	const struct {
		__u32 *field;
		__u32 limit;
	} rows[] = {
		{ &attr.cap.max_send_wr, device.max_qp_wr },
		{ &attr.cap.max_recv_wr, device.max_qp_wr },
		{ &attr.cap.max_send_sge, device.max_sge },
		{ &attr.cap.max_recv_sge, device.max_sge },
		{ &attr.cap.max_inline_data, MAX_INLINE },
	};

	for_each(row, rows) {
		attr.cap = (struct ibv_qp_cap){ 1, 1, 1, 1 };
		*row->field = 0;
		EXPECT_EQ(0, try_qp(attr));
		*row->field = row->limit;
		EXPECT_EQ(0, try_qp(attr));
		*row->field = row->limit + 1;
		EXPECT_EQ(EINVAL, try_qp(attr));
		*row->field = 0xffffffff;
		EXPECT_EQ(EINVAL, try_qp(attr));
	}
}

TEST_F(pair, cq_limits)
{
	struct ibv_context *ctx = self->port_a->ctx;
	struct ibv_cq *cq = ibv_create_cq(ctx, 100000, NULL, NULL, 0);
	int max = limits(self->port_a).max_cqe;

	ASSERT_NE(NULL, cq);
	EXPECT_GE(cq->cqe, 100000);
	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_create_cq(ctx, max + 1, NULL, NULL, 0)));
	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_create_cq(ctx, 0, NULL, NULL, 0)));
	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_create_cq(ctx, -1, NULL, NULL, 0)));
	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_create_cq(ctx, 1, NULL, NULL, ctx->num_comp_vectors)));
}

TEST_F(pair, unsupported_objects)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET };
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_cq_init_attr_ex cq = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG };
	struct ibv_qp_init_attr_ex qp = qp_init_attr(self->a);

	for_each(type, types) {
		qp.qp_type = *type;
		EXPECT_EQ(EOPNOTSUPP, try_qp(qp));
	}
	qp = qp_init_attr(self->a);
	qp.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	qp.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_TSO;
	EXPECT_EQ(EOPNOTSUPP, try_qp(qp));

	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(ibv_create_srq(self->port_a->pd, &srq)));
	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(ibv_create_cq_ex(self->port_a->ctx, &cq)));
	EXPECT_EQ(EOPNOTSUPP, set_state(self->a, IBV_QPS_SQD));
}

TEST_F(pair, unsupported_requests)
{
	static const enum ibv_wr_opcode unsupported[] = {
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	for_each(opcode, unsupported)
		EXPECT_EQ(EOPNOTSUPP, post(self->a, *opcode, 1, 0, 8));
	EXPECT_LT(0, post(self->a, 200, 1, 0, 8));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
}

TEST_F(pair, bad_registrations)
{
	struct ibv_pd *pd = self->port_a->pd;
	size_t page = getpagesize();
	__u8 *pages = alloc_pages(2 * page);

	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_reg_mr(pd, pages, page, IBV_ACCESS_REMOTE_WRITE)));
	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_reg_mr(pd, pages, -1, FULL_ACCESS)));

	ASSERT_EQ(0, mprotect(pages, page, PROT_READ));
	ASSERT_EQ(0, munmap(pages + page, page));
	EXPECT_EQ(EFAULT, ERRNO_OF(ibv_reg_mr(pd, pages, page, FULL_ACCESS)));
	EXPECT_EQ(EFAULT, ERRNO_OF(ibv_reg_mr(pd, pages, page + 1, 0)));
	EXPECT_EQ(0, ERRNO_OF(ibv_reg_mr(pd, pages, page, 0)));
}

TEST_F(pair, objects_in_use_stay)
{
	EXPECT_EQ(EBUSY, ibv_destroy_cq(self->a->cq));
	EXPECT_EQ(EBUSY, ibv_dealloc_pd(self->port_a->pd));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
}

TEST_F(pair, qp_numbers_are_not_reused_soon)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr(self->a);
	__u32 numbers[16];

	for_each(number, numbers) {
		struct ibv_qp *qp = ibv_create_qp_ex(self->port_a->ctx, &attr);

		ASSERT_NE(NULL, qp);
		*number = qp->qp_num;
		ASSERT_EQ(0, ibv_destroy_qp(qp));
		EXPECT_TRUE(*number > 1 && *number < 0xffffff);
		for (__u32 *earlier = numbers; earlier < number; earlier++)
			EXPECT_NE(*earlier, *number);
	}
}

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

TEST_F(pair, transitions)
{
	static const int masks[] = { IBV_QP_STATE, INIT_MASK, RTR_MASK, RTS_MASK };
	struct pair *pair = UNCONNECTED();
	struct ibv_qp_attr attr = qp_attr(&pair->a, &self->port_b->gid, pair->b.qp->qp_num);

	for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_RTS; from++) {
		end_advance(&pair->a, from);

		/* No step can be skipped, or made without one of its attributes. */
		for (attr.qp_state = from + 2; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
			EXPECT_EQ(EINVAL, ibv_modify_qp(pair->a.qp, &attr, masks[attr.qp_state]));
		if (from < IBV_QPS_RTS)
			EXPECT_EQ(EINVAL, set_state(&pair->a, from + 1));
		EXPECT_EQ(from, state_of(&pair->a));

		if (from != IBV_QPS_RESET) {
			ASSERT_EQ(0, set_state(&pair->a, IBV_QPS_ERR));
			EXPECT_EQ(IBV_QPS_ERR, state_of(&pair->a));
			attr.qp_state = IBV_QPS_INIT;
			EXPECT_EQ(EINVAL, ibv_modify_qp(pair->a.qp, &attr, INIT_MASK));
		}
		ASSERT_EQ(0, set_state(&pair->a, IBV_QPS_RESET));
		EXPECT_EQ(IBV_QPS_RESET, state_of(&pair->a));
	}
}

#define EXPECT_REFUSED(mask, field, value, err) do {			\
	struct ibv_qp_attr bad = attr;					\
									\
	bad.field = (value);						\
	EXPECT_EQ(err, ibv_modify_qp(pair->a.qp, &bad, mask));		\
	ASSERT_EQ(attr.qp_state - 1, state_of(&pair->a));		\
} while (0)

TEST_F(pair, bad_attributes_change_nothing)
{
	struct pair *pair = UNCONNECTED();
	struct ibv_qp_attr attr = qp_attr(&pair->a, &self->port_b->gid, pair->b.qp->qp_num);
	struct ibv_device_attr device = limits(self->port_a);

	attr.qp_state = IBV_QPS_INIT;
	EXPECT_REFUSED(INIT_MASK, port_num, 0, EINVAL);
	EXPECT_REFUSED(INIT_MASK, port_num, 2, EINVAL);
	EXPECT_REFUSED(INIT_MASK, pkey_index, 1000, EINVAL);
	end_advance(&pair->a, IBV_QPS_INIT);

	attr.qp_state = IBV_QPS_RTR;
	EXPECT_REFUSED(RTR_MASK, path_mtu, 0, EINVAL);
	EXPECT_REFUSED(RTR_MASK, path_mtu, IBV_MTU_4096 + 1, EINVAL);
	EXPECT_REFUSED(RTR_MASK, dest_qp_num, 1 << 24, EINVAL);
	EXPECT_REFUSED(RTR_MASK, min_rnr_timer, 32, EINVAL);
	EXPECT_REFUSED(RTR_MASK, max_dest_rd_atomic, device.max_qp_rd_atom + 1, EINVAL);
	EXPECT_REFUSED(RTR_MASK, ah_attr.is_global, 0, EINVAL);
	end_advance(&pair->a, IBV_QPS_RTR);

	attr.qp_state = IBV_QPS_RTS;
	EXPECT_REFUSED(RTS_MASK, timeout, 32, EINVAL);
	EXPECT_REFUSED(RTS_MASK, retry_cnt, 8, EINVAL);
	EXPECT_REFUSED(RTS_MASK, rnr_retry, 8, EINVAL);
	EXPECT_REFUSED(RTS_MASK, max_rd_atomic, device.max_qp_init_rd_atom + 1, EINVAL);

	end_advance(&pair->a, IBV_QPS_RTS);
	end_advance(&pair->b, IBV_QPS_RTS);
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 5000));
}

TEST_F(pair, ipv6_is_refused)
{
	struct port *port = port_open(DUMMY_DEVICE, DUMMY_ADDR);
	struct pair *pair = pair_create(port, port, OPTIONS());
	struct ibv_qp_attr attr = qp_attr(&pair->a, &port->gid, pair->b.qp->qp_num);

	end_advance(&pair->a, IBV_QPS_INIT);
	attr.qp_state = IBV_QPS_RTR;
	EXPECT_EQ(EOPNOTSUPP, ibv_modify_qp(pair->a.qp, &attr, RTR_MASK));
}

TEST_F(pair, query_returns_what_was_set)
{
	struct pair *pair = CONNECT(.mtu = IBV_MTU_512, .psn = 77, .timeout = 20, .retry_cnt = 5,
				    .rnr_retry = 4, .min_rnr_timer = 3, .signal_all = true);
	struct ibv_qp_attr attr = { .min_rnr_timer = 9 };
	struct ibv_qp_init_attr init;

	ASSERT_EQ(0, ibv_modify_qp(pair->a.qp, &attr, IBV_QP_MIN_RNR_TIMER));
	ASSERT_EQ(0, ibv_query_qp(pair->a.qp, &attr, INIT_MASK | RTR_MASK | RTS_MASK | IBV_QP_CAP,
				  &init));
	EXPECT_EQ(IBV_QPS_RTS, attr.qp_state);
	EXPECT_EQ(1, attr.port_num);
	EXPECT_TRUE(attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE);
	EXPECT_EQ(IBV_MTU_512, attr.path_mtu);
	EXPECT_EQ(pair->b.qp->qp_num, attr.dest_qp_num);
	EXPECT_EQ(77, attr.rq_psn);
	EXPECT_EQ(77, attr.sq_psn);
	EXPECT_EQ(20, attr.timeout);
	EXPECT_EQ(5, attr.retry_cnt);
	EXPECT_EQ(4, attr.rnr_retry);
	EXPECT_EQ(9, attr.min_rnr_timer);
	EXPECT_EQ(self->port_a->gid_index, attr.ah_attr.grh.sgid_index);
	EXPECT_TRUE(same_bytes(&self->port_b->gid, &attr.ah_attr.grh.dgid, 16));
	EXPECT_TRUE(same_bytes(&pair->a.cap, &init.cap, sizeof(init.cap)));
	EXPECT_EQ(1, init.sq_sig_all);
}

TEST_F(pair, reset_discards_work_and_allows_reuse)
{
	for (int round = 0; round < 3; round++) {
		/* Neither finds a partner, so both stay outstanding. */
		ASSERT_EQ(0, post_recv(self->a, 1, 0, 8));
		ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 2, 0, 8));
		ASSERT_EQ(0, set_state(self->a, IBV_QPS_RESET));
		ASSERT_EQ(0, set_state(self->b, IBV_QPS_RESET));

		/* A packet still under way must not fit the new connection. */
		self->a->options.psn += 1000;
		self->b->options.psn += 1000;
		end_advance(self->a, IBV_QPS_RTS);
		end_advance(self->b, IBV_QPS_RTS);
		ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 3000));
		ASSERT_TRUE(transfers(self->b, IBV_WR_SEND, 0, 3000));
	}
}

TEST_F(pair, bad_request_in_a_send_list)
{
	struct ibv_sge sges[MAX_SGE + 1] = {};
	struct request reqs[4];
	struct ibv_send_wr *bad;

	for (int fault = 0; fault < 3; fault++) {
		for (int id = 0; id < 4; id++) {
			request_init(&reqs[id], self->a, IBV_WR_RDMA_WRITE, id, 0, MAX_INLINE + 1);
			reqs[id].wr.next = id < 3 ? &reqs[id + 1].wr : NULL;
		}
		if (fault == 0) {
			reqs[2].wr.send_flags |= IBV_SEND_INLINE;
		} else {
			reqs[2].wr.sg_list = sges;
			reqs[2].wr.num_sge = fault == 1 ? self->a->cap.max_send_sge + 1 : -1;
		}

		bad = NULL;
		EXPECT_EQ(EINVAL, ibv_post_send(self->a->qp, &reqs[0].wr, &bad));
		EXPECT_EQ(&reqs[2].wr, bad);
		ASSERT_TRUE(succeeds(self->a, 0));
		ASSERT_TRUE(succeeds(self->a, 1));
		ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
	}
}

TEST_F(pair, bad_request_in_a_receive_list)
{
	struct ibv_sge sges[MAX_SGE + 1] = {};
	struct ibv_recv_wr wrs[4], *bad = NULL;

	for (int id = 0; id < 4; id++)
		wrs[id] = (struct ibv_recv_wr){ id, id < 3 ? &wrs[id + 1] : NULL, sges };
	wrs[2].num_sge = self->b->cap.max_recv_sge + 1;
	EXPECT_EQ(EINVAL, ibv_post_recv(self->b->qp, wrs, &bad));
	EXPECT_EQ(&wrs[2], bad);

	ASSERT_EQ(0, set_state(self->b, IBV_QPS_ERR));
	ASSERT_EQ(0, post_recv(self->b, 9, 0, 0));
	EXPECT_TRUE(completes(self->b, 0, IBV_WC_WR_FLUSH_ERR));
	EXPECT_TRUE(completes(self->b, 1, IBV_WC_WR_FLUSH_ERR));
	EXPECT_TRUE(completes(self->b, 9, IBV_WC_WR_FLUSH_ERR));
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

static void setup(void)
{
	bed_create();
	run_ip("link add dummy up type dummy\naddress add " DUMMY_ADDR "/64 dev dummy nodad");
	device_create(DUMMY_DEVICE, "dummy", "");
}

TEST_MAIN(setup)
