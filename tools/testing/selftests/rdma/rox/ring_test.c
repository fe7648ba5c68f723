// SPDX-License-Identifier: GPL-2.0
/* The rings are the user's to write, so neither side may trust what it finds in them. */
#include "lib/pair_fixture.h"
#include "lib/ring.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

TEST_F(pair, entries_follow_the_abi)
{
	struct ibv_sge out = sge_at(self->a, 0, 2000), in = sge_at(self->b, 0, 4096);
	struct rox_recv_wqe recv = { .wr_id = 7, .num_sge = 1 };
	struct rox_send_wqe send = {
		.wr_id = 8,
		.opcode = IB_UVERBS_WR_SEND_WITH_IMM,
		.flags = ROX_SEND_SIGNALED,
		.count = 1,
		.imm_data = IMM(7),
	};
	struct rox_cqe *cqe = ring_entry(cq_ring(self->b).ring, 0);

	ring_post_recv(self->b, &recv, &in);
	ring_post_send(self->a, &send, &out);
	ASSERT_TRUE(succeeds(self->a, 8));
	ASSERT_TRUE(receives(self->b, IBV_WR_SEND_WITH_IMM, 7, 2000));
	EXPECT_TRUE(same_bytes(self->a->buf, self->b->buf, 2000));

	EXPECT_EQ(1, ring_header(qp_rings(self->a).sq)->consumer);
	EXPECT_EQ(1, ring_header(qp_rings(self->b).rq)->consumer);
	EXPECT_EQ(ROX_CQE_RECV_IMM, cqe->opcode);
	EXPECT_EQ(self->a->qp->qp_num, cqe->src_qp);
	EXPECT_EQ(1, cqe->port_num);
	EXPECT_EQ(0, cqe->flags);
	EXPECT_TRUE(all_zero(cqe->reserved, sizeof(cqe->reserved)));
}

TEST_F(pair, flags_follow_the_state)
{
	struct pair *pair = UNCONNECTED();
	struct roxdv_qp_attr rings = qp_rings(&pair->a);

	EXPECT_TRUE(ring_flags(rings.sq) & ROX_RING_CLOSED);
	EXPECT_TRUE(ring_flags(rings.rq) & ROX_RING_CLOSED);
	end_advance(&pair->a, IBV_QPS_RTR);
	EXPECT_TRUE(ring_flags(rings.sq) & ROX_RING_CLOSED);
	EXPECT_EQ(0, ring_flags(rings.rq));
	end_advance(&pair->a, IBV_QPS_RTS);
	EXPECT_TRUE(WAIT_FOR(ring_flags(rings.sq) == ROX_RING_NEED_DOORBELL));
	ASSERT_EQ(0, set_state(&pair->a, IBV_QPS_ERR));
	EXPECT_TRUE(WAIT_FOR(ring_flags(rings.sq) == ROX_RING_NEED_DOORBELL));
	EXPECT_TRUE(WAIT_FOR(ring_flags(rings.rq) == ROX_RING_NEED_DOORBELL));
}

TEST_F(pair, bad_send_entries)
{
	static const struct rox_send_wqe entries[] = {
		{ .opcode = 0xff },
		{ .opcode = IB_UVERBS_WR_TSO },
		{ .opcode = IB_UVERBS_WR_SEND, .count = 0xffff },
		{ .opcode = IB_UVERBS_WR_SEND, .count = MAX_SGE + 1 },
		{ .opcode = IB_UVERBS_WR_SEND, .count = MAX_INLINE + 1, .flags = ROX_SEND_INLINE },
		{ .opcode = IB_UVERBS_WR_SEND, .flags = 0x80 },
		{ .opcode = IB_UVERBS_WR_SEND, .reserved = 1 },
		{ .opcode = IB_UVERBS_WR_SEND, .args.atomic.reserved[1] = 1 },
	};

	for_each(entry, entries) {
		struct pair *pair = CONNECT(.size = 4096);

		ASSERT_EQ(0, post_recv(&pair->b, 1, 0, 4096));
		ring_post_send(&pair->a, entry, NULL);
		ASSERT_TRUE(completes(&pair->a, 0, IBV_WC_LOC_QP_OP_ERR))
			TH_LOG("entry %td", entry - entries);
		EXPECT_EQ(IBV_QPS_ERR, state_of(&pair->a));
		EXPECT_TRUE(cq_is_empty(&pair->b));
	}
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
}

TEST_F(pair, bad_receive_entries)
{
	static const struct rox_recv_wqe entries[] = {
		{ .num_sge = MAX_SGE + 1 },
		{ .num_sge = 0xffffffff },
		{ .num_sge = 1, .reserved = 1 },
	};

	for_each(entry, entries) {
		struct pair *pair = CONNECT(.size = 4096);
		struct ibv_sge sge = sge_at(&pair->b, 0, 4096);

		ring_post_recv(&pair->b, entry, &sge);
		ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, 100));
		ASSERT_TRUE(completes(&pair->b, 0, IBV_WC_LOC_QP_OP_ERR))
			TH_LOG("entry %td", entry - entries);
		EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_REM_OP_ERR));
		EXPECT_TRUE(all_zero(pair->b.buf, 4096));
	}
}

/* Such a QP may do what it likes to itself, but the call returns and others go on. */
TEST_F(pair, wild_indices_and_entries)
{
	static const __u32 indices[] = { 1000, 0x7fffffff, 0x80000000, 0xffffffff };

	for_each(index, indices) {
		struct pair *pair = CONNECT(.size = 4096);
		struct roxdv_qp_attr rings = qp_rings(&pair->a);

		fill_random(rings.sq.entries, rings.sq.entry_count * rings.sq.entry_size, *index);
		fill_random(rings.rq.entries, rings.rq.entry_count * rings.rq.entry_size, *index);
		ring_header(rings.sq)->producer = *index;
		ring_header(rings.sq)->consumer = ~*index;
		ring_header(rings.rq)->producer = *index;
		ring_header(cq_ring(&pair->a).ring)->consumer = *index;
		ring_doorbell(&pair->a);
		ASSERT_EQ(0, post(&pair->b, IBV_WR_SEND, 1, 0, 100));

		EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
		EXPECT_EQ(0, set_state(&pair->a, IBV_QPS_ERR));
		EXPECT_TRUE(all_zero(pair->b.buf, 4096));
		pair_destroy(pair);
	}
}

/* Half the range ahead of a request is neither before it nor after it. */
TEST_F(pair, wild_index_while_the_histogram_runs)
{
	struct pair *pair = CONNECT(.size = 4096);

	/* With no receive for it, this is still there when the first read starts the histogram. */
	ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, 100));
	ASSERT_TRUE(WAIT_FOR(qp_counted(&pair->a, ROX_COUNTER_TX_PKTS)));
	ASSERT_EQ(0, qp_counted(&pair->a, ROXDV_LATENCY_REQUESTS));

	ring_header(qp_rings(&pair->a).sq)->producer = 0x80000000;
	ring_doorbell(&pair->a);
	EXPECT_EQ(0, set_state(&pair->a, IBV_QPS_ERR));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_WR_FLUSH_ERR));
	EXPECT_EQ(0, qp_counted(&pair->a, ROXDV_LATENCY_REQUESTS));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
}

/* The command could otherwise pass a process's addresses for the kernel's. */
TEST_F(pair, doorbell_carries_no_requests)
{
	struct ib_uverbs_post_send_resp resp = {};
	struct ib_uverbs_post_send cmd = {
		.response = (uintptr_t)&resp,
		.qp_handle = self->a->qp->handle,
		.wr_count = 1,
		.wqe_size = sizeof(struct ib_uverbs_send_wr),
	};
	struct ib_uverbs_send_wr wr = {
		.wr_id = 99,
		.opcode = IB_UVERBS_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
	};
	char in[sizeof(cmd) + sizeof(wr)];

	memcpy(mempcpy(in, &cmd, sizeof(cmd)), &wr, sizeof(wr));
	EXPECT_NE(0, uverbs_write(self->port_a->ctx, IB_USER_VERBS_CMD_POST_SEND, in, sizeof(in),
				  sizeof(resp)));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
}

TEST_F(pair, unknown_completion_fails_the_poll)
{
	static const __u8 unknown[] = { 0, 0x7f, 0xff };
	struct pair *pair = CONNECT(.wc_flags = IBV_WC_STANDARD_FLAGS);
	struct rox_cqe *cqe = ring_entry(cq_ring(&pair->a).ring, 0);
	struct ibv_poll_cq_attr attr = {};
	struct ibv_wc wc;

	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
	ASSERT_TRUE(WAIT_FOR(cq_produced(&pair->a)));
	EXPECT_EQ(ROX_CQE_WRITE, cqe->opcode);

	for_each(opcode, unknown) {
		cqe->opcode = *opcode;
		EXPECT_EQ(-EINVAL, ibv_poll_cq(pair->a.cq, 1, &wc));
		ASSERT_EQ(EINVAL, ibv_start_poll(pair->a.cq_ex, &attr));
	}

	/* A poll that fails consumes nothing. */
	cqe->opcode = ROX_CQE_WRITE;
	EXPECT_TRUE(succeeds(&pair->a, 1));
}

static int map_errno(struct port *port, __u64 offset, size_t len, int flags)
{
	void *map = mmap(NULL, len, PROT_READ | PROT_WRITE, flags, port->ctx->cmd_fd, offset);

	return map == MAP_FAILED ? errno : munmap(map, len);
}

TEST_F(pair, mappings_are_exact_and_shared)
{
	size_t page = getpagesize();
	struct pair *pair = CONNECT(.size = 4096, .depth = page / 64);
	struct roxdv_qp_attr qp = qp_rings(&pair->a);
	struct roxdv_cq_attr cq = cq_ring(&pair->a);

	ASSERT_GT(qp.mmap_length, page);
	EXPECT_EQ(0, map_errno(self->port_a, qp.mmap_offset, qp.mmap_length, MAP_SHARED));
	EXPECT_EQ(EINVAL, map_errno(self->port_a, qp.mmap_offset, qp.mmap_length, MAP_PRIVATE));
	EXPECT_EQ(EINVAL, map_errno(self->port_a, qp.mmap_offset, page, MAP_SHARED));
	EXPECT_EQ(EINVAL, map_errno(self->port_a, qp.mmap_offset + page, page, MAP_SHARED));
	EXPECT_EQ(EINVAL,
		  map_errno(self->port_a, cq.mmap_offset, cq.mmap_length + page, MAP_SHARED));

	ASSERT_EQ(0, ibv_destroy_qp(pair->a.qp));
	pair->a.qp = NULL;
	EXPECT_EQ(EINVAL, map_errno(self->port_a, qp.mmap_offset, qp.mmap_length, MAP_SHARED));
}

TEST_MAIN(bed_create)
