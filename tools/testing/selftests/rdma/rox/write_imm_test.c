// SPDX-License-Identifier: GPL-2.0
/* RDMA WRITE with immediate, and the capability to post it. */
#include <infiniband/roxdv.h>

#include "lib/operations.h"
#include "lib/pair_fixture.h"
#include "lib/ring.h"

#define WRITE_IMM IBV_WR_RDMA_WRITE_WITH_IMM

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };
FIXTURE_VARIANT_ADD(pair, udp_no_gso) { PATH_UDP_NO_GSO };

#define EVERY_RECEIVER {					\
	self->pair,						\
	CONNECT(.type = IBV_QPT_UC),				\
	CONNECT(.srq = shared_queue(self->port_b, 1, 1)),	\
}

TEST_F(pair, leaves_the_receive_buffer_alone)
{
	struct pair *pairs[] = EVERY_RECEIVER;
	const __u32 len = 3 * MTU + 1;

	for_each(pair, pairs) {
		struct end *a = &(*pair)->a, *b = &(*pair)->b;

		ASSERT_EQ(0, post_recv(b, 1, 0, 16));
		ASSERT_EQ(0, post(a, WRITE_IMM, 1, 4096, len));
		ASSERT_TRUE(receives(b, WRITE_IMM, 1, len));
		EXPECT_TRUE(same_bytes(a->buf + 4096, b->buf + 4096, len));
		EXPECT_TRUE(all_zero(b->buf, 4096));
		ASSERT_TRUE(succeeds(a, 1));
		EXPECT_EQ(IBV_WC_RDMA_WRITE, a->wc.opcode);
	}
}

TEST_F(pair, consumes_one_receive)
{
	for (int id = 1; id <= 2; id++)
		ASSERT_EQ(0, post_recv(self->b, id, 0, 16));

	/* A plain WRITE takes none, and a message of many packets only one. */
	ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE, 4096, 5 * MTU));
	EXPECT_TRUE(cq_is_empty(self->b));
	ASSERT_EQ(0, post(self->a, WRITE_IMM, 1, 4096, 5 * MTU));
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 2, 0, 16));
	EXPECT_TRUE(receives(self->b, WRITE_IMM, 1, 5 * MTU));
	EXPECT_TRUE(receives(self->b, IBV_WR_SEND, 2, 16));
}

TEST_F(pair, zero_length_takes_any_rkey)
{
	static const __u32 rkeys[] = { 0, 0xdeadbeef, 0xffffffff };
	struct pair *pairs[] = EVERY_RECEIVER;
	struct request req;

	for_each(pair, pairs) {
		for_each(rkey, rkeys) {
			request_init(&req, &(*pair)->a, WRITE_IMM, 1, 0, 0);
			req.wr.wr.rdma.remote_addr = 0;
			req.wr.wr.rdma.rkey = *rkey;
			ASSERT_EQ(0, post_recv_list(&(*pair)->b, 1, NULL, 0));
			ASSERT_EQ(0, submit(&(*pair)->a, &req));
			ASSERT_TRUE(succeeds(&(*pair)->a, 1));
			ASSERT_TRUE(receives(&(*pair)->b, WRITE_IMM, 1, 0));
		}
	}
}

TEST_F(pair, immediate_arrives_as_posted)
{
	static const __u32 values[] = { 0, 1, 0x80000000, 0xffffffff };
	struct request req;

	for_each(value, values) {
		request_init(&req, self->a, WRITE_IMM, 1, 0, 8);
		req.wr.imm_data = htobe32(*value);
		ASSERT_EQ(0, post_recv(self->b, 1, 0, 0));
		ASSERT_EQ(0, submit(self->a, &req));
		ASSERT_TRUE(succeeds(self->b, 1));
		EXPECT_TRUE(self->b->wc.wc_flags & IBV_WC_WITH_IMM);
		EXPECT_EQ(*value, be32toh(self->b->wc.imm_data));
	}
}

TEST_F(pair, waits_for_a_receive)
{
	static const __u32 lengths[] = { 0, 100, 3 * MTU + 1 };

	for_each(len, lengths) {
		__u64 naks = counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER);

		ASSERT_EQ(0, post(self->a, WRITE_IMM, 1, 0, *len));
		ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER) > naks + 1));
		ASSERT_TRUE(cq_is_empty(self->a));

		ASSERT_EQ(0, post_recv(self->b, 1, 0, 0));
		ASSERT_TRUE(receives(self->b, WRITE_IMM, 1, *len));
		ASSERT_TRUE(succeeds(self->a, 1));
		EXPECT_TRUE(same_bytes(self->a->buf, self->b->buf, *len));
	}
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_WRITE_IMM_REQUESTS, ARRAY_SIZE(lengths)));
}

TEST_F(pair, gives_up_without_a_receive)
{
	struct pair *pair = CONNECT(.rnr_retry = 0);

	ASSERT_EQ(0, post(&pair->a, WRITE_IMM, 1, 0, 100));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_RNR_RETRY_EXC_ERR));
	EXPECT_EQ(IBV_QPS_RTS, state_of(&pair->b));
}

TEST_F(pair, extended_poll_decodes_each_opcode)
{
	static const struct {
		enum ibv_wr_opcode posted;
		enum ibv_wc_opcode sender, receiver;
		unsigned int flags;
	} rows[] = {
		{ IBV_WR_SEND, IBV_WC_SEND, IBV_WC_RECV },
		{ IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, IBV_WC_RECV, IBV_WC_WITH_IMM },
		{ WRITE_IMM, IBV_WC_RDMA_WRITE, IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM },
	};
	struct pair *pair = CONNECT(.wc_flags = IBV_WC_STANDARD_FLAGS);
	struct ibv_cq_ex *sent = pair->a.cq_ex, *received = pair->b.cq_ex;
	struct ibv_poll_cq_attr attr = {};

	for_each(row, rows) {
		ASSERT_EQ(0, post_recv(&pair->b, 7, 0, 4096));
		ASSERT_EQ(0, post(&pair->a, row->posted, 8, 0, 2000));

		ASSERT_TRUE(WAIT_FOR(!ibv_start_poll(sent, &attr)));
		EXPECT_EQ(8, sent->wr_id);
		EXPECT_EQ(IBV_WC_SUCCESS, sent->status);
		EXPECT_EQ(row->sender, ibv_wc_read_opcode(sent));
		ibv_end_poll(sent);

		ASSERT_TRUE(WAIT_FOR(!ibv_start_poll(received, &attr)));
		EXPECT_EQ(7, received->wr_id);
		EXPECT_EQ(IBV_WC_SUCCESS, received->status);
		EXPECT_EQ(row->receiver, ibv_wc_read_opcode(received));
		EXPECT_EQ(row->flags, ibv_wc_read_wc_flags(received));
		EXPECT_EQ(2000, ibv_wc_read_byte_len(received));
		EXPECT_EQ(pair->b.qp->qp_num, ibv_wc_read_qp_num(received));
		EXPECT_EQ(pair->a.qp->qp_num, ibv_wc_read_src_qp(received));
		if (row->flags)
			EXPECT_EQ(IMM(8), ibv_wc_read_imm_data(received));
		ibv_end_poll(received);
	}
}

static struct host host_off = { .netdev = "veth_off", .addr = "198.51.100.1" };
static struct host host_on = { .netdev = "veth_on", .addr = "198.51.100.2" };

/* End a is on a device with the setting off, and end b on one with the default. */
FIXTURE(capability) {
	struct port *off, *on;
	struct pair *pair;
};

FIXTURE_SETUP(capability)
{
	self->off = port_open(PREFIX "off", host_off.addr);
	self->on = port_open(PREFIX "on", host_on.addr);
	self->pair = pair_connect(self->off, self->on, OPTIONS());
}

FIXTURE_TEARDOWN(capability)
{
	pair_destroy(self->pair);
}

TEST_F(capability, is_reported)
{
	struct roxdv_device_attr device;
	struct roxdv_qp_attr qp;

	ASSERT_EQ(0, roxdv_query_device(self->on->ctx, &device, sizeof(device)));
	EXPECT_EQ(ROXDV_QP_CAP_WRITE_IMM, device.qp_caps);
	ASSERT_EQ(0, roxdv_query_qp(self->pair->b.qp, &qp, sizeof(qp)));
	EXPECT_EQ(ROXDV_QP_CAP_WRITE_IMM, qp.caps);

	ASSERT_EQ(0, roxdv_query_device(self->off->ctx, &device, sizeof(device)));
	EXPECT_EQ(0, device.qp_caps);
	ASSERT_EQ(0, roxdv_query_qp(self->pair->a.qp, &qp, sizeof(qp)));
	EXPECT_EQ(0, qp.caps);
}

TEST_F(capability, post_fails_and_earlier_requests_stand)
{
	struct end *a = &self->pair->a, *b = &self->pair->b;
	struct ibv_send_wr *bad = NULL;
	struct request reqs[3];

	for (int i = 0; i < 3; i++) {
		request_init(&reqs[i], a, i == 1 ? WRITE_IMM : IBV_WR_RDMA_WRITE, i, i * 100, 100);
		reqs[i].wr.next = i < 2 ? &reqs[i + 1].wr : NULL;
	}
	EXPECT_EQ(EOPNOTSUPP, ibv_post_send(a->qp, &reqs[0].wr, &bad));
	EXPECT_EQ(&reqs[1].wr, bad);

	ASSERT_TRUE(succeeds(a, 0));
	ASSERT_TRUE(transfers(a, IBV_WR_SEND_WITH_IMM, 4096, 100));
	EXPECT_TRUE(same_bytes(a->buf, b->buf, 100));
	EXPECT_TRUE(all_zero(b->buf + 100, 200));
}

TEST_F(capability, creation_fails_if_asked_for)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr(&self->pair->a);
	struct ibv_qp *qp;

	attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.send_ops_flags = ALL_SEND_OPS;
	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(ibv_create_qp_ex(self->off->ctx, &attr)));
	attr.send_ops_flags &= ~IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
	qp = ibv_create_qp_ex(self->off->ctx, &attr);
	ASSERT_NE(NULL, qp);
	EXPECT_EQ(0, ibv_destroy_qp(qp));
}

TEST_F(capability, is_not_needed_to_receive)
{
	EXPECT_TRUE(transfers(&self->pair->b, WRITE_IMM, 0, 2000));
}

TEST_F(capability, kernel_checks_the_ring)
{
	struct end *a = &self->pair->a, *b = &self->pair->b;
	struct rox_send_wqe wqe = {
		.wr_id = 1,
		.opcode = IB_UVERBS_WR_RDMA_WRITE_WITH_IMM,
	};

	ASSERT_EQ(0, post_recv(b, 1, 0, 0));
	ring_post_send(a, &wqe, NULL);
	EXPECT_TRUE(completes(a, 1, IBV_WC_LOC_QP_OP_ERR));
	EXPECT_TRUE(cq_is_empty(b));
}

static void setup(void)
{
	bed_create();
	host_off.ns = host_a.ns;
	host_on.ns = host_b.ns;
	hosts_join(&host_off, &host_on, 1500);
	device_create(PREFIX "off", host_off.netdev, "write_imm=0");
	ns_enter(host_on.ns);
	device_create(PREFIX "on", host_on.netdev, "");
}

TEST_MAIN(setup)
