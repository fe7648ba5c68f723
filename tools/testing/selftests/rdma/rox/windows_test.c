// SPDX-License-Identifier: GPL-2.0
/* Memory windows. End b binds them, to a region that is closed to peers. */
#include <pthread.h>
#include <stdatomic.h>

#include "lib/keys.h"
#include "lib/pair_fixture.h"

#define SIZE (256 * KIB)
#define START 4104
#define LEN (3 * MTU + 8)
#define BINDABLE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)

#define WRITE IBV_WR_RDMA_WRITE
#define READ IBV_WR_RDMA_READ
#define ADD IBV_WR_ATOMIC_FETCH_AND_ADD

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static const enum ibv_mw_type types[] = { IBV_MW_TYPE_1, IBV_MW_TYPE_2 };

/* A window, and what the next bind will ask for. */
struct window {
	struct ibv_mw *mw;
	struct ibv_mw_bind_info info;
	/* Where it begins. */
	__u8 *buf;
};

static struct ibv_mr *new_region(struct ibv_pd *pd, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, alloc_pages(SIZE), SIZE, access);

	REQUIRE(mr);
	return mr;
}

static struct window window_on(struct ibv_mr *mr, struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct window window = { .mw = ibv_alloc_mw(pd, type), .buf = mr->addr + START };

	REQUIRE(window.mw);
	window.info = (struct ibv_mw_bind_info){ mr, (uintptr_t)window.buf, LEN, PEER_RIGHTS };
	return window;
}

static struct window new_window(struct pair *pair, enum ibv_mw_type type)
{
	struct ibv_pd *pd = pair->b.port->pd;

	pair_restart(pair);
	return window_on(new_region(pd, BINDABLE), pd, type);
}

static struct target at(const struct window *window, long offset)
{
	return TARGET(window->buf + offset, window->mw->rkey);
}

/* Checks how a bind ends. The window keeps its key unless that is in success. */
static bool binds(struct end *end, struct window *window, enum ibv_wc_status status)
{
	struct ibv_mw *mw = window->mw;
	__u32 old = mw->rkey, new = ibv_inc_rkey(old);
	struct request req;

	/* ibv_bind_mw() would refuse this flag before the kernel could. */
	if (mw->type == IBV_MW_TYPE_1 && !(window->info.mw_access_flags & IBV_ACCESS_ZERO_BASED)) {
		struct ibv_mw_bind bind = { 1, IBV_SEND_SIGNALED, window->info };

		REQUIRE(!ibv_bind_mw(end->qp, mw, &bind));
		new = mw->rkey;
	} else {
		request_init(&req, end, IBV_WR_BIND_MW, 1, 0, 0);
		req.wr.bind_mw.mw = mw;
		req.wr.bind_mw.rkey = new;
		req.wr.bind_mw.bind_info = window->info;
		REQUIRE(!submit(end, &req));
	}
	mw->rkey = status == IBV_WC_SUCCESS ? new : old;
	return completes(end, 1, status) && (status || end->wc.opcode == IBV_WC_BIND_MW);
}

static bool bind_fails(struct pair *pair, struct window *window)
{
	bool failed = binds(&pair->b, window, IBV_WC_MW_BIND_ERR) &&
		      state_of(&pair->b) == IBV_QPS_ERR;

	pair_restart(pair);
	return failed;
}

static void post_invalidation(struct end *end, enum ibv_wr_opcode opcode, __u32 rkey)
{
	struct request req;

	request_init(&req, end, opcode, 2, 0, 0);
	req.wr.invalidate_rkey = rkey;
	REQUIRE(!submit(end, &req));
}

static bool invalidates(struct end *end, __u32 rkey)
{
	post_invalidation(end, IBV_WR_LOCAL_INV, rkey);
	return succeeds(end, 2) && end->wc.opcode == IBV_WC_LOCAL_INV;
}

/* Which error it is belongs to the table of errors. */
static bool invalidation_fails(struct pair *pair, enum ibv_wr_opcode opcode, __u32 rkey)
{
	struct end *end = opcode == IBV_WR_LOCAL_INV ? &pair->b : &pair->a;
	struct ibv_wc wc = {};

	REQUIRE(!post_recv(&pair->b, 3, 0, 0));
	post_invalidation(end, opcode, rkey);
	REQUIRE(WAIT_FOR(ibv_poll_cq(end->cq, 1, &wc) == 1 && wc.wr_id == 2));
	pair_restart(pair);
	return wc.status != IBV_WC_SUCCESS;
}

static bool unbinds(struct end *end, struct window *window)
{
	struct window empty = { window->mw, { .mr = window->info.mr } };

	if (window->mw->type == IBV_MW_TYPE_2)
		return invalidates(end, window->mw->rkey);
	return binds(end, &empty, IBV_WC_SUCCESS);
}

TEST_F(pair, gives_its_own_rights_to_its_own_range)
{
	for_each(type, types) {
		struct window window = new_window(self->pair, *type);
		struct ibv_mr *mr = window.info.mr;
		__u64 word;

		EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, 0), 1));
		ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
		EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, -1), 2));
		EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, 1), LEN));
		EXPECT_TRUE(is_denied(self->pair, WRITE, TARGET(window.buf, mr->rkey), 1));
		EXPECT_TRUE(all_zero(mr->addr, SIZE));

		EXPECT_TRUE(writes_to(self->a, at(&window, 0), window.buf, LEN));
		EXPECT_TRUE(reads_from(self->a, at(&window, 5), window.buf + 5, LEN - 5));
		word = *(__u64 *)window.buf;
		EXPECT_TRUE(moves(self->a, ADD, sge_at(self->a, 0, 8), at(&window, 0), 0));
		EXPECT_EQ(word + 1, *(__u64 *)window.buf);

		ASSERT_TRUE(unbinds(self->b, &window));
		EXPECT_TRUE(is_denied(self->pair, READ, at(&window, 0), 1));
		window.info.mw_access_flags = IBV_ACCESS_REMOTE_READ;
		ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
		EXPECT_TRUE(reads_from(self->a, at(&window, 0), window.buf, LEN));
		EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, 0), 1));
		EXPECT_TRUE(is_denied(self->pair, ADD, at(&window, 0), 8));
	}
}

TEST_F(pair, is_no_local_key)
{
	struct window window = new_window(self->pair, IBV_MW_TYPE_1);
	struct ibv_sge sge = { (uintptr_t)window.buf, 8 };

	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	sge.lkey = window.mw->rkey;
	EXPECT_TRUE(moves(self->b, WRITE, sge, TARGET(self->a->buf, self->a->mr->rkey),
			  IBV_WC_LOC_PROT_ERR));
}

TEST_F(pair, type_1_moves_with_each_bind)
{
	struct window window = new_window(self->pair, IBV_MW_TYPE_1);
	struct ibv_mr *first = window.info.mr;
	__u32 old;

	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	old = window.mw->rkey;
	window.info.mr = new_region(self->port_b->pd, BINDABLE);
	window.buf = window.info.mr->addr;
	window.info.addr = (uintptr_t)window.buf;
	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	EXPECT_EQ(0, ibv_dereg_mr(first));
	EXPECT_TRUE(is_denied(self->pair, WRITE, TARGET(window.buf, old), 1));
	EXPECT_TRUE(writes_to(self->a, at(&window, 0), window.buf, LEN));
}

TEST_F(pair, only_type_1_serves_other_qps)
{
	struct window one = new_window(self->pair, IBV_MW_TYPE_1);
	struct window two = new_window(self->pair, IBV_MW_TYPE_2);
	struct port stranger = *self->port_b;
	struct pair *other = CONNECT();

	ASSERT_TRUE(binds(self->b, &one, IBV_WC_SUCCESS));
	ASSERT_TRUE(binds(self->b, &two, IBV_WC_SUCCESS));
	EXPECT_TRUE(writes_to(&other->a, at(&one, 0), one.buf, LEN));
	EXPECT_TRUE(is_denied(other, WRITE, at(&two, 0), 1));
	EXPECT_TRUE(invalidation_fails(other, IBV_WR_SEND_WITH_INV, two.mw->rkey));

	stranger.pd = ibv_alloc_pd(stranger.ctx);
	other = pair_connect(self->port_a, &stranger, OPTIONS());
	EXPECT_TRUE(moves(&other->a, WRITE, sge_at(&other->a, 0, 1), at(&one, 0),
			  IBV_WC_REM_ACCESS_ERR));
	pair_restart(other);
	EXPECT_TRUE(invalidation_fails(other, IBV_WR_LOCAL_INV, two.mw->rkey));
	EXPECT_TRUE(writes_to(self->a, at(&two, 0), two.buf, LEN));
}

TEST_F(pair, type_2_outlives_its_qp)
{
	struct pair *first = CONNECT();
	struct window window = new_window(first, IBV_MW_TYPE_2);

	ASSERT_TRUE(binds(&first->b, &window, IBV_WC_SUCCESS));
	pair_destroy(first);
	EXPECT_EQ(EBUSY, ibv_dereg_mr(window.info.mr));
	EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, 0), 1));
	ASSERT_TRUE(invalidates(self->b, window.mw->rkey));
	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	EXPECT_TRUE(writes_to(self->a, at(&window, 0), window.buf, LEN));
}

TEST_F(pair, zero_based)
{
	struct window window = new_window(self->pair, IBV_MW_TYPE_2);

	window.info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	EXPECT_TRUE(writes_to(self->a, TARGET(3, window.mw->rkey), window.buf + 3, LEN - 3));
	EXPECT_TRUE(is_denied(self->pair, WRITE, TARGET(LEN, window.mw->rkey), 1));
	EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, 0), 1));

	/* The peer's address is aligned, and the word is not. */
	ASSERT_TRUE(invalidates(self->b, window.mw->rkey));
	window.info.addr++;
	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	EXPECT_TRUE(is_denied(self->pair, ADD, TARGET(0, window.mw->rkey), 8));
}

TEST_F(pair, bad_binds)
{
	struct ibv_pd *pd = self->port_b->pd, *other_pd = ibv_alloc_pd(pd->context);
	struct ibv_mr *unfit[] = {
		new_region(pd, IBV_ACCESS_LOCAL_WRITE),
		new_region(pd, IBV_ACCESS_MW_BIND),
		new_region(pd, BINDABLE | IBV_ACCESS_ZERO_BASED),
	};

	for_each(type, types) {
		struct window good = new_window(self->pair, *type), bad;
		struct ibv_mr stale = *good.info.mr;

		for_each(mr, unfit) {
			bad = window_on(*mr, pd, *type);
			if (*mr == unfit[2])
				bad.info.addr = 0;
			EXPECT_TRUE(bind_fails(self->pair, &bad));
		}
		bad = window_on(new_region(other_pd, BINDABLE), other_pd, *type);
		EXPECT_TRUE(bind_fails(self->pair, &bad));

		/* libibverbs itself compares the protection domains of the structures. */
		stale.lkey = bad.info.mr->lkey;
		bad.mw = good.mw;
		bad.info.mr = &stale;
		EXPECT_TRUE(bind_fails(self->pair, &bad));
		stale.lkey = good.info.mr->lkey ^ 1;
		bad.info.addr = good.info.addr;
		EXPECT_TRUE(bind_fails(self->pair, &bad));

		bad = good;
		bad.info.addr -= START + 1;
		EXPECT_TRUE(bind_fails(self->pair, &bad));
		bad = good;
		bad.info.length = SIZE - START + 1;
		EXPECT_TRUE(bind_fails(self->pair, &bad));
		bad.info.length = -1;
		EXPECT_TRUE(bind_fails(self->pair, &bad));

		/* None of that has spoilt the window, or left the region busy. */
		ASSERT_TRUE(binds(self->b, &good, IBV_WC_SUCCESS));
		EXPECT_TRUE(bind_fails(self->pair, *type == IBV_MW_TYPE_1 ? &bad : &good));
		EXPECT_TRUE(writes_to(self->a, at(&good, 0), good.buf, LEN));
		ASSERT_TRUE(unbinds(self->b, &good));
		if (*type == IBV_MW_TYPE_1)
			good.info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
		else
			good.info.length = 0;
		EXPECT_TRUE(bind_fails(self->pair, &good));
		EXPECT_EQ(0, ibv_dereg_mr(good.info.mr));
	}
}

TEST_F(pair, peer_invalidates)
{
	struct window window = new_window(self->pair, IBV_MW_TYPE_2);

	ASSERT_TRUE(binds(self->b, &window, IBV_WC_SUCCESS));
	ASSERT_EQ(0, post_recv(self->b, 3, 0, 0));
	post_invalidation(self->a, IBV_WR_SEND_WITH_INV, window.mw->rkey);
	ASSERT_TRUE(succeeds(self->a, 2));
	ASSERT_TRUE(succeeds(self->b, 3));
	EXPECT_TRUE(self->b->wc.wc_flags & IBV_WC_WITH_INV);
	EXPECT_EQ(window.mw->rkey, self->b->wc.invalidated_rkey);
	EXPECT_TRUE(is_denied(self->pair, WRITE, at(&window, 0), 1));
	EXPECT_TRUE(invalidates(self->b, window.mw->rkey));
	EXPECT_EQ(0, ibv_dereg_mr(window.info.mr));
}

TEST_F(pair, bad_invalidations)
{
	static const enum ibv_wr_opcode ways[] = { IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV };
	struct window one = new_window(self->pair, IBV_MW_TYPE_1);
	struct window two = new_window(self->pair, IBV_MW_TYPE_2);

	ASSERT_TRUE(binds(self->b, &one, IBV_WC_SUCCESS));
	ASSERT_TRUE(binds(self->b, &two, IBV_WC_SUCCESS));
	for_each(way, ways) {
		EXPECT_TRUE(invalidation_fails(self->pair, *way, one.mw->rkey));
		EXPECT_TRUE(invalidation_fails(self->pair, *way, two.mw->rkey ^ 1));
		EXPECT_TRUE(invalidation_fails(self->pair, *way, self->b->mr->rkey));
		EXPECT_TRUE(invalidation_fails(self->pair, *way, 0));
	}
	EXPECT_TRUE(writes_to(self->a, at(&one, 0), one.buf, LEN));
	EXPECT_TRUE(writes_to(self->a, at(&two, 0), two.buf, LEN));
	EXPECT_TRUE(transfers(self->a, WRITE, 0, LEN));
}

TEST_F(pair, keeps_its_region_registered)
{
	for_each(type, types) {
		struct window first = new_window(self->pair, *type);
		struct ibv_mr *mr = first.info.mr;
		struct window second = window_on(mr, mr->pd, *type);
		struct target gone;

		ASSERT_TRUE(binds(self->b, &first, IBV_WC_SUCCESS));
		ASSERT_TRUE(binds(self->b, &second, IBV_WC_SUCCESS));
		ASSERT_TRUE(unbinds(self->b, &first));
		ASSERT_EQ(EBUSY, ibv_dereg_mr(mr));
		EXPECT_EQ(IBV_REREG_MR_ERR_CMD,
			  ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, mr->addr, 1, 0));
		EXPECT_EQ(EBUSY, errno);
		EXPECT_TRUE(writes_to(self->a, at(&second, 0), second.buf, LEN));

		gone = at(&second, 0);
		ASSERT_EQ(0, ibv_dealloc_mw(second.mw));
		EXPECT_TRUE(is_denied(self->pair, WRITE, gone, 1));
		EXPECT_EQ(0, ibv_dereg_mr(mr));
	}
}

/* The core destroys a context's objects newest first, so it comes to the region too soon. */
static void exit_with_windows_bound(enum path path)
{
	struct port *a, *b;

	path_open(path, &a, &b);
	for_each(type, types) {
		struct pair *pair = pair_connect(a, b, OPTIONS());
		struct ibv_mw *older = ibv_alloc_mw(b->pd, *type);
		struct window window = new_window(pair, *type);

		window.mw = older;
		REQUIRE(binds(&pair->b, &window, IBV_WC_SUCCESS));
	}
	_exit(0);
}

TEST_F(pair, exit_frees_bound_windows)
{
	const char *has_domain = "rdma resource show pd | grep -q 'pid %d '";
	pid_t child = fork();
	siginfo_t info;

	if (!child)
		exit_with_windows_bound(variant->path);
	/* Until it is reaped, what it leaked would still be listed under its number. */
	ASSERT_EQ(0, waitid(P_PID, child, &info, WEXITED | WNOWAIT));
	EXPECT_EQ(CLD_EXITED, info.si_code);
	EXPECT_EQ(0, info.si_status);
	EXPECT_EQ(0, run(has_domain, getpid()));
	EXPECT_TRUE(WAIT_FOR(run(has_domain, child)));
}

struct writer {
	struct end *end;
	struct target target;
	atomic_int done;
};

static void *write_until_denied(void *data)
{
	struct writer *writer = data;
	struct request req;
	struct ibv_wc wc;

	request_init(&req, writer->end, WRITE, 0, 0, SIZE - START);
	req.wr.wr.rdma.remote_addr = writer->target.addr;
	req.wr.wr.rdma.rkey = writer->target.rkey;
	do {
		REQUIRE(!submit(writer->end, &req));
		REQUIRE(WAIT_FOR(ibv_poll_cq(writer->end->cq, 1, &wc) == 1));
	} while (++writer->done < 10000 && !wc.status);
	return (void *)(uintptr_t)wc.status;
}

/* Another QP revokes the key, most often while a copy holds it. */
TEST_F(pair, nothing_lands_after_a_revocation)
{
	struct pair *busy = CONNECT(.size = SIZE);

	for (int round = 0; round < 20; round++) {
		struct window window = new_window(busy, types[round % 2]);
		struct writer writer = { &busy->a };
		__u8 *last = window.buf + SIZE - START - 1;
		pthread_t thread;
		void *status;

		memset(busy->a.buf, 0xff, SIZE);
		window.info.length = SIZE - START;
		ASSERT_TRUE(binds(&busy->b, &window, IBV_WC_SUCCESS));
		writer.target = at(&window, 0);
		ASSERT_EQ(0, pthread_create(&thread, NULL, write_until_denied, &writer));
		ASSERT_TRUE(WAIT_FOR(writer.done > 1));
		ASSERT_TRUE(unbinds(self->b, &window));
		/* A copy that was still running would reach this byte last. */
		*last = 0;
		memset(window.buf, 0, last - window.buf);
		ASSERT_EQ(0, pthread_join(thread, &status));
		ASSERT_EQ(IBV_WC_REM_ACCESS_ERR, (uintptr_t)status);
		ASSERT_TRUE(all_zero(window.info.mr->addr, SIZE));
		ASSERT_EQ(0, ibv_dereg_mr(window.info.mr));
	}
}

TEST_MAIN(bed_create, "rdma")
