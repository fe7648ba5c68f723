// SPDX-License-Identifier: GPL-2.0
/* Regions: their keys and addresses, re-registration, those of no length, and huge pages. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "lib/keys.h"
#include "lib/pair_fixture.h"
#include "lib/ring.h"

#define SIZE (64 * KIB)
#define LEN (3 * MTU + 1)
#define HUGE_PAGE (2 * MIB)
#define HUGE_PAGES "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_overcommit_hugepages"

#define WRITE IBV_WR_RDMA_WRITE

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static struct ibv_mr *new_region(struct pair *pair, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pair->b.port->pd, alloc_pages(SIZE), SIZE, access);

	REQUIRE(mr);
	pair_restart(pair);
	return mr;
}

static struct target start_of(struct ibv_mr *mr)
{
	return TARGET(mr->addr, mr->rkey);
}

static int set_access(struct ibv_mr *mr, int access)
{
	return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, access) ? errno : 0;
}

static int move_to(struct ibv_mr *mr, void *addr, size_t len)
{
	return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, addr, len, 0) ? errno : 0;
}

/* In 256 keys, a random bit is the same throughout once in 2^255 runs. */
TEST_F(pair, every_bit_of_a_key_varies)
{
	__u32 any = 0, all = ~0, last = 0;
	int rising = 0;

	for (int i = 0; i < 256; i++) {
		struct ibv_mr *mr = ibv_reg_mr(self->port_b->pd, self->b->buf, 1, 0);

		ASSERT_NE(NULL, mr);
		any |= mr->rkey;
		all &= mr->rkey;
		rising += mr->rkey > last;
		last = mr->rkey;
	}
	EXPECT_EQ(~0U, any);
	EXPECT_EQ(0, all);
	EXPECT_LT(rising, 192);
}

TEST_F(pair, zero_based)
{
	struct ibv_mr *mr = new_region(self->pair, EVERY_RIGHT | IBV_ACCESS_ZERO_BASED);

	EXPECT_TRUE(writes_to(self->a, TARGET(100, mr->rkey), mr->addr + 100, LEN));
	EXPECT_TRUE(is_denied(self->pair, WRITE, start_of(mr), 1));
}

TEST_F(pair, rereg_changes_rights)
{
	struct ibv_mr *mr = new_region(self->pair, IBV_ACCESS_REMOTE_READ);
	struct target target = start_of(mr);

	EXPECT_TRUE(is_denied(self->pair, WRITE, target, 1));
	/* This needs the pages pinned anew, for writing. */
	ASSERT_EQ(0, set_access(mr, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	EXPECT_EQ(target.rkey, mr->rkey);
	EXPECT_TRUE(writes_to(self->a, target, mr->addr, SIZE));
	EXPECT_TRUE(is_denied(self->pair, IBV_WR_RDMA_READ, target, 1));
	ASSERT_EQ(0, set_access(mr, IBV_ACCESS_REMOTE_READ));
	EXPECT_TRUE(is_denied(self->pair, WRITE, target, 1));
	EXPECT_TRUE(reads_from(self->a, target, mr->addr, SIZE));
}

TEST_F(pair, rereg_cannot_make_read_only_memory_writable)
{
	void *buf = alloc_pages(SIZE);
	struct ibv_mr *mr;

	fill_random(buf, SIZE, 1);
	ASSERT_EQ(0, mprotect(buf, SIZE, PROT_READ));
	mr = ibv_reg_mr(self->port_b->pd, buf, SIZE, IBV_ACCESS_REMOTE_READ);
	ASSERT_NE(NULL, mr);
	EXPECT_EQ(EFAULT, set_access(mr, EVERY_RIGHT));
	EXPECT_TRUE(is_denied(self->pair, WRITE, start_of(mr), 1));
	EXPECT_TRUE(reads_from(self->a, start_of(mr), buf, SIZE));
}

TEST_F(pair, rereg_moves)
{
	struct ibv_mr *mr = new_region(self->pair, EVERY_RIGHT);
	struct target old = start_of(mr);
	void *buf = alloc_pages(SIZE) + 7;

	EXPECT_EQ(EFAULT, move_to(mr, (void *)4096, LEN));
	EXPECT_TRUE(writes_to(self->a, old, mr->addr, SIZE));
	ASSERT_EQ(0, move_to(mr, buf, LEN));
	EXPECT_TRUE(writes_to(self->a, start_of(mr), buf, LEN));
	EXPECT_TRUE(is_denied(self->pair, WRITE, start_of(mr), LEN + 1));
	EXPECT_TRUE(is_denied(self->pair, WRITE, old, 1));
}

TEST_F(pair, rereg_changes_domain)
{
	struct ibv_mr *mr = new_region(self->pair, EVERY_RIGHT);
	struct ibv_pd *other = ibv_alloc_pd(self->port_b->ctx);

	ASSERT_EQ(0, ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	EXPECT_TRUE(is_denied(self->pair, WRITE, start_of(mr), 1));
	EXPECT_EQ(EBUSY, ibv_dealloc_pd(other));
	ASSERT_EQ(0, ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, self->port_b->pd, NULL, 0, 0));
	EXPECT_EQ(0, ibv_dealloc_pd(other));
	EXPECT_TRUE(writes_to(self->a, start_of(mr), mr->addr, LEN));
}

/* Pinned pages stay with the region when the process drops them. Others follow the process. */
TEST_F(pair, rereg_switches_paging)
{
	struct ibv_mr *mr = new_region(self->pair, EVERY_RIGHT);

	ASSERT_EQ(0, set_access(mr, EVERY_RIGHT | IBV_ACCESS_ON_DEMAND));
	ASSERT_EQ(0, madvise(mr->addr, SIZE, MADV_DONTNEED));
	EXPECT_TRUE(writes_to(self->a, start_of(mr), mr->addr, SIZE));

	ASSERT_EQ(0, set_access(mr, EVERY_RIGHT));
	ASSERT_EQ(0, madvise(mr->addr, SIZE, MADV_DONTNEED));
	EXPECT_TRUE(moves(self->a, WRITE, sge_at(self->a, 0, SIZE), start_of(mr), IBV_WC_SUCCESS));
	EXPECT_TRUE(all_zero(mr->addr, SIZE));
}

struct reregistrar {
	struct ibv_mr *mr;
	atomic_uint rounds;
	atomic_bool stop;
};

static void *reregister(void *arg)
{
	struct reregistrar *it = arg;

	for (; !it->stop; it->rounds++)
		REQUIRE(!set_access(it->mr, EVERY_RIGHT | (it->rounds % 2 * IBV_ACCESS_MW_BIND)));
	return NULL;
}

TEST_F(pair, rereg_refuses_no_request_that_both_sets_of_rights_allow)
{
	struct reregistrar it = { self->b->mr };
	const unsigned int enough = rounds(300, 30000);
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, reregister, &it));
	for (int i = 0; i < 4 || it.rounds < enough; i++) {
		/* Without braces, a failure would not end the loop. */
		ASSERT_TRUE(streams(self->a, WRITE, 32, 2 * KIB));
	}
	it.stop = true;
	ASSERT_EQ(0, pthread_join(thread, NULL));
}

static const int paging[] = { 0, IBV_ACCESS_ON_DEMAND };

/* Checks that requests can name no bytes of a region, and not one. */
static bool is_empty(struct pair *pair, struct ibv_mr *mr)
{
	struct ibv_sge none = { (uintptr_t)mr->addr, 0, mr->lkey };
	struct ibv_sge pieces[] = { none, sge_at(&pair->b, 0, 100), none };
	struct target theirs = start_of(pair->a.mr);
	struct end *a = &pair->a, *b = &pair->b;
	bool ok;

	REQUIRE(!post_recv_list(b, 1, pieces, ARRAY_SIZE(pieces)));
	REQUIRE(!post(a, IBV_WR_SEND, 1, 0, 100));
	ok = succeeds(a, 1) && succeeds(b, 1) && same_bytes(a->buf, b->buf, 100) &&
	     writes_to(a, start_of(mr), a->buf, 0) && reads_from(a, start_of(mr), a->buf, 0) &&
	     moves(b, WRITE, none, theirs, IBV_WC_SUCCESS) &&
	     is_denied(pair, WRITE, start_of(mr), 1);
	none.length = 1;
	ok = ok && moves(b, WRITE, none, theirs, IBV_WC_LOC_PROT_ERR);
	pair_restart(pair);
	return ok;
}

TEST_F(pair, a_region_of_no_length_can_have_any_address)
{
	const enum ibv_advise_mr_advice advice = IBV_ADVISE_MR_ADVICE_PREFETCH;
	void *const addresses[] = { NULL, self->b->buf, self->b->buf + 1, (void *)-1 };

	pair_restart(self->pair);
	for_each(flag, paging) {
		for_each(address, addresses) {
			struct ibv_mr *mr =
				ibv_reg_mr(self->port_b->pd, *address, 0, EVERY_RIGHT | *flag);
			struct ibv_sge none = { (uintptr_t)*address, 0, mr ? mr->lkey : 0 };

			ASSERT_NE(NULL, mr);
			EXPECT_TRUE(is_empty(self->pair, mr));
			EXPECT_EQ(*flag ? 0 : EINVAL, ibv_advise_mr(mr->pd, advice, 0, &none, 1));
			EXPECT_EQ(0, ibv_dereg_mr(mr));
		}
	}
}

/* libibverbs itself refuses to ask for this. */
static int move_to_nothing(struct ibv_mr *mr)
{
	struct ib_uverbs_rereg_mr_resp resp;
	struct ib_uverbs_rereg_mr cmd = {
		.response = (uintptr_t)&resp,
		.mr_handle = mr->handle,
		.flags = IBV_REREG_MR_CHANGE_TRANSLATION,
		.start = (uintptr_t)mr->addr,
		.hca_va = (uintptr_t)mr->addr,
	};

	return uverbs_write(mr->context, IB_USER_VERBS_CMD_REREG_MR, &cmd, sizeof(cmd),
			    sizeof(resp));
}

TEST_F(pair, rereg_from_and_to_no_length)
{
	void *buf = alloc_pages(SIZE);

	pair_restart(self->pair);
	for_each(flag, paging) {
		struct ibv_mr *mr = ibv_reg_mr(self->port_b->pd, NULL, 0, 0);

		ASSERT_NE(NULL, mr);
		ASSERT_EQ(0, set_access(mr, EVERY_RIGHT | *flag));
		ASSERT_EQ(0, move_to(mr, buf, SIZE));
		EXPECT_TRUE(writes_to(self->a, start_of(mr), buf, SIZE));
		ASSERT_EQ(0, move_to_nothing(mr));
		EXPECT_TRUE(is_empty(self->pair, mr));
	}
}

TEST_F(pair, only_a_window_of_no_length_fits_such_a_region)
{
	struct ibv_pd *pd = self->port_b->pd;
	struct ibv_mr *mr = ibv_reg_mr(pd, self->b->buf, 0, EVERY_RIGHT | IBV_ACCESS_MW_BIND);
	struct ibv_mw_bind bind = { 1, IBV_SEND_SIGNALED, {
		mr, (uintptr_t)self->b->buf, 0, PEER_RIGHTS
	} };
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);

	ASSERT_TRUE(mr && mw);
	ASSERT_EQ(0, ibv_bind_mw(self->b->qp, mw, &bind));
	EXPECT_TRUE(succeeds(self->b, 1));
	bind.bind_info.length = 1;
	ASSERT_EQ(0, ibv_bind_mw(self->b->qp, mw, &bind));
	EXPECT_TRUE(completes(self->b, 1, IBV_WC_MW_BIND_ERR));
	EXPECT_EQ(0, ibv_dereg_mr(mr));
}

/* Maps three huge pages. The middle one comes first, so they are unlikely to lie in order. */
static __u8 *map_huge_pages(void)
{
	__u64 allowed = read_number(HUGE_PAGES);
	__u8 *buf;

	REQUIRE(!write_file(HUGE_PAGES, format("%llu", allowed + 3)));
	buf = mmap(NULL, 3 * HUGE_PAGE, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT, -1, 0);
	REQUIRE(!write_file(HUGE_PAGES, format("%llu", allowed)));
	REQUIRE(buf != MAP_FAILED);
	buf[HUGE_PAGE] = 0;
	return buf;
}

/* Registers all but the ends of three huge pages' worth, and tries each edge. */
static bool edges_work(struct pair *pair, __u8 *buf, int access)
{
	const size_t skip = 5 * 4096 + 3, end = 3 * HUGE_PAGE - skip;
	const size_t offsets[] = { skip, HUGE_PAGE - 100, 2 * HUGE_PAGE - SIZE + 1, end - SIZE };
	struct ibv_mr *mr = ibv_reg_mr(pair->b.port->pd, buf + skip, end - skip, access);

	REQUIRE(mr);
	for_each(offset, offsets) {
		struct target target = TARGET(buf + *offset, mr->rkey);

		if (!writes_to(&pair->a, target, buf + *offset, SIZE) ||
		    !reads_from(&pair->a, target, buf + *offset, SIZE))
			return false;
	}
	return is_denied(pair, WRITE, TARGET(buf + end, mr->rkey), 1) && !ibv_dereg_mr(mr) &&
	       all_zero(buf, skip) && all_zero(buf + end, skip);
}

TEST_F(pair, huge_pages)
{
	static const int flags[] = {
		IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB,
		IBV_ACCESS_HUGETLB,
		0,
	};
	__u8 *buf = map_huge_pages();

	pair_restart(self->pair);
	for_each(flag, flags)
		EXPECT_TRUE(edges_work(self->pair, buf, EVERY_RIGHT | *flag));

	ASSERT_NE(MAP_FAILED, mmap(buf + HUGE_PAGE, HUGE_PAGE, PROT_READ | PROT_WRITE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	ASSERT_EQ(0, madvise(buf + HUGE_PAGE, HUGE_PAGE, MADV_NOHUGEPAGE));
	EXPECT_TRUE(edges_work(self->pair, buf, EVERY_RIGHT));
}

TEST_MAIN(bed_create, "CONFIG_HUGETLBFS", "CONFIG_INFINIBAND_ON_DEMAND_PAGING")
