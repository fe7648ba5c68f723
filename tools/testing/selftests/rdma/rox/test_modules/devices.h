/* SPDX-License-Identifier: GPL-2.0 */
/* The devices that kunit.sh makes, and the paths between them. */
#ifndef ROX_TEST_DEVICES_H
#define ROX_TEST_DEVICES_H

#include <kunit/test.h>
#include <linux/delay.h>
#include <rdma/ib_verbs.h>

/* Evaluates to whether @cond came true within 30 seconds. */
#define WAIT_FOR(cond) ({						\
	unsigned long __deadline = jiffies + 30 * HZ;			\
	bool __done;							\
									\
	while (!(__done = (cond)) && time_before(jiffies, __deadline))	\
		usleep_range(200, 400);					\
	__done;								\
})

struct data_path {
	const char *name;
	const char *a, *b;
};

/* Gives a test each struct data_path in turn. */
const void *each_path(struct kunit *test, const void *previous, char *name);

struct ib_device *find_device(struct kunit *test, const char *name);
/* Returns a reference, or NULL if the device has none yet. */
const struct ib_gid_attr *find_ipv4_gid(struct ib_device *device);

#endif
