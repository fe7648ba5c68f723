// SPDX-License-Identifier: GPL-2.0
/* On-demand paging takes no huge page that the process's cgroup would deny it. */
#include <sys/mman.h>
#include <sys/stat.h>

#include "lib/harness.h"
#include "lib/keys.h"

#define CGROUPS "/sys/fs/cgroup"
#define GROUP CGROUPS "/" PREFIX "hugetlb"
#define HUGE_PAGE (2 * MIB)
#define SURPLUS "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_overcommit_hugepages"

FIXTURE(cgroup) {
	__u64 surplus;
};

FIXTURE_SETUP(cgroup)
{
	self->surplus = read_number(SURPLUS);
	ASSERT_EQ(0, write_file(SURPLUS, format("%llu", self->surplus + 4)));
	ASSERT_EQ(0, write_file(CGROUPS "/cgroup.subtree_control", "+hugetlb"));
	ASSERT_EQ(0, mkdir(GROUP, 0755));
	ASSERT_EQ(0, write_file(GROUP "/cgroup.procs", "0"));
}

FIXTURE_TEARDOWN_PARENT(cgroup)
{
	write_file(SURPLUS, format("%llu", self->surplus));
	EXPECT_TRUE(WAIT_FOR(!rmdir(GROUP)));
}

/* Returns an on-demand region of one huge page, which is absent. */
static struct ibv_mr *huge_region(struct port *port, int flags)
{
	void *buf = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE, flags | MAP_PRIVATE |
			 MAP_ANONYMOUS | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT, -1, 0);
	struct ibv_mr *mr;

	REQUIRE(buf != MAP_FAILED);
	mr = ibv_reg_mr(port->pd, buf, HUGE_PAGE, EVERY_RIGHT | IBV_ACCESS_ON_DEMAND);
	REQUIRE(mr);
	return mr;
}

static bool can_be_written(struct pair *pair, struct ibv_mr *mr)
{
	return writes_to(&pair->a, TARGET(mr->addr, mr->rkey), mr->addr, 100);
}

TEST_F(cgroup, under_a_limit_a_worker_takes_only_reserved_pages)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS());
	struct ibv_mr *mr = huge_region(port, MAP_NORESERVE);
	struct ibv_sge all = { (uintptr_t)mr->addr, HUGE_PAGE, mr->lkey };

	EXPECT_TRUE(can_be_written(pair, huge_region(port, MAP_NORESERVE)));
	ASSERT_EQ(0, write_file(GROUP "/hugetlb.2MB.max", "0"));
	ASSERT_TRUE(is_denied(pair, IBV_WR_RDMA_WRITE, TARGET(mr->addr, mr->rkey), 100));

	/* Here the process faults the page in itself, and pays for it. */
	ASSERT_EQ(0, write_file(GROUP "/hugetlb.2MB.max", "4M"));
	ASSERT_EQ(0, ibv_advise_mr(port->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				   IBV_ADVISE_MR_FLAG_FLUSH, &all, 1));
	EXPECT_EQ(HUGE_PAGE, read_number(GROUP "/hugetlb.2MB.current"));
	EXPECT_TRUE(can_be_written(pair, mr));
	EXPECT_TRUE(can_be_written(pair, huge_region(port, 0)));
}

TEST_F(cgroup, a_fork_gains_no_page)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS());
	struct ibv_mr *present = huge_region(port, 0), *absent = huge_region(port, 0);
	int go[2], status;
	pid_t child;

	memset(present->addr, 1, 100);
	ASSERT_EQ(0, write_file(GROUP "/hugetlb.2MB.max", "2M"));
	ASSERT_EQ(0, pipe(go));
	child = fork();
	close(go[!child]);
	if (!child) {
		/* The reservation has stayed with the parent. */
		port = port_open(DEVICE_A, host_a.addr);
		absent = ibv_reg_mr(port->pd, absent->addr, HUGE_PAGE,
				    EVERY_RIGHT | IBV_ACCESS_ON_DEMAND);
		_exit(read(go[0], &status, 1) ||
		      !is_denied(pair_connect(port, port, OPTIONS()), IBV_WR_RDMA_WRITE,
				 TARGET(absent->addr, absent->rkey), 100));
	}
	/* A write would copy the page while the child has it too, and not afterwards. */
	EXPECT_TRUE(reads_from(&pair->a, TARGET(present->addr, present->rkey), present->addr, 100));
	EXPECT_TRUE(is_denied(pair, IBV_WR_RDMA_WRITE, TARGET(present->addr, present->rkey), 100));
	close(go[1]);
	ASSERT_EQ(child, waitpid(child, &status, 0));
	EXPECT_EQ(0, status);
	EXPECT_TRUE(can_be_written(pair, present));
}

TEST_MAIN(bed_create, "CONFIG_CGROUP_HUGETLB", "CONFIG_HUGETLBFS",
	  "CONFIG_INFINIBAND_ON_DEMAND_PAGING", "CONFIG_MEMCG")
