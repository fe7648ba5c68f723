// SPDX-License-Identifier: GPL-2.0
/* Objects that cannot be made: one too many, or for want of memory. */
#include "ends.h"

struct kind {
	const char *name;
	void *(*create)(struct pair *pair);
	void (*destroy)(void *object);
	/* Where its limit is in struct ib_device_attr, if it can be reached. */
	size_t limit;
};

static void *create_pd(struct pair *pair)
{
	return ib_alloc_pd(pair->a.device, 0);
}

static void destroy_pd(void *pd)
{
	ib_dealloc_pd(pd);
}

static void *create_cq(struct pair *pair)
{
	return ib_create_cq(pair->a.device, NULL, NULL, NULL, &(struct ib_cq_init_attr){ 1 });
}

static void destroy_cq(void *cq)
{
	ib_destroy_cq(cq);
}

static void *create_srq(struct pair *pair)
{
	return ib_create_srq(pair->a.pd, &(struct ib_srq_init_attr){ .attr = { 1, 1 } });
}

static void destroy_srq(void *srq)
{
	ib_destroy_srq(srq);
}

static void *create_ah(struct pair *pair)
{
	struct rdma_ah_attr attr = address_of(&pair->a, &pair->b);

	return rdma_create_ah(pair->a.pd, &attr, RDMA_CREATE_AH_SLEEPABLE);
}

static void destroy_ah(void *ah)
{
	rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
}

static void *create_qp_with(struct end *end, enum ib_qp_type type, struct ib_srq *srq)
{
	struct ib_qp_init_attr attr = {
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = srq,
		.cap = { 2, 2, 2, 2, .max_inline_data = 64 },
		.qp_type = type,
	};

	return ib_create_qp(end->pd, &attr);
}

static void *create_rc_qp(struct pair *pair)
{
	return create_qp_with(&pair->a, IB_QPT_RC, NULL);
}

static void *create_ud_qp_with_srq(struct pair *pair)
{
	return create_qp_with(&pair->a, IB_QPT_UD, pair->a.srq);
}

static void destroy_qp(void *qp)
{
	ib_destroy_qp(qp);
}

static void *create_mr(struct pair *pair)
{
	return ib_alloc_mr(pair->a.pd, IB_MR_TYPE_MEM_REG, 16);
}

static void destroy_mr(void *mr)
{
	ib_dereg_mr(mr);
}

static const struct kind kinds[] = {
	{ "PD", create_pd, destroy_pd, offsetof(struct ib_device_attr, max_pd) },
	{ "CQ", create_cq, destroy_cq, offsetof(struct ib_device_attr, max_cq) },
	{ "SRQ", create_srq, destroy_srq, offsetof(struct ib_device_attr, max_srq) },
	{ "AH", create_ah, destroy_ah, offsetof(struct ib_device_attr, max_ah) },
	{ "RC QP", create_rc_qp, destroy_qp },
	{ "UD QP with an SRQ", create_ud_qp_with_srq, destroy_qp },
	{ "fast region", create_mr, destroy_mr },
};

static struct pair *connect_with_srqs(struct kunit *test)
{
	static const struct data_path path = { "", "kst_a", "kst_a" };

	return connect_on(test, &path, (struct options){ IB_QPT_RC, PLAIN_CQ, .srq = true });
}

/* Makes objects until one is refused, and returns how many. They are destroyed again. */
static u32 room_for(struct kunit *test, struct pair *pair, const struct kind *kind, u32 limit)
{
	void **objects = kvmalloc_array(limit + 1, sizeof(*objects), GFP_KERNEL);
	u32 count = 0;

	KUNIT_ASSERT_NOT_NULL(test, objects);
	while (count <= limit && !IS_ERR(objects[count] = kind->create(pair)))
		count++;
	KUNIT_EXPECT_TRUE_MSG(test, count <= limit && objects[count] == ERR_PTR(-ENOMEM), "%s",
			      kind->name);
	for (u32 i = 0; i < count; i++) {
		kind->destroy(objects[i]);
		cond_resched();
	}
	kvfree(objects);
	return count;
}

static void one_too_many_is_refused(struct kunit *test)
{
	/* The pair has a few, and so has the core for QP 1. */
	const u32 in_use = 8;
	struct pair *pair = connect_with_srqs(test);

	for (const struct kind *kind = kinds; kind->limit; kind++) {
		u32 limit = *(u32 *)((void *)&pair->a.device->attrs + kind->limit);
		void *object;

		KUNIT_EXPECT_GE_MSG(test, room_for(test, pair, kind, limit), limit - in_use, "%s",
				    kind->name);
		object = kind->create(pair);
		KUNIT_ASSERT_NOT_ERR_OR_NULL(test, object);
		kind->destroy(object);
	}
}

static struct kunit_case limit_cases[] = {
	KUNIT_CASE_SLOW(one_too_many_is_refused),
	{}
};

static struct kunit_suite limit_suite = {
	.name = "rox_largest",
	.test_cases = limit_cases,
};

kunit_test_suite(limit_suite);

#ifdef CONFIG_FAILSLAB
KUNIT_ARRAY_PARAM_DESC(kinds, kinds, name);

/* kunit.sh has made sleeping allocations count. kmemleak finds what is not unwound. */
static void each_allocation_fails(struct kunit *test)
{
	const struct kind *kind = test->param_value;
	struct pair *pair = connect_with_srqs(test);
	int failures = 0;
	bool fired = true;

	for (int nth = 1; fired; nth++) {
		void *object;

		current->fail_nth = nth;
		object = kind->create(pair);
		fired = !current->fail_nth;
		current->fail_nth = 0;

		KUNIT_ASSERT_TRUE(test, fired || !IS_ERR(object));
		if (IS_ERR(object))
			failures++;
		else
			kind->destroy(object);
	}
	KUNIT_EXPECT_GT(test, failures, 0);
	KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, 100) ?: post(&pair->a, IB_WR_SEND, 100));
	completion(test, &pair->b, IB_WC_SUCCESS);
}

static struct kunit_case unwind_cases[] = {
	KUNIT_CASE_PARAM(each_allocation_fails, kinds_gen_params),
	{}
};

static struct kunit_suite unwind_suite = {
	.name = "rox_unwind",
	.test_cases = unwind_cases,
};

kunit_test_suite(unwind_suite);
#endif
