// SPDX-License-Identifier: GPL-2.0
/* A bind or an invalidation succeeds if it took effect, and is flushed only if it took none. */
#include <pthread.h>

#define SIZE (256 * KIB)
#define PAIR_OPTIONS OPTIONS(.every_operation = true, .size = SIZE)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

/* A window, and a region that nothing else is bound to. */
struct window {
	struct ibv_mw *mw;
	struct ibv_mr *mr;
};

static struct window new_window(struct end *owner, enum ibv_mw_type type)
{
	struct window window = {
		.mw = ibv_alloc_mw(owner->qp->pd, type),
		.mr = ibv_reg_mr(owner->qp->pd, owner->buf, SIZE, EVERY_MR_ACCESS),
	};

	REQUIRE(window.mw && window.mr);
	return window;
}

/* With no length, this unbinds a window of type 1. */
static int post_bind(struct end *owner, struct window *window, __u64 id, __u32 len)
{
	struct ibv_mw_bind bind = { .wr_id = id, .send_flags = IBV_SEND_SIGNALED };
	struct request req;

	request_init_bind(&req, owner, id, window->mw, len);
	req.wr.bind_mw.bind_info.mr = window->mr;
	if (window->mw->type == IBV_MW_TYPE_1) {
		bind.bind_info = req.wr.bind_mw.bind_info;
		return ibv_bind_mw(owner->qp, window->mw, &bind);
	}
	window->mw->rkey = req.wr.bind_mw.rkey;
	return submit(owner, &req);
}

static int post_unbind(struct end *owner, struct window *window, __u64 id)
{
	struct request req;

	if (window->mw->type == IBV_MW_TYPE_1)
		return post_bind(owner, window, id, 0);
	request_init(&req, owner, IBV_WR_LOCAL_INV, id, 0, 0);
	req.wr.invalidate_rkey = window->mw->rkey;
	return submit(owner, &req);
}

TEST_F(pair, bind_behind_a_flushed_request_succeeds)
{
	struct window window = new_window(self->a, IBV_MW_TYPE_2);

	/* No SEND is answered. A bind does not wait for that, but an invalidation does. */
	ASSERT_EQ(0, set_state(self->b, IBV_QPS_ERR));
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 1, 0, 8));
	ASSERT_EQ(0, post_bind(self->a, &window, 2, SIZE));
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 3, 0, 8));
	ASSERT_EQ(0, post_unbind(self->a, &window, 4));
	ASSERT_TRUE(WAIT_FOR(counted(self->port_b, ROX_COUNTER_RX_DROP_QP_STATE) >= 2));
	ASSERT_EQ(0, set_state(self->a, IBV_QPS_ERR));

	EXPECT_TRUE(completes(self->a, 1, IBV_WC_WR_FLUSH_ERR));
	EXPECT_TRUE(succeeds(self->a, 2));
	EXPECT_TRUE(completes(self->a, 3, IBV_WC_WR_FLUSH_ERR));
	EXPECT_TRUE(completes(self->a, 4, IBV_WC_WR_FLUSH_ERR));
	EXPECT_EQ(EBUSY, ibv_dereg_mr(window.mr));
	EXPECT_EQ(0, ibv_dealloc_mw(window.mw));
}

struct reader {
	struct end *end;
	__u32 rkey;
	unsigned int reads;
};

/* Keeps a few READs through the window in flight, until one fails. */
static void *read_until_denied(void *arg)
{
	struct reader *reader = arg;
	struct end *end = reader->end;
	struct request req;
	int flying = 0;

	request_init(&req, end, IBV_WR_RDMA_READ, 1, 0, SIZE);
	req.wr.wr.rdma.rkey = reader->rkey;
	do {
		for (; flying < 4; flying++)
			REQUIRE(!submit(end, &req));
		REQUIRE(WAIT_FOR(ibv_poll_cq(end->cq, 1, &end->wc) == 1));
		flying--;
		__atomic_add_fetch(&reader->reads, 1, __ATOMIC_RELAXED);
	} while (!end->wc.status);
	while (flying--)
		REQUIRE(completes(end, 1, IBV_WC_WR_FLUSH_ERR));
	return NULL;
}

/*
 * The key refuses the next packet at once, which fails the owner's QP while
 * the request may still wait for the packet that another CPU is copying.
 */
static bool unbinds_under_reads(struct pair *pair, enum ibv_mw_type type)
{
	struct window window = new_window(&pair->b, type);
	struct reader reader = { &pair->a };
	pthread_t thread;
	bool done;

	ends_reconnect(&pair->a, &pair->b);
	REQUIRE(!post_bind(&pair->b, &window, 1, SIZE) && succeeds(&pair->b, 1));
	reader.rkey = window.mw->rkey;
	REQUIRE(!pthread_create(&thread, NULL, read_until_denied, &reader));
	REQUIRE(WAIT_FOR(__atomic_load_n(&reader.reads, __ATOMIC_RELAXED)));
	REQUIRE(!post_unbind(&pair->b, &window, 2));
	done = succeeds(&pair->b, 2) &&
	       same_field("the deregistration's result", 0, ibv_dereg_mr(window.mr));
	REQUIRE(!pthread_join(thread, NULL) && !ibv_dealloc_mw(window.mw));
	return done && raises(pair->b.port, IBV_EVENT_QP_ACCESS_ERR, pair->b.qp);
}

TEST_F_TIMEOUT(pair, invalidation_under_reads_succeeds, SOAK_TIMEOUT)
{
	for (int round = 0; round < rounds(20, 1000); round++)
		ASSERT_TRUE(unbinds_under_reads(self->pair, IBV_MW_TYPE_2));
}

TEST_F_TIMEOUT(pair, unbinding_under_reads_succeeds, SOAK_TIMEOUT)
{
	for (int round = 0; round < rounds(20, 1000); round++)
		ASSERT_TRUE(unbinds_under_reads(self->pair, IBV_MW_TYPE_1));
}

TEST_MAIN(bed_create)
