// SPDX-License-Identifier: GPL-2.0

#include <linux/crc32.h>
#include <linux/mm.h>
#include <linux/percpu.h>
#include <linux/random.h>
#include <linux/siphash.h>
#include <linux/string.h>
#include <linux/vmalloc.h>

#include "pmem.c"
#include "regions.c"
#ifdef CONFIG_INFINIBAND_ON_DEMAND_PAGING
#include "mirror.c"
#endif

/* In C, so that Rust assumes nothing about memory that others may change. */
void rdma_helper_copy_bytes(u8 *dst, const u8 *src, size_t len)
{
	bool apart = dst + len <= src || src + len <= dst;

	/* Like DMA, this may race with any other access to the memory. */
	data_race(apart ? memcpy(dst, src, len) : memmove(dst, src, len));
}

void *rdma_helper_vzalloc_account(size_t size)
{
	return __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
}

u64 __percpu *rdma_helper_percpu_counters_alloc(size_t count)
{
	return __alloc_percpu_gfp(array_size(count, sizeof(u64)),
				  SMP_CACHE_BYTES, GFP_KERNEL_ACCOUNT);
}

void rdma_helper_percpu_counter_add(u64 __percpu *counters, size_t index,
				    u64 amount)
{
	this_cpu_add(counters[index], amount);
}

u64 rdma_helper_percpu_counter_sum(u64 __percpu *counters, size_t index)
{
	u64 sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu_ptr(counters, cpu)[index]);
	return sum;
}

u64 rdma_helper_seeded_random(u64 seed, u64 position)
{
	const siphash_key_t key = { { seed } };

	return siphash_1u64(position, &key);
}
