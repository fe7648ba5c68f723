// SPDX-License-Identifier: GPL-2.0
/* What only RC has: READ, atomics, FLUSH, SEND with invalidate and fences. */
#include <pthread.h>

#define PAIR_OPTIONS OPTIONS(.every_operation = true)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

#define READ IBV_WR_RDMA_READ
#define COMPARE_SWAP IBV_WR_ATOMIC_CMP_AND_SWP
#define FETCH_ADD IBV_WR_ATOMIC_FETCH_AND_ADD

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static __u64 *words(struct end *end)
{
	return (__u64 *)end->buf;
}

static int submit_all(struct end *end, struct request *reqs, int count)
{
	for (int i = 1; i < count; i++)
		reqs[i - 1].wr.next = &reqs[i].wr;
	return submit(end, reqs);
}

TEST_F(pair, read_scatters)
{
	static const __u32 lengths[] = { 1, 100, 0, MTU, 3001, MTU - 1, 7, 2 };
	struct pair *pair = CONNECT(.sges = MAX_SGE);
	struct end *reader = &pair->b;
	struct ibv_sge sges[MAX_SGE];
	struct request req;
	size_t done = 0;

	/* From the end of the buffer backwards, so that no two pieces join up. */
	for (int i = 0; i < MAX_SGE; i++)
		sges[i] = sge_at(reader, (MAX_SGE - 1 - i) * 4000 + 3, lengths[i % 8]);
	request_init(&req, reader, READ, 1, 0, 1);
	req.wr.sg_list = sges;
	req.wr.num_sge = MAX_SGE;
	ASSERT_EQ(0, submit(reader, &req));
	ASSERT_TRUE(succeeds(reader, 1));

	for_each(sge, sges) {
		void *piece = (void *)(uintptr_t)sge->addr;

		ASSERT_TRUE(same_bytes(pair->a.buf + done, piece, sge->length));
		memset(piece, 0, sge->length);
		done += sge->length;
	}
	EXPECT_EQ(done, reader->wc.byte_len);
	EXPECT_TRUE(all_zero(reader->buf, reader->options.size));
}

TEST_F(pair, empty_read_takes_any_key)
{
	struct request req;

	request_init(&req, self->a, READ, 1, 0, 0);
	req.wr.wr.rdma.remote_addr = 0;
	req.wr.wr.rdma.rkey = 0;
	ASSERT_EQ(0, submit(self->a, &req));
	ASSERT_TRUE(succeeds(self->a, 1));
	EXPECT_EQ(0, self->a->wc.byte_len);
}

TEST_F(pair, any_depth_of_reads_and_atomics)
{
	static const int depths[] = { 1, 3, 128 };

	for_each(depth, depths) {
		struct pair *pair = CONNECT(.rd_atomic = *depth, .depth = 256, .size = MIB);

		ASSERT_TRUE(streams(&pair->a, READ, 300, 2 * MTU + 1));
		ASSERT_TRUE(streams(&pair->a, FETCH_ADD, 300, 8));
	}
}

TEST_F(pair, read_sees_the_write_before_it)
{
	const __u32 len = 20 * MTU + 1;
	struct request reqs[2];

	request_init(&reqs[0], self->a, IBV_WR_RDMA_WRITE, 0, 0, len);
	request_init(&reqs[1], self->a, READ, 1, 0, len);
	reqs[1].sge = sge_at(self->a, len, len);
	ASSERT_EQ(0, submit_all(self->a, reqs, 2));
	ASSERT_TRUE(succeeds(self->a, 0) && succeeds(self->a, 1));
	EXPECT_TRUE(same_bytes(self->a->buf, self->a->buf + len, len));
}

TEST_F(pair, mixed_requests_complete_in_order)
{
	const int count = 45;
	struct request reqs[45];

	for (int id = 0; id < count; id++) {
		/* The first nine are RC's. */
		const struct operation *op = &operations[id * 4 % 9];

		request_init(&reqs[id], self->a, op->opcode, id, id * 2560, op_length(op, 2500));
		/* An unsignalled one must neither complete nor hold the others up. */
		if (id % 5 == 1)
			reqs[id].wr.send_flags = 0;
		if (op_takes_receive(op->opcode))
			ASSERT_EQ(0, post_recv(self->b, id, id * 2560, 2500));
	}
	ASSERT_EQ(0, submit_all(self->a, reqs, count));

	for_each(req, reqs) {
		if (req->wr.send_flags)
			ASSERT_TRUE(succeeds(self->a, req->wr.wr_id));
		if (op_takes_receive(req->wr.opcode))
			ASSERT_TRUE(receives(self->b, req->wr.opcode, req->wr.wr_id, 2500));
	}
	for_each(req, reqs) {
		size_t offset = req->wr.wr_id * 2560;

		if (!op_fetches(req->wr.opcode) && req->wr.opcode != IBV_WR_FLUSH)
			EXPECT_TRUE(same_bytes(self->a->buf + offset, self->b->buf + offset,
					       req->sge.length));
	}
	EXPECT_TRUE(cq_is_empty(self->a));
}

/* The fenced request sends back what the one before it fetched. */
TEST_F(pair, fence_waits_for_responses)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		__u32 len;
	} rows[] = { { READ, 100 }, { READ, MIB }, { FETCH_ADD, 8 }, { COMPARE_SWAP, 8 } };
	struct pair *pair = CONNECT(.size = 2 * MIB);
	struct end *a = &pair->a, *b = &pair->b;
	__u8 *expected = alloc_pages(MIB);
	struct request reqs[2];

	for_each(row, rows) {
		fill_random(expected, row->len, row - rows);
		memcpy(b->buf, expected, row->len);
		memset(a->buf, 0, row->len);
		request_init(&reqs[0], a, row->opcode, 0, 0, row->len);
		request_init(&reqs[1], a, IBV_WR_SEND, 1, 0, row->len);
		reqs[1].wr.send_flags |= IBV_SEND_FENCE;
		ASSERT_EQ(0, post_recv(b, 1, MIB, row->len));
		ASSERT_EQ(0, submit_all(a, reqs, 2));

		ASSERT_TRUE(succeeds(a, 0) && succeeds(a, 1));
		ASSERT_TRUE(receives(b, IBV_WR_SEND, 1, row->len));
		EXPECT_TRUE(same_bytes(expected, b->buf + MIB, row->len));
	}
}

TEST_F(pair, atomics_use_all_64_bits)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		__u64 before, compare_add, swap, after;
	} rows[] = {
		{ FETCH_ADD, 0xffffffff, 1, 0, 1ULL << 32 },
		{ FETCH_ADD, ~0ULL, 2, 0, 1 },
		{ FETCH_ADD, 5, -7ULL, 0, -2ULL },
		{ FETCH_ADD, 0x0102030405060708, 0, 0, 0x0102030405060708 },
		{ COMPARE_SWAP, 0, 0, ~0ULL, ~0ULL },
		{ COMPARE_SWAP, 1ULL << 63 | 1, 1, 9, 1ULL << 63 | 1 },
		{ COMPARE_SWAP, 1ULL << 63 | 1, 1ULL << 63, 9, 1ULL << 63 | 1 },
	};
	__u64 *word = &words(self->b)[1], result;
	struct request req;

	for_each(row, rows) {
		*word = row->before;
		request_init(&req, self->a, row->opcode, 1, 8, 8);
		req.wr.wr.atomic.compare_add = row->compare_add;
		req.wr.wr.atomic.swap = row->swap;
		/* Only the remote address has to be aligned. This buffer spans two pages. */
		req.sge = sge_at(self->a, 4093, 8);
		ASSERT_EQ(0, submit(self->a, &req));
		ASSERT_TRUE(succeeds(self->a, 1));

		memcpy(&result, self->a->buf + 4093, 8);
		EXPECT_EQ(row->before, result);
		EXPECT_EQ(row->after, *word);
		EXPECT_EQ(0, word[-1] | word[1]);
	}
}

#define ADDS 500

struct adder {
	struct end *end;
	struct end *target;
	pthread_t thread;
};

static void *add_ones(void *arg)
{
	struct adder *adder = arg;
	struct request req;

	for (int id = 0; id < ADDS; id++) {
		request_init(&req, adder->end, FETCH_ADD, id, id * 8, 8);
		req.wr.wr.atomic.remote_addr = (uintptr_t)adder->target->buf;
		req.wr.wr.atomic.rkey = adder->target->mr->rkey;
		req.wr.wr.atomic.compare_add = 1;
		if (submit(adder->end, &req) || !succeeds(adder->end, id))
			return NULL;
	}
	return adder;
}

TEST_F(pair, atomics_of_many_qps_see_each_value_once)
{
	struct adder adders[] = {
		{ self->a, self->b }, { &CONNECT()->a, self->b }, { &CONNECT()->a, self->b },
	};
	bool seen[ARRAY_SIZE(adders) * ADDS] = {};
	void *result;

	for_each(adder, adders)
		ASSERT_EQ(0, pthread_create(&adder->thread, NULL, add_ones, adder));
	for_each(adder, adders) {
		ASSERT_EQ(0, pthread_join(adder->thread, &result));
		ASSERT_NE(NULL, result);
		for (int id = 0; id < ADDS; id++) {
			__u64 value = words(adder->end)[id];

			ASSERT_LT(value, ARRAY_SIZE(seen));
			ASSERT_FALSE(seen[value]);
			seen[value] = true;
		}
	}
	EXPECT_EQ(ARRAY_SIZE(seen), words(self->b)[0]);
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_ATOMIC_REQUESTS, ARRAY_SIZE(seen)));
}

TEST_F(pair, write_flush_and_atomic_write_commit_a_record)
{
	static const __u8 levels[] = { IBV_FLUSH_RANGE, IBV_FLUSH_MR };
	struct end *a = self->a, *b = self->b;
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);
	const __u64 record = (uintptr_t)b->buf + 8;
	const __u32 len = 50 * MTU;

	for_each(level, levels) {
		__u64 mark = 0x1122334455667788 + *level;

		fill_random(a->buf, len, mark);
		ibv_wr_start(qp);
		qp->wr_flags = IBV_SEND_SIGNALED;
		qp->wr_id = 0;
		ibv_wr_rdma_write(qp, b->mr->rkey, record);
		ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buf, len);
		qp->wr_id = 1;
		ibv_wr_flush(qp, b->mr->rkey, record, len, IBV_FLUSH_GLOBAL, *level);
		qp->wr_id = 2;
		ibv_wr_atomic_write(qp, b->mr->rkey, (uintptr_t)b->buf, &mark);
		ASSERT_EQ(0, ibv_wr_complete(qp));

		ASSERT_TRUE(WAIT_FOR(__atomic_load_n(words(b), __ATOMIC_ACQUIRE) == mark));
		EXPECT_TRUE(same_bytes(a->buf, b->buf + 8, len));
		for (int id = 0; id < 3; id++)
			ASSERT_TRUE(succeeds(a, id));
	}
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_FLUSH_REQUESTS, 2));
}

TEST_F(pair, send_with_invalidate)
{
	static const __u32 lengths[] = { 0, 100, 3 * MTU + 1 };
	struct request req;

	for_each(len, lengths) {
		struct pair *pair = CONNECT(.every_operation = true, .post_extended = *len == 100);
		struct end *a = &pair->a, *b = &pair->b;
		__u32 key = end_open_window(b, 4096)->rkey;
		struct request write;

		request_init(&write, a, IBV_WR_RDMA_WRITE, 1, 0, 8);
		write.wr.wr.rdma.rkey = key;
		ASSERT_EQ(0, submit(a, &write));
		ASSERT_TRUE(succeeds(a, 1));

		request_init(&req, a, IBV_WR_SEND_WITH_INV, 2, 4096, *len);
		req.wr.invalidate_rkey = key;
		ASSERT_EQ(0, post_recv(b, 2, 4096, *len));
		ASSERT_EQ(0, submit(a, &req));
		ASSERT_TRUE(receives(b, IBV_WR_SEND_WITH_INV, 2, *len));
		EXPECT_EQ(key, b->wc.invalidated_rkey);
		EXPECT_TRUE(same_bytes(a->buf + 4096, b->buf + 4096, *len));
		ASSERT_TRUE(succeeds(a, 2));
		EXPECT_EQ(IBV_WC_SEND, a->wc.opcode);

		ASSERT_EQ(0, submit(a, &write));
		EXPECT_TRUE(completes(a, 1, IBV_WC_REM_ACCESS_ERR));
	}
}

TEST_F(pair, responder_needs_only_rtr)
{
	struct pair *pair = UNCONNECTED();

	end_advance(&pair->a, IBV_QPS_RTS);
	end_advance(&pair->b, IBV_QPS_RTR);
	EXPECT_TRUE(transfers(&pair->a, READ, 0, 70 * MTU));
	EXPECT_TRUE(transfers(&pair->a, FETCH_ADD, 0, 8));
}

static void *read_stream(void *end)
{
	struct end *reader = end;
	size_t half = reader->options.size / 2;

	for (int i = 0; i < 6; i++)
		if (!transfers(reader, READ, reader < reader->peer ? 0 : half, half - 100))
			return NULL;
	return end;
}

/* Each READ takes several runs, during which the other end wants the same halves. */
TEST_F(pair, long_reads_in_both_directions)
{
	struct pair *pair = CONNECT(.size = 2 * MIB, .mtu = IBV_MTU_4096);
	pthread_t thread;
	void *result;

	ASSERT_EQ(0, pthread_create(&thread, NULL, read_stream, &pair->a));
	EXPECT_NE(NULL, read_stream(&pair->b));
	ASSERT_EQ(0, pthread_join(thread, &result));
	EXPECT_NE(NULL, result);
}

TEST_MAIN(bed_create)
