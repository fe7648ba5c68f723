// SPDX-License-Identifier: GPL-2.0
/*
 * FLUSH for persistence. $ROX_TEST_DAX names a device-DAX file, whose first
 * 2 MiB are overwritten.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/keys.h"
#include "lib/operations.h"

#define BOTH_FLUSHES (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)
#define PAIR_OPTIONS OPTIONS(.every_operation = true, .qp_access = FULL_ACCESS | BOTH_FLUSHES)
#include "lib/pair_fixture.h"

#define SIZE (2 * MIB)
#define LEN (3 * MTU + 1)
#define PERSISTENT (EVERY_RIGHT | IBV_ACCESS_FLUSH_PERSISTENT)
#define ON_DEMAND (EVERY_RIGHT | BOTH_FLUSHES | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_MW_BIND)

#define NO_DAX "ROX_TEST_DAX names no persistent memory"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static void map_dax_at(void *addr)
{
	int fd = open(getenv("ROX_TEST_DAX"), O_RDWR);

	REQUIRE(fd >= 0);
	REQUIRE(mmap(addr, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == addr);
	close(fd);
}

/* Maps the persistent memory, with as much ordinary memory after it. */
static __u8 *map_dax(void)
{
	__u8 *room = alloc_pages(3 * SIZE), *buf = room + (-(uintptr_t)room & (SIZE - 1));

	map_dax_at(buf);
	return buf;
}

/* Checks how a FLUSH ends, and reconnects after a failure. */
static bool flushes(struct end *end, struct target target, int type, int level,
		    enum ibv_wc_status status)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(end->qp);
	bool as_expected;

	ibv_wr_start(qp);
	qp->wr_id = type;
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(qp, target.rkey, target.addr, LEN, type, level);
	REQUIRE(!ibv_wr_complete(qp));
	as_expected = completes(end, type, status);
	if (status != IBV_WC_SUCCESS)
		ends_reconnect(end, end->peer);
	return as_expected;
}

static bool persists(struct end *end, struct target target)
{
	return flushes(end, target, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE, IBV_WC_SUCCESS) &&
	       flushes(end, target, IBV_FLUSH_PERSISTENT, IBV_FLUSH_MR, IBV_WC_SUCCESS);
}

static bool is_refused(struct end *end, struct target target, int type)
{
	return flushes(end, target, type, IBV_FLUSH_RANGE, IBV_WC_REM_ACCESS_ERR);
}

static bool cannot_persist(struct end *end, struct target target)
{
	return is_refused(end, target, IBV_FLUSH_PERSISTENT) &&
	       flushes(end, target, IBV_FLUSH_PERSISTENT, IBV_FLUSH_MR, IBV_WC_REM_ACCESS_ERR);
}

static int set_access(struct ibv_mr *mr, int access)
{
	return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, access) ? errno : 0;
}

TEST_F(pair, ordinary_memory_cannot_have_the_right)
{
	struct ibv_mr *mr = self->b->mr;

	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_reg_mr(mr->pd, mr->addr, LEN, PERSISTENT)));
	EXPECT_EQ(EINVAL, set_access(mr, PERSISTENT));
	EXPECT_TRUE(is_refused(self->a, TARGET(mr->addr, mr->rkey), IBV_FLUSH_PERSISTENT));
}

TEST_F(pair, all_of_a_region_must_be_persistent)
{
	if (!getenv("ROX_TEST_DAX"))
		SKIP(return, NO_DAX);
	EXPECT_EQ(EINVAL, ERRNO_OF(ibv_reg_mr(self->port_b->pd, map_dax(), SIZE + 1, PERSISTENT)));
}

TEST_F(pair, writes_and_atomics_are_flushed)
{
	static const int paging[] = { 0, IBV_ACCESS_ON_DEMAND };
	__u8 *buf;

	if (!getenv("ROX_TEST_DAX"))
		SKIP(return, NO_DAX);
	buf = map_dax();
	for_each(flag, paging) {
		struct ibv_mr *mr = ibv_reg_mr(self->port_b->pd, buf, SIZE, PERSISTENT | *flag);
		__u64 *word = (__u64 *)buf, before = *word;

		ASSERT_NE(NULL, mr);
		EXPECT_TRUE(writes_to(self->a, TARGET(buf + 4001, mr->rkey), buf + 4001, LEN));
		EXPECT_TRUE(moves(self->a, IBV_WR_ATOMIC_FETCH_AND_ADD, sge_at(self->a, 0, 8),
				  TARGET(word, mr->rkey), IBV_WC_SUCCESS));
		EXPECT_EQ(before + 1, *word);
		EXPECT_TRUE(persists(self->a, TARGET(buf, mr->rkey)));
		EXPECT_TRUE(is_refused(self->a, TARGET(buf + SIZE - LEN + 1, mr->rkey),
				       IBV_FLUSH_PERSISTENT));
	}
}

TEST_F(pair, each_kind_needs_its_own_right)
{
	const int both = IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT;
	struct target target;
	struct ibv_mr *mr;

	if (!getenv("ROX_TEST_DAX"))
		SKIP(return, NO_DAX);
	mr = ibv_reg_mr(self->port_b->pd, map_dax(), SIZE, PERSISTENT);
	ASSERT_NE(NULL, mr);
	target = TARGET(mr->addr, mr->rkey);
	EXPECT_TRUE(is_refused(self->a, target, IBV_FLUSH_GLOBAL));
	EXPECT_TRUE(is_refused(self->a, target, both));
	ASSERT_EQ(0, set_access(mr, IBV_ACCESS_FLUSH_GLOBAL));
	EXPECT_TRUE(is_refused(self->a, target, IBV_FLUSH_PERSISTENT));
	ASSERT_EQ(0, set_access(mr, BOTH_FLUSHES));
	EXPECT_TRUE(flushes(self->a, target, both, IBV_FLUSH_RANGE, IBV_WC_SUCCESS));
}

/* Binds a new window that may be flushed to @offset in @mr, and checks how that ends. */
static bool binds(struct end *end, struct ibv_mr *mr, size_t offset, __u32 *rkey,
		  enum ibv_wc_status status)
{
	struct ibv_mw *mw = ibv_alloc_mw(mr->pd, IBV_MW_TYPE_2);
	struct request req;

	REQUIRE(mw);
	request_init_bind(&req, end, 0, mw, LEN);
	req.wr.bind_mw.bind_info = (struct ibv_mw_bind_info){
		mr, (uintptr_t)mr->addr + offset, LEN, IBV_ACCESS_FLUSH_PERSISTENT
	};
	*rkey = req.wr.bind_mw.rkey;
	REQUIRE(!submit(end, &req));
	return completes(end, 0, status);
}

TEST_F(pair, a_window_has_the_right_only_on_persistent_memory)
{
	const int access = EVERY_RIGHT | IBV_ACCESS_MW_BIND;
	struct ibv_pd *pd = self->port_b->pd;
	struct ibv_mr *persistent, *ordinary;
	__u32 rkey;

	if (!getenv("ROX_TEST_DAX"))
		SKIP(return, NO_DAX);
	persistent = ibv_reg_mr(pd, map_dax(), SIZE, access);
	ordinary = ibv_reg_mr(pd, alloc_pages(SIZE), SIZE, access);
	ASSERT_TRUE(persistent && ordinary);
	ASSERT_TRUE(binds(self->b, persistent, 0, &rkey, IBV_WC_SUCCESS));
	EXPECT_TRUE(persists(self->a, TARGET(persistent->addr, rkey)));
	EXPECT_TRUE(binds(self->b, ordinary, 0, &rkey, IBV_WC_MW_BIND_ERR));
}

TEST_F(pair, ordinary_memory_on_demand_does_not_persist)
{
	const int both = IBV_FLUSH_GLOBAL | IBV_FLUSH_PERSISTENT;
	struct ibv_mr *mr = ibv_reg_mr(self->port_b->pd, alloc_pages(SIZE), SIZE, ON_DEMAND);
	struct target target;
	__u32 rkey;

	ASSERT_NE(NULL, mr);
	target = TARGET(mr->addr, mr->rkey);
	EXPECT_TRUE(cannot_persist(self->a, target));
	ASSERT_TRUE(writes_to(self->a, target, mr->addr, LEN));
	EXPECT_TRUE(cannot_persist(self->a, target));
	EXPECT_TRUE(is_refused(self->a, target, both));
	EXPECT_TRUE(flushes(self->a, target, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE, IBV_WC_SUCCESS));
	ASSERT_TRUE(binds(self->b, mr, 0, &rkey, IBV_WC_SUCCESS));
	EXPECT_TRUE(cannot_persist(self->a, TARGET(mr->addr, rkey)));

	mr = self->b->mr;
	ASSERT_EQ(0, set_access(mr, ON_DEMAND));
	EXPECT_TRUE(cannot_persist(self->a, TARGET(mr->addr, mr->rkey)));
}

TEST_F(pair, on_demand_only_the_persistent_part_persists)
{
	const int type = IBV_FLUSH_PERSISTENT;
	struct ibv_mr *mr;
	__u32 rkey;
	__u8 *buf;

	if (!getenv("ROX_TEST_DAX"))
		SKIP(return, NO_DAX);
	buf = map_dax();
	mr = ibv_reg_mr(self->port_b->pd, buf, 2 * SIZE, ON_DEMAND);
	ASSERT_NE(NULL, mr);
	EXPECT_TRUE(flushes(self->a, TARGET(buf + SIZE - LEN, mr->rkey), type, IBV_FLUSH_RANGE,
			    IBV_WC_SUCCESS));
	EXPECT_TRUE(is_refused(self->a, TARGET(buf + SIZE - LEN + 1, mr->rkey), type));
	EXPECT_TRUE(flushes(self->a, TARGET(buf, mr->rkey), type, IBV_FLUSH_MR,
			    IBV_WC_REM_ACCESS_ERR));

	ASSERT_TRUE(binds(self->b, mr, SIZE - LEN, &rkey, IBV_WC_SUCCESS));
	EXPECT_TRUE(persists(self->a, TARGET(buf + SIZE - LEN, rkey)));
	ASSERT_TRUE(binds(self->b, mr, SIZE - LEN + 1, &rkey, IBV_WC_SUCCESS));
	EXPECT_TRUE(cannot_persist(self->a, TARGET(buf + SIZE - LEN + 1, rkey)));
}

TEST_F(pair, on_demand_persistence_follows_the_mapping)
{
	struct target target;
	struct ibv_mr *mr;
	__u8 *buf;

	if (!getenv("ROX_TEST_DAX"))
		SKIP(return, NO_DAX);
	buf = map_dax();
	mr = ibv_reg_mr(self->port_b->pd, buf, SIZE, ON_DEMAND);
	ASSERT_NE(NULL, mr);
	target = TARGET(buf, mr->rkey);
	EXPECT_TRUE(persists(self->a, target));
	ASSERT_EQ(buf, mmap(buf, SIZE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	EXPECT_TRUE(cannot_persist(self->a, target));
	map_dax_at(buf);
	EXPECT_TRUE(persists(self->a, target));
	ASSERT_EQ(0, munmap(buf, SIZE));
	EXPECT_TRUE(cannot_persist(self->a, target));
	map_dax_at(buf);
	EXPECT_TRUE(persists(self->a, target));

	ASSERT_EQ(0, ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buf + SIZE, SIZE, 0));
	EXPECT_TRUE(cannot_persist(self->a, TARGET(buf + SIZE, mr->rkey)));
}

TEST_MAIN(bed_create, "CONFIG_INFINIBAND_ON_DEMAND_PAGING")
