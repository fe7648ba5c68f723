// SPDX-License-Identifier: GPL-2.0
/*
 * Makes idle objects, and holds them until its input ends. It answers each of
 * these lines with "ok":
 *
 *	connect NEAR_DEVICE FAR_DEVICE PAIRS DEPTH
 *	register DEVICE GIBIBYTES
 *	qps DEVICE COUNT
 *
 * Each pair of QPs carries one message, so that it has whatever a driver sets
 * up on first use. All registrations are of one buffer, because their cost
 * depends on how scattered its pages are. The last makes the smallest QPs
 * that it can.
 */
#include <stdio.h>

#include "pairs.h"

#define MAX_DEVICES 16
#define MESSAGE_SIZE 64
#define BUFFER_SIZE (64 << 20)
#define BUFFERS_PER_GIB ((1 << 30) / BUFFER_SIZE)
/* Messages that are posted before any is waited for. */
#define BATCH 64

static const struct end *end_on(const char *name)
{
	static struct device devices[MAX_DEVICES];
	static struct end ends[MAX_DEVICES];

	for (int i = 0; i < MAX_DEVICES; i++) {
		struct device *device = &devices[i];

		if (!device->context) {
			open_device(device, name);
			ends[i] = (struct end){ device, make_region(device, MESSAGE_SIZE, 0),
						make_cq(device, BATCH, 0) };
		}
		if (!strcmp(ibv_get_device_name(device->context->device), name))
			return &ends[i];
	}
	errx(2, "more than %d devices", MAX_DEVICES);
}

static void wait_for_writes(const struct end *end, int count)
{
	while (count) {
		struct ibv_wc wc;
		int polled = ibv_poll_cq(ibv_cq_ex_to_cq(end->cq), 1, &wc);

		if (polled < 0)
			errx(1, "cannot poll");
		if (polled)
			check_status(wc.status);
		count -= polled;
	}
}

static void connect_pairs(const struct end *near, const struct end *far, int pairs, int depth)
{
	for (; pairs > 0; pairs -= BATCH) {
		int count = pairs < BATCH ? pairs : BATCH;

		for (int i = 0; i < count; i++)
			post_write(make_pair(near, far, depth), near, far);
		wait_for_writes(near, count);
	}
}

static void register_memory(const struct end *end, int gibibytes)
{
	static char *buffer;

	if (!buffer)
		buffer = make_buffer(BUFFER_SIZE, 1);
	for (int i = 0; i < gibibytes * BUFFERS_PER_GIB; i++)
		need(ibv_reg_mr(end->device->pd, buffer, BUFFER_SIZE, ACCESS), "register memory");
}

static void make_qps(const struct end *end, int count)
{
	while (count--)
		make_qp(end, 1);
}

int main(void)
{
	char line[256], near[64], far[64];
	int count, depth;

	while (fgets(line, sizeof(line), stdin)) {
		if (sscanf(line, "connect %63s %63s %6d %6d", near, far, &count, &depth) == 4)
			connect_pairs(end_on(near), end_on(far), count, depth);
		else if (sscanf(line, "register %63s %3d", near, &count) == 2)
			register_memory(end_on(near), count);
		else if (sscanf(line, "qps %63s %7d", near, &count) == 2)
			make_qps(end_on(near), count);
		else
			errx(2, "not a command: %s", line);
		puts("ok");
		fflush(stdout);
	}
	return 0;
}
