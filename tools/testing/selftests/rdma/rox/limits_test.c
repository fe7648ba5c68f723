// SPDX-License-Identifier: GPL-2.0
/* The limits that a device reports are true, and what lies beyond them is refused. */
#include <fcntl.h>

#include <infiniband/roxdv.h>

#include "lib/operations.h"
#include "lib/pair_fixture.h"
#include "lib/ring.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };

static struct ibv_device_attr limits(struct port *port)
{
	struct ibv_device_attr attr = {};

	REQUIRE(!ibv_query_device(port->ctx, &attr));
	return attr;
}

TEST_F(pair, limits_do_not_change)
{
	struct ibv_device_attr before = limits(self->port_a), during, after;
	struct ibv_srq *srq = shared_queue(self->port_a, 1, 1);
	struct pair *pair = CONNECT(.type = IBV_QPT_UD, .srq = srq);

	during = limits(self->port_a);
	pair_destroy(pair);
	ASSERT_EQ(0, ibv_destroy_srq(srq));
	after = limits(self->port_a);
	EXPECT_TRUE(same_bytes(&before, &during, sizeof(before)));
	EXPECT_TRUE(same_bytes(&before, &after, sizeof(before)));
	EXPECT_EQ(MAX_SGE, before.max_sge);
	EXPECT_EQ(1, before.phys_port_cnt);
	EXPECT_NE(0, before.vendor_id);
	EXPECT_TRUE(roxdv_is_supported(self->port_a->ctx->device));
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

/* As libfabric does. */
TEST_F(pair, inline_limit_can_be_probed)
{
	int log = kernel_log_open();

	for_each(type, transports) {
		struct pair *pair = UNCONNECTED(.type = *type);
		struct ibv_qp_init_attr_ex attr = qp_init_attr(&pair->a);
		struct request req;
		__u32 size;
		int err;

		attr.cap.max_inline_data = 0;
		while (!(err = try_qp(attr)))
			ASSERT_LT(attr.cap.max_inline_data += 32, MAX_DATAGRAM);
		ASSERT_EQ(EINVAL, err);

		size = attr.cap.max_inline_data - 32;
		attr.cap.max_inline_data = size;
		pair->a.qp = ibv_create_qp_ex(self->port_a->ctx, &attr);
		ASSERT_NE(NULL, pair->a.qp);
		ends_reconnect(&pair->a, &pair->b);
		request_init(&req, &pair->a, IBV_WR_SEND, 1, 0, size);
		req.wr.send_flags |= IBV_SEND_INLINE;
		req.sge.lkey = 0;
		ASSERT_EQ(0, post_recv(&pair->b, 1, 0, size));
		ASSERT_EQ(0, submit(&pair->a, &req));
		ASSERT_TRUE(receives(&pair->b, IBV_WR_SEND, 1, size));
		EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, size));
	}
	EXPECT_EQ(0, kernel_log_count(log, ""));
}

static int try_srq(struct port *port, __u32 max_wr, __u32 max_sge)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = max_wr, .max_sge = max_sge } };
	struct ibv_srq *srq = ibv_create_srq(port->pd, &attr);

	if (!srq)
		return errno;
	REQUIRE(attr.attr.max_wr >= max_wr && attr.attr.max_sge >= max_sge);
	return ibv_destroy_srq(srq);
}

TEST_F(pair, srq_limits)
{
	struct ibv_device_attr device = limits(self->port_a);

	EXPECT_EQ(0, try_srq(self->port_a, device.max_srq_wr, 1));
	EXPECT_EQ(0, try_srq(self->port_a, 1, device.max_srq_sge));
	EXPECT_EQ(EINVAL, try_srq(self->port_a, device.max_srq_wr + 1, 1));
	EXPECT_EQ(EINVAL, try_srq(self->port_a, 1, device.max_srq_sge + 1));
	EXPECT_EQ(EINVAL, try_srq(self->port_a, 0xffffffff, 1));
	EXPECT_EQ(EINVAL, try_srq(self->port_a, 0, 1));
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

/* The kernel has some too, which are counted apart. */
TEST_F(pair, one_domain_too_many_is_refused)
{
	const int limit = limits(self->port_a).max_pd;
	struct ibv_context *ctx = self->port_a->ctx;
	struct ibv_pd *last = NULL, *next;
	/* Each end's port has one. */
	int count = 2;

	for (; count <= limit && (next = ibv_alloc_pd(ctx)); count++)
		last = next;
	EXPECT_EQ(ENOMEM, errno);
	ASSERT_EQ(limit, count);
	ASSERT_EQ(0, ibv_dealloc_pd(last));
	EXPECT_NE(NULL, ibv_alloc_pd(ctx));
}

static int count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	int count = 0, c;

	REQUIRE(maps);
	while ((c = getc(maps)) != EOF)
		count += c == '\n';
	fclose(maps);
	return count;
}

static void *make_cq(struct end *end)
{
	return ibv_create_cq(end->port->ctx, 1, NULL, NULL, 0);
}

static void *make_qp(struct end *end)
{
	struct ibv_qp_init_attr attr = { NULL, end->cq, end->cq, NULL, { 1, 1 }, IBV_QPT_RC };

	return ibv_create_qp(end->port->pd, &attr);
}

static void *make_srq(struct end *end)
{
	struct ibv_srq_init_attr attr = { .attr.max_wr = 1 };

	return ibv_create_srq(end->port->pd, &attr);
}

static void *make_comp_cntr(struct end *end)
{
	struct ibv_comp_cntr_init_attr attr = {};

	return ibv_create_comp_cntr(end->port->ctx, &attr);
}

#define MAX_MAP_COUNT "/proc/sys/vm/max_map_count"

FIXTURE(mappings) {
	__u64 limit;
};

FIXTURE_SETUP(mappings)
{
	self->limit = read_number(MAX_MAP_COUNT);
}

FIXTURE_TEARDOWN_PARENT(mappings)
{
	EXPECT_EQ(0, write_file(MAX_MAP_COUNT, format("%llu", self->limit)));
}

/* Each of these takes one mapping, so raising the limit by a number allows as many more. */
TEST_F(mappings, limit_the_objects_that_have_a_ring)
{
	void *(*const makers[])(struct end *end) = { make_cq, make_qp, make_srq, make_comp_cntr };
	const int step = 16;
	struct end end;
	int limit;

	end_create(&end, port_open(DEVICE_A, host_a.addr), OPTIONS());
	/* The limit is the whole system's, so leave other processes enough. */
	for (int i = 0; i < 1024; i++)
		ASSERT_NE(MAP_FAILED, mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE,
					   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	limit = count_mappings();
	ASSERT_EQ(0, write_file(MAX_MAP_COUNT, format("%d", limit)));
	for (int i = 0; make_cq(&end); i++)
		ASSERT_LT(i, step);

	for_each(make, makers) {
		limit += step;
		ASSERT_EQ(0, write_file(MAX_MAP_COUNT, format("%d", limit)));
		for (int i = 0; i < step; i++)
			ASSERT_NE(NULL, (*make)(&end));
		EXPECT_EQ(ENOMEM, ERRNO_OF((*make)(&end)));
	}
	EXPECT_NE(NULL, ibv_alloc_pd(end.port->ctx));
	EXPECT_NE(NULL, ibv_alloc_mw(end.port->pd, IBV_MW_TYPE_1));
}

/* The whole of it may take longer than one wait allows. */
static bool climbs_to(struct port *port, enum rox_counter counter, __u64 total)
{
	for (int step = 1; step < 16; step++)
		WAIT_FOR(counted(port, counter) >= total / 16 * step);
	return counts(port, counter, total);
}

/* Flushing the receives of the largest queue is the quickest way to fill it. */
TEST_F(pair, largest_queues_hold_what_they_promise)
{
	struct ibv_device_attr device = limits(self->port_a);
	struct ibv_qp_init_attr_ex attr = qp_init_attr(self->a);
	struct end end = *self->a;
	struct ibv_recv_wr wrs[256], *bad;
	struct ibv_wc wcs[256];
	int posted = 0;

	ASSERT_GE(device.max_cqe, 4000000);
	end.cq = ibv_create_cq(self->port_a->ctx, device.max_cqe, NULL, NULL, 0);
	ASSERT_NE(NULL, end.cq);
	attr.send_cq = end.cq;
	attr.recv_cq = end.cq;
	attr.cap = (struct ibv_qp_cap){ .max_recv_wr = device.max_qp_wr };
	while (posted < device.max_cqe) {
		end.qp = ibv_create_qp_ex(self->port_a->ctx, &attr);
		ASSERT_NE(NULL, end.qp);
		end_advance(&end, IBV_QPS_INIT);
		for (int n = 0; n < device.max_qp_wr; n += ARRAY_SIZE(wrs)) {
			for (int i = 0; i < ARRAY_SIZE(wrs); i++)
				wrs[i] = (struct ibv_recv_wr){ posted++, &wrs[i + 1] };
			wrs[ARRAY_SIZE(wrs) - 1].next = NULL;
			ASSERT_EQ(0, ibv_post_recv(end.qp, wrs, &bad));
		}
		ASSERT_EQ(0, set_state(&end, IBV_QPS_ERR));
		ASSERT_TRUE(climbs_to(self->port_a, ROX_COUNTER_RESP_CQE_FLUSH_ERROR, posted));
	}
	ASSERT_TRUE(WAIT_FOR(cq_produced(&end) == device.max_cqe));

	for (int polled = 0; polled < posted;) {
		ASSERT_EQ(ARRAY_SIZE(wcs), ibv_poll_cq(end.cq, ARRAY_SIZE(wcs), wcs));
		for_each(wc, wcs)
			ASSERT_EQ(polled++, wc->wr_id);
	}
	EXPECT_TRUE(cq_is_empty(&end));
	EXPECT_TRUE(raised_nothing(self->port_a));
}

/* Every piece is the same memory, so this needs little. */
TEST_F(pair, largest_message_arrives)
{
	struct ibv_sge out[MAX_SGE], in[MAX_SGE];
	struct ibv_port_attr port;
	struct request req;
	struct pair *pair;
	size_t piece;

	ASSERT_EQ(0, ibv_query_port(self->port_a->ctx, 1, &port));
	ASSERT_EQ(1U << 31, port.max_msg_sz);
	piece = port.max_msg_sz / MAX_SGE;
	pair = CONNECT(.size = piece, .sges = MAX_SGE, .mtu = IBV_MTU_4096);
	for (int i = 0; i < MAX_SGE; i++) {
		out[i] = sge_at(&pair->a, 0, piece);
		in[i] = sge_at(&pair->b, 0, piece);
	}
	request_init(&req, &pair->a, IBV_WR_SEND, 1, 0, 1);
	req.wr.sg_list = out;
	req.wr.num_sge = MAX_SGE;
	ASSERT_EQ(0, post_recv_list(&pair->b, 1, in, MAX_SGE));
	ASSERT_EQ(0, submit(&pair->a, &req));
	ASSERT_TRUE(climbs_to(self->port_b, ROX_COUNTER_RX_BYTES, port.max_msg_sz));
	ASSERT_TRUE(receives(&pair->b, IBV_WR_SEND, 1, port.max_msg_sz));
	EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, piece));
}

TEST_F(pair, what_is_not_advertised_is_refused)
{
	struct ibv_cq_init_attr_ex cq = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG };
	struct ibv_xrcd_init_attr xrcd = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	struct ibv_qp_init_attr_ex qp = qp_init_attr(self->a);
	struct ibv_context *ctx = self->port_a->ctx;

	EXPECT_EQ(0, limits(self->port_a).device_cap_flags &
		     (IBV_DEVICE_XRC | IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_UD_IP_CSUM));
	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(ibv_open_xrcd(ctx, &xrcd)));
	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(ibv_create_cq_ex(ctx, &cq)));
	qp.qp_type = IBV_QPT_RAW_PACKET;
	EXPECT_EQ(EOPNOTSUPP, try_qp(qp));

	qp.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	for_each(type, transports) {
		qp.qp_type = *type;
		qp.send_ops_flags = IBV_QP_EX_WITH_TSO;
		EXPECT_EQ(EOPNOTSUPP, try_qp(qp));
		qp.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
		EXPECT_EQ(*type == IBV_QPT_RC ? 0 : EOPNOTSUPP, try_qp(qp));
	}

	EXPECT_EQ(EOPNOTSUPP, post(self->a, IBV_WR_TSO, 1, 0, 8));
	EXPECT_EQ(EOPNOTSUPP, post(self->a, 200, 1, 0, 8));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
}

TEST_MAIN(bed_create)
