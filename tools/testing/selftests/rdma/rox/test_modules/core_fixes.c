// SPDX-License-Identifier: GPL-2.0
/*
 * Reproducers for the faults in the RDMA core that rox's series mends. They use a mock device,
 * because rox works around two of them. On a kernel without the fixes they fail, but do no harm.
 */
#include <kunit/test.h>
#include <linux/etherdevice.h>
#include <linux/rtnetlink.h>
#include <rdma/ib_cache.h>
#include <trace/events/printk.h>

/* A port's default GIDs: one for each version of RoCE. */
#define GIDS 2

struct mock {
	struct ib_device device;
	struct completion gid_added;
	/* Makes query_port fail, and from then on add_gid, so that the table gains nothing. */
	bool fails, has_failed;
	atomic_t refused_gids;
};

struct fixture {
	struct net_device *netdev;
	struct mock *mock;
	struct ib_qp qp;
};

static struct mock *to_mock(struct ib_device *device)
{
	return container_of(device, struct mock, device);
}

static int get_port_immutable(struct ib_device *device, u32 port, struct ib_port_immutable *out)
{
	out->gid_tbl_len = GIDS;
	out->core_cap_flags = RDMA_CORE_CAP_PROT_ROCE | RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP;
	return 0;
}

static int query_device(struct ib_device *device, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	return 0;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	struct mock *mock = to_mock(device);

	WRITE_ONCE(mock->has_failed, mock->fails);
	attr->gid_tbl_len = GIDS;
	return mock->fails ? -EIO : 0;
}

static int add_gid(const struct ib_gid_attr *attr, void **context)
{
	struct mock *mock = to_mock(attr->device);

	if (READ_ONCE(mock->has_failed)) {
		atomic_inc(&mock->refused_gids);
		return -ENODEV;
	}
	complete(&mock->gid_added);
	return 0;
}

static int del_gid(const struct ib_gid_attr *attr, void **context)
{
	return 0;
}

static int modify_qp(struct ib_qp *qp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	return 0;
}

static const struct ib_device_ops mock_ops = {
	.owner = THIS_MODULE,
	.add_gid = add_gid,
	.del_gid = del_gid,
	.get_port_immutable = get_port_immutable,
	.modify_qp = modify_qp,
	.query_device = query_device,
	.query_port = query_port,
};

KUNIT_DEFINE_ACTION_WRAPPER(free_netdev_action, free_netdev, struct net_device *);
KUNIT_DEFINE_ACTION_WRAPPER(unregister_netdev_action, unregister_netdev, struct net_device *);
KUNIT_DEFINE_ACTION_WRAPPER(put_device_action, put_device, struct device *);
KUNIT_DEFINE_ACTION_WRAPPER(dealloc_action, ib_dealloc_device, struct ib_device *);
KUNIT_DEFINE_ACTION_WRAPPER(unregister_action, ib_unregister_device, struct ib_device *);
KUNIT_DEFINE_ACTION_WRAPPER(put_gid_action, rdma_put_gid_attr, const struct ib_gid_attr *);

static void defer(struct kunit *test, kunit_action_t *action, const void *object)
{
	KUNIT_ASSERT_EQ(test, 0, kunit_add_action_or_reset(test, action, (void *)object));
}

static struct mock *create_mock(struct kunit *test, struct net_device *netdev)
{
	struct mock *mock = ib_alloc_device(mock, device);

	KUNIT_ASSERT_NOT_NULL(test, mock);
	defer(test, put_device_action, get_device(&mock->device.dev));
	defer(test, dealloc_action, &mock->device);
	init_completion(&mock->gid_added);
	mock->device.node_type = RDMA_NODE_IB_CA;
	mock->device.phys_port_cnt = 1;
	ib_set_device_ops(&mock->device, &mock_ops);
	KUNIT_ASSERT_EQ(test, 0, ib_device_set_netdev(&mock->device, netdev, 1));
	return mock;
}

static int set_up(struct kunit *test)
{
	struct fixture *self = kunit_kzalloc(test, sizeof(*self), GFP_KERNEL);
	static const struct net_device_ops no_ops;
	struct ib_device *device;

	KUNIT_ASSERT_NOT_NULL(test, self);
	test->priv = self;

	self->netdev = alloc_netdev(0, "kst_mock%d", NET_NAME_ENUM, ether_setup);
	KUNIT_ASSERT_NOT_NULL(test, self->netdev);
	defer(test, free_netdev_action, self->netdev);
	self->netdev->netdev_ops = &no_ops;
	eth_hw_addr_random(self->netdev);
	KUNIT_ASSERT_EQ(test, 0, register_netdev(self->netdev));
	defer(test, unregister_netdev_action, self->netdev);

	self->mock = create_mock(test, self->netdev);
	device = &self->mock->device;
	KUNIT_ASSERT_EQ(test, 0, ib_register_device(device, "kst_mock%d", NULL));
	defer(test, unregister_action, device);

	/* This is all that ib_modify_qp() needs of a QP. */
	self->qp.device = device;
	self->qp.real_qp = &self->qp;
	self->qp.qp_type = IB_QPT_RC;
	self->qp.port = 1;
	return 0;
}

static void count_psn_lines(void *count, const char *text, size_t len)
{
	if (strnstr(text, "psn overflow", len))
		atomic_inc(count);
}

/* "RDMA/core: Rate-limit the warnings about oversize PSNs" */
static void oversize_psns_do_not_flood_the_log(struct kunit *test)
{
	struct fixture *self = test->priv;
	atomic_t lines = ATOMIC_INIT(0);
	const int calls = 50;

	KUNIT_ASSERT_EQ(test, 0, register_trace_console(count_psn_lines, &lines));
	for (int i = 0; i < calls; i++) {
		struct ib_qp_attr attr = { .rq_psn = BIT(24), .sq_psn = BIT(24) };

		KUNIT_EXPECT_EQ(test, 0,
				ib_modify_qp(&self->qp, &attr, IB_QP_RQ_PSN | IB_QP_SQ_PSN));
	}
	unregister_trace_console(count_psn_lines, &lines);
	tracepoint_synchronize_unregister();
	KUNIT_EXPECT_LT(test, atomic_read(&lines), calls);
}

/* The start of the core's private struct ib_gid_table_entry. */
struct gid_entry {
	struct kref kref;
	struct work_struct del_work;
	struct ib_gid_attr attr;
};

struct path_changer {
	struct work_struct work;
	struct ib_qp *qp;
	const struct ib_gid_attr *gid;
	refcount_t *references;
	unsigned int references_before;
	int error;
};

/* So many references that a test cannot drop them all. */
#define BALLAST BIT(28)

static void change_path(struct work_struct *work)
{
	struct path_changer *changer = from_work(changer, work, work);
	struct ib_qp_attr attr = { .ah_attr = { .type = RDMA_AH_ATTR_TYPE_ROCE, .port_num = 1 } };
	unsigned long end = jiffies + HZ / 20;

	rdma_ah_set_grh(&attr.ah_attr, NULL, 0, changer->gid->index, 64, 0);
	do {
		changer->error = ib_modify_qp(changer->qp, &attr, IB_QP_AV);
		cond_resched();
	} while (!changer->error && time_before(jiffies, end));
}

static struct path_changer *create_changer(struct kunit *test, struct ib_qp *qp, int gid_index)
{
	struct path_changer *changer = kunit_kzalloc(test, sizeof(*changer), GFP_KERNEL);
	unsigned int with_one_more;

	KUNIT_ASSERT_NOT_NULL(test, changer);
	INIT_WORK(&changer->work, change_path);
	changer->qp = qp;
	changer->gid = rdma_get_gid_attr(qp->device, 1, gid_index);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, changer->gid);
	defer(test, put_gid_action, changer->gid);

	changer->references = &container_of(changer->gid, struct gid_entry, attr)->kref.refcount;
	changer->references_before = refcount_read(changer->references);
	rdma_hold_gid_attr(changer->gid);
	with_one_more = refcount_read(changer->references);
	rdma_put_gid_attr(changer->gid);
	KUNIT_ASSERT_EQ_MSG(test, with_one_more, changer->references_before + 1,
			    "struct gid_entry no longer matches the core's");
	return changer;
}

/* "RDMA/core: Swap a QP's GID reference atomically" */
static void racing_path_changes_keep_gid_references(struct kunit *test)
{
	struct fixture *self = test->priv;
	struct path_changer *changers[GIDS];
	int surplus[GIDS] = {};

	for (int i = 0; i < GIDS; i++)
		changers[i] = create_changer(test, &self->qp, i);

	for (int round = 0; round < 20 && !surplus[0] && !surplus[1]; round++) {
		for (int i = 0; i < GIDS; i++)
			refcount_set(changers[i]->references, BALLAST);
		for (int i = 0; i < GIDS; i++)
			queue_work_on(cpumask_local_spread(i, NUMA_NO_NODE), system_percpu_wq,
				      &changers[i]->work);
		for (int i = 0; i < GIDS; i++) {
			flush_work(&changers[i]->work);
			KUNIT_EXPECT_EQ(test, 0, changers[i]->error);
		}

		/* As ib_destroy_qp() would. */
		if (self->qp.av_sgid_attr)
			rdma_put_gid_attr(self->qp.av_sgid_attr);
		self->qp.av_sgid_attr = NULL;
		for (int i = 0; i < GIDS; i++) {
			surplus[i] = refcount_read(changers[i]->references) - BALLAST;
			refcount_set(changers[i]->references, changers[i]->references_before);
		}
	}
	KUNIT_EXPECT_EQ(test, 0, surplus[0]);
	KUNIT_EXPECT_EQ(test, 0, surplus[1]);
}

/* "RDMA/core: Stop GID updates when the cache cannot be set up" */
static void failed_registration_ends_gid_updates(struct kunit *test)
{
	struct fixture *self = test->priv;
	struct mock *failing = create_mock(test, self->netdev);

	failing->fails = true;
	KUNIT_ASSERT_EQ(test, -EIO, ib_register_device(&failing->device, "kst_mock%d", NULL));
	atomic_set(&failing->refused_gids, 0);

	/* The registered device on the same netdev shows when the core handles the event. */
	reinit_completion(&self->mock->gid_added);
	rtnl_lock();
	call_netdevice_notifiers(NETDEV_CHANGEADDR, self->netdev);
	rtnl_unlock();
	KUNIT_EXPECT_NE(test, 0, wait_for_completion_timeout(&self->mock->gid_added, 30 * HZ));

	/* This waits for the core to finish its walk over the devices. */
	kunit_release_action(test, dealloc_action, &failing->device);
	KUNIT_EXPECT_EQ(test, 0, atomic_read(&failing->refused_gids));
}

static struct kunit_case cases[] = {
	KUNIT_CASE(oversize_psns_do_not_flood_the_log),
	KUNIT_CASE_SLOW(racing_path_changes_keep_gid_references),
	KUNIT_CASE(failed_registration_ends_gid_updates),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_core_fixes",
	.init = set_up,
	.test_cases = cases,
};

kunit_test_suite(suite);
