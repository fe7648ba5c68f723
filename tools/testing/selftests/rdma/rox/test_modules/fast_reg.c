// SPDX-License-Identifier: GPL-2.0
/* Fast registration as storage drivers use it. */
#include <linux/random.h>
#include <linux/sizes.h>
#include <rdma/ib_cache.h>

#include "devices.h"

/* The region is made of chunks of its end's buffer, in reverse order. */
#define CHUNKS 4
#define CHUNK SZ_64K
#define SIZE (CHUNKS * CHUNK)
#define OPEN (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE | IB_ACCESS_REMOTE_READ)

struct end {
	struct ib_device *device;
	const struct ib_gid_attr *gid;
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct ib_mr *mr;
	u8 *buf;
	struct ib_wc wc;
};

/* The owner registers its region, and the peer uses that. */
struct bed {
	struct end owner, peer;
	u32 psn;
};

static void end_destroy(void *data)
{
	struct end *end = data;

	if (!IS_ERR_OR_NULL(end->qp))
		ib_destroy_qp(end->qp);
	if (!IS_ERR_OR_NULL(end->mr))
		ib_dereg_mr(end->mr);
	if (!IS_ERR_OR_NULL(end->cq))
		ib_destroy_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	if (end->gid)
		rdma_put_gid_attr(end->gid);
}

static void end_create(struct kunit *test, struct end *end, const char *name)
{
	struct ib_cq_init_attr cq_attr = { .cqe = 16 };
	struct ib_qp_init_attr attr = { .cap = { 8, 8, 1, 1 }, .qp_type = IB_QPT_RC };

	end->device = find_device(test, name);
	/* A power of two, so it is aligned to its size. */
	end->buf = kunit_kzalloc(test, SIZE, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, end->buf);
	KUNIT_ASSERT_EQ(test, 0, kunit_add_action_or_reset(test, end_destroy, end));
	KUNIT_ASSERT_TRUE(test, WAIT_FOR(end->gid = find_ipv4_gid(end->device)));

	end->pd = ib_alloc_pd(end->device, 0);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->pd);
	end->cq = ib_create_cq(end->device, NULL, NULL, NULL, &cq_attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->cq);
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	end->qp = ib_create_qp(end->pd, &attr);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->qp);
	end->mr = ib_alloc_mr(end->pd, IB_MR_TYPE_MEM_REG, SIZE / SZ_4K);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, end->mr);
}

static void end_connect(struct kunit *test, struct end *end, struct end *peer, u32 psn)
{
	static const int masks[] = {
		[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			       IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
		[IB_QPS_RTS] = IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_SQ_PSN |
			       IB_QP_MAX_QP_RD_ATOMIC,
	};
	struct ib_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = OPEN,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = peer->qp->qp_num,
		.rq_psn = psn,
		.sq_psn = psn,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 19,
		.retry_cnt = 7,
		.ah_attr.type = RDMA_AH_ATTR_TYPE_ROCE,
	};
	union ib_gid dgid = peer->gid->gid;

	rdma_ah_set_port_num(&attr.ah_attr, 1);
	rdma_ah_set_grh(&attr.ah_attr, &dgid, 0, end->gid->index, 64, 0);
	KUNIT_ASSERT_EQ(test, 0, rdma_read_gid_l2_fields(peer->gid, NULL, attr.ah_attr.roce.dmac));
	for (attr.qp_state = IB_QPS_RESET; attr.qp_state <= IB_QPS_RTS; attr.qp_state++)
		KUNIT_ASSERT_EQ(test, 0,
				ib_modify_qp(end->qp, &attr, IB_QP_STATE | masks[attr.qp_state]));
}

/* Connects the QPs afresh, whatever state they are in. */
static void connect(struct kunit *test)
{
	struct bed *bed = test->priv;

	bed->psn += 0x10000;
	end_connect(test, &bed->owner, &bed->peer, bed->psn);
	end_connect(test, &bed->peer, &bed->owner, bed->psn);
}

static struct bed *bed_create(struct kunit *test)
{
	const struct data_path *path = test->param_value;
	struct bed *bed = kunit_kzalloc(test, sizeof(*bed), GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, bed);
	test->priv = bed;
	end_create(test, &bed->owner, path->a);
	end_create(test, &bed->peer, path->b);
	connect(test);
	return bed;
}

/* Waits for the next completion. After a failure, the QPs are connected afresh. */
static enum ib_wc_status outcome(struct kunit *test, struct end *end)
{
	KUNIT_ASSERT_TRUE(test, WAIT_FOR(ib_poll_cq(end->cq, 1, &end->wc) == 1));
	if (end->wc.status)
		connect(test);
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
	struct end *peer = &((struct bed *)test->priv)->peer;
	struct ib_sge sge = { (uintptr_t)peer->buf, len, peer->pd->local_dma_lkey };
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
static void expect_same_data(struct kunit *test, int count, unsigned int skip)
{
	struct bed *bed = test->priv;
	u8 *next = bed->peer.buf;

	while (count--) {
		KUNIT_EXPECT_EQ(test, 0,
				memcmp(next, bed->owner.buf + count * CHUNK + skip, CHUNK - skip));
		next += CHUNK - skip;
		skip = 0;
	}
}

static void each_page_size(struct kunit *test)
{
	struct end *owner = &bed_create(test)->owner;
	const unsigned int skip = SZ_4K + 5;
	struct ib_mr *mr = owner->mr;

	for (unsigned int size = SZ_4K; size <= CHUNK; size *= 4) {
		KUNIT_ASSERT_EQ(test, CHUNKS, map(owner, CHUNKS, skip, size));
		/* NFS puts its own number there. */
		mr->iova = 0x1234ULL << 32 | (u32)mr->iova;
		register_region(test, owner, OPEN);
		KUNIT_EXPECT_EQ(test, IB_WC_SUCCESS, write_region(test, mr));
		expect_same_data(test, CHUNKS, skip);
		KUNIT_EXPECT_EQ(test, IB_WC_SUCCESS,
				move(test, IB_WR_RDMA_READ, mr->iova, mr->rkey, mr->length));
		expect_same_data(test, CHUNKS, skip);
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
	struct bed *bed = bed_create(test);
	struct end *owner = &bed->owner, *peer = &bed->peer;
	struct ib_send_wr invalidation = { .opcode = IB_WR_LOCAL_INV };
	struct ib_sge sge = { .length = SIZE };
	struct ib_rdma_wr read = { .wr = { .opcode = IB_WR_RDMA_READ, .sg_list = &sge } };
	struct ib_mr *mr = owner->mr;
	struct ib_reg_wr reg;
	u64 old_iova;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	register_region(test, owner, OPEN);
	old_iova = mr->iova;
	KUNIT_ASSERT_EQ(test, CHUNKS, map(owner, CHUNKS, 0, SZ_4K));
	KUNIT_EXPECT_EQ(test, 0, move(test, IB_WR_RDMA_WRITE, old_iova, mr->rkey, CHUNK));
	expect_same_data(test, 1, 0);

	get_random_bytes(peer->buf, SIZE);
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
	KUNIT_EXPECT_EQ(test, 0, memcmp(owner->buf, peer->buf, SIZE));
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));
}

/* As the rtrs server does: one mapping, and a new key for each use. */
static void register_again(struct kunit *test)
{
	struct end *owner = &bed_create(test)->owner;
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
		expect_same_data(test, 2, 0);
	}
}

static void peer_invalidates(struct kunit *test)
{
	struct bed *bed = bed_create(test);
	struct end *owner = &bed->owner;
	struct ib_recv_wr receive = {};
	struct ib_mr *mr = owner->mr;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	register_region(test, owner, OPEN);
	KUNIT_ASSERT_EQ(test, 0, ib_post_recv(owner->qp, &receive, NULL));
	KUNIT_ASSERT_EQ(test, 0, invalidate(test, &bed->peer, IB_WR_SEND_WITH_INV, mr->rkey));
	KUNIT_ASSERT_EQ(test, IB_WC_SUCCESS, outcome(test, owner));
	KUNIT_EXPECT_TRUE(test, owner->wc.wc_flags & IB_WC_WITH_INVALIDATE);
	KUNIT_EXPECT_EQ(test, mr->rkey, owner->wc.ex.invalidate_rkey);
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));

	/* This one is not the peer's to invalidate. */
	register_region(test, owner, IB_ACCESS_LOCAL_WRITE);
	KUNIT_ASSERT_EQ(test, 0, ib_post_recv(owner->qp, &receive, NULL));
	KUNIT_EXPECT_NE(test, 0, invalidate(test, &bed->peer, IB_WR_SEND_WITH_INV, mr->rkey));
}

static void bad_registrations(struct kunit *test)
{
	struct bed *bed = bed_create(test);
	struct end *owner = &bed->owner;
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
	if (bed->peer.device == owner->device)
		KUNIT_EXPECT_NE(test, IB_WC_SUCCESS, run(test, &bed->peer, &wr.wr));
	wr.key ^= 0x100;
	KUNIT_EXPECT_EQ(test, -EINVAL, ib_post_send(owner->qp, &wr.wr, NULL));
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, write_region(test, mr));

	register_region(test, owner, OPEN);
	valid = mr->rkey;
	wr = registration(mr, OPEN);
	KUNIT_EXPECT_NE(test, IB_WC_SUCCESS, run(test, owner, &wr.wr));
	KUNIT_EXPECT_NE(test, 0, invalidate(test, &bed->peer, IB_WR_LOCAL_INV, valid));
	KUNIT_EXPECT_EQ(test, 0, move(test, IB_WR_RDMA_WRITE, mr->iova, valid, 1));
}

static void deregister_while_valid(struct kunit *test)
{
	struct end *owner = &bed_create(test)->owner;
	u64 iova;
	u32 key;

	KUNIT_ASSERT_EQ(test, 1, map(owner, 1, 0, SZ_4K));
	register_region(test, owner, OPEN);
	iova = owner->mr->iova;
	key = owner->mr->rkey;
	KUNIT_ASSERT_EQ(test, 0, ib_dereg_mr(owner->mr));
	owner->mr = NULL;
	KUNIT_EXPECT_EQ(test, IB_WC_REM_ACCESS_ERR, move(test, IB_WR_RDMA_WRITE, iova, key, CHUNK));
	KUNIT_EXPECT_NULL(test, memchr_inv(owner->buf, 0, SIZE));
}

static void limits(struct kunit *test)
{
	struct end *owner = &bed_create(test)->owner;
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
	KUNIT_CASE_PARAM(limits, each_path),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_fast_reg",
	.test_cases = cases,
};

kunit_test_suite(suite);
