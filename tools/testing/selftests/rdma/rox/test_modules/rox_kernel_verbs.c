// SPDX-License-Identifier: GPL-2.0
/* A kernel user of the devices that kunit.sh makes. */
#include <kunit/test.h>
#include <linux/delay.h>
#include <linux/irq_work.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/sizes.h>
#include <net/ipv6.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define BUF_SIZE SZ_128K
#define DEPTH 32
#define IMM cpu_to_be32(0x11223344)

/* Evaluates to whether @cond came true within 30 seconds. */
#define WAIT_FOR(cond) ({						\
	unsigned long __deadline = jiffies + 30 * HZ;			\
	bool __done;							\
									\
	while (!(__done = (cond)) && time_before(jiffies, __deadline))	\
		usleep_range(200, 400);					\
	__done;								\
})

struct end {
	struct ib_device *device;
	const struct ib_gid_attr *gid;
	struct ib_pd *pd;
	struct ib_cq *cq;
	/* The CQ is from ib_alloc_cq(), which hands completions to @cqe. */
	bool allocated;
	struct ib_cqe cqe;
	struct ib_qp *qp;
	u8 *buf;
	u64 dma;
	/* Calls of the completion handler, or of @cqe. */
	atomic_t calls;
	atomic_t errors;
	/* How many more SENDs a completion is to post. */
	atomic_t chain;
	/* One more than the last event. */
	atomic_t event;
	/* The last one that completion() took. */
	struct ib_wc wc;
};

struct pair {
	struct end a, b;
};

struct data_path {
	const char *name;
	const char *a, *b;
};

static const struct data_path paths[] = {
	{ "same_device", "kst_a", "kst_a" },
	{ "udp", "kst_a", "kst_b" },
};

KUNIT_ARRAY_PARAM_DESC(path, paths, name);

/* kunit.sh removes no device while the suite runs. */
static DEFINE_XARRAY(devices);

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *data)
{
	xa_erase(&devices, device->index);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static struct ib_device *find_device(struct kunit *test, const char *name)
{
	struct ib_device *device;
	unsigned long index;

	xa_for_each(&devices, index, device)
		if (!strcmp(dev_name(&device->dev), name))
			break;
	KUNIT_ASSERT_NOT_NULL_MSG(test, device, "no device %s", name);
	return device;
}

static const struct ib_gid_attr *find_ipv4_gid(struct ib_device *device)
{
	for (int i = 0; i < device->port_data[1].immutable.gid_tbl_len; i++) {
		const struct ib_gid_attr *gid = rdma_get_gid_attr(device, 1, i);

		if (IS_ERR(gid))
			continue;
		if (ipv6_addr_v4mapped((const struct in6_addr *)gid->gid.raw))
			return gid;
		rdma_put_gid_attr(gid);
	}
	return NULL;
}

static struct ib_sge sge_at(struct end *end, size_t offset, u32 len)
{
	return (struct ib_sge){ end->dma + offset, len, end->pd->local_dma_lkey };
}

static struct ib_rdma_wr request(struct end *end, enum ib_wr_opcode opcode, struct ib_sge *sges,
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

static int post(struct end *end, enum ib_wr_opcode opcode, u32 len)
{
	struct ib_sge sge = sge_at(end, 0, len);
	struct ib_rdma_wr wr = request(end, opcode, &sge, !!len);

	return ib_post_send(end->qp, &wr.wr, NULL);
}

static int post_recv_list(struct end *end, struct ib_sge *sges, int count)
{
	struct ib_recv_wr wr = { .wr_cqe = &end->cqe, .sg_list = sges, .num_sge = count };

	return ib_post_recv(end->qp, &wr, NULL);
}

static int post_recv(struct end *end, u32 len)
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

	atomic_set(&end->event, event->event + 1);
}

static void end_destroy(void *data)
{
	struct end *end = data;

	if (!IS_ERR_OR_NULL(end->qp))
		ib_destroy_qp(end->qp);
	if (!IS_ERR_OR_NULL(end->cq) && end->allocated)
		ib_free_cq(end->cq);
	else if (!IS_ERR_OR_NULL(end->cq))
		ib_destroy_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	if (end->gid)
		rdma_put_gid_attr(end->gid);
	ib_dma_unmap_single(end->device, end->dma, BUF_SIZE, DMA_BIDIRECTIONAL);
}

/* In place of a polling context: a CQ that the test polls with ib_poll_cq(). */
#define PLAIN_CQ -1

static void end_create(struct kunit *test, struct end *end, const char *device, int polling)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 4 * DEPTH };
	struct ib_qp_init_attr attr = {
		.event_handler = on_event,
		.qp_context = end,
		.cap = { DEPTH, DEPTH, 4, 4, .max_inline_data = 512 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};

	end->device = find_device(test, device);
	end->cqe.done = on_completion;
	end->buf = kunit_kzalloc(test, BUF_SIZE, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, end->buf);
	end->dma = ib_dma_map_single(end->device, end->buf, BUF_SIZE, DMA_BIDIRECTIONAL);
	KUNIT_ASSERT_EQ(test, 0, kunit_add_action_or_reset(test, end_destroy, end));

	KUNIT_ASSERT_TRUE(test, WAIT_FOR((end->gid = find_ipv4_gid(end->device))));
	end->pd = ib_alloc_pd(end->device, 0);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->pd);
	end->allocated = polling != PLAIN_CQ;
	if (end->allocated)
		end->cq = ib_alloc_cq(end->device, end, cq_attr.cqe, 0, polling);
	else
		end->cq = ib_create_cq(end->device, on_notification, NULL, end, &cq_attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->cq);

	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	end->qp = ib_create_qp(end->pd, &attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->qp);
}

static void end_connect(struct kunit *test, struct end *end, struct end *peer)
{
	static const int masks[] = {
		[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			       IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
		[IB_QPS_RTS] = IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_SQ_PSN |
			       IB_QP_MAX_QP_RD_ATOMIC,
	};
	struct ib_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.min_rnr_timer = IB_RNR_TIMER_001_28,
		.timeout = 19,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr.type = RDMA_AH_ATTR_TYPE_ROCE,
	};
	union ib_gid dgid = peer->gid->gid;

	rdma_ah_set_port_num(&attr.ah_attr, 1);
	rdma_ah_set_grh(&attr.ah_attr, &dgid, 0, end->gid->index, 64, 0);
	KUNIT_ASSERT_EQ(test, 0, rdma_read_gid_l2_fields(peer->gid, NULL, attr.ah_attr.roce.dmac));
	for (attr.qp_state = IB_QPS_INIT; attr.qp_state <= IB_QPS_RTS; attr.qp_state++)
		KUNIT_ASSERT_EQ(test, 0,
				ib_modify_qp(end->qp, &attr, IB_QP_STATE | masks[attr.qp_state]));
}

/* The buffer of a starts out random, and that of b zero. */
static struct pair *connect_on(struct kunit *test, const struct data_path *path, int polling)
{
	struct pair *pair = kunit_kzalloc(test, sizeof(*pair), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, pair);
	end_create(test, &pair->a, path->a, polling);
	end_create(test, &pair->b, path->b, polling);
	end_connect(test, &pair->a, &pair->b);
	end_connect(test, &pair->b, &pair->a);
	get_random_bytes(pair->a.buf, BUF_SIZE);
	return pair;
}

static struct pair *connect(struct kunit *test, int polling)
{
	return connect_on(test, test->param_value, polling);
}

static struct ib_wc *completion(struct kunit *test, struct end *end, enum ib_wc_status status)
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

static void expect_same_data(struct kunit *test, struct pair *pair, u32 len)
{
	KUNIT_EXPECT_EQ(test, 0, memcmp(pair->a.buf, pair->b.buf, len));
	KUNIT_EXPECT_NULL(test, memchr_inv(pair->b.buf + len, 0, BUF_SIZE - len));
}

static void poll_decodes_each_opcode(struct kunit *test)
{
	/* Kernel QPs have no memory that a peer may write, so WRITEs are empty. */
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

static void notification(struct kunit *test)
{
	const int flags = IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS;
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a;

	KUNIT_EXPECT_EQ(test, 0, ib_req_notify_cq(a->cq, flags));
	KUNIT_ASSERT_EQ(test, 0, post(a, IB_WR_RDMA_WRITE, 0));
	KUNIT_ASSERT_TRUE(test, WAIT_FOR(atomic_read(&a->calls) == 1));
	KUNIT_EXPECT_GT(test, ib_req_notify_cq(a->cq, flags), 0);
	completion(test, a, IB_WC_SUCCESS);
}

static bool has_handled(struct end *end, int polling, int count)
{
	if (polling == IB_POLL_DIRECT)
		ib_process_cq_direct(end->cq, -1);
	return atomic_read_acquire(&end->calls) == count;
}

static const int polling_modes[] = { IB_POLL_SOFTIRQ, IB_POLL_WORKQUEUE, IB_POLL_DIRECT };

static void completions_post_in_each_polling_mode(struct kunit *test)
{
	for (int i = 0; i < ARRAY_SIZE(polling_modes); i++) {
		struct pair *pair = connect(test, polling_modes[i]);

		for (int n = 0; n < DEPTH; n++)
			KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, 100));
		atomic_set(&pair->a.chain, DEPTH - 1);
		KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_SEND, 100));

		KUNIT_ASSERT_TRUE(test, WAIT_FOR(has_handled(&pair->a, polling_modes[i], DEPTH)));
		KUNIT_ASSERT_TRUE(test, WAIT_FOR(has_handled(&pair->b, polling_modes[i], DEPTH)));
		KUNIT_EXPECT_EQ(test, 0, atomic_read(&pair->a.errors));
		KUNIT_EXPECT_EQ(test, 0, atomic_read(&pair->b.errors));
		expect_same_data(test, pair, 100);
	}
}

static void drain_flushes_in_each_polling_mode(struct kunit *test)
{
	for (int i = 0; i < ARRAY_SIZE(polling_modes); i++) {
		struct pair *pair = connect(test, polling_modes[i]);

		/* The peer posts nothing, so all of these stay outstanding. */
		for (int n = 0; n < 4; n++) {
			KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->a, 100));
			KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_SEND, 5000));
		}
		ib_drain_qp(pair->a.qp);
		KUNIT_EXPECT_EQ(test, 8, atomic_read(&pair->a.errors));
	}
}

struct atomic_verbs {
	struct irq_work work;
	struct pair *pair;
	int err;
};

static void use_verbs(struct irq_work *work)
{
	struct atomic_verbs *verbs = container_of(work, struct atomic_verbs, work);
	struct pair *pair = verbs->pair;

	verbs->err = ib_poll_cq(pair->a.cq, 1, &pair->a.wc) ?:
		     ib_req_notify_cq(pair->a.cq, IB_CQ_NEXT_COMP) ?:
		     post_recv(&pair->b, 5000) ?: post(&pair->a, IB_WR_SEND, 5000);
}

static void verbs_work_in_any_context(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct atomic_verbs verbs = { .work = IRQ_WORK_INIT_HARD(use_verbs), .pair = pair };

	for (int context = 0; context < 3; context++) {
		if (context == 0) {
			scoped_guard(irqsave)
				use_verbs(&verbs.work);
		} else if (context == 1) {
			local_bh_disable();
			use_verbs(&verbs.work);
			local_bh_enable();
		} else {
			irq_work_queue(&verbs.work);
			irq_work_sync(&verbs.work);
		}
		KUNIT_ASSERT_EQ(test, 0, verbs.err);
		KUNIT_ASSERT_TRUE(test, WAIT_FOR(atomic_read(&pair->a.calls) == context + 1));
		completion(test, &pair->a, IB_WC_SUCCESS);
		completion(test, &pair->b, IB_WC_SUCCESS);
		expect_same_data(test, pair, 5000);
	}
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

static void peer_cannot_use_the_dma_key(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct ib_sge sge = sge_at(&pair->a, 0, 100);
	struct ib_rdma_wr wr = request(&pair->a, IB_WR_RDMA_WRITE, &sge, 1);

	wr.remote_addr = pair->b.dma;
	wr.rkey = pair->b.pd->local_dma_lkey;
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(pair->a.qp, &wr.wr, NULL));
	completion(test, &pair->a, IB_WC_REM_ACCESS_ERR);
	KUNIT_EXPECT_TRUE(test,
			  WAIT_FOR(atomic_read(&pair->b.event) == IB_EVENT_QP_ACCESS_ERR + 1));
	expect_same_data(test, pair, 0);
}

static void global_rkey_is_refused(struct kunit *test)
{
	struct ib_pd *pd = ib_alloc_pd(find_device(test, "kst_a"), IB_PD_UNSAFE_GLOBAL_RKEY);

	KUNIT_EXPECT_TRUE(test, IS_ERR(pd));
	if (!IS_ERR(pd))
		ib_dealloc_pd(pd);
}

static void write_with_immediate_needs_the_capability(struct kunit *test)
{
	static const struct data_path path = { .a = "kst_off", .b = "kst_off" };
	struct pair *pair = connect_on(test, &path, PLAIN_CQ);
	struct ib_rdma_wr first = request(&pair->a, IB_WR_RDMA_WRITE, NULL, 0);
	struct ib_rdma_wr second = request(&pair->a, IB_WR_RDMA_WRITE_WITH_IMM, NULL, 0);
	const struct ib_send_wr *bad = NULL;

	first.wr.next = &second.wr;
	KUNIT_EXPECT_EQ(test, -EOPNOTSUPP, ib_post_send(pair->a.qp, &first.wr, &bad));
	KUNIT_EXPECT_PTR_EQ(test, &second.wr, bad);
	completion(test, &pair->a, IB_WC_SUCCESS);
}

static int register_client(struct kunit_suite *suite)
{
	return ib_register_client(&client);
}

static void unregister_client(struct kunit_suite *suite)
{
	ib_unregister_client(&client);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(poll_decodes_each_opcode, path_gen_params),
	KUNIT_CASE_PARAM(scatter_gather, path_gen_params),
	KUNIT_CASE_PARAM(inline_data_is_copied_by_the_post, path_gen_params),
	KUNIT_CASE_PARAM(notification, path_gen_params),
	KUNIT_CASE_PARAM(completions_post_in_each_polling_mode, path_gen_params),
	KUNIT_CASE_PARAM(drain_flushes_in_each_polling_mode, path_gen_params),
	KUNIT_CASE_PARAM(verbs_work_in_any_context, path_gen_params),
	KUNIT_CASE_PARAM(bad_local_key, path_gen_params),
	KUNIT_CASE_PARAM(peer_cannot_use_the_dma_key, path_gen_params),
	KUNIT_CASE(global_rkey_is_refused),
	KUNIT_CASE(write_with_immediate_needs_the_capability),
	{}
};

static struct kunit_suite suite = {
	.name = KBUILD_MODNAME,
	.suite_init = register_client,
	.suite_exit = unregister_client,
	.test_cases = cases,
};

kunit_test_suite(suite);

MODULE_DESCRIPTION("Tests of rox by a kernel verbs user");
MODULE_LICENSE("GPL");
