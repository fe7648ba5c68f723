// SPDX-License-Identifier: GPL-2.0
/* Another driver's device that has rox's driver id, and none of its data. */
#include <linux/etherdevice.h>
#include <linux/rtnetlink.h>

#include "devices.h"

struct impostor {
	struct ib_device ibdev;
};

static int query_device(struct ib_device *device, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	return 0;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	return 0;
}

static int get_port_immutable(struct ib_device *device, u32 port,
			      struct ib_port_immutable *immutable)
{
	return 0;
}

static void dealloc_driver(struct ib_device *device)
{
}

static const struct ib_device_ops ops = {
	.owner = THIS_MODULE,
	.dealloc_driver = dealloc_driver,
	.get_port_immutable = get_port_immutable,
	.query_device = query_device,
	.query_port = query_port,
};

static const struct net_device_ops netdev_ops;

static void rox_leaves_it_alone(struct kunit *test)
{
	enum rdma_driver_id id = find_device(test, "kst_a")->ops.driver_id;
	struct impostor *impostor;
	struct net_device *ndev;
	struct ib_device *ibdev;

	ndev = alloc_netdev(0, "kst%d", NET_NAME_ENUM, ether_setup);
	KUNIT_ASSERT_NOT_NULL(test, ndev);
	ndev->netdev_ops = &netdev_ops;
	ndev->needs_free_netdev = true;
	KUNIT_ASSERT_EQ(test, 0, register_netdev(ndev));

	impostor = ib_alloc_device(impostor, ibdev);
	KUNIT_ASSERT_NOT_NULL(test, impostor);
	ibdev = &impostor->ibdev;
	ibdev->node_type = RDMA_NODE_IB_CA;
	ibdev->phys_port_cnt = 1;
	ib_set_device_ops(ibdev, &ops);
	ibdev->ops.driver_id = id;
	KUNIT_ASSERT_EQ(test, 0, ib_device_set_netdev(ibdev, ndev, 1));
	KUNIT_ASSERT_EQ(test, 0, ib_register_device(ibdev, "kst_impostor", NULL));
	get_device(&ibdev->dev);

	/* A device of rox's would follow the first change, and be removed after the second. */
	rtnl_lock();
	KUNIT_EXPECT_EQ(test, 0, dev_set_mtu(ndev, 1000));
	unregister_netdevice(ndev);
	flush_work(&ibdev->unregistration_work);
	KUNIT_EXPECT_NE(test, 0, refcount_read(&ibdev->refcount));
	ib_device_set_netdev(ibdev, NULL, 1);
	rtnl_unlock();

	ib_unregister_device(ibdev);
	put_device(&ibdev->dev);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(rox_leaves_it_alone),
	{}
};

static struct kunit_suite suite = {
	.name = "rox_impostor",
	.test_cases = cases,
};

kunit_test_suite(suite);
