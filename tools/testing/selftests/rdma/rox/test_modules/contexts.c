// SPDX-License-Identifier: GPL-2.0
/* Polling modes, draining, and the verbs that must work in any context. */
#include <linux/irq_work.h>

#include "ends.h"

static void notification(struct kunit *test)
{
	const int flags = IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS;
	struct pair *pair = connect(test, PLAIN_CQ);
	struct end *a = &pair->a;

	KUNIT_EXPECT_EQ(test, 0, ib_req_notify_cq(a->cq, flags));
	KUNIT_ASSERT_EQ(test, 0, post(a, IB_WR_RDMA_WRITE, 0));
	KUNIT_ASSERT_TRUE(test, WAIT_FOR(atomic_read(&a->calls) == 1));
	KUNIT_EXPECT_GT(test, ib_req_notify_cq(a->cq, flags), 0);
	completion(test, a, IB_WC_SUCCESS);
}

static void completions_post_in_each_polling_mode(struct kunit *test)
{
	for (int i = 0; i < ARRAY_SIZE(polling_modes); i++) {
		struct pair *pair = connect(test, polling_modes[i]);

		for (int n = 0; n < DEPTH; n++)
			KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->b, 100));
		atomic_set(&pair->a.chain, DEPTH - 1);
		KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_SEND, 100));

		KUNIT_ASSERT_TRUE(test, WAIT_FOR(has_handled(&pair->a, DEPTH)));
		KUNIT_ASSERT_TRUE(test, WAIT_FOR(has_handled(&pair->b, DEPTH)));
		KUNIT_EXPECT_EQ(test, 0, atomic_read(&pair->a.errors));
		KUNIT_EXPECT_EQ(test, 0, atomic_read(&pair->b.errors));
		expect_same_data(test, pair, 100);
	}
}

static void drain_flushes_in_each_polling_mode(struct kunit *test)
{
	for (int i = 0; i < ARRAY_SIZE(polling_modes); i++) {
		struct pair *pair = connect(test, polling_modes[i]);

		/* The peer posts nothing, so all of these stay outstanding. */
		for (int n = 0; n < 4; n++) {
			KUNIT_ASSERT_EQ(test, 0, post_recv(&pair->a, 100));
			KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_SEND, 5000));
			KUNIT_ASSERT_EQ(test, 0, post(&pair->a, IB_WR_RDMA_READ, 0));
		}
		ib_drain_qp(pair->a.qp);
		KUNIT_EXPECT_EQ(test, 12, atomic_read(&pair->a.errors));
	}
}

static void drain_leaves_an_srq_alone_in_each_polling_mode(struct kunit *test)
{
	for (int i = 0; i < ARRAY_SIZE(polling_modes); i++) {
		struct options options = { IB_QPT_RC, polling_modes[i], true };
		struct pair *pair = connect_with(test, options);
		struct end *a = &pair->a, *b = &pair->b;

		for (int n = 0; n < DEPTH; n++)
			KUNIT_ASSERT_EQ(test, 0, post_recv(b, 100));
		KUNIT_ASSERT_EQ(test, 0, post(a, IB_WR_SEND, 100));
		KUNIT_ASSERT_TRUE(test, WAIT_FOR(has_handled(a, 1)));
		KUNIT_ASSERT_EQ(test, 0, post(b, IB_WR_SEND, 100));

		/* Without the event, this gives up after a minute. */
		ib_drain_qp(b->qp);
		KUNIT_EXPECT_TRUE(test, WAIT_FOR(has_raised(b, IB_EVENT_QP_LAST_WQE_REACHED)));
		KUNIT_EXPECT_TRUE(test, WAIT_FOR(has_handled(b, 2)));
		KUNIT_EXPECT_EQ(test, 1, atomic_read(&b->errors));

		/* Only the receive that was used has left. */
		KUNIT_EXPECT_EQ(test, 0, post_recv(b, 100));
		KUNIT_EXPECT_EQ(test, -ENOMEM, post_recv(b, 100));
	}
}

struct atomic_verbs {
	struct irq_work work;
	struct pair *pair;
	int err;
};

static int use_address_handle(struct pair *pair)
{
	struct rdma_ah_attr attr = address_of(&pair->a, &pair->b);
	struct ib_ah *ah = rdma_create_ah(pair->a.pd, &attr, 0);

	if (IS_ERR(ah))
		return PTR_ERR(ah);
	rdma_destroy_ah(ah, 0);
	return 0;
}

static void use_verbs(struct irq_work *work)
{
	struct atomic_verbs *verbs = container_of(work, struct atomic_verbs, work);
	struct pair *pair = verbs->pair;

	verbs->err = ib_poll_cq(pair->a.cq, 1, &pair->a.wc) ?:
		     ib_req_notify_cq(pair->a.cq, IB_CQ_NEXT_COMP) ?:
		     post_recv(&pair->b, 2000) ?: post(&pair->a, IB_WR_SEND, 1000);
}

enum context { INTERRUPTS_OFF, BOTTOM_HALVES_OFF, HARD_INTERRUPT, CONTEXTS };

static void run_in(enum context context, struct irq_work *work)
{
	if (context == INTERRUPTS_OFF) {
		scoped_guard(irqsave)
			use_verbs(work);
	} else if (context == BOTTOM_HALVES_OFF) {
		local_bh_disable();
		use_verbs(work);
		local_bh_enable();
	} else {
		irq_work_queue(work);
		irq_work_sync(work);
	}
}

static void verbs_work_in_any_context(struct kunit *test)
{
	static const struct options kinds[] = {
		{ IB_QPT_RC, PLAIN_CQ },
		{ IB_QPT_RC, PLAIN_CQ, true },
		{ IB_QPT_UC, PLAIN_CQ },
		{ IB_QPT_UD, PLAIN_CQ },
	};

	for (int i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct pair *pair = connect_with(test, kinds[i]);
		struct atomic_verbs verbs = { .work = IRQ_WORK_INIT(use_verbs), .pair = pair };
		u8 *payload = pair->b.buf + (pair->b.ah ? sizeof(struct ib_grh) : 0);

		for (enum context context = 0; context < CONTEXTS; context++) {
			memset(payload, 0, 1000);
			run_in(context, &verbs.work);
			KUNIT_ASSERT_EQ(test, 0, verbs.err);
			KUNIT_ASSERT_TRUE(test,
					  WAIT_FOR(atomic_read(&pair->a.calls) == context + 1));
			completion(test, &pair->a, IB_WC_SUCCESS);
			completion(test, &pair->b, IB_WC_SUCCESS);
			KUNIT_EXPECT_MEMEQ(test, pair->a.buf, payload, 1000);
		}
	}
}

static void address_handles_need_no_sleep(struct kunit *test)
{
	struct pair *pair = connect_with(test, (struct options){ IB_QPT_UD, PLAIN_CQ });
	int err;

	scoped_guard(irqsave)
		err = use_address_handle(pair);
	KUNIT_EXPECT_EQ(test, 0, err);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(notification, each_path),
	KUNIT_CASE_PARAM(completions_post_in_each_polling_mode, each_path),
	KUNIT_CASE_PARAM(drain_flushes_in_each_polling_mode, each_path),
	KUNIT_CASE_PARAM(drain_leaves_an_srq_alone_in_each_polling_mode, each_path),
	KUNIT_CASE_PARAM(verbs_work_in_any_context, each_path),
	KUNIT_CASE_PARAM(address_handles_need_no_sleep, each_path),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_kernel_contexts",
	.test_cases = cases,
};

kunit_test_suite(suite);
