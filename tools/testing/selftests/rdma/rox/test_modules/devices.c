// SPDX-License-Identifier: GPL-2.0
/* The module's client of the RDMA core. */
#include <linux/module.h>
#include <net/ipv6.h>
#include <rdma/ib_cache.h>

#include "devices.h"

static const struct data_path paths[] = {
	{ "same_device", "kst_a", "kst_a" },
	{ "udp", "kst_a", "kst_b" },
};

KUNIT_ARRAY_PARAM_DESC(path, paths, name);

const void *each_path(struct kunit *test, const void *previous, char *name)
{
	return path_gen_params(test, previous, name);
}

/* kunit.sh removes no device while the module is loaded. */
static DEFINE_XARRAY(devices);

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *data)
{
	xa_erase(&devices, device->index);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

struct ib_device *find_device(struct kunit *test, const char *name)
{
	struct ib_device *device;
	unsigned long index;

	xa_for_each(&devices, index, device)
		if (!strcmp(dev_name(&device->dev), name))
			break;
	KUNIT_ASSERT_NOT_NULL_MSG(test, device, "no device %s", name);
	return device;
}

const struct ib_gid_attr *find_ipv4_gid(struct ib_device *device)
{
	for (int i = 0; i < device->port_data[1].immutable.gid_tbl_len; i++) {
		const struct ib_gid_attr *gid = rdma_get_gid_attr(device, 1, i);

		if (IS_ERR(gid))
			continue;
		if (ipv6_addr_v4mapped((const struct in6_addr *)gid->gid.raw))
			return gid;
		rdma_put_gid_attr(gid);
	}
	return NULL;
}

static int __init devices_init(void)
{
	return ib_register_client(&client);
}

static void __exit devices_exit(void)
{
	ib_unregister_client(&client);
}

module_init(devices_init);
module_exit(devices_exit);

MODULE_DESCRIPTION("Tests of rox by a kernel verbs user");
MODULE_LICENSE("GPL");
