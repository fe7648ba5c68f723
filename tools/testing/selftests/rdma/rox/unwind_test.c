// SPDX-License-Identifier: GPL-2.0
/*
 * Makes each allocation of an operation fail in turn. It needs CONFIG_FAILSLAB
 * and CONFIG_FAIL_PAGE_ALLOC, and is of most use with KASAN and kmemleak.
 */
#include <fcntl.h>

#include <infiniband/roxdv.h>

#include "lib/harness.h"
#include "lib/operations.h"

#define KNOBS 4

static const char *const knobs[KNOBS] = {
	"/sys/kernel/debug/failslab/ignore-gfp-wait",
	"/sys/kernel/debug/failslab/verbose",
	"/sys/kernel/debug/fail_page_alloc/ignore-gfp-wait",
	"/sys/kernel/debug/fail_page_alloc/verbose",
};

static int fail_nth;
static bool armed, fired;

FIXTURE(unwind) {
	char saved[KNOBS][16];
};

FIXTURE_SETUP(unwind)
{
	for (int i = 0; i < KNOBS; i++) {
		snprintf(self->saved[i], sizeof(self->saved[i]), "%s", read_file(knobs[i]));
		ASSERT_EQ(0, write_file(knobs[i], "0"));
	}
	fail_nth = open("/proc/thread-self/fail-nth", O_RDWR);
	ASSERT_LE(0, fail_nth);
}

FIXTURE_TEARDOWN_PARENT(unwind)
{
	for (int i = 0; i < KNOBS; i++)
		write_file(knobs[i], self->saved[i]);
	devices_remove();
}

static void arm(int nth)
{
	const char *text = format("%d", nth);

	armed = true;
	REQUIRE(pwrite(fail_nth, text, strlen(text), 0) > 0);
}

/* Returns whether the operation got as far as the failure. */
static bool disarm(void)
{
	char left[16];

	if (!armed)
		return fired;
	armed = false;
	/* If it did not, this very call may be the one to fail. */
	fired = pread(fail_nth, left, sizeof(left), 0) > 0 && left[0] == '0';
	while (pwrite(fail_nth, "0", 1, 0) < 0)
		REQUIRE(errno == EFAULT);
	return fired;
}

TEST_F_TIMEOUT(unwind, device_creation, 600)
{
	const __u64 pool = pool_free();
	int failures = 0, enable;

	fired = true;
	config_create(DEVICE_A, "veth_a spare", "");
	enable = open(config_path(DEVICE_A, "enable"), O_WRONLY);

	/* The driver's own steps and its PTP clock come first. The core's thousands are sampled. */
	for (int nth = 1; fired; nth += nth < 110 ? 1 : nth / 3) {
		bool made;

		arm(nth);
		made = write(enable, "1", 1) == 1;
		ASSERT_TRUE(disarm() || made);
		ASSERT_EQ(made, device_exists(DEVICE_A));
		if (made)
			ASSERT_EQ(0, config_set(DEVICE_A, "enable", "0"));
		ASSERT_EQ(pool, pool_free())
			TH_LOG("after allocation %d", nth);
		failures += !made;
	}
	EXPECT_GT(failures, 5);
}

/* What the operations work on. Each undoes itself, and returns whether it had succeeded. */
struct stock {
	struct port *port;
	struct pair *rc, *ud;
	struct pair *strict;
	struct ibv_srq *srq;
	struct ibv_comp_cntr *cntr;
};

static bool open_context(struct stock *stock)
{
	struct ibv_context *ctx = ibv_open_device(stock->port->ctx->device);

	return ctx && !ibv_close_device(ctx);
}

/* Ends the injection, so that undoing what was made does not fail. */
static bool made(void *object)
{
	disarm();
	return object;
}

static bool alloc_pd(struct stock *stock)
{
	struct ibv_pd *pd = ibv_alloc_pd(stock->port->ctx);

	return made(pd) && !ibv_dealloc_pd(pd);
}

static bool create_cq(struct stock *stock)
{
	struct ibv_cq *cq = ibv_create_cq(stock->port->ctx, 1, NULL, NULL, 0);

	return made(cq) && !ibv_destroy_cq(cq);
}

static bool moderate_cq(struct stock *stock)
{
	struct ibv_modify_cq_attr attr = { IBV_CQ_ATTR_MODERATE, { 2, 100 } };
	struct ibv_cq *cq = ibv_create_cq(stock->port->ctx, 1, NULL, NULL, 0);
	bool is_moderated = cq && !ibv_modify_cq(cq, &attr);

	return made(cq) && !ibv_destroy_cq(cq) && is_moderated;
}

static bool create_srq(struct stock *stock)
{
	struct ibv_srq_init_attr attr = { .attr = { 1, 1 } };
	struct ibv_srq *srq = ibv_create_srq(stock->port->pd, &attr);

	return made(srq) && !ibv_destroy_srq(srq);
}

static bool create_qp_like(struct end *end, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr attr = {
		NULL, end->cq, end->cq, srq, { 1, 1, 1, 1 }, end->options.type
	};
	struct ibv_qp *qp = ibv_create_qp(end->port->pd, &attr);

	return made(qp) && !ibv_destroy_qp(qp);
}

static bool create_rc_qp(struct stock *stock)
{
	return create_qp_like(&stock->rc->a, NULL);
}

static bool create_ud_qp_with_srq(struct stock *stock)
{
	return create_qp_like(&stock->ud->a, stock->srq);
}

static bool create_strict_qp(struct stock *stock)
{
	return create_qp_like(&stock->strict->a, NULL);
}

static bool connect_end(struct end *end)
{
	struct ibv_qp_attr attr = qp_attr(end, &end->port->gid, end->peer->qp->qp_num);
	int err = 0;

	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS && !err; state++)
		err = qp_step(end->qp, attr, state);
	return !err;
}

static bool connect_rc_qp(struct stock *stock)
{
	return connect_end(&stock->rc->a);
}

static bool connect_ud_qp(struct stock *stock)
{
	return connect_end(&stock->ud->a);
}

static bool register_with(struct stock *stock, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(stock->port->pd, stock->rc->a.buf, 8192, access);

	return made(mr) && !ibv_dereg_mr(mr);
}

static bool register_pinned(struct stock *stock)
{
	return register_with(stock, EVERY_MR_ACCESS);
}

static bool register_on_demand(struct stock *stock)
{
	return register_with(stock, EVERY_MR_ACCESS | IBV_ACCESS_ON_DEMAND);
}

static bool reregister(struct stock *stock)
{
	struct ibv_mr *mr = stock->rc->b.mr;

	return !ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, mr->addr, mr->length, 0);
}

static bool alloc_mw(struct stock *stock)
{
	struct ibv_mw *mw = ibv_alloc_mw(stock->port->pd, IBV_MW_TYPE_2);

	return made(mw) && !ibv_dealloc_mw(mw);
}

static bool create_ah(struct stock *stock)
{
	struct ibv_ah_attr attr = qp_attr(&stock->ud->a, &stock->port->gid, 0).ah_attr;
	struct ibv_ah *ah = ibv_create_ah(stock->port->pd, &attr);

	return made(ah) && !ibv_destroy_ah(ah);
}

static bool attach(struct stock *stock)
{
	struct ibv_qp *qp = stock->ud->b.qp;
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

	return made(ibv_attach_mcast(qp, &group, 0) ? NULL : qp) &&
	       !ibv_detach_mcast(qp, &group, 0);
}

static bool create_counters(struct stock *stock)
{
	struct ibv_counters_init_attr attr = {};
	struct ibv_counters *counters = ibv_create_counters(stock->port->ctx, &attr);

	return made(counters) && !ibv_destroy_counters(counters);
}

static bool create_comp_cntr(struct stock *stock)
{
	struct ibv_comp_cntr_init_attr attr = {};
	struct ibv_comp_cntr *cntr = ibv_create_comp_cntr(stock->port->ctx, &attr);

	return made(cntr) && !ibv_destroy_comp_cntr(cntr);
}

/*
 * Gives a new QP a completion counter and a histogram. Entering INIT binds it
 * to a new counter of "rdma statistic", or carries on without.
 */
static bool observe_qp(struct stock *stock)
{
	struct ibv_qp_attach_comp_cntr_attr sends = { .op_mask = IBV_QP_ATTACH_COMP_CNTR_OP_SEND };
	struct end *like = &stock->rc->a;
	struct ibv_qp_init_attr init = {
		NULL, like->cq, like->cq, NULL, { 1, 1, 1, 1 }, IBV_QPT_UC
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_qp *qp = ibv_create_qp(stock->port->pd, &init);
	uint64_t item, value, time = 0;

	if (!qp)
		return false;
	item = roxdv_qp_item(qp->qp_num, ROXDV_LATENCY_REQUESTS);
	if (!ibv_qp_attach_comp_cntr(qp, stock->cntr, &sends) &&
	    !ibv_modify_qp(qp, &attr, INIT_MASK))
		ibv_read_counters_ex(stock->port->counters, &item, &value, &time, 1, 0);
	disarm();
	return !ibv_destroy_qp(qp) && time;
}

static bool (*const operations_that_allocate[])(struct stock *) = {
	open_context, alloc_pd, create_cq, create_srq, create_rc_qp, create_ud_qp_with_srq,
	connect_rc_qp, connect_ud_qp, register_pinned, register_on_demand, reregister, alloc_mw,
	create_ah, attach, create_counters, create_comp_cntr, observe_qp,
	moderate_cq, create_strict_qp,
};

TEST_F_TIMEOUT(unwind, objects, 600)
{
	struct stock stock = {};
	struct port *strict_port;

	device_create(DEVICE_A, "veth_a", "");
	stock.port = port_open(DEVICE_A, host_a.addr);
	stock.rc = pair_connect(stock.port, stock.port, OPTIONS(.size = 8192));
	stock.ud = pair_connect(stock.port, stock.port, OPTIONS(.type = IBV_QPT_UD));
	setenv("ROX_STRICT_SEED", "0", 1);
	strict_port = port_open(DEVICE_A, host_a.addr);
	stock.strict = pair_create(strict_port, strict_port, OPTIONS());
	unsetenv("ROX_STRICT_SEED");
	stock.srq = shared_queue(stock.port, 1, 1);
	stock.cntr = ibv_create_comp_cntr(stock.port->ctx, &(struct ibv_comp_cntr_init_attr){});
	ASSERT_NE(NULL, stock.cntr);
	ASSERT_EQ(0, run("rdma statistic qp set link " DEVICE_A "/1 auto type on"));

	for_each(operation, operations_that_allocate) {
		int failures = 0, nth = 1;

		do {
			bool succeeded;

			arm(nth++);
			succeeded = (*operation)(&stock);
			ASSERT_TRUE(disarm() || succeeded)
				TH_LOG("operation %td", operation - operations_that_allocate);
			failures += !succeeded;
		} while (fired);
		EXPECT_GT(failures, 0)
			TH_LOG("operation %td", operation - operations_that_allocate);
	}
	EXPECT_TRUE(transfers(&stock.rc->a, IBV_WR_SEND, 0, 5000));
	EXPECT_TRUE(transfers(&stock.ud->a, IBV_WR_SEND, 0, 100));

	/* Whatever had been left half made would keep these busy. */
	pair_destroy(stock.rc);
	pair_destroy(stock.ud);
	EXPECT_EQ(0, ibv_destroy_comp_cntr(stock.cntr));
	EXPECT_EQ(0, ibv_destroy_srq(stock.srq));
	EXPECT_EQ(0, ibv_dealloc_pd(stock.port->pd));
}

static void setup(void)
{
	bed_create_hosts();
	run_ip("link add spare type dummy");
}

TEST_MAIN(setup, "rdma", "CONFIG_FAILSLAB", "CONFIG_FAIL_PAGE_ALLOC",
	  "CONFIG_FAULT_INJECTION_DEBUG_FS", "CONFIG_INFINIBAND_ON_DEMAND_PAGING")
