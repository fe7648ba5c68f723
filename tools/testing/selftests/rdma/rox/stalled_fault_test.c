// SPDX-License-Identifier: GPL-2.0
/* On-demand regions whose owner never lets a page fault end. */
#include <pthread.h>
#include <sys/mman.h>

#include <linux/loop.h>

#include "lib/harness.h"
#include "lib/ring.h"
#include "lib/trap.h"

#define SIZE TRAP_SIZE
#define ON_DEMAND (EVERY_RIGHT | IBV_ACCESS_ON_DEMAND)
#define WRITE IBV_WR_RDMA_WRITE

/* Posts a WRITE whose source or destination is the trap. */
static struct pair *write_with(struct port *a, struct port *b, struct trap *trap, bool source)
{
	/* Without a time-out, only the responder can end the wait. */
	struct pair *pair = pair_connect(a, b, OPTIONS(.timeout = 0));
	struct request req;

	*trap = trap_set(source ? a : b);
	request_init(&req, &pair->a, WRITE, 1, 0, 100);
	if (source) {
		req.sge.addr = (uintptr_t)trap->mr->addr;
		req.sge.lkey = trap->mr->lkey;
	} else {
		req.wr.wr.rdma.remote_addr = (uintptr_t)trap->mr->addr;
		req.wr.wr.rdma.rkey = trap->mr->rkey;
	}
	REQUIRE(!submit(&pair->a, &req) && springs(trap));
	return pair;
}

/* Gives an end a new buffer, whose pages are absent. */
static void page_on_demand(struct end *end)
{
	end->buf = alloc_pages(end->options.size);
	end->mr = ibv_reg_mr(end->port->pd, end->buf, end->options.size, ON_DEMAND);
	REQUIRE(end->mr);
}

/* One test, since each wait is ten seconds. */
TEST(requests_fail_in_time_and_later_ones_are_served)
{
	struct port *a = port_open(DEVICE_A, host_a.addr), *b = port_open(DEVICE_B, host_b.addr);
	struct trap traps[4];
	struct pair *own = write_with(a, a, &traps[0], true);
	struct pair *near = write_with(a, a, &traps[1], false);
	struct pair *far = write_with(a, b, &traps[2], false);
	struct pair *unreliable = pair_connect(a, b, OPTIONS(.type = IBV_QPT_UC));
	struct pair *reliable[] = { own, near, far };

	traps[3] = trap_set(b);
	ASSERT_TRUE(moves(&unreliable->a, WRITE, sge_at(&unreliable->a, 0, 100),
			  TARGET(traps[3].mr->addr, traps[3].mr->rkey), IBV_WC_SUCCESS));
	ASSERT_TRUE(springs(&traps[3]));

	EXPECT_TRUE(transfers(&pair_connect(a, b, OPTIONS())->a, WRITE, 0, SIZE));
	EXPECT_TRUE(completes(&own->a, 1, IBV_WC_LOC_PROT_ERR));
	EXPECT_TRUE(completes(&near->a, 1, IBV_WC_REM_ACCESS_ERR));
	EXPECT_TRUE(completes(&far->a, 1, IBV_WC_REM_ACCESS_ERR));
	for_each(trap, traps)
		ASSERT_TRUE(WAIT_FOR(!readable(trap->fd)));

	/* This QP has only lost a message, and is not reset. */
	page_on_demand(&unreliable->b);
	EXPECT_TRUE(transfers(&unreliable->a, IBV_WR_SEND, 0, 100));
	for_each(pair, reliable) {
		page_on_demand(&(*pair)->a);
		page_on_demand(&(*pair)->b);
		pair_restart(*pair);
		EXPECT_TRUE(transfers(&(*pair)->a, WRITE, 0, SIZE));
	}
}

TEST(a_datagram_sender_is_not_held_up)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS(.type = IBV_QPT_UD));
	struct end *stalled = &pair_connect(port, port, OPTIONS(.type = IBV_QPT_UD))->b;
	struct trap trap = trap_set(port);
	struct ibv_sge room = { (uintptr_t)trap.mr->addr, SIZE, trap.mr->lkey };
	struct request req;

	ASSERT_EQ(0, post_recv_list(stalled, 1, &room, 1));
	request_init(&req, &pair->a, IBV_WR_SEND, 1, 0, 100);
	req.wr.wr.ud.remote_qpn = stalled->qp->qp_num;
	ASSERT_EQ(0, submit(&pair->a, &req));
	ASSERT_TRUE(succeeds(&pair->a, 1) && springs(&trap));
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 100));

	/* The datagram has waited at its receiver. */
	EXPECT_TRUE(cq_is_empty(stalled));
	close(trap.fd);
	EXPECT_TRUE(succeeds(stalled, 1));
}

TEST(packets_that_wait_when_their_qp_goes_are_counted)
{
	struct port *a = port_open(DEVICE_A, host_a.addr), *b = port_open(DEVICE_B, host_b.addr);
	struct trap trap;

	end_destroy(&write_with(a, b, &trap, false)->b);
	EXPECT_TRUE(counts(b, ROX_COUNTER_RX_DROP_UNKNOWN_QP, 1));
}

/* Returns a loop device over a file whose every read fails. */
static int unreadable_disk(void)
{
	struct loop_config config = {
		.fd = open("/sys/class/net/lo/speed", O_RDONLY),
		.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR,
	};
	int number = ioctl(open("/dev/loop-control", O_RDWR), LOOP_CTL_GET_FREE);
	int disk = open(format("/dev/loop%d", number), O_RDONLY);

	REQUIRE(disk >= 0 && !ioctl(disk, LOOP_CONFIGURE, &config));
	return disk;
}

TEST(a_page_that_cannot_be_read_fails_and_frees_its_worker)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS());
	void *page = mmap(NULL, getpagesize(), PROT_READ, MAP_SHARED, unreadable_disk(), 0);
	struct request req;

	ASSERT_NE(MAP_FAILED, page);
	request_init(&req, &pair->a, WRITE, 1, 0, 100);
	req.sge.addr = (uintptr_t)page;
	req.sge.lkey = ibv_reg_mr(port->pd, page, 100, IBV_ACCESS_ON_DEMAND)->lkey;
	ASSERT_EQ(0, submit(&pair->a, &req));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_LOC_PROT_ERR));

	/* A half has one fault served at a time. */
	page_on_demand(&pair->a);
	pair_restart(pair);
	ASSERT_TRUE(transfers(&pair->a, WRITE, 0, SIZE));
	EXPECT_EQ(EFAULT, ibv_advise_mr(port->pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
					IBV_ADVISE_MR_FLAG_FLUSH, &req.sge, 1));
}

struct stalled_resize {
	struct trap trap;
	struct ibv_cq *cq;
};

static void *resize_into_trap(void *arg)
{
	const struct stalled_resize *resize = arg;
	struct ibv_cq *cq = resize->cq;
	struct ib_uverbs_resize_cq cmd = { (uintptr_t)resize->trap.mr->addr, cq->handle, 1024 };

	uverbs_write(cq->context, IB_USER_VERBS_CMD_RESIZE_CQ, &cmd, sizeof(cmd),
		     sizeof(struct ib_uverbs_resize_cq_resp) + sizeof(struct rox_create_cq_resp));
	return NULL;
}

TEST(a_process_that_waits_behind_a_stalled_verb_can_be_killed)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct stalled_resize resize = {
		trap_set(port), ibv_create_cq(port->ctx, 1, NULL, NULL, 0)
	};
	pthread_t thread;
	pid_t child;

	ASSERT_NE(NULL, resize.cq);
	ASSERT_EQ(0, pthread_create(&thread, NULL, resize_into_trap, &resize));
	ASSERT_TRUE(springs(&resize.trap));
	child = fork();
	ASSERT_LE(0, child);
	if (!child)
		_exit(ibv_resize_cq(resize.cq, 16));

	ASSERT_TRUE(WAIT_FOR(strstr(read_file(format("/proc/%d/stat", child)), ") D ")));
	ASSERT_EQ(0, kill(child, SIGKILL));
	EXPECT_TRUE(WAIT_FOR(waitpid(child, NULL, WNOHANG) == child));
	close(resize.trap.fd);
	EXPECT_EQ(0, pthread_join(thread, NULL));
}

TEST(everything_can_be_destroyed)
{
	struct port *a = port_open(DEVICE_A, host_a.addr), *b = port_open(DEVICE_B, host_b.addr);
	struct trap traps[4] = { trap_set(b) };
	struct ibv_sge all = { (uintptr_t)traps[0].mr->addr, SIZE, traps[0].mr->lkey };

	ASSERT_EQ(0, ibv_advise_mr(b->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &all, 1));
	ASSERT_TRUE(springs(&traps[0]));
	EXPECT_EQ(0, ibv_dereg_mr(traps[0].mr));

	pair_destroy(write_with(a, a, &traps[1], true));
	EXPECT_EQ(0, ibv_dereg_mr(traps[1].mr));

	write_with(a, a, &traps[2], false);
	write_with(a, b, &traps[3], false);
	devices_remove();
	EXPECT_FALSE(device_exists(DEVICE_A) || device_exists(DEVICE_B));

	for_each(trap, traps)
		ASSERT_TRUE(WAIT_FOR(!readable(trap->fd)));
	EXPECT_TRUE(WAIT_FOR(!read_number("/sys/module/rdma_rox/refcnt")));
}

TEST_MAIN(bed_create, "rmmod", "CONFIG_INFINIBAND_ON_DEMAND_PAGING", "CONFIG_USERFAULTFD")
