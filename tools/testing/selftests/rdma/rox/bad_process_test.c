// SPDX-License-Identifier: GPL-2.0
/* A process that goes round its provider can harm only its own objects. */
#include <pthread.h>
#include <stdatomic.h>

#include "lib/operations.h"
#include "lib/pair_fixture.h"
#include "lib/ring.h"

#define LEN (4 * MTU)
#define DEPTH 8

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

/* A thread that repeats one step until it is told to stop. */
struct meddler {
	void (*step)(struct meddler *meddler);
	void *object;
	unsigned int seed;
	atomic_uint steps;
	atomic_bool stop;
	pthread_t thread;
};

static void *meddle(void *arg)
{
	struct meddler *meddler = arg;

	for (; !meddler->stop; meddler->steps++) {
		meddler->step(meddler);
		sched_yield();
	}
	return NULL;
}

static void meddler_start(struct meddler *meddler)
{
	REQUIRE(!pthread_create(&meddler->thread, NULL, meddle, meddler));
	REQUIRE(WAIT_FOR(meddler->steps));
}

static void meddler_stop(struct meddler *meddler)
{
	meddler->stop = true;
	REQUIRE(!pthread_join(meddler->thread, NULL));
}

/* Changes one byte, so that most of an entry stays plausible, or moves an index. */
static void scribble(struct meddler *meddler)
{
	struct pair *pair = meddler->object;
	struct end *end = rand_r(&meddler->seed) % 2 ? &pair->a : &pair->b;
	struct roxdv_ring rings[] = { qp_rings(end).sq, qp_rings(end).rq, cq_ring(end).ring };
	struct roxdv_ring ring = rings[rand_r(&meddler->seed) % ARRAY_SIZE(rings)];
	struct rox_ring_header *header = ring_header(ring);
	__u8 *entry = ring_entry(ring, rand_r(&meddler->seed));
	int value = rand_r(&meddler->seed);

	switch (rand_r(&meddler->seed) % 16) {
	case 0:
		header->producer += value % (2 * DEPTH) - DEPTH / 2;
		break;
	case 1:
		header->consumer += value % (2 * DEPTH) - DEPTH;
		break;
	case 2:
		header->flags = value;
		break;
	case 3:
		header->producer += (1U << 31) - value % DEPTH;
		break;
	default:
		entry[value % (ring.entry_size < 80 ? ring.entry_size : 80)] = value >> 8;
	}
	ring_doorbell(end);
}

/* Offers every operation of the transport. Any of them may be refused. */
static void offer_traffic(struct pair *pair)
{
	struct ibv_wc wcs[DEPTH];

	for_each(op, operations) {
		if (op->type != pair->a.options.type)
			continue;
		post_recv(&pair->b, 1, 0, LEN);
		post(&pair->a, op->opcode, 1, 0, op_length(op, LEN));
		ibv_poll_cq(pair->a.cq, DEPTH, wcs);
		ibv_poll_cq(pair->b.cq, DEPTH, wcs);
	}
}

TEST_F_TIMEOUT(pair, rings_are_rewritten_during_traffic, SOAK_TIMEOUT)
{
	struct port *a, *b;
	int log = kernel_log_open();

	path_open(variant->path, &a, &b);
	for (int round = 0; round < rounds(6, 600); round++) {
		struct pair *pair = pair_connect(a, b, OPTIONS(.size = LEN, .depth = DEPTH,
							       .type = transports[round % 3],
							       .every_operation = true));
		struct meddler meddler = { scribble, pair, round };

		offer_traffic(pair);
		/* The read starts the QP's histogram, which follows the indices too. */
		if (round % 2)
			qp_counted(&pair->a, ROXDV_LATENCY_REQUESTS);
		meddler_start(&meddler);
		for (int i = 0; i < 4 || meddler.steps < 20; i++)
			offer_traffic(pair);
		meddler_stop(&meddler);
		pair_destroy(pair);
	}
	EXPECT_GT(counted(b, ROX_COUNTER_RX_BYTES), 0);
	EXPECT_TRUE(all_zero(self->b->buf, self->b->options.size));
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
	EXPECT_EQ(0, kernel_log_count(log, ""));
}

static void keep_posting(struct meddler *meddler)
{
	offer_traffic(meddler->object);
}

static void keep_modifying(struct meddler *meddler)
{
	struct end *end = meddler->object;
	struct ibv_qp_attr attr = qp_attr(end, &end->peer->port->gid, end->peer->qp->qp_num);
	static const enum ibv_qp_state cycle[] = {
		IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR,
		IBV_QPS_RTS,
	};
	int step = meddler->steps % ARRAY_SIZE(cycle);

	attr.qp_state = cycle[step];
	ibv_modify_qp(end->qp, &attr,
		      step > 3 ? step_mask(end->qp->qp_type, attr.qp_state) : IBV_QP_STATE);
}

/* The library would free what the other threads are using. */
static int destroy_behind_the_library(struct end *end)
{
	struct ib_uverbs_destroy_qp_resp resp;
	struct ib_uverbs_destroy_qp cmd = {
		.response = (uintptr_t)&resp,
		.qp_handle = end->qp->handle,
	};

	return uverbs_write(end->port->ctx, IB_USER_VERBS_CMD_DESTROY_QP, &cmd, sizeof(cmd),
			    sizeof(resp));
}

TEST_F_TIMEOUT(pair, modify_post_and_destroy_race, SOAK_TIMEOUT)
{
	int log = kernel_log_open();

	for (int round = 0; round < rounds(6, 600); round++) {
		struct pair *pair = CONNECT(.size = LEN, .depth = DEPTH, .every_operation = true,
					    .type = transports[round % 3]);
		struct end *victim = round % 2 ? &pair->a : &pair->b;
		struct meddler meddlers[] = { { keep_posting, pair }, { keep_modifying, victim } };
		int err;

		for_each(meddler, meddlers)
			meddler_start(meddler);
		ASSERT_TRUE(WAIT_FOR(meddlers[1].steps > 7 + round % 7));
		/* The core refuses while another command has the QP. */
		WAIT_FOR((err = destroy_behind_the_library(victim)) != EBUSY);
		for_each(meddler, meddlers)
			meddler_stop(meddler);
		ASSERT_EQ(0, err == EBUSY ? destroy_behind_the_library(victim) : err);
		ASSERT_EQ(EIO, post_recv(victim, 1, 0, LEN));
		ASSERT_EQ(0, set_state(victim->peer, IBV_QPS_RESET));
	}
	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
	EXPECT_EQ(0, kernel_log_count(log, ""));
}

/* A command that creates something, with room for the driver's part in each direction. */
struct creation {
	__u32 command;
	size_t size, response_size, driver_response_size;
	union {
		__u64 response;
		struct ib_uverbs_alloc_pd pd;
		struct ib_uverbs_create_cq cq;
		struct ib_uverbs_create_qp qp;
		struct ib_uverbs_create_srq srq;
		struct ib_uverbs_reg_mr mr;
		__u8 bytes[192];
	};
};

#define CREATION(name, NAME, driver_response, ...) {					\
	IB_USER_VERBS_CMD_##NAME, sizeof(struct ib_uverbs_##name),			\
	sizeof(struct ib_uverbs_##name##_resp), driver_response, __VA_ARGS__ }

static int create(struct port *port, struct creation creation, size_t size, __u8 *response,
		  size_t response_size)
{
	creation.response = (uintptr_t)response;
	return uverbs_write(port->ctx, creation.command, creation.bytes, size, response_size);
}

TEST_F(pair, short_long_and_unknown_commands)
{
	const __u32 pd = self->port_a->pd->handle, cq = UNCONNECTED()->a.cq->handle;
	const __u64 buf = (uintptr_t)self->a->buf;
	struct creation creations[] = {
		CREATION(alloc_pd, ALLOC_PD, 0),
		CREATION(reg_mr, REG_MR, 0,
			 .mr = { .start = buf, .length = 1, .hca_va = buf, .pd_handle = pd }),
		CREATION(create_cq, CREATE_CQ, sizeof(struct rox_create_cq_resp),
			 .cq = { .cqe = 1, .comp_channel = -1 }),
		CREATION(create_srq, CREATE_SRQ, sizeof(struct rox_create_srq_resp),
			 .srq = { .pd_handle = pd, .max_wr = 1, .max_sge = 1 }),
		CREATION(create_qp, CREATE_QP, sizeof(struct rox_create_qp_resp),
			 .qp = { .pd_handle = pd, .send_cq_handle = cq, .recv_cq_handle = cq,
				 .qp_type = IBV_QPT_RC }),
	};
	int log = kernel_log_open();
	__u8 response[512];

	for_each(it, creations) {
		size_t known = it->response_size + it->driver_response_size;

		EXPECT_NE(0, create(self->port_a, *it, it->size - 4, response, known));
		EXPECT_NE(0, create(self->port_a, *it, it->size, response, it->response_size - 4));
		EXPECT_EQ(EFAULT, create(self->port_a, *it, it->size, (void *)4096, known));

		/* What a later provider adds is fine while it is zero, and is answered so. */
		memset(response, 0xa5, sizeof(response));
		EXPECT_EQ(0, create(self->port_a, *it, it->size + 64, response, known + 64));
		EXPECT_TRUE(all_zero(response + known, 64));
		EXPECT_EQ(0xa5, response[known + 64]);
		it->bytes[it->size + 63] = 1;
		EXPECT_EQ(EOPNOTSUPP, create(self->port_a, *it, it->size + 64, response, known));
	}
	for (__u32 command = IB_USER_VERBS_CMD_OPEN_QP + 1; command < 256; command++)
		EXPECT_EQ(EOPNOTSUPP, uverbs_write(self->port_a->ctx, command, response, 64, 0));

	EXPECT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 5000));
	EXPECT_EQ(0, kernel_log_count(log, ""));
}

TEST_F(pair, addresses_and_lengths_that_wrap)
{
	const __u64 start = (uintptr_t)self->a->buf, far = (uintptr_t)self->b->buf;
	const struct {
		__u64 offset;
		__u32 len;
	} rows[] = {
		{ -1ULL, 2 }, { 1ULL << 32, 1 }, { 1ULL << 63, 1 }, { 1, 1U << 31 },
	};

	for_each(row, rows) {
		const __u64 locals[] = { start + row->offset, -1ULL };
		const __u64 remotes[] = { far + row->offset, -1ULL };
		struct request req;

		for_each(addr, locals) {
			request_init(&req, self->a, IBV_WR_RDMA_WRITE, 1, 0, row->len);
			req.sge.addr = *addr;
			ASSERT_EQ(0, submit(self->a, &req));
			EXPECT_TRUE(completes(self->a, 1, IBV_WC_LOC_PROT_ERR));
			ends_reconnect(self->a, self->b);
		}
		for_each(addr, remotes) {
			request_init(&req, self->a, IBV_WR_RDMA_WRITE, 1, 0, 128 * KIB);
			req.wr.wr.rdma.remote_addr = *addr;
			ASSERT_EQ(0, submit(self->a, &req));
			EXPECT_TRUE(completes(self->a, 1, IBV_WC_REM_ACCESS_ERR));
			ends_reconnect(self->a, self->b);
		}
	}
	EXPECT_TRUE(all_zero(self->b->buf, self->b->options.size));
}

/* The memory has just been somebody else's rings, full of requests and completions. */
TEST_F(pair, new_rings_hold_nothing)
{
	for (int round = 0; round < 4; round++) {
		struct pair *pair = CONNECT(.size = LEN);
		struct roxdv_ring rings[] = {
			qp_rings(&pair->a).sq, qp_rings(&pair->a).rq, cq_ring(&pair->a).ring
		};

		for_each(ring, rings) {
			size_t size = ring->entry_count * ring->entry_size;

			EXPECT_TRUE(all_zero(ring->entries, size));
			memset(ring->entries, 0xa5, size);
		}
		pair_destroy(pair);
	}
}

TEST_MAIN(bed_create)
