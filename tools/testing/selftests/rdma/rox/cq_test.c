// SPDX-License-Identifier: GPL-2.0
/* Polling, resizing, completion channels and asynchronous events. */
#include <pthread.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define PAIR_OPTIONS OPTIONS(.channel = true, .wc_flags = IBV_WC_STANDARD_FLAGS)

#include "lib/operations.h"
#include "lib/pair_fixture.h"
#include "lib/ring.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static bool notified(struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	if (!WAIT_FOR(readable(end->channel->fd)) || ibv_get_cq_event(end->channel, &cq, &context))
		return false;
	ibv_ack_cq_events(cq, 1);
	return cq == end->cq && context == end;
}

TEST_F(pair, one_event_for_each_request)
{
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
	EXPECT_FALSE(readable(self->a->channel->fd));
	EXPECT_FALSE(readable(self->b->channel->fd));

	for (int round = 0; round < 3; round++) {
		ASSERT_EQ(0, ibv_req_notify_cq(self->a->cq, 0));
		ASSERT_EQ(0, ibv_req_notify_cq(self->b->cq, 0));
		ASSERT_TRUE(streams(self->a, IBV_WR_RDMA_WRITE_WITH_IMM, 4, 100));
		ASSERT_TRUE(notified(self->a));
		ASSERT_TRUE(notified(self->b));
		EXPECT_FALSE(readable(self->a->channel->fd));
		EXPECT_FALSE(readable(self->b->channel->fd));
	}
}

TEST_F(pair, completion_precedes_its_event)
{
	struct ibv_wc wc;

	for (int id = 0; id < 100; id++) {
		ASSERT_EQ(0, ibv_req_notify_cq(self->b->cq, 0));
		ASSERT_EQ(0, post_recv(self->b, id, 0, 8));
		ASSERT_EQ(0, post(self->a, IBV_WR_SEND, id, 0, 8));
		ASSERT_TRUE(notified(self->b));
		ASSERT_EQ(1, ibv_poll_cq(self->b->cq, 1, &wc));
		ASSERT_TRUE(succeeds(self->a, id));
	}
}

TEST_F(pair, solicited_only)
{
	struct request req;

	for_each(opcode, opcodes) {
		if (*opcode == IBV_WR_RDMA_WRITE)
			continue;
		ASSERT_EQ(0, ibv_req_notify_cq(self->a->cq, 1));
		ASSERT_EQ(0, ibv_req_notify_cq(self->b->cq, 1));
		ASSERT_TRUE(transfers(self->a, *opcode, 0, 3 * MTU));
		EXPECT_FALSE(readable(self->b->channel->fd));

		request_init(&req, self->a, *opcode, 1, 0, 3 * MTU);
		req.wr.send_flags |= IBV_SEND_SOLICITED;
		ASSERT_EQ(0, post_recv(self->b, 1, 0, 3 * MTU));
		ASSERT_EQ(0, submit(self->a, &req));
		ASSERT_TRUE(notified(self->b));
		ASSERT_TRUE(succeeds(self->b, 1));
		ASSERT_TRUE(succeeds(self->a, 1));
		EXPECT_FALSE(readable(self->a->channel->fd));
	}
}

TEST_F(pair, solicited_on_unreliable_transports)
{
	struct pair *pairs[] = {
		CONNECT(.type = IBV_QPT_UC, .channel = true),
		CONNECT(.type = IBV_QPT_UD, .channel = true),
	};
	struct request req;

	for_each(pair, pairs) {
		struct end *a = &(*pair)->a, *b = &(*pair)->b;

		ASSERT_EQ(0, ibv_req_notify_cq(b->cq, 1));
		ASSERT_TRUE(transfers(a, IBV_WR_SEND, 0, 3 * MTU));
		EXPECT_FALSE(readable(b->channel->fd));

		request_init(&req, a, IBV_WR_SEND, 1, 0, 3 * MTU);
		req.wr.send_flags |= IBV_SEND_SOLICITED;
		ASSERT_EQ(0, post_recv(b, 1, 0, 3 * MTU));
		ASSERT_EQ(0, submit(a, &req));
		EXPECT_TRUE(notified(b));
	}
}

TEST_F(pair, errors_count_as_solicited)
{
	ASSERT_EQ(0, ibv_req_notify_cq(self->b->cq, 1));
	ASSERT_EQ(0, post_recv(self->b, 1, 0, 8));
	ASSERT_EQ(0, set_state(self->b, IBV_QPS_ERR));
	EXPECT_TRUE(notified(self->b));
	EXPECT_TRUE(completes(self->b, 1, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(pair, later_request_does_not_narrow_an_earlier)
{
	ASSERT_EQ(0, ibv_req_notify_cq(self->b->cq, 0));
	ASSERT_EQ(0, ibv_req_notify_cq(self->b->cq, 1));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
	EXPECT_TRUE(notified(self->b));
}

TEST_F(pair, arming_makes_no_system_call)
{
	int status;

	if (!fork()) {
		REQUIRE(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
		syscall(SYS_exit, ibv_req_notify_cq(self->b->cq, 0));
	}
	ASSERT_LT(0, wait(&status));
	EXPECT_EQ(0, status);
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
	EXPECT_TRUE(notified(self->b));
}

TEST_F(pair, command_arms_as_the_ring_does)
{
	struct ib_uverbs_req_notify_cq cmd = { .cq_handle = self->b->cq->handle };

	for (int also_in_ring = 0; also_in_ring < 2; also_in_ring++) {
		ASSERT_EQ(0, uverbs_write(self->port_b->ctx, IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, &cmd,
					  sizeof(cmd), 0));
		ASSERT_EQ(0, also_in_ring && ibv_req_notify_cq(self->b->cq, 0));
		ASSERT_TRUE(streams(self->a, IBV_WR_SEND, 4, 8));
		EXPECT_TRUE(notified(self->b));
		EXPECT_FALSE(readable(self->b->channel->fd));
	}
}

TEST_F(pair, long_requests_complete_for_a_process_that_sleeps)
{
	const int depth = 32, len = 32768;
	struct end *a = &CONNECT(.depth = depth, .size = depth * len, .channel = true)->a;

	/* Many more requests than it takes for doorbell moderation to try a delay */
	for (int round = 0; round < 16; round++) {
		ASSERT_EQ(0, ibv_req_notify_cq(a->cq, 0));
		ASSERT_TRUE(streams(a, round % 2 ? IBV_WR_SEND : IBV_WR_RDMA_READ, depth, len));
		ASSERT_TRUE(notified(a));
	}
}

TEST_F(pair, poll_takes_what_was_asked)
{
	struct ibv_wc wcs[8];

	for (int id = 0; id < 5; id++)
		ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, id, 0, 8));
	ASSERT_TRUE(WAIT_FOR(cq_produced(self->a) == 5));

	EXPECT_EQ(0, ibv_poll_cq(self->a->cq, 0, wcs));
	ASSERT_EQ(2, ibv_poll_cq(self->a->cq, 2, wcs));
	ASSERT_EQ(3, ibv_poll_cq(self->a->cq, 6, wcs + 2));
	for (int id = 0; id < 5; id++)
		EXPECT_EQ(id, wcs[id].wr_id);
}

TEST_F(pair, extended_poll_has_no_phantom_entry)
{
	struct ibv_cq_ex *cq = self->a->cq_ex;
	struct ibv_poll_cq_attr attr = {};

	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
	ASSERT_TRUE(WAIT_FOR(!ibv_start_poll(cq, &attr)));
	EXPECT_EQ(1, cq->wr_id);
	EXPECT_EQ(ENOENT, ibv_next_poll(cq));
	ibv_end_poll(cq);
	ASSERT_EQ(ENOENT, ibv_start_poll(cq, &attr));

	/* The lock was released, and ending early takes only what was seen. */
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 2, 0, 8));
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 3, 0, 8));
	ASSERT_TRUE(WAIT_FOR(cq_produced(self->a) == 3));
	ASSERT_EQ(0, ibv_start_poll(cq, &attr));
	EXPECT_EQ(2, cq->wr_id);
	ibv_end_poll(cq);
	EXPECT_TRUE(succeeds(self->a, 3));
}

TEST_F(pair, shared_by_two_qps)
{
	struct ibv_qp_init_attr_ex attr = qp_init_attr(self->a);
	struct pair *other = UNCONNECTED();

	other->a.cq = self->a->cq;
	other->a.qp = ibv_create_qp_ex(self->port_a->ctx, &attr);
	ASSERT_NE(NULL, other->a.qp);
	end_advance(&other->a, IBV_QPS_RTS);
	end_advance(&other->b, IBV_QPS_RTS);

	for_each(opcode, opcodes) {
		EXPECT_TRUE(transfers(self->a, *opcode, 0, 100));
		EXPECT_TRUE(transfers(&other->a, *opcode, 0, 100));
	}
	EXPECT_EQ(0, ibv_destroy_qp(other->a.qp));
}

TEST_F(pair, holds_what_it_promises)
{
	struct pair *pair = CONNECT(.cqe = 5);
	int size = pair->a.cq->cqe;

	ASSERT_GE(size, 5);
	for (int id = 0; id < size; id++)
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, id, 0, 8));
	ASSERT_TRUE(WAIT_FOR(cq_produced(&pair->a) == size));
	for (int id = 0; id < size; id++)
		ASSERT_TRUE(succeeds(&pair->a, id));
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 8));
}

TEST_F(pair, overflow_is_an_event)
{
	struct pair *pair = CONNECT(.cqe = 4);
	struct roxdv_ring ring = cq_ring(&pair->a).ring;
	struct ibv_wc wc;

	for (int id = 0; id <= ring.entry_count; id++)
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, id, 0, 8));
	ASSERT_TRUE(raises(self->port_a, IBV_EVENT_CQ_ERR, pair->a.cq));
	ASSERT_TRUE(raises(self->port_a, IBV_EVENT_QP_FATAL, pair->a.qp));
	EXPECT_EQ(IBV_QPS_ERR, state_of(&pair->a));
	EXPECT_TRUE(ring_flags(ring) & ROX_RING_OVERRUN);
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_CQ_DROP_OVERRUN, 1));

	/* What fitted is intact, and then a poller learns that no more will come. */
	for (int id = 0; id < ring.entry_count; id++)
		ASSERT_TRUE(succeeds(&pair->a, id));
	EXPECT_GT(0, ibv_poll_cq(pair->a.cq, 1, &wc));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
}

static bool produce(struct end *end, int first, int count)
{
	for (int id = first; id < first + count; id++)
		REQUIRE(!post(end, IBV_WR_RDMA_WRITE, id, 0, 8));
	return WAIT_FOR(cq_produced(end) == first + count);
}

TEST_F(pair, resize_keeps_completions_and_the_request_for_an_event)
{
	struct end *a = &CONNECT(.cqe = 8, .channel = true)->a;
	struct ibv_device_attr device;

	/* They wrap around the end of the ring. */
	ASSERT_TRUE(produce(a, 0, 6));
	for (int id = 0; id < 5; id++)
		ASSERT_TRUE(succeeds(a, id));
	ASSERT_TRUE(produce(a, 6, 7));

	ASSERT_EQ(0, ibv_query_device(self->port_a->ctx, &device));
	EXPECT_EQ(EINVAL, ibv_resize_cq(a->cq, 7));
	EXPECT_EQ(EINVAL, ibv_resize_cq(a->cq, 0));
	EXPECT_EQ(EINVAL, ibv_resize_cq(a->cq, device.max_cqe + 1));
	EXPECT_EQ(8, a->cq->cqe);

	ASSERT_EQ(0, ibv_req_notify_cq(a->cq, 0));
	ASSERT_EQ(0, ibv_resize_cq(a->cq, 50));
	EXPECT_GE(a->cq->cqe, 50);
	ASSERT_TRUE(produce(a, 13, 42));
	EXPECT_TRUE(notified(a));
	for (int id = 5; id < 52; id++)
		ASSERT_TRUE(succeeds(a, id));

	ASSERT_EQ(0, ibv_resize_cq(a->cq, 3));
	EXPECT_LT(a->cq->cqe, 8);
	for (int id = 52; id < 55; id++)
		ASSERT_TRUE(succeeds(a, id));
	EXPECT_TRUE(transfers(a, IBV_WR_SEND, 0, 8));
	EXPECT_TRUE(raised_nothing(self->port_a));
}

static void *stream(void *end)
{
	return streams(end, IBV_WR_SEND_WITH_IMM, 1000, 64) ? end : NULL;
}

TEST_F(pair, resize_under_traffic_loses_nothing)
{
	pthread_t thread;
	void *result;

	ASSERT_EQ(0, pthread_create(&thread, NULL, stream, self->a));
	for (int size = 64; pthread_tryjoin_np(thread, &result); size ^= 64 | 512) {
		ASSERT_EQ(0, ibv_resize_cq(self->a->cq, size));
		ASSERT_EQ(0, ibv_resize_cq(self->b->cq, size));
		/* A resize holds the lock that the other thread's polls need. */
		usleep(1000);
	}
	EXPECT_NE(NULL, result);
}

TEST_F(pair, first_request_in_rtr_is_an_event)
{
	struct pair *pair = UNCONNECTED();

	end_advance(&pair->a, IBV_QPS_RTS);
	end_advance(&pair->b, IBV_QPS_RTR);
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 3 * MTU));
	ASSERT_TRUE(raises(self->port_b, IBV_EVENT_COMM_EST, pair->b.qp));

	/* The next event is this error's, so neither of these raised another. */
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 8));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 8));
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 8));
	ASSERT_TRUE(succeeds(self->a, 1));
	self->b->mr->rkey ^= 0x55;
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 2, 0, 8));
	EXPECT_TRUE(raises(self->port_b, IBV_EVENT_QP_ACCESS_ERR, self->b->qp));
}

TEST_MAIN(bed_create)
