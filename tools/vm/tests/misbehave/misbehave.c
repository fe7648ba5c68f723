// SPDX-License-Identifier: GPL-2.0
/* Makes the guest's kernel report a fault, which tools/vm/run must notice. */

#include <linux/module.h>
#include <linux/slab.h>

static bool warn;
module_param(warn, bool, 0);

static unsigned int leaks;
module_param(leaks, uint, 0);

/* Not __init, so that a leak's backtrace can still name it. */
static int misbehave_init(void)
{
	WARN_ON(warn);

	/* The slab allocator's caches keep stale pointers to the last few. */
	while (leaks--) {
		void *object = kzalloc(64, GFP_KERNEL);

		/* The compiler may drop an allocation that nothing uses. */
		barrier_data(object);
	}
	return 0;
}
module_init(misbehave_init);

MODULE_DESCRIPTION("Faults for testing the rox test bed");
MODULE_LICENSE("GPL");
