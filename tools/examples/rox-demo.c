// SPDX-License-Identifier: GPL-2.0
/*
 * RDMA WRITEs with immediate from one device to another, with completion
 * timestamps, the core clock and chosen counters.
 *
 *	cc -o rox-demo rox-demo.c -libverbs -lrox
 *	./rox-demo SENDING_DEVICE RECEIVING_DEVICE
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <infiniband/roxdv.h>
#include <infiniband/verbs.h>

#include "end.h"

#define MESSAGES 4
#define NSEC_PER_SEC 1000000000

/* This reads the clock page, and makes no call to the driver. */
static uint64_t read_clock(struct end *end)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	check(ibv_query_rt_values_ex(end->context, &values), "read the clock");
	return values.raw_clock.tv_nsec;
}

/* Prints a time of day, and checks that it is recent. */
static void print_time(uint64_t ns)
{
	time_t seconds = ns / NSEC_PER_SEC, now = time(NULL);
	char text[16];

	strftime(text, sizeof(text), "%T", gmtime(&seconds));
	printf("  %s.%09d\n", text, (int)(ns % NSEC_PER_SEC));
	if (seconds < now - 60 || seconds > now + 1)
		errx(1, "that is not the present time");
}

static void write_with_imm(struct end *from, struct end *to, uint32_t imm, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)from->buffer, length, from->mr->lkey };
	struct ibv_send_wr *bad_send, send = {
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.imm_data = htonl(imm),
		.wr.rdma = { .remote_addr = (uintptr_t)to->buffer, .rkey = to->mr->rkey },
	};
	/* The immediate uses up a receive, which needs no buffer. */
	struct ibv_recv_wr *bad_recv, recv = {};
	unsigned long long before, stamp, after;

	for (uint32_t i = 0; i < length; i++)
		from->buffer[i] = imm + i % 251;
	check(ibv_post_recv(to->qp, &recv, &bad_recv), "post a receive");

	before = read_clock(to);
	check(ibv_post_send(from->qp, &send, &bad_send), "post a WRITE");
	wait_for(from, IBV_WC_RDMA_WRITE);
	ibv_end_poll(from->cq);

	wait_for(to, IBV_WC_RECV_RDMA_WITH_IMM);
	stamp = ibv_wc_read_completion_ts(to->cq);
	after = read_clock(to);
	printf("%9u %6u %13llu %13llu %13llu",
	       ntohl(ibv_wc_read_imm_data(to->cq)), ibv_wc_read_byte_len(to->cq),
	       before, stamp, after);
	print_time(ibv_wc_read_completion_wallclock_ns(to->cq));

	if (!(ibv_wc_read_wc_flags(to->cq) & IBV_WC_WITH_IMM) ||
	    ibv_wc_read_imm_data(to->cq) != htonl(imm) ||
	    ibv_wc_read_byte_len(to->cq) != length || memcmp(from->buffer, to->buffer, length))
		errx(1, "what arrived is not what was written");
	/* Differences stay in order even if the clock wraps. */
	if (stamp - before > after - before)
		errx(1, "the timestamp is not between the clock readings");
	ibv_end_poll(to->cq);
}

static void show_counters(struct ibv_counters *counters, uint64_t bytes)
{
	static const char * const names[] = { "rx_write_imm_requests", "rx_bytes", "rx_pkts" };
	const uint64_t items[] = {
		roxdv_port_item(PORT, ROXDV_COUNTER_RX_WRITE_IMM_REQUESTS),
		roxdv_port_item(PORT, ROXDV_COUNTER_RX_BYTES),
		roxdv_port_item(PORT, ROXDV_COUNTER_RX_PKTS),
	};
	uint64_t values[3], times[3];

	check(ibv_read_counters_ex(counters, items, values, times, 3, 0), "read counters");
	printf("%4s  %-22s %8s  %s\n", "item", "name", "value", "sampled at (UTC)");
	for (int i = 0; i < 3; i++) {
		printf("%4ju  %-22s %8ju", (uintmax_t)items[i], names[i], (uintmax_t)values[i]);
		print_time(times[i]);
	}

	/* A retransmission may add to the bytes and the packets. */
	if (values[0] != MESSAGES || values[1] < bytes || values[2] < bytes / 1024)
		errx(1, "the counters do not match the traffic");
}

int main(int argc, char **argv)
{
	static const uint32_t lengths[MESSAGES] = { 64, 1000, 4096, MAX_LENGTH };
	static struct end sender, receiver;
	struct ibv_counters_init_attr attr = {};
	struct ibv_counters *counters;
	uint64_t bytes = 0;

	if (argc != 3)
		errx(2, "name the sending device and the receiving device");

	connect_ends(&sender, argv[1], &receiver, argv[2]);
	/* This object counts from now on. */
	counters = need(ibv_create_counters(receiver.context, &attr), "create counters");

	printf("Completions on %s, each stamped between two readings of its clock page:\n\n",
	       argv[2]);
	printf("%9s %6s %13s %13s %13s  %s\n", "immediate", "bytes", "clock before",
	       "timestamp", "clock after", "wall clock (UTC)");
	for (int i = 0; i < MESSAGES; i++) {
		write_with_imm(&sender, &receiver, 101 + i, lengths[i]);
		bytes += lengths[i];
	}

	printf("\nThree chosen counters of %s, read in one call:\n\n", argv[2]);
	show_counters(counters, bytes);

	/* Exiting releases every object. */
	return 0;
}
