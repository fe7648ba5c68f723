// SPDX-License-Identifier: GPL-2.0
/* The QPs that most suites use. */
#include <linux/random.h>
#include <rdma/ib_cache.h>

#include "ends.h"

const int polling_modes[] = { IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE, IB_POLL_DIRECT };

struct ib_sge sge_at(struct end *end, size_t offset, u32 len)
{
	return (struct ib_sge){ end->dma + offset, len, end->pd->local_dma_lkey };
}

struct ib_rdma_wr request(struct end *end, enum ib_wr_opcode opcode, struct ib_sge *sges,
			  int count)
{
	return (struct ib_rdma_wr){
		.wr.wr_cqe = &end->cqe,
		.wr.sg_list = sges,
		.wr.num_sge = count,
		.wr.opcode = opcode,
		.wr.send_flags = IB_SEND_SIGNALED,
		.wr.ex.imm_data = IMM,
	};
}

int post(struct end *end, enum ib_wr_opcode opcode, u32 len)
{
	struct ib_sge sge = sge_at(end, 0, len);
	struct ib_rdma_wr wr = request(end, opcode, &sge, !!len);
	struct ib_ud_wr datagram = {
		.wr = wr.wr,
		.ah = end->ah,
		.remote_qpn = end->remote_qpn,
		.remote_qkey = QKEY,
	};

	return ib_post_send(end->qp, end->ah ? &datagram.wr : &wr.wr, NULL);
}

int post_recv_list(struct end *end, struct ib_sge *sges, int count)
{
	struct ib_recv_wr wr = { .wr_cqe = &end->cqe, .sg_list = sges, .num_sge = count };

	return end->srq ? ib_post_srq_recv(end->srq, &wr, NULL) : ib_post_recv(end->qp, &wr, NULL);
}

int post_recv(struct end *end, u32 len)
{
	struct ib_sge sge = sge_at(end, 0, len);

	return post_recv_list(end, &sge, !!len);
}

static void on_completion(struct ib_cq *cq, struct ib_wc *wc)
{
	struct end *end = container_of(wc->wr_cqe, struct end, cqe);

	if (wc->status || (atomic_dec_if_positive(&end->chain) >= 0 && post(end, IB_WR_SEND, 100)))
		atomic_inc(&end->errors);
	atomic_inc_return(&end->calls);
}

static void on_notification(struct ib_cq *cq, void *context)
{
	struct end *end = context;

	atomic_inc_return(&end->calls);
}

static void on_event(struct ib_event *event, void *context)
{
	struct end *end = context;

	if (event->event < ARRAY_SIZE(end->events))
		atomic_inc_return(&end->events[event->event]);
}

static void end_destroy(void *data)
{
	struct end *end = data;

	if (!IS_ERR_OR_NULL(end->qp))
		ib_destroy_qp(end->qp);
	if (!IS_ERR_OR_NULL(end->srq))
		ib_destroy_srq(end->srq);
	if (!IS_ERR_OR_NULL(end->ah))
		rdma_destroy_ah(end->ah, RDMA_DESTROY_AH_SLEEPABLE);
	if (!IS_ERR_OR_NULL(end->mr))
		ib_dereg_mr(end->mr);
	if (!IS_ERR_OR_NULL(end->cq) && end->allocated)
		ib_free_cq(end->cq);
	else if (!IS_ERR_OR_NULL(end->cq))
		ib_destroy_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	if (end->gid)
		rdma_put_gid_attr(end->gid);
	ib_dma_unmap_single(end->device, end->dma, end->size, DMA_BIDIRECTIONAL);
}

static void end_create(struct kunit *test, struct end *end, const char *device,
		       struct options options)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 4 * DEPTH };
	struct ib_srq_init_attr srq_attr = {
		.event_handler = on_event,
		.srq_context = end,
		.attr = { .max_wr = DEPTH, .max_sge = 4 },
	};
	struct ib_qp_init_attr attr = {
		.event_handler = on_event,
		.qp_context = end,
		.cap = { DEPTH, DEPTH, 4, 4, .max_inline_data = 512 },
		.sq_sig_type = options.signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = options.type,
	};

	end->device = find_device(test, device);
	end->cqe.done = on_completion;
	end->size = options.size ?: BUF_SIZE;
	end->buf = kunit_kzalloc(test, end->size, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, end->buf);
	end->dma = ib_dma_map_single(end->device, end->buf, end->size, DMA_BIDIRECTIONAL);
	KUNIT_ASSERT_EQ(test, 0, kunit_add_action_or_reset(test, end_destroy, end));

	KUNIT_ASSERT_TRUE(test, WAIT_FOR((end->gid = find_ipv4_gid(end->device))));
	end->pd = ib_alloc_pd(end->device, 0);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->pd);
	end->allocated = options.polling != PLAIN_CQ;
	if (end->allocated)
		end->cq = ib_alloc_cq(end->device, end, cq_attr.cqe, 0, options.polling);
	else
		end->cq = ib_create_cq(end->device, on_notification, NULL, end, &cq_attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->cq);

	if (options.srq) {
		end->srq = ib_create_srq(end->pd, &srq_attr);
		KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->srq);
	}

	attr.srq = end->srq;
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	end->qp = ib_create_qp(end->pd, &attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->qp);
}

struct rdma_ah_attr address_of(struct end *end, struct end *peer)
{
	struct rdma_ah_attr attr = { .type = RDMA_AH_ATTR_TYPE_ROCE };
	union ib_gid dgid = peer->gid->gid;

	rdma_ah_set_port_num(&attr, 1);
	rdma_ah_set_grh(&attr, &dgid, 0, end->gid->index, 64, 0);
	rdma_read_gid_l2_fields(peer->gid, NULL, attr.roce.dmac);
	return attr;
}

static void end_connect(struct kunit *test, struct end *end, struct end *peer, u32 psn)
{
	static const int masks[][IB_QPS_RTS + 1] = {
		[IB_QPT_RC] = {
			[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
			[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
				       IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
			[IB_QPS_RTS] = IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
				       IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC,
		},
		[IB_QPT_UC] = {
			[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
			[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN,
			[IB_QPS_RTS] = IB_QP_SQ_PSN,
		},
		[IB_QPT_UD] = {
			[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY,
			[IB_QPS_RTS] = IB_QP_SQ_PSN,
		},
	};
	const int *mask = masks[end->qp->qp_type];
	struct ib_qp_attr attr = {
		.port_num = 1,
		.qkey = QKEY,
		.qp_access_flags = FULL_ACCESS,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.rq_psn = psn,
		.sq_psn = psn,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = IB_RNR_TIMER_001_28,
		.timeout = 19,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = address_of(end, peer),
	};

	for (attr.qp_state = IB_QPS_RESET; attr.qp_state <= IB_QPS_RTS; attr.qp_state++)
		KUNIT_ASSERT_EQ(test, 0,
				ib_modify_qp(end->qp, &attr, IB_QP_STATE | mask[attr.qp_state]));
	if (end->qp->qp_type == IB_QPT_UD) {
		end->ah = rdma_create_ah(end->pd, &attr.ah_attr, RDMA_CREATE_AH_SLEEPABLE);
		KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->ah);
		end->remote_qpn = attr.dest_qp_num;
	}
}

void reconnect(struct kunit *test, struct pair *pair)
{
	/* A packet that is still under way must not fit the new connection. */
	pair->psn += 0x10000;
	end_connect(test, &pair->a, &pair->b, pair->psn);
	end_connect(test, &pair->b, &pair->a, pair->psn);
}

struct pair *connect_on(struct kunit *test, const struct data_path *path, struct options options)
{
	struct pair *pair = kunit_kzalloc(test, sizeof(*pair), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, pair);
	end_create(test, &pair->a, path->a, options);
	end_create(test, &pair->b, path->b, options);
	reconnect(test, pair);
	get_random_bytes(pair->a.buf, pair->a.size);
	return pair;
}

struct ib_wc *completion(struct kunit *test, struct end *end, enum ib_wc_status status)
{
	int count;

	/* A field that the driver leaves unset must not pass for zero. */
	memset(&end->wc, 0xff, sizeof(end->wc));
	WAIT_FOR((count = ib_poll_cq(end->cq, 1, &end->wc)));
	KUNIT_ASSERT_EQ(test, 1, count);
	KUNIT_ASSERT_EQ(test, status, end->wc.status);
	KUNIT_EXPECT_PTR_EQ(test, &end->cqe, end->wc.wr_cqe);
	KUNIT_EXPECT_PTR_EQ(test, end->qp, end->wc.qp);
	return &end->wc;
}

bool has_handled(struct end *end, int count)
{
	if (end->cq->poll_ctx == IB_POLL_DIRECT)
		ib_process_cq_direct(end->cq, -1);
	return atomic_read_acquire(&end->calls) == count;
}

bool has_raised(struct end *end, enum ib_event_type event)
{
	return atomic_read_acquire(&end->events[event]) == 1;
}

void expect_same_data(struct kunit *test, struct pair *pair, u32 len)
{
	KUNIT_EXPECT_EQ(test, 0, memcmp(pair->a.buf, pair->b.buf, len));
	KUNIT_EXPECT_NULL(test, memchr_inv(pair->b.buf + len, 0, pair->b.size - len));
}
