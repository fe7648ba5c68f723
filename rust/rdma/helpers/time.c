// SPDX-License-Identifier: GPL-2.0

#include <linux/time_namespace.h>
#include <linux/timekeeping.h>

s64 rdma_helper_timens_monotonic_offset(void)
{
	struct timespec64 offset = {};

	timens_add_monotonic(&offset);
	return offset.tv_sec * NSEC_PER_SEC + offset.tv_nsec;
}
