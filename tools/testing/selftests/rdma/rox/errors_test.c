// SPDX-License-Identifier: GPL-2.0
/*
 * What error_table_test.c leaves out: retries and their timing, flushing, and
 * errors in the middle of traffic. The fixture's own pair is a bystander.
 */
#include "lib/operations.h"
#include "lib/pair_fixture.h"

#define LEN (2 * MTU + 1)
#define SMALL .size = 16 * KIB

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

/* The QP is in ERR, and flushes what it is given. */
static bool is_broken(struct end *end)
{
	return state_of(end) == IBV_QPS_ERR && !post(end, IBV_WR_SEND, 99, 0, 8) &&
	       completes(end, 99, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(pair, rnr_retries_run_out)
{
	static const int retries[] = { 0, 1, 6 };
	__u64 naks = 0;

	for_each(retry, retries) {
		struct pair *pair = CONNECT(SMALL, .rnr_retry = *retry, .timeout = 22);

		ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, 100));
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 2, 0, 100));
		ASSERT_TRUE(completes(&pair->a, 1, IBV_WC_RNR_RETRY_EXC_ERR));
		ASSERT_TRUE(completes(&pair->a, 2, IBV_WC_WR_FLUSH_ERR));
		naks += *retry + 1;
		EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_OUT_OF_BUFFER, naks));
		EXPECT_TRUE(all_zero(pair->b.buf, 100));

		/* The receiver is unharmed, and serves a sender that starts again. */
		ASSERT_EQ(0, set_state(&pair->a, IBV_QPS_RESET));
		end_advance(&pair->a, IBV_QPS_RTS);
		EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, LEN));
	}
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_REQ_RNR_RETRIES_EXCEEDED, 3));
}

TEST_F(pair, senders_wait_the_rnr_time)
{
	const __u64 wait_ns = 20480000;
	struct pair *pairs[8];
	__u64 start, naks;

	/* That code means 20.48 ms. */
	for (int i = 0; i < ARRAY_SIZE(pairs); i++)
		pairs[i] = CONNECT(SMALL, .min_rnr_timer = 22, .timeout = 22);

	start = now_ns(CLOCK_MONOTONIC);
	for_each(pair, pairs)
		for (int id = 0; id < 4; id++)
			ASSERT_EQ(0, post(&(*pair)->a, IBV_WR_SEND_WITH_IMM, id, id * LEN, LEN));
	/* More than seven each, to show that seven retries means for ever. */
	ASSERT_TRUE(WAIT_FOR((naks = counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER)) > 8 * 10));
	EXPECT_LE(naks, 8 * (1 + (now_ns(CLOCK_MONOTONIC) - start) / wait_ns));

	for_each(pair, pairs)
		for (int id = 0; id < 5; id++)
			ASSERT_EQ(0, post_recv(&(*pair)->b, id, id * LEN, LEN));
	for_each(pair, pairs) {
		for (int id = 0; id < 4; id++) {
			ASSERT_TRUE(receives(&(*pair)->b, IBV_WR_SEND_WITH_IMM, id, LEN));
			ASSERT_TRUE(succeeds(&(*pair)->a, id));
		}
		EXPECT_TRUE(cq_is_empty(&(*pair)->b));
		EXPECT_TRUE(same_bytes((*pair)->a.buf, (*pair)->b.buf, 4 * LEN));
	}
}

/* Once told to wait, a sender tries with one packet and not with all that it has. */
TEST_F(pair, late_receiver_draws_no_packet_storm)
{
	const int count = 8, packets = 16, len = packets * MTU;
	struct ibv_srq *srq = shared_queue(self->port_b, 256, 1);
	struct pair *pairs[24];
	const int senders = ARRAY_SIZE(pairs);
	__u64 naks, sent;

	for (int i = 0; i < senders; i++)
		pairs[i] = CONNECT(.srq = srq, .min_rnr_timer = 22, .timeout = 24);
	for_each(pair, pairs)
		for (int id = 0; id < count; id++)
			ASSERT_EQ(0, post(&(*pair)->a, IBV_WR_SEND_WITH_IMM, id, id * len, len));
	ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER) > 10 * senders));

	/* Each may have sent its whole queue once, and may have one try under way. */
	sent = counted(self->port_a, ROX_COUNTER_TX_BYTES) / MTU;
	naks = counted(self->port_b, ROX_COUNTER_OUT_OF_BUFFER);
	EXPECT_LE(sent, naks + senders * (count * packets + 1));

	for (int id = 0; id < senders * count; id++)
		ASSERT_EQ(0, post_recv(&pairs[id / count]->b, 0, id % count * len, len));
	for_each(pair, pairs) {
		for (int id = 0; id < count; id++) {
			ASSERT_TRUE(succeeds(&(*pair)->a, id) && succeeds(&(*pair)->b, 0));
			EXPECT_EQ(IMM(id), (*pair)->b.wc.imm_data);
		}
		EXPECT_TRUE(cq_is_empty(&(*pair)->b));
	}
}

TEST_F(pair, peer_disappears)
{
	static const int retries[] = { 0, 2, 7 };
	const __u64 timeout_ns = 4096ULL << 12;
	__u64 timeouts = 0;

	for_each(retry, retries) {
		struct pair *pair = CONNECT(SMALL, .timeout = 12, .retry_cnt = *retry);
		__u64 start = now_ns(CLOCK_MONOTONIC);

		ASSERT_EQ(0, ibv_destroy_qp(pair->b.qp));
		ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, 100));
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 2, 0, 100));
		ASSERT_TRUE(completes(&pair->a, 1, IBV_WC_RETRY_EXC_ERR));
		EXPECT_GE(now_ns(CLOCK_MONOTONIC) - start, (*retry + 1) * timeout_ns);
		ASSERT_TRUE(completes(&pair->a, 2, IBV_WC_WR_FLUSH_ERR));
		EXPECT_TRUE(is_broken(&pair->a));
		/* As on mlx5, the one that exhausts the retries has only its own counter. */
		timeouts += *retry;
	}
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_LOCAL_ACK_TIMEOUT_ERR, timeouts));
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_REQ_TRANSPORT_RETRIES_EXCEEDED, 3));
	EXPECT_GT(counted(self->port_a, ROX_COUNTER_TX_RETRANSMITTED_PKTS), 0);
	EXPECT_GT(counted(self->port_b, ROX_COUNTER_RX_DROP_UNKNOWN_QP), 0);
}

TEST_F(pair, peer_is_not_listening)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR };

	for_each(state, states) {
		struct pair *pair = UNCONNECTED(SMALL, .timeout = 10, .retry_cnt = 1);

		end_advance(&pair->a, IBV_QPS_RTS);
		end_advance(&pair->b, *state == IBV_QPS_ERR ? IBV_QPS_RTS : *state);
		if (*state == IBV_QPS_ERR)
			ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
		ASSERT_TRUE(completes(&pair->a, 1, IBV_WC_RETRY_EXC_ERR));
		EXPECT_TRUE(all_zero(pair->b.buf, 100));
	}
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_DROP_QP_STATE, 2 * ARRAY_SIZE(states)));
}

TEST_F(pair, peer_comes_up_late)
{
	struct pair *pair = UNCONNECTED(SMALL, .timeout = 17);

	end_advance(&pair->a, IBV_QPS_RTS);
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, LEN));
	ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_RX_DROP_QP_STATE)));
	end_advance(&pair->b, IBV_QPS_RTS);
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, LEN));
}

TEST_F(pair, flush_needs_no_max_rd_atomic)
{
	struct pair *pair = UNCONNECTED(SMALL, .every_operation = true);

	pair->a.options.rd_atomic = 0;
	ends_reconnect(&pair->a, &pair->b);
	EXPECT_TRUE(streams(&pair->a, IBV_WR_FLUSH, 4, 100));
}

TEST_F(pair, error_state_flushes_in_order)
{
	struct pair *pair = CONNECT(SMALL);
	struct request req;

	/* With no receive posted, these stay outstanding. */
	for (int id = 0; id < 8; id++) {
		request_init(&req, &pair->a, IBV_WR_SEND, id, 0, LEN);
		req.wr.send_flags = id % 2 ? IBV_SEND_SIGNALED : 0;
		ASSERT_EQ(0, submit(&pair->a, &req));
		if (id == 3)
			ASSERT_EQ(0, set_state(&pair->a, IBV_QPS_ERR));
	}
	for (int id = 0; id < 8; id++)
		ASSERT_TRUE(completes(&pair->a, id, IBV_WC_WR_FLUSH_ERR));

	pair = CONNECT(SMALL);
	for (int id = 0; id < 8; id++) {
		ASSERT_EQ(0, post_recv(&pair->b, id, 0, LEN));
		if (id == 3)
			ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
	}
	for (int id = 0; id < 8; id++)
		ASSERT_TRUE(completes(&pair->b, id, IBV_WC_WR_FLUSH_ERR));
	EXPECT_TRUE(cq_is_empty(&pair->b));

	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_REQ_CQE_FLUSH_ERROR, 8));
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RESP_CQE_FLUSH_ERROR, 8));
}

/* Another CPU may flush one queue of a QP while this one is failing the other. */
TEST_F(pair, cause_completes_before_any_flush)
{
	struct pair *pair = CONNECT(SMALL);

	for (int round = 0; round < 500; round++) {
		struct end *a = &pair->a, *b = &pair->b, *watched = round % 2 ? a : b;

		/* Either stays outstanding, since the other is not posted. */
		ASSERT_EQ(0, watched == a ? post_recv(a, 2, 0, 8) : post(b, IBV_WR_SEND, 2, 0, 8));
		ASSERT_EQ(0, post_recv(b, 1, 0, 8));
		ASSERT_EQ(0, post(a, IBV_WR_SEND, 1, 0, 9));

		ASSERT_TRUE(completes(b, 1, IBV_WC_LOC_LEN_ERR));
		ASSERT_EQ(IBV_QPS_ERR, state_of(b));
		ASSERT_TRUE(completes(a, 1, IBV_WC_REM_INV_REQ_ERR));
		ASSERT_EQ(IBV_QPS_ERR, state_of(a));
		ASSERT_TRUE(completes(watched, 2, IBV_WC_WR_FLUSH_ERR));
		ends_reconnect(a, b);
	}
}

TEST_F(pair, other_qps_lose_nothing)
{
	const int count = 32;
	struct pair *failing[] = { CONNECT(), CONNECT(), CONNECT(), CONNECT() };
	struct request req;

	for (int id = 0; id < count; id++) {
		ASSERT_EQ(0, post_recv(self->b, id, id * LEN, LEN));
		ASSERT_EQ(0, post(self->a, IBV_WR_SEND, id, id * LEN, LEN));
		if (id % 8)
			continue;
		request_init(&req, &failing[id / 8]->a, IBV_WR_RDMA_WRITE, 1, 0, LEN);
		req.wr.wr.rdma.rkey = 0;
		ASSERT_EQ(0, submit(&failing[id / 8]->a, &req));
	}

	for_each(pair, failing)
		ASSERT_TRUE(completes(&(*pair)->a, 1, IBV_WC_REM_ACCESS_ERR));
	for (int id = 0; id < count; id++) {
		ASSERT_TRUE(succeeds(self->a, id));
		ASSERT_TRUE(receives(self->b, IBV_WR_SEND, id, LEN));
	}
	EXPECT_TRUE(same_bytes(self->a->buf, self->b->buf, count * LEN));
}

TEST_F(pair, nothing_lands_after_deregistration)
{
	const size_t size = 2 * MIB;
	struct pair *pair = CONNECT(.size = size);
	struct ibv_wc wc;
	int done = 0;

	for (int id = 0; id < 16; id++)
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, id, 0, size));
	ASSERT_EQ(0, ibv_dereg_mr(pair->b.mr));
	memset(pair->b.buf, 0, size);

	ASSERT_TRUE(WAIT_FOR((done += ibv_poll_cq(pair->a.cq, 1, &wc)) == 16));
	EXPECT_TRUE(all_zero(pair->b.buf, size));
}

TEST_F(pair, nothing_is_read_or_returned_after_deregistration)
{
	const size_t size = 2 * MIB;

	for (int at_responder = 0; at_responder < 2; at_responder++) {
		struct pair *pair = CONNECT(.size = size);
		struct end *reader = &pair->b, *gone = at_responder ? &pair->a : reader;
		struct ibv_wc wc;
		int done = 0;

		for (int id = 0; id < 16; id++)
			ASSERT_EQ(0, post(reader, IBV_WR_RDMA_READ, id, 0, size));
		ASSERT_EQ(0, ibv_dereg_mr(gone->mr));
		/* No byte of the data is 2. */
		memset(gone->buf, 2, size);

		ASSERT_TRUE(WAIT_FOR((done += ibv_poll_cq(reader->cq, 1, &wc)) == 16));
		EXPECT_TRUE(at_responder ? !memchr(reader->buf, 2, size) :
			    same_bytes(memset(alloc_pages(size), 2, size), reader->buf, size));
	}
}

TEST_F(pair, destroy_with_work_in_flight)
{
	for (int round = 0; round < 4; round++) {
		struct pair *pair = CONNECT(.size = 512 * KIB, .timeout = 8);

		for (int id = 0; id < 16; id++) {
			ASSERT_EQ(0, post(&pair->a, id % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
					  id, 0, 256 * KIB));
			ASSERT_EQ(0, post(&pair->b, opcodes[round], id, 256 * KIB, 256 * KIB));
		}
		pair_destroy(pair);
		ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, LEN));
	}
}

TEST_MAIN(bed_create)
