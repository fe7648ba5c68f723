/* SPDX-License-Identifier: GPL-2.0 */
/* Reading the core clock and completions' timestamps. */
#ifndef ROX_TEST_CLOCK_H
#define ROX_TEST_CLOCK_H

#include "verbs.h"

#define RAW_STAMP IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
#define WALL_STAMP IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK

/* How far the clock page may be from CLOCK_REALTIME. */
#define WALL_TOLERANCE_NS NSEC_PER_MSEC

/* A moment, by the core clock and by CLOCK_REALTIME. */
struct stamp {
	__u64 ticks;
	__u64 wall;
};

int query_ticks(struct ibv_context *ctx, __u64 *ticks);
struct stamp stamp_now(struct port *port);
const struct rox_clock_page *clock_page(struct port *port);

/* Like completes(), through the extended poll. Fills in what the CQ asked for. */
bool completes_at(struct end *end, __u64 id, enum ibv_wc_status status, struct stamp *stamp);

/* Whether a clock of that width passed @ticks on its way from @before to @after. */
bool ticks_between(__u64 before, __u64 ticks, __u64 after, __u64 mask);
bool wall_between(__u64 before, __u64 wall, __u64 after);
/* Both of those, for what the CQ asked for. */
bool stamp_between(struct end *end, struct stamp before, struct stamp stamp, struct stamp after);

#endif
