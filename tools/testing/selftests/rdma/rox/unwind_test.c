// SPDX-License-Identifier: GPL-2.0
/*
 * Makes each allocation of an operation fail in turn. It needs CONFIG_FAILSLAB
 * and CONFIG_FAIL_PAGE_ALLOC, and is of most use with KASAN and kmemleak.
 */
#include <fcntl.h>

#include "lib/harness.h"

#define KNOBS 4

static const char *const knobs[KNOBS] = {
	"/sys/kernel/debug/failslab/ignore-gfp-wait",
	"/sys/kernel/debug/failslab/verbose",
	"/sys/kernel/debug/fail_page_alloc/ignore-gfp-wait",
	"/sys/kernel/debug/fail_page_alloc/verbose",
};

FIXTURE(unwind) {
	char saved[KNOBS][16];
	int fail_nth;
};

FIXTURE_SETUP(unwind)
{
	for (int i = 0; i < KNOBS; i++) {
		snprintf(self->saved[i], sizeof(self->saved[i]), "%s", read_file(knobs[i]));
		ASSERT_EQ(0, write_file(knobs[i], "0"));
	}
	self->fail_nth = open("/proc/thread-self/fail-nth", O_RDWR);
	ASSERT_LE(0, self->fail_nth);
}

FIXTURE_TEARDOWN_PARENT(unwind)
{
	for (int i = 0; i < KNOBS; i++)
		write_file(knobs[i], self->saved[i]);
	devices_remove();
}

static void arm(FIXTURE_DATA(unwind) * self, int nth)
{
	const char *text = format("%d", nth);

	REQUIRE(pwrite(self->fail_nth, text, strlen(text), 0) > 0);
}

/* Returns whether the operation got as far as the failure. */
static bool disarm(FIXTURE_DATA(unwind) * self)
{
	char left[16];
	/* If it did not, this very call may be the one to fail. */
	bool fired = pread(self->fail_nth, left, sizeof(left), 0) > 0 && left[0] == '0';

	while (pwrite(self->fail_nth, "0", 1, 0) < 0)
		REQUIRE(errno == EFAULT);
	return fired;
}

TEST_F_TIMEOUT(unwind, device_creation, 600)
{
	const __u64 pool = pool_free();
	int failures = 0, enable;
	bool fired = true;

	config_create(DEVICE_A, "veth_a spare", "");
	enable = open(config_path(DEVICE_A, "enable"), O_WRONLY);

	/* The driver's own steps come first. The core's thousands are only sampled. */
	for (int nth = 1; fired; nth += nth < 60 ? 1 : nth / 3) {
		bool made;

		arm(self, nth);
		made = write(enable, "1", 1) == 1;
		fired = disarm(self);

		ASSERT_TRUE(made || fired);
		ASSERT_EQ(made, device_exists(DEVICE_A));
		if (made)
			ASSERT_EQ(0, config_set(DEVICE_A, "enable", "0"));
		ASSERT_EQ(pool, pool_free())
			TH_LOG("after allocation %d", nth);
		failures += !made;
	}
	EXPECT_GT(failures, 5);
}

/* Makes one of each object, and leaves them for the close to destroy. */
static bool make_objects(struct ibv_device *device, void *buf)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 } };
	struct ibv_context *ctx = ibv_open_device(device);
	struct ibv_counters_init_attr counters = {};
	struct ibv_pd *pd;
	bool made;

	if (!ctx)
		return false;
	pd = ibv_alloc_pd(ctx);
	attr.send_cq = ibv_create_cq(ctx, 1, NULL, NULL, 0);
	attr.recv_cq = attr.send_cq;
	made = pd && attr.send_cq && ibv_create_qp(pd, &attr) &&
	       ibv_reg_mr(pd, buf, 4096, FULL_ACCESS) && ibv_create_counters(ctx, &counters);
	ibv_close_device(ctx);
	return made;
}

TEST_F_TIMEOUT(unwind, object_creation, 300)
{
	void *buf = memset(alloc_pages(4096), 1, 4096);
	struct pair *bystander;
	struct port *port;
	int failures = 0;
	bool fired = true;

	device_create(DEVICE_A, "veth_a", "");
	port = port_open(DEVICE_A, host_a.addr);
	bystander = pair_connect(port, port, OPTIONS());

	for (int nth = 1; fired; nth++) {
		bool made;

		arm(self, nth);
		made = make_objects(port->ctx->device, buf);
		fired = disarm(self);
		ASSERT_TRUE(made || fired);
		failures += !made;
	}
	EXPECT_GT(failures, 10);
	EXPECT_TRUE(transfers(&bystander->a, IBV_WR_SEND, 0, 5000));
}

static void setup(void)
{
	bed_create_hosts();
	run_ip("link add spare type dummy");
}

TEST_MAIN(setup)
