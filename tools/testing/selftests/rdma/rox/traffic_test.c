// SPDX-License-Identifier: GPL-2.0
/*
 * Every operation delivers every byte, on every path. Nothing here reads a
 * counters object, so it also runs on a kernel without our patches.
 */
#include <pthread.h>

#include "lib/capture.h"
#include "lib/operations.h"
#include "lib/pair_fixture.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };
FIXTURE_VARIANT_ADD(pair, udp_no_gso) { PATH_UDP_NO_GSO };
FIXTURE_VARIANT_ADD(pair, udp_one_device) { PATH_UDP_ONE_DEVICE };

TEST_F(pair, lengths)
{
	/* Every padding, and the edges of a packet, a page and a GSO batch. */
	static const __u32 lengths[] = {
		0, 1, 2, 3, 4, MTU - 1, MTU, MTU + 1, 2 * MTU, 3 * MTU + 1, 4096, 4097,
		62 * MTU, 63 * MTU, 64 * MTU, 64 * MTU + 1, 100003,
	};

	for_each(op, operations) {
		struct pair *pair;

		if (op_is_atomic(op->opcode) || op->opcode == IBV_WR_FLUSH)
			continue;
		pair = CONNECT(.type = op->type);
		for_each(len, lengths) {
			if (op_length(op, *len) == *len)
				ASSERT_TRUE(transfers(&pair->a, op->opcode, *len % 4093, *len));
		}
		EXPECT_TRUE(cq_is_empty(&pair->a) && cq_is_empty(&pair->b));
		pair_destroy(pair);
	}
}

TEST_F(pair, large_messages)
{
	struct pair *pair = CONNECT(.size = 4 * MIB, .mtu = IBV_MTU_4096);

	for_each(opcode, opcodes)
		ASSERT_TRUE(transfers(&pair->a, *opcode, 77, 3 * MIB + 5));
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_READ, 77, 3 * MIB + 5));

	/* No window holds this one back, and a single drop would lose it. */
	pair = CONNECT(.type = IBV_QPT_UC, .size = 4 * MIB, .mtu = IBV_MTU_4096);
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 77, 3 * MIB + 5));
}

TEST_F(pair, path_mtus)
{
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		struct pair *pair = CONNECT(.mtu = mtu);
		__u32 bytes = 128 << mtu;

		for_each(opcode, opcodes) {
			ASSERT_TRUE(transfers(&pair->a, *opcode, 0, bytes));
			ASSERT_TRUE(transfers(&pair->b, *opcode, 1, 20 * bytes + 1));
		}
		ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_READ, 1, 20 * bytes + 1));
	}
}

TEST_F(pair, takes_its_path)
{
	const size_t len = 40 * MTU, headers = 12 + 4;
	struct host via = *path_destination(variant->path);
	struct capture seen;
	int fd;

	if (via.ns == host_a.ns)
		via.netdev = "lo";
	fd = capture_open(&via);
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, len));
	seen = capture_close(fd);

	if (variant->path == PATH_SAME_DEVICE) {
		EXPECT_EQ(0, seen.datagrams);
		return;
	}
	EXPECT_GE(seen.bytes, len + 40 * headers);
	if (variant->path != PATH_UDP_NO_GSO) {
		EXPECT_GT(seen.largest, 2 * MTU);
	} else {
		EXPECT_GE(seen.datagrams, 40);
		EXPECT_EQ(headers + MTU, seen.largest);
	}
}

TEST_F(pair, rings_wrap)
{
	struct pair *pair = CONNECT(.depth = 5);

	for_each(opcode, opcodes)
		ASSERT_TRUE(streams(&pair->a, *opcode, 70, 100));
}

TEST_F(pair, deep_queue)
{
	struct pair *pair = CONNECT(.depth = 512, .size = 2 * MIB);

	ASSERT_TRUE(streams(&pair->a, IBV_WR_SEND_WITH_IMM, 600, 3 * MTU + 1));
}

/* So many that some are gathered and sent by a timer, perhaps on another CPU than the next. */
TEST_F(pair, unreliable_streams_keep_their_order)
{
	EXPECT_TRUE(streams(&CONNECT(.type = IBV_QPT_UC, .depth = 16)->a, IBV_WR_SEND, 250, 2049));
	EXPECT_TRUE(streams(&CONNECT(.type = IBV_QPT_UD, .depth = 16)->a, IBV_WR_SEND, 250, 2049));
}

TEST_F(pair, psns_wrap)
{
	for_each(op, operations) {
		struct pair *pair = CONNECT(.type = op->type, .every_operation = true,
					    .psn = 0xffffff - 7, .size = 64 * KIB);

		ASSERT_TRUE(streams(&pair->a, op->opcode, 12, op_length(op, 5 * MTU)));
		pair_destroy(pair);
	}
}

/* Lays out pieces from the end of the buffer backwards, so that no two join up. */
static __u32 scatter(struct end *end, struct ibv_sge *sges, const __u32 *lengths, int count)
{
	__u32 total = 0;

	for (int i = 0; i < MAX_SGE; i++) {
		sges[i] = sge_at(end, (MAX_SGE - 1 - i) * 4000 + 3, lengths[i % count]);
		total += sges[i].length;
	}
	return total;
}

static __u8 *gather(const struct ibv_sge *sges, __u32 total)
{
	__u8 *flat = alloc_pages(total), *next = flat;

	for (int i = 0; i < MAX_SGE; i++)
		next = mempcpy(next, (void *)(uintptr_t)sges[i].addr, sges[i].length);
	return flat;
}

TEST_F(pair, scatter_gather)
{
	static const __u32 out_lengths[] = { 1, 100, 7, 0, MTU, 3001, MTU - 1, 2 };
	static const __u32 in_lengths[] = { 3999, 0, 5, MTU + 1, 1 };
	struct pair *pair = CONNECT(.sges = MAX_SGE);
	struct ibv_sge out[MAX_SGE], in[MAX_SGE];
	__u32 len = scatter(&pair->a, out, out_lengths, ARRAY_SIZE(out_lengths));
	__u32 room = scatter(&pair->b, in, in_lengths, ARRAY_SIZE(in_lengths));
	__u8 *sent = gather(out, len), *received;
	struct request req;

	request_init(&req, &pair->a, IBV_WR_SEND, 1, 0, len);
	req.wr.sg_list = out;
	req.wr.num_sge = MAX_SGE;
	ASSERT_EQ(0, post_recv_list(&pair->b, 1, in, MAX_SGE));
	ASSERT_EQ(0, submit(&pair->a, &req));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	ASSERT_TRUE(receives(&pair->b, IBV_WR_SEND, 1, len));
	received = gather(in, room);
	EXPECT_TRUE(same_bytes(sent, received, len));
	EXPECT_TRUE(all_zero(received + len, room - len));

	for_each(sge, in)
		memset((void *)(uintptr_t)sge->addr, 0, sge->length);
	EXPECT_TRUE(all_zero(pair->b.buf, pair->b.options.size));

	req.wr.opcode = IBV_WR_RDMA_WRITE;
	ASSERT_EQ(0, submit(&pair->a, &req));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(same_bytes(sent, pair->b.buf, len));
}

TEST_F(pair, inline_data)
{
	static const __u32 lengths[] = { 1, 63, 256, 257, MAX_INLINE };
	/* The largest takes two packets at this MTU. */
	struct pair *pair = CONNECT(.mtu = IBV_MTU_256);
	__u8 data[MAX_INLINE], copy[MAX_INLINE];
	struct request req;

	for_each(opcode, opcodes) {
		for_each(len, lengths) {
			fill_random(data, *len, *len + *opcode);
			memcpy(copy, data, *len);
			request_init(&req, &pair->a, *opcode, 1, 0, *len);
			req.wr.send_flags |= IBV_SEND_INLINE;
			req.sge.addr = (uintptr_t)data;
			req.sge.lkey = 0;
			ASSERT_EQ(0, submit(&pair->a, &req));

			/* The receive comes late, so that a retry would meet the change. */
			memset(data, 0, sizeof(data));
			if (*opcode != IBV_WR_RDMA_WRITE) {
				ASSERT_EQ(0, post_recv(&pair->b, 1, 0, MAX_INLINE));
				ASSERT_TRUE(receives(&pair->b, *opcode, 1, *len));
			}
			ASSERT_TRUE(succeeds(&pair->a, 1));
			ASSERT_TRUE(same_bytes(copy, pair->b.buf, *len));
		}
	}
}

/* What overlapping ranges end up holding is unspecified. Nothing else may change. */
TEST_F(pair, overlapping_ranges)
{
	static const int shifts[] = { 0, 1, -1, 5000, -5000 };
	const size_t size = self->a->options.size, from = 8192, len = 70000;
	struct ibv_mr *mr = ibv_reg_mr(self->port_b->pd, self->a->buf, size, FULL_ACCESS);
	__u8 *before = alloc_pages(size), *buf = self->a->buf;
	struct request req;

	ASSERT_NE(NULL, mr);
	for_each(shift, shifts) {
		size_t to = from + *shift;

		memcpy(before, buf, size);
		request_init(&req, self->a, IBV_WR_RDMA_WRITE, 1, from, len);
		req.wr.wr.rdma.remote_addr = (uintptr_t)buf + to;
		req.wr.wr.rdma.rkey = mr->rkey;
		ASSERT_EQ(0, submit(self->a, &req));
		ASSERT_TRUE(succeeds(self->a, 1));
		EXPECT_TRUE(same_bytes(before, buf, to));
		EXPECT_TRUE(same_bytes(before + to + len, buf + to + len, size - to - len));
		/* Copying downwards reads each byte before it overwrites it. */
		if (*shift <= 0)
			EXPECT_TRUE(same_bytes(before + from, buf + to, len));
	}
}

TEST_F(pair, region_with_own_addresses)
{
	const size_t offset = 123, len = 3 * 4096;
	const __u64 iova = 0x7000000000000000ULL + offset;
	struct request req;
	struct ibv_mr *mr;

	mr = ibv_reg_mr_iova(self->port_b->pd, self->b->buf + offset, len, iova, FULL_ACCESS);
	ASSERT_NE(NULL, mr);
	request_init(&req, self->a, IBV_WR_RDMA_WRITE, 1, 0, len);
	req.wr.wr.rdma.remote_addr = iova;
	req.wr.wr.rdma.rkey = mr->rkey;
	ASSERT_EQ(0, submit(self->a, &req));
	ASSERT_TRUE(succeeds(self->a, 1));
	EXPECT_TRUE(all_zero(self->b->buf, offset));
	EXPECT_TRUE(same_bytes(self->a->buf, self->b->buf + offset, len));
	EXPECT_TRUE(all_zero(self->b->buf + offset + len, 4096));
}

TEST_F(pair, only_signalled_requests_complete)
{
	struct pair *all = CONNECT(.signal_all = true);
	struct request req;

	for (int id = 0; id < 8; id++) {
		request_init(&req, self->a, IBV_WR_RDMA_WRITE, id, id * 2000, 2000);
		req.wr.send_flags = id % 4 == 3 ? IBV_SEND_SIGNALED | IBV_SEND_FENCE : 0;
		ASSERT_EQ(0, submit(self->a, &req));
	}
	ASSERT_TRUE(succeeds(self->a, 3));
	ASSERT_TRUE(succeeds(self->a, 7));
	EXPECT_TRUE(cq_is_empty(self->a));
	EXPECT_TRUE(same_bytes(self->a->buf, self->b->buf, 8 * 2000));

	request_init(&req, &all->a, IBV_WR_RDMA_WRITE, 9, 0, 8);
	req.wr.send_flags = 0;
	ASSERT_EQ(0, submit(&all->a, &req));
	EXPECT_TRUE(succeeds(&all->a, 9));
}

TEST_F(pair, list_runs_in_order)
{
	const __u32 len = 10 * MTU + 1;
	struct request reqs[4];

	/* Three WRITEs to one place, and then a SEND that vouches for them. */
	for (int i = 0; i < 3; i++) {
		request_init(&reqs[i], self->a, IBV_WR_RDMA_WRITE, i, i * len, len);
		reqs[i].wr.wr.rdma.remote_addr = (uintptr_t)self->b->buf;
		reqs[i].wr.next = &reqs[i + 1].wr;
	}
	request_init(&reqs[3], self->a, IBV_WR_SEND, 3, 0, 0);
	ASSERT_EQ(0, post_recv(self->b, 3, 0, 0));
	ASSERT_EQ(0, submit(self->a, reqs));

	ASSERT_TRUE(receives(self->b, IBV_WR_SEND, 3, 0));
	EXPECT_TRUE(same_bytes(self->a->buf + 2 * len, self->b->buf, len));
	for (int i = 0; i < 4; i++)
		ASSERT_TRUE(succeeds(self->a, i));
}

TEST_F(pair, qp_connected_to_itself)
{
	struct request req;
	struct end end;

	end_create(&end, self->port_a, OPTIONS());
	end.peer = &end;
	end_advance(&end, IBV_QPS_RTS);
	fill_random(end.buf, 5000, 1);
	ASSERT_EQ(0, post_recv(&end, 1, 8192, 5000));
	ASSERT_EQ(0, post(&end, IBV_WR_SEND, 1, 0, 5000));
	ASSERT_TRUE(succeeds(&end, 1));
	ASSERT_TRUE(succeeds(&end, 1));
	EXPECT_TRUE(same_bytes(end.buf, end.buf + 8192, 5000));

	request_init(&req, &end, IBV_WR_RDMA_READ, 2, 0, 5000);
	req.sge = sge_at(&end, 16384, 5000);
	ASSERT_EQ(0, submit(&end, &req));
	ASSERT_TRUE(succeeds(&end, 2));
	EXPECT_TRUE(same_bytes(end.buf, end.buf + 16384, 5000));
}

TEST_F(pair, extended_posting)
{
	struct pair *pair = CONNECT(.send_ops = ALL_SEND_OPS);
	struct end *a = &pair->a, *b = &pair->b;
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a->qp);
	struct ibv_sge sges[] = { sge_at(a, 0, 1), sge_at(a, 1, 100), sge_at(a, 101, 7) };
	struct ibv_data_buf pieces[] = { { a->buf + 1000, 12 }, { a->buf + 1012, 500 } };

	ASSERT_NE(NULL, qp);
	ASSERT_EQ(0, post_recv(b, 0, 0, 200));
	ASSERT_EQ(0, post_recv(b, 1, 1000, 512));
	ASSERT_EQ(0, post_recv(b, 3, 0, 0));

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	qp->wr_id = 0;
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, ARRAY_SIZE(sges), sges);
	qp->wr_id = 1;
	ibv_wr_send_imm(qp, IMM(1));
	ibv_wr_set_inline_data_list(qp, ARRAY_SIZE(pieces), pieces);
	qp->wr_id = 2;
	ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buf + 2000);
	ibv_wr_set_inline_data(qp, a->buf + 2000, 30);
	qp->wr_id = 3;
	ibv_wr_rdma_write_imm(qp, b->mr->rkey, (uintptr_t)b->buf + 3000, IMM(3));
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buf + 3000, 5000);
	ASSERT_EQ(0, ibv_wr_complete(qp));

	for (int id = 0; id < 4; id++)
		ASSERT_TRUE(succeeds(a, id));
	ASSERT_TRUE(receives(b, IBV_WR_SEND, 0, 108));
	ASSERT_TRUE(receives(b, IBV_WR_SEND_WITH_IMM, 1, 512));
	ASSERT_TRUE(receives(b, IBV_WR_RDMA_WRITE_WITH_IMM, 3, 5000));
	EXPECT_TRUE(same_bytes(a->buf, b->buf, 108));
	EXPECT_TRUE(same_bytes(a->buf + 1000, b->buf + 1000, 512));
	EXPECT_TRUE(same_bytes(a->buf + 2000, b->buf + 2000, 30));
	EXPECT_TRUE(same_bytes(a->buf + 3000, b->buf + 3000, 5000));
}

static void *write_stream(void *end)
{
	struct end *from = end;
	const __u32 len = 9 * MTU + 3;
	/* The two directions use different halves of the buffers. */
	size_t offset = from < from->peer ? 0 : from->options.size / 2;

	for (int i = 0; i < 60; i++)
		if (!transfers(from, IBV_WR_RDMA_WRITE, offset, len))
			return NULL;
	return end;
}

/* Two QPs that each want the other's receive half must not wait for each other. */
TEST_F(pair, threads_in_both_directions)
{
	struct pair *other = CONNECT();
	struct end *ends[] = { self->a, self->b, &other->a, &other->b };
	pthread_t threads[ARRAY_SIZE(ends)];
	void *result;

	for (int i = 0; i < ARRAY_SIZE(ends); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, write_stream, ends[i]));
	for_each(thread, threads) {
		ASSERT_EQ(0, pthread_join(*thread, &result));
		EXPECT_NE(NULL, result);
	}
}

TEST_MAIN(bed_create)
