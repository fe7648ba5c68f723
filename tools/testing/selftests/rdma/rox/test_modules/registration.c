// SPDX-License-Identifier: GPL-2.0
/* Fast registration and invalidation, and the operations that need such a key. */
#include <linux/random.h>
#include <linux/scatterlist.h>

#include "ends.h"

/* The region has the last pages of the buffer, backwards, less a few bytes at either end. */
#define PAGES (BUF_SIZE / PAGE_SIZE / 2)
#define SKIP 24
#define LENGTH (PAGES * PAGE_SIZE - 2 * SKIP)
#define IOVA (0x7000000000ULL + SKIP)

static u8 *region_byte(struct end *end, size_t offset)
{
	offset += SKIP;
	return end->buf + BUF_SIZE - (offset / PAGE_SIZE + 1) * PAGE_SIZE + offset % PAGE_SIZE;
}

static bool region_holds(struct end *end, const u8 *bytes)
{
	for (size_t i = 0; i < LENGTH; i++)
		if (*region_byte(end, i) != bytes[i])
			return false;
	return true;
}

/* Maps the region with a new key, and returns the request that would register it. */
static struct ib_reg_wr fast_region(struct kunit *test, struct end *end, int access)
{
	struct scatterlist pages[PAGES];

	if (!end->mr)
		end->mr = ib_alloc_mr(end->pd, IB_MR_TYPE_MEM_REG, PAGES);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->mr);

	sg_init_table(pages, PAGES);
	for (int i = 0; i < PAGES; i++) {
		size_t start = i ? i * PAGE_SIZE - SKIP : 0;
		size_t stop = min((i + 1) * PAGE_SIZE - SKIP, LENGTH);

		sg_set_buf(&pages[i], region_byte(end, start), stop - start);
	}
	/* A software device's mapping has nothing to undo. */
	KUNIT_ASSERT_EQ(test, PAGES, ib_dma_map_sg(end->device, pages, PAGES, DMA_BIDIRECTIONAL));
	KUNIT_ASSERT_EQ(test, PAGES, ib_map_mr_sg(end->mr, pages, PAGES, NULL, PAGE_SIZE));
	KUNIT_ASSERT_EQ(test, LENGTH, end->mr->length);
	/* Storage protocols choose their own addresses like this. */
	end->mr->iova = IOVA;
	ib_update_fast_reg_key(end->mr, ib_inc_rkey(end->mr->rkey));

	return (struct ib_reg_wr){
		.wr = request(end, IB_WR_REG_MR, NULL, 0).wr,
		.mr = end->mr,
		.key = end->mr->rkey,
		.access = access,
	};
}

static struct ib_wc *carry_out(struct kunit *test, struct end *end, struct ib_send_wr *wr,
			       enum ib_wc_status status)
{
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(end->qp, wr, NULL));
	return completion(test, end, status);
}

static u32 register_region(struct kunit *test, struct end *end, int access)
{
	struct ib_reg_wr reg = fast_region(test, end, access);

	KUNIT_EXPECT_EQ(test, IB_WC_REG_MR, carry_out(test, end, &reg.wr, IB_WC_SUCCESS)->opcode);
	return reg.key;
}

static struct ib_wc *invalidate(struct kunit *test, struct end *end, enum ib_wr_opcode opcode,
				u32 key, enum ib_wc_status status)
{
	struct ib_rdma_wr wr = request(end, opcode, NULL, 0);

	wr.wr.ex.invalidate_rkey = key;
	return carry_out(test, end, &wr.wr, status);
}

/* Between the start of the end's buffer and that of the peer's region. */
static struct ib_wc *transfer(struct kunit *test, struct end *end, enum ib_wr_opcode opcode,
			      u32 key, u32 len, enum ib_wc_status status)
{
	struct ib_sge sge = sge_at(end, 0, len);
	struct ib_rdma_wr wr = request(end, opcode, &sge, 1);

	wr.remote_addr = IOVA;
	wr.rkey = key;
	return carry_out(test, end, &wr.wr, status);
}

static void write_and_read(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a, *b = &pair->b;
	u32 key = register_region(test, b, FULL_ACCESS);
	struct ib_wc *wc;

	transfer(test, a, IB_WR_RDMA_WRITE, key, LENGTH, IB_WC_SUCCESS);
	KUNIT_EXPECT_TRUE(test, region_holds(b, a->buf));
	KUNIT_EXPECT_NULL(test, memchr_inv(region_byte(b, 0) - SKIP, 0, SKIP));
	KUNIT_EXPECT_NULL(test, memchr_inv(region_byte(b, LENGTH), 0, SKIP));

	get_random_bytes(b->buf, BUF_SIZE);
	wc = transfer(test, a, IB_WR_RDMA_READ, key, LENGTH, IB_WC_SUCCESS);
	KUNIT_EXPECT_EQ(test, IB_WC_RDMA_READ, wc->opcode);
	KUNIT_EXPECT_EQ(test, LENGTH, wc->byte_len);
	KUNIT_EXPECT_TRUE(test, region_holds(b, a->buf));

	transfer(test, a, IB_WR_RDMA_READ, key, LENGTH + 1, IB_WC_REM_ACCESS_ERR);
}

static void atomics(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a, *b = &pair->b;
	u64 *word = (u64 *)region_byte(b, 0), *result = (u64 *)a->buf;
	struct ib_sge sge = sge_at(a, 0, sizeof(*result));
	struct ib_atomic_wr wr = {
		.wr = request(a, IB_WR_ATOMIC_FETCH_AND_ADD, &sge, 1).wr,
		.remote_addr = IOVA,
		.rkey = register_region(test, b, FULL_ACCESS),
		.compare_add = 1,
	};

	*word = U32_MAX;
	KUNIT_EXPECT_EQ(test, IB_WC_FETCH_ADD, carry_out(test, a, &wr.wr, IB_WC_SUCCESS)->opcode);
	KUNIT_EXPECT_EQ(test, U32_MAX, *result);

	wr.wr.opcode = IB_WR_ATOMIC_CMP_AND_SWP;
	wr.compare_add = BIT_ULL(32);
	wr.swap = U64_MAX;
	KUNIT_EXPECT_EQ(test, IB_WC_COMP_SWAP, carry_out(test, a, &wr.wr, IB_WC_SUCCESS)->opcode);
	KUNIT_EXPECT_EQ(test, BIT_ULL(32), *result);
	KUNIT_EXPECT_EQ(test, U64_MAX, *word);
}

/* As rdma_rw does: unsignalled, in one list, and with the key for a local buffer. */
static void invalidate_register_and_send_in_one_list(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a, *b = &pair->b;
	u32 key = register_region(test, a, 0);

	for (int round = 0; round < 3; round++) {
		struct ib_rdma_wr inv = request(a, IB_WR_LOCAL_INV, NULL, 0);
		struct ib_reg_wr reg = fast_region(test, a, 0);
		struct ib_sge sge = { IOVA, LENGTH, reg.key };
		struct ib_rdma_wr send = request(a, IB_WR_SEND, &sge, 1);

		get_random_bytes(a->buf, BUF_SIZE);
		inv.wr.ex.invalidate_rkey = key;
		inv.wr.send_flags = 0;
		inv.wr.next = &reg.wr;
		reg.wr.send_flags = 0;
		reg.wr.next = &send.wr;
		KUNIT_ASSERT_EQ(test, 0, post_recv(b, LENGTH));
		KUNIT_EXPECT_EQ(test, IB_WC_SEND,
				carry_out(test, a, &inv.wr, IB_WC_SUCCESS)->opcode);
		completion(test, b, IB_WC_SUCCESS);
		KUNIT_EXPECT_TRUE(test, region_holds(a, b->buf));
		key = reg.key;
	}
}

static void local_invalidation_ends_access(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	u32 key = register_region(test, &pair->b, FULL_ACCESS);

	KUNIT_EXPECT_EQ(test, IB_WC_LOCAL_INV,
			invalidate(test, &pair->b, IB_WR_LOCAL_INV, key, IB_WC_SUCCESS)->opcode);
	transfer(test, &pair->a, IB_WR_RDMA_WRITE, key, 100, IB_WC_REM_ACCESS_ERR);
	expect_same_data(test, pair, 0);
}

static void remote_invalidation_ends_access(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a, *b = &pair->b;
	struct ib_wc *wc;
	u32 key;

	/* It leaves the region free for the next registration. */
	for (int round = 0; round < 2; round++) {
		key = register_region(test, b, FULL_ACCESS);
		transfer(test, a, IB_WR_RDMA_READ, key, 100, IB_WC_SUCCESS);
		KUNIT_ASSERT_EQ(test, 0, post_recv(b, 0));
		invalidate(test, a, IB_WR_SEND_WITH_INV, key, IB_WC_SUCCESS);
		wc = completion(test, b, IB_WC_SUCCESS);
		KUNIT_EXPECT_EQ(test, IB_WC_WITH_INVALIDATE,
				wc->wc_flags & (IB_WC_WITH_IMM | IB_WC_WITH_INVALIDATE));
		KUNIT_EXPECT_EQ(test, key, wc->ex.invalidate_rkey);
	}
	transfer(test, a, IB_WR_RDMA_READ, key, 100, IB_WC_REM_ACCESS_ERR);
}

static void old_key_does_not_fit_a_new_registration(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	u32 old = register_region(test, &pair->b, FULL_ACCESS);

	invalidate(test, &pair->b, IB_WR_LOCAL_INV, old, IB_WC_SUCCESS);
	register_region(test, &pair->b, FULL_ACCESS);
	transfer(test, &pair->a, IB_WR_RDMA_WRITE, old, 100, IB_WC_REM_ACCESS_ERR);
	expect_same_data(test, pair, 0);
}

static void rights_are_those_of_the_registration(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	u32 key = register_region(test, &pair->b, FULL_ACCESS & ~IB_ACCESS_REMOTE_WRITE);

	transfer(test, &pair->a, IB_WR_RDMA_WRITE, key, 100, IB_WC_REM_ACCESS_ERR);
	expect_same_data(test, pair, 0);
}

static void region_in_use_cannot_be_registered(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct ib_reg_wr reg;

	register_region(test, &pair->a, FULL_ACCESS);
	reg = fast_region(test, &pair->a, FULL_ACCESS);
	reg.wr.send_flags = 0;
	carry_out(test, &pair->a, &reg.wr, IB_WC_MW_BIND_ERR);
}

static void dma_key_cannot_be_invalidated(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a, *b = &pair->b;

	KUNIT_ASSERT_EQ(test, 0, post_recv(b, 0));
	invalidate(test, a, IB_WR_SEND_WITH_INV, b->pd->local_dma_lkey, IB_WC_REM_ACCESS_ERR);
	completion(test, b, IB_WC_MW_BIND_ERR);

	a = &connect(test, PLAIN_CQ)->a;
	invalidate(test, a, IB_WR_LOCAL_INV, a->pd->local_dma_lkey, IB_WC_MW_BIND_ERR);
}

static void peer_cannot_use_the_dma_key(struct kunit *test)
{
	struct pair *pair = connect(test, PLAIN_CQ);
	struct ib_sge sge = sge_at(&pair->a, 0, 100);
	struct ib_rdma_wr wr = request(&pair->a, IB_WR_RDMA_WRITE, &sge, 1);

	wr.remote_addr = pair->b.dma;
	wr.rkey = pair->b.pd->local_dma_lkey;
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(pair->a.qp, &wr.wr, NULL));
	completion(test, &pair->a, IB_WC_REM_ACCESS_ERR);
	KUNIT_EXPECT_TRUE(test, WAIT_FOR(has_raised(&pair->b, IB_EVENT_QP_ACCESS_ERR)));
	expect_same_data(test, pair, 0);
}

static void global_rkey_is_refused(struct kunit *test)
{
	struct ib_pd *pd = ib_alloc_pd(find_device(test, "kst_a"), IB_PD_UNSAFE_GLOBAL_RKEY);

	KUNIT_EXPECT_TRUE(test, IS_ERR(pd));
	if (!IS_ERR(pd))
		ib_dealloc_pd(pd);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(write_and_read, each_path),
	KUNIT_CASE_PARAM(atomics, each_path),
	KUNIT_CASE_PARAM(invalidate_register_and_send_in_one_list, each_path),
	KUNIT_CASE_PARAM(local_invalidation_ends_access, each_path),
	KUNIT_CASE_PARAM(remote_invalidation_ends_access, each_path),
	KUNIT_CASE_PARAM(old_key_does_not_fit_a_new_registration, each_path),
	KUNIT_CASE_PARAM(rights_are_those_of_the_registration, each_path),
	KUNIT_CASE_PARAM(region_in_use_cannot_be_registered, each_path),
	KUNIT_CASE_PARAM(dma_key_cannot_be_invalidated, each_path),
	KUNIT_CASE_PARAM(peer_cannot_use_the_dma_key, each_path),
	KUNIT_CASE(global_rkey_is_refused),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_kernel_registration",
	.test_cases = cases,
};

kunit_test_suite(suite);
