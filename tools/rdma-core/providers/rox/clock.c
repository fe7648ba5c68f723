// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
/* The core clock, computed from the clock page with no call to the driver. */

#include <config.h>

#include <sched.h>
#include <time.h>

#include "rox.h"

/* How far from CLOCK_REALTIME the kernel lets the page drift */
#define PAGE_ERROR_NS NSEC_PER_MSEC

/* Above the drift at which the driver renews the page when it is queried */
#define MAX_DRIFT_NS 250000

/* An update takes a few stores. Any longer, and its writer was preempted. */
#define TRIES_BEFORE_YIELD 1024

static void copy_page(const struct rox_context *ctx,
		      struct roxdv_clock_info *info)
{
	const struct rox_clock_page *page = ctx->clock.addr;
	unsigned int tries;

	for (tries = 1;; tries++) {
		uint32_t sign = rox_load_acquire(&page->info.sign);

		*info = (struct roxdv_clock_info){
			.cycles = page->info.cycles,
			.nsec = page->info.nsec,
			.frac = page->info.frac,
			.mult = page->info.mult,
			.shift = page->info.shift,
			.mask = page->info.mask,
			.start = page->start,
			.base_ns = page->base_ns,
			.khz = page->khz,
			.flags = page->flags,
		};

		/* Finish the copy before checking that nothing changed. */
		atomic_thread_fence(memory_order_acquire);
		if (!(sign & 1) && sign == rox_load_acquire(&page->info.sign))
			return;

		if (tries % TRIES_BEFORE_YIELD == 0)
			sched_yield();
	}
}

/* (value * mult + add) >> shift in 128 bits, a type that 32-bit targets lack */
static uint64_t mul_add_shr(uint64_t value, uint32_t mult, uint64_t add,
			    uint32_t shift)
{
	uint64_t upper = (value >> 32) * mult;
	uint64_t low = (value & UINT32_MAX) * mult;
	uint64_t high = upper >> 32;

	high += __builtin_add_overflow(low, upper << 32, &low);
	high += __builtin_add_overflow(low, add, &low);

	return shift ? (high << (64 - shift)) | (low >> shift) : low;
}

uint64_t roxdv_ticks_to_ns(const struct roxdv_clock_info *info, uint64_t ticks)
{
	uint64_t after = (ticks - info->cycles) & info->mask;
	uint64_t before = (info->cycles - ticks) & info->mask;
	uint64_t round_up = (UINT64_C(1) << info->shift) - 1;

	if (after <= before)
		return info->nsec +
		       mul_add_shr(after, info->mult, info->frac, info->shift);

	/* Rounding the distance up rounds the time down, as on the other side. */
	return info->nsec - mul_add_shr(before, info->mult,
					round_up - info->frac, info->shift);
}

uint64_t rox_read_ns(clockid_t clock)
{
	struct timespec now = {};

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
}

/*
 * A value that changes with the time namespace's offset, and otherwise only when
 * the system's clock steps. The coarse clocks advance together, so it is exact,
 * and the vDSO can read them with any clock source.
 */
uint64_t rox_time_namespace_mark(void)
{
	uint64_t monotonic, real;

	do {
		monotonic = rox_read_ns(CLOCK_MONOTONIC_COARSE);
		real = rox_read_ns(CLOCK_REALTIME_COARSE);
	} while (monotonic != rox_read_ns(CLOCK_MONOTONIC_COARSE));

	return real - monotonic;
}

/*
 * Gets what the process's time namespace adds to CLOCK_MONOTONIC_RAW. Only a
 * lone thread can change namespace, so threads that race store the same offset.
 */
int rox_raw_offset(struct rox_context *ctx, uint64_t *offset_ns)
{
	uint64_t mark = rox_time_namespace_mark();
	struct rox_query_device_resp resp;
	int err;

	if (unlikely(mark != ctx->raw_offset_mark) &&
	    ctx->features & ROX_QUERY_DEVICE_RAW_OFFSET) {
		err = rox_query_driver(&ctx->vctx.context, &resp);
		if (err)
			return err;

		ctx->raw_offset_ns = resp.raw_offset_ns;
		ctx->raw_offset_mark = mark;
	}

	*offset_ns = ctx->raw_offset_ns;
	return 0;
}

static uint64_t ticks_at(const struct roxdv_clock_info *info, uint64_t raw_ns)
{
	uint64_t elapsed = raw_ns - info->base_ns;
	/* Split at the millisecond, which is exact and needs no wider type. */
	uint64_t ticks = elapsed / NSEC_PER_MSEC * info->khz +
			 elapsed % NSEC_PER_MSEC * info->khz / NSEC_PER_MSEC;

	return (info->start + ticks) & info->mask;
}

/*
 * The driver looks at the system's clock only once a second. So compare a copy
 * of the page with it, and get a new one after a step or a change of rate.
 */
static void check_page(struct rox_context *ctx, struct roxdv_clock_info *info)
{
	uint64_t offset_ns, before, raw_ns, after, ns;
	struct rox_query_device_resp resp;

	if (info->flags & ROX_CLOCK_GONE || rox_raw_offset(ctx, &offset_ns))
		return;

	before = rox_read_ns(CLOCK_REALTIME);
	raw_ns = rox_read_ns(CLOCK_MONOTONIC_RAW);
	after = rox_read_ns(CLOCK_REALTIME);
	ns = roxdv_ticks_to_ns(info, ticks_at(info, raw_ns - offset_ns));
	if (ns + MAX_DRIFT_NS >= before && ns <= after + MAX_DRIFT_NS)
		return;

	rox_query_driver(&ctx->vctx.context, &resp);
	copy_page(ctx, info);
}

/* In a millisecond, even the fastest slew moves the clock by only 0.1 ms. */
static void check_page_if_due(struct rox_context *ctx,
			      struct roxdv_clock_info *info, uint64_t ticks)
{
	uint64_t checked = atomic_load_explicit(&ctx->checked_ticks,
						memory_order_relaxed);

	if (likely(((ticks - checked + info->khz) & info->mask) <
		   2ULL * info->khz))
		return;

	check_page(ctx, info);
	atomic_store_explicit(&ctx->checked_ticks, ticks, memory_order_relaxed);
}

void rox_read_clock(struct rox_context *ctx, struct roxdv_clock_info *info)
{
	copy_page(ctx, info);
	check_page(ctx, info);
}

/*
 * Converts a CQ's next timestamp. Refreshing the page can move time back by up
 * to the page's error, which must not show. More than that is a clock step.
 */
uint64_t rox_wallclock_ns(struct rox_context *ctx, uint64_t ticks,
			  uint64_t previous_ns)
{
	struct roxdv_clock_info info;
	uint64_t ns;

	copy_page(ctx, &info);
	check_page_if_due(ctx, &info, ticks);
	ns = roxdv_ticks_to_ns(&info, ticks);
	if (ns < previous_ns && previous_ns - ns < PAGE_ERROR_NS)
		return previous_ns;

	return ns;
}

int rox_query_rt_values(struct ibv_context *context,
			struct ibv_values_ex *values)
{
	struct rox_context *ctx = to_rox_context(context);
	struct roxdv_clock_info info;
	uint64_t offset_ns, raw_ns, ticks;
	struct timespec raw;
	int err;

	if (!check_comp_mask(values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK))
		return EINVAL;

	copy_page(ctx, &info);
	if (info.flags & ROX_CLOCK_GONE)
		return EIO;

	if (!(values->comp_mask & IBV_VALUES_MASK_RAW_CLOCK))
		return 0;

	err = rox_raw_offset(ctx, &offset_ns);
	if (err)
		return err;

	if (clock_gettime(CLOCK_MONOTONIC_RAW, &raw))
		return errno;

	raw_ns = (uint64_t)raw.tv_sec * NSEC_PER_SEC + raw.tv_nsec;
	ticks = ticks_at(&info, raw_ns - offset_ns);
	/* The caller may go on to convert the ticks with the page itself. */
	check_page_if_due(ctx, &info, ticks);
	values->raw_clock.tv_sec = 0;
	values->raw_clock.tv_nsec = ticks;
	return 0;
}
