// SPDX-License-Identifier: GPL-2.0
/* Fast registration as storage drivers use it. */
#include <linux/random.h>

#include "ends.h"

/* The region is made of chunks of its end's buffer, in reverse order. */
#define CHUNKS 4
#define CHUNK SZ_64K
#define REGION_SIZE (CHUNKS * CHUNK)
#define OPEN (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ)

/* End b owns the region, and its peer a uses that. */
static struct pair *connect_regions(struct kunit *test)
{
	struct options options = { IB_QPT_RC, PLAIN_CQ, .signal_all = true, .size = REGION_SIZE };
	struct pair *pair = connect_with(test, options);

	test->priv = pair;
	pair->a.mr = ib_alloc_mr(pair->a.pd, IB_MR_TYPE_MEM_REG, REGION_SIZE / SZ_4K);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, pair->a.mr);
	pair->b.mr = ib_alloc_mr(pair->b.pd, IB_MR_TYPE_MEM_REG, REGION_SIZE / SZ_4K);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, pair->b.mr);
	return pair;
}

/* Waits for the next completion. After a failure, the QPs are connected afresh. */
static enum ib_wc_status outcome(struct kunit *test, struct end *end)
{
	KUNIT_ASSERT_TRUE(test, WAIT_FOR(ib_poll_cq(end->cq, 1, &end->wc) == 1));
	if (end->wc.status)
		reconnect(test, test->priv);
	return end->wc.status;
}

static enum ib_wc_status run(struct kunit *test, struct end *end, struct ib_send_wr *wr)
{
	KUNIT_ASSERT_EQ(test, 0, ib_post_send(end->qp, wr, NULL));
	return outcome(test, end);
}

/* Maps the first @count chunks, from the last of them back, and leaves out @skip bytes. */
static int map(struct end *end, int count, unsigned int skip, unsigned int page_size)
{
	struct scatterlist list[CHUNKS];

	sg_init_table(list, count);
	for (int i = 0; i < count; i++)
		sg_set_buf(&list[i], end->buf + (count - 1 - i) * CHUNK, CHUNK);
	/* With virtual DMA, there is nothing to unmap. */
	ib_dma_map_sg(end->device, list, count, DMA_BIDIRECTIONAL);
	return ib_map_mr_sg(end->mr, list, count, &skip, page_size);
}

static struct ib_reg_wr registration(struct ib_mr *mr, int access)
{
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	return (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = mr,
		.key = mr->rkey,
		.access = access,
	};
}

static void register_region(struct kunit *test, struct end *end, int access)
{
	struct ib_reg_wr wr = registration(end->mr, access);

	KUNIT_ASSERT_EQ(test, IB_WC_SUCCESS, run(test, end, &wr.wr));
	KUNIT_EXPECT_EQ(test, IB_WC_REG_MR, end->wc.opcode);
}

static enum ib_wc_status invalidate(struct kunit *test, struct end *end, enum ib_wr_opcode opcode,
				    u32 key)
{
	struct ib_send_wr wr = { .opcode = opcode, .ex.invalidate_rkey = key };

	return run(test, end, &wr);
}

/* The peer WRITEs new data from its buffer, or READs into that. */
static enum ib_wc_status move(struct kunit *test, enum ib_wr_opcode opcode, u64 addr, u32 rkey,
			      u32 len)
{
	struct end *peer = &((struct pair *)test->priv)->a;
	struct ib_sge sge = sge_at(peer, 0, len);
	struct ib_rdma_wr wr = {
		.wr = { .opcode = opcode, .sg_list = &sge, .num_sge = 1 },
		.remote_addr = addr,
		.rkey = rkey,
	};

	get_random_bytes(peer->buf, len);
	return run(test, peer, &wr.wr);
}

static enum ib_wc_status write_region(struct kunit *test, struct ib_mr *mr)
{
	return move(test, IB_WR_RDMA_WRITE, mr->iova, mr->rkey, mr->length);
}

/* Checks that the peer's buffer has what the region from map() has. */
static void expect_chunks(struct kunit *test, int count, unsigned int skip)
{
	struct pair *pair = test->priv;
	u8 *next = pair->a.buf;

	while (count--) {
		KUNIT_EXPECT_EQ(test, 0,
				memcmp(next, pair->b.buf + count * CHUNK + skip, CHUNK - skip));
		next += CHUNK - skip;
		skip = 0;
	}
}

static void each_page_size(struct kunit *test)
{
	struct end *owner = &connect_regions(test)->b;
	const unsigned int skip = SZ_4K + 5;
	struct ib_mr *mr = owner->mr;

	for (unsigned int size = SZ_4K; size <= CHUNK; size *= 2) {
		KUNIT_ASSERT_EQ(test, CHUNKS, map(owner, CHUNKS, skip, size));
		/* NFS puts its own number there. */
		mr->iova = 0x1234ULL << 32 | (u32)mr->iova;
		register_region(test, owner, OPEN);
		KUNIT_EXPECT_EQ(test, IB_WC_SUCCESS, write_region(test, mr));
		expect_chunks(test, CHUNKS, skip);
		KUNIT_EXPECT_EQ(test, IB_WC_SUCCESS,
				move(test, IB_WR_RDMA_READ, mr->iova, mr->rkey, mr->length));
		expect_chunks(test, CHUNKS, skip);
		KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR,
				move(test, IB_WR_RDMA_WRITE, mr->iova - 1, mr->rkey, 1));
		KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR,
				move(test, IB_WR_RDMA_WRITE, mr->iova + mr->length, mr->rkey, 1));
		KUNIT_EXPECT_EQ(test, 0, invalidate(test, owner, IB_WR_LOCAL_INV, mr->rkey));
		KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));
	}
	KUNIT_EXPECT_EQ(test, -EINVAL, map(owner, 1, 0, SZ_2K));
	KUNIT_EXPECT_EQ(test, -EINVAL, map(owner, 1, 0, 3 * SZ_4K));
}

/* As rdma_rw does: map while valid, then invalidate, register and READ in one post. */
static void remap_while_valid(struct kunit *test)
{
	struct pair *pair = connect_regions(test);
	struct end *owner = &pair->b, *peer = &pair->a;
	struct ib_send_wr invalidation = { .opcode = IB_WR_LOCAL_INV };
	struct ib_sge sge = { .length = REGION_SIZE };
	struct ib_rdma_wr read = { .wr = { .opcode = IB_WR_RDMA_READ, .sg_list = &sge } };
	struct ib_mr *mr = owner->mr;
	struct ib_reg_wr reg;
	u64 old_iova;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	register_region(test, owner, OPEN);
	old_iova = mr->iova;
	KUNIT_ASSERT_EQ(test, CHUNKS, map(owner, CHUNKS, 0, SZ_4K));
	KUNIT_EXPECT_EQ(test, 0, move(test, IB_WR_RDMA_WRITE, old_iova, mr->rkey, CHUNK));
	expect_chunks(test, 1, 0);

	get_random_bytes(peer->buf, REGION_SIZE);
	KUNIT_ASSERT_EQ(test, CHUNKS, map(peer, CHUNKS, 0, SZ_4K));
	register_region(test, peer, IB_ACCESS_REMOTE_READ);

	invalidation.ex.invalidate_rkey = mr->rkey;
	invalidation.next = &reg.wr;
	reg = registration(mr, IB_ACCESS_LOCAL_WRITE);
	reg.wr.next = &read.wr;
	sge.addr = mr->iova;
	sge.lkey = mr->lkey;
	read.wr.num_sge = 1;
	read.remote_addr = peer->mr->iova;
	read.rkey = peer->mr->rkey;
	KUNIT_ASSERT_EQ(test, IB_WC_SUCCESS, run(test, owner, &invalidation));
	KUNIT_ASSERT_EQ(test, IB_WC_SUCCESS, outcome(test, owner));
	KUNIT_ASSERT_EQ(test, IB_WC_SUCCESS, outcome(test, owner));
	KUNIT_EXPECT_EQ(test, 0, memcmp(owner->buf, peer->buf, REGION_SIZE));
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));
}

/* As the rtrs server does: one mapping, and a new key for each use. */
static void register_again(struct kunit *test)
{
	struct end *owner = &connect_regions(test)->b;
	struct ib_mr *mr = owner->mr;

	KUNIT_ASSERT_EQ(test, 2, map(owner, 2, 0, CHUNK));
	for (int i = 0; i < 3; i++) {
		u32 old = mr->rkey;

		/* The first time, it is free already. */
		KUNIT_EXPECT_EQ(test, 0, invalidate(test, owner, IB_WR_LOCAL_INV, old));
		register_region(test, owner, OPEN);
		KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR,
				move(test, IB_WR_RDMA_WRITE, mr->iova, old, 1));
		KUNIT_EXPECT_NE(test, 0, invalidate(test, owner, IB_WR_LOCAL_INV, old));
		KUNIT_EXPECT_EQ(test, IB_WC_SUCCESS, write_region(test, mr));
		expect_chunks(test, 2, 0);
	}
}

static void peer_invalidates(struct kunit *test)
{
	struct pair *pair = connect_regions(test);
	struct end *owner = &pair->b;
	struct ib_recv_wr receive = {};
	struct ib_mr *mr = owner->mr;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	register_region(test, owner, OPEN);
	KUNIT_ASSERT_EQ(test, 0, ib_post_recv(owner->qp, &receive, NULL));
	KUNIT_ASSERT_EQ(test, 0, invalidate(test, &pair->a, IB_WR_SEND_WITH_INV, mr->rkey));
	KUNIT_ASSERT_EQ(test, IB_WC_SUCCESS, outcome(test, owner));
	KUNIT_EXPECT_TRUE(test, owner->wc.wc_flags & IB_WC_WITH_INVALIDATE);
	KUNIT_EXPECT_EQ(test, mr->rkey, owner->wc.ex.invalidate_rkey);
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));

	/* This one is not the peer's to invalidate. */
	register_region(test, owner, IB_ACCESS_LOCAL_WRITE);
	KUNIT_ASSERT_EQ(test, 0, ib_post_recv(owner->qp, &receive, NULL));
	KUNIT_EXPECT_NE(test, 0, invalidate(test, &pair->a, IB_WR_SEND_WITH_INV, mr->rkey));
}

static void bad_registrations(struct kunit *test)
{
	struct pair *pair = connect_regions(test);
	struct end *owner = &pair->b;
	struct ib_mr *mr = owner->mr;
	struct ib_reg_wr wr;
	u32 valid;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	wr = registration(mr, IB_ACCESS_REMOTE_WRITE);
	KUNIT_EXPECT_NE(test, IB_WC_SUCCESS, run(test, owner, &wr.wr));
	wr.access = OPEN;
	mr->length++;
	KUNIT_EXPECT_NE(test, IB_WC_SUCCESS, run(test, owner, &wr.wr));
	mr->length--;
	/* That QP has another protection domain. */
	if (pair->a.device == owner->device)
		KUNIT_EXPECT_NE(test, IB_WC_SUCCESS, run(test, &pair->a, &wr.wr));
	wr.key ^= 0x100;
	KUNIT_EXPECT_EQ(test, -EINVAL, ib_post_send(owner->qp, &wr.wr, NULL));
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));

	register_region(test, owner, OPEN);
	valid = mr->rkey;
	wr = registration(mr, OPEN);
	KUNIT_EXPECT_NE(test, IB_WC_SUCCESS, run(test, owner, &wr.wr));
	KUNIT_EXPECT_NE(test, 0, invalidate(test, &pair->a, IB_WR_LOCAL_INV, valid));
	KUNIT_EXPECT_EQ(test, 0, move(test, IB_WR_RDMA_WRITE, mr->iova, valid, 1));
}

static void deregister_while_valid(struct kunit *test)
{
	struct end *owner = &connect_regions(test)->b;
	u64 iova;
	u32 key;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	register_region(test, owner, OPEN);
	iova = owner->mr->iova;
	key = owner->mr->rkey;
	KUNIT_ASSERT_EQ(test, 0, ib_dereg_mr(owner->mr));
	owner->mr = NULL;
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, move(test, IB_WR_RDMA_WRITE, iova, key, CHUNK));
	KUNIT_EXPECT_NULL(test, memchr_inv(owner->buf, 0, REGION_SIZE));
}

/* Maps @pages pages, which are the chunks of the buffer again and again, the last one first. */
static void map_repeatedly(struct kunit *test, struct end *end, u32 pages)
{
	const u32 count = pages / (CHUNK / SZ_4K);
	struct scatterlist *sg;
	struct sg_table table;
	int i, mapped;

	KUNIT_ASSERT_EQ(test, 0, sg_alloc_table(&table, count, GFP_KERNEL));
	for_each_sgtable_sg(&table, sg, i)
		sg_set_buf(sg, end->buf + (CHUNKS - 1 - i % CHUNKS) * CHUNK, CHUNK);
	ib_dma_map_sg(end->device, table.sgl, count, DMA_BIDIRECTIONAL);
	mapped = ib_map_mr_sg(end->mr, table.sgl, count, NULL, SZ_4K);
	sg_free_table(&table);
	KUNIT_ASSERT_EQ(test, count, mapped);
}

/* SMC makes a region for each buffer, whatever the device advertises. rxe serves up to a GiB. */
static void large_regions(struct kunit *test)
{
	static const u32 sizes[] = { SZ_4M, SZ_1G };
	struct end *owner = &connect_regions(test)->b;

	for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
		const u32 pages = sizes[i] / SZ_4K;
		struct ib_mr *mr = ib_alloc_mr(owner->pd, IB_MR_TYPE_MEM_REG, pages);

		KUNIT_ASSERT_NOT_ERR_OR_NULL(test, mr);
		KUNIT_EXPECT_LE(test, pages, owner->device->attrs.max_fast_reg_page_list_len);
		ib_dereg_mr(owner->mr);
		owner->mr = mr;
		map_repeatedly(test, owner, pages);
		register_region(test, owner, OPEN);
		KUNIT_EXPECT_EQ(test, IB_WC_SUCCESS,
				move(test, IB_WR_RDMA_WRITE, mr->iova + sizes[i] - REGION_SIZE,
				     mr->rkey, REGION_SIZE));
		expect_chunks(test, CHUNKS, 0);
		KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR,
				move(test, IB_WR_RDMA_WRITE, mr->iova + sizes[i], mr->rkey, 1));
	}
}

static void limits(struct kunit *test)
{
	struct end *owner = &connect_regions(test)->b;
	u32 most = owner->device->attrs.max_fast_reg_page_list_len;

	KUNIT_EXPECT_PTR_EQ(test, ERR_PTR(-EINVAL),
			    ib_alloc_mr(owner->pd, IB_MR_TYPE_MEM_REG, most + 1));
	KUNIT_EXPECT_PTR_EQ(test, ERR_PTR(-EOPNOTSUPP),
			    ib_alloc_mr(owner->pd, IB_MR_TYPE_SG_GAPS, 1));

	/* A region takes no more pages than it was made for. */
	ib_dereg_mr(owner->mr);
	owner->mr = ib_alloc_mr(owner->pd, IB_MR_TYPE_MEM_REG, 2);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, owner->mr);
	KUNIT_EXPECT_EQ(test, 2, map(owner, CHUNKS, 0, CHUNK));
	KUNIT_EXPECT_EQ(test, 2 * CHUNK, owner->mr->length);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(each_page_size, each_path),
	KUNIT_CASE_PARAM(remap_while_valid, each_path),
	KUNIT_CASE_PARAM(register_again, each_path),
	KUNIT_CASE_PARAM(peer_invalidates, each_path),
	KUNIT_CASE_PARAM(bad_registrations, each_path),
	KUNIT_CASE_PARAM(deregister_while_valid, each_path),
	KUNIT_CASE_PARAM(large_regions, each_path),
	KUNIT_CASE_PARAM(limits, each_path),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_fast_reg",
	.test_cases = cases,
};

kunit_test_suite(suite);
