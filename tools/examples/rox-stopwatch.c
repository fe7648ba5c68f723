// SPDX-License-Identifier: GPL-2.0
/*
 * Sends a WRITE every few milliseconds, and times the gaps between their
 * completions. With --naive it forgets that a clock can wrap.
 *
 *	cc -o rox-stopwatch rox-stopwatch.c -libverbs
 *	./rox-stopwatch SENDING_DEVICE RECEIVING_DEVICE SECONDS [--naive]
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "end.h"

#define LENGTH 4096
#define PAUSE_US 5000
#define MS_PER_HOUR 3600000

/* Returns the completion's timestamp. */
static uint64_t write_once(struct end *from, struct end *to)
{
	struct ibv_sge sge = { (uintptr_t)from->buffer, LENGTH, from->mr->lkey };
	struct ibv_send_wr *bad, send = {
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { .remote_addr = (uintptr_t)to->buffer, .rkey = to->mr->rkey },
	};
	uint64_t stamp;

	check(ibv_post_send(from->qp, &send, &bad), "post a WRITE");
	wait_for(from, IBV_WC_RDMA_WRITE);
	stamp = ibv_wc_read_completion_ts(from->cq);
	ibv_end_poll(from->cq);
	return stamp;
}

int main(int argc, char **argv)
{
	bool naive = argc == 5 && !strcmp(argv[4], "--naive");
	double seconds = argc == 4 || naive ? atof(argv[3]) : 0;
	double total_ms = 0, longest_ms = 0;
	static struct end sender, receiver;
	struct ibv_device_attr_ex device;
	unsigned int wraps = 0;
	uint64_t previous;

	if (!(seconds > 0))
		errx(2, "name the sending device, the receiving device and a number of seconds");

	connect_ends(&sender, argv[1], &receiver, argv[2]);
	check(ibv_query_device_ex(sender.context, NULL, &device), "query the device");
	previous = write_once(&sender, &receiver);
	printf("QP %u is writing to QP %u.\n", sender.qp->qp_num, receiver.qp->qp_num);
	fflush(stdout);

	while (total_ms < seconds * 1000) {
		uint64_t stamp, ticks;
		double gap_ms;

		usleep(PAUSE_US);
		stamp = write_once(&sender, &receiver);
		ticks = stamp - previous;
		if (!naive)
			ticks &= device.completion_timestamp_mask;
		/* The rate is in kHz, which is ticks per millisecond. */
		gap_ms = (double)ticks / device.hca_core_clock;
		if (gap_ms > MS_PER_HOUR)
			errx(1, "a gap of %.0f hours cannot be right", gap_ms / MS_PER_HOUR);

		total_ms += gap_ms;
		longest_ms = gap_ms > longest_ms ? gap_ms : longest_ms;
		wraps += stamp < previous;
		previous = stamp;
	}
	printf("Longest gap: %.1f ms. Wraps of the clock: %u.\n", longest_ms, wraps);
	return 0;
}
