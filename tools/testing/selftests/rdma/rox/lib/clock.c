// SPDX-License-Identifier: GPL-2.0
#include <infiniband/roxdv.h>

#include "clock.h"

int query_ticks(struct ibv_context *ctx, __u64 *ticks)
{
	struct ibv_values_ex values = {
		.comp_mask = IBV_VALUES_MASK_RAW_CLOCK,
		.raw_clock.tv_sec = -1,
	};
	int err = ibv_query_rt_values_ex(ctx, &values);

	REQUIRE(err || (values.comp_mask == IBV_VALUES_MASK_RAW_CLOCK && !values.raw_clock.tv_sec));
	*ticks = values.raw_clock.tv_nsec;
	return err;
}

struct stamp stamp_now(struct port *port)
{
	struct stamp now = { .wall = now_ns(CLOCK_REALTIME) };

	REQUIRE(!query_ticks(port->ctx, &now.ticks));
	return now;
}

const struct rox_clock_page *clock_page(struct port *port)
{
	struct roxdv_device_attr attr;

	REQUIRE(!roxdv_query_device(port->ctx, &attr, sizeof(attr)));
	return attr.clock_page;
}

bool completes_at(struct end *end, __u64 id, enum ibv_wc_status status, struct stamp *stamp)
{
	struct ibv_poll_cq_attr attr = {};
	struct ibv_cq_ex *cq = end->cq_ex;
	bool ok;

	if (!WAIT_FOR(!ibv_start_poll(cq, &attr))) {
		note("request %llu did not complete", id);
		return false;
	}
	ok = cq->wr_id == id && cq->status == status;
	if (!ok)
		note("expected request %llu: %s; seen %llu: %s", id, ibv_wc_status_str(status),
		     (__u64)cq->wr_id, ibv_wc_status_str(cq->status));
	if (end->options.wc_flags & RAW_STAMP)
		stamp->ticks = ibv_wc_read_completion_ts(cq);
	if (end->options.wc_flags & WALL_STAMP)
		stamp->wall = ibv_wc_read_completion_wallclock_ns(cq);
	ibv_end_poll(cq);
	return ok;
}

bool ticks_between(__u64 before, __u64 ticks, __u64 after, __u64 mask)
{
	if (ticks <= mask && ((ticks - before) & mask) <= ((after - before) & mask))
		return true;
	note("tick %llu is not between %llu and %llu", ticks, before, after);
	return false;
}

bool wall_between(__u64 before, __u64 wall, __u64 after)
{
	if (before - WALL_TOLERANCE_NS <= wall && wall <= after + WALL_TOLERANCE_NS)
		return true;
	note("time %llu is not between %llu and %llu", wall, before, after);
	return false;
}

bool stamp_between(struct end *end, struct stamp before, struct stamp stamp, struct stamp after)
{
	__u64 mask = clock_page(end->port)->info.mask;
	__u64 flags = end->options.wc_flags;

	if (flags & RAW_STAMP && !ticks_between(before.ticks, stamp.ticks, after.ticks, mask))
		return false;
	return !(flags & WALL_STAMP) || wall_between(before.wall, stamp.wall, after.wall);
}
