// SPDX-License-Identifier: GPL-2.0
/* The RDMA core goes on listing a region that could not be deregistered. An older core does not. */
#include "lib/harness.h"
#include "lib/operations.h"

/* No other region has this length. */
#define LEN 12345

static bool is_listed(void)
{
	return !run("rdma resource show mr dev " DEVICE_A " | grep -q 'mrlen %d .*pid %d '", LEN,
		    getpid());
}

TEST(a_region_is_listed_until_it_is_deregistered)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS(.size = LEN, .every_operation = true));
	struct ibv_mw *mw = end_open_window(&pair->a, LEN);

	ASSERT_EQ(0, ibv_dereg_mr(pair->b.mr));
	ASSERT_TRUE(is_listed());
	ASSERT_EQ(EBUSY, ibv_dereg_mr(pair->a.mr));
	EXPECT_TRUE(is_listed());

	ASSERT_EQ(0, ibv_dealloc_mw(mw));
	ASSERT_EQ(0, ibv_dereg_mr(pair->a.mr));
	EXPECT_FALSE(is_listed());
}

TEST_MAIN(bed_create, "rdma")
