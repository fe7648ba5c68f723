// SPDX-License-Identifier: GPL-2.0
/*
 * Streams of signalled WRITEs, for what perftest cannot do: read timestamps,
 * post from several CPUs, or give many QPs the working set of one.
 *
 *	bench-stream NEAR_DEVICE FAR_DEVICE SIZE SECONDS CPUS,QPS,DEPTH,EXTRA
 *
 * Each CPU gets a thread with its own buffers, CQ and QPS QPs, and keeps DEPTH
 * requests posted on each of those. EXTRA is one of:
 *
 *	none
 *	ticks, wallclock	Every completion has such a timestamp, which is read.
 *	histogram		The first QP's histogram runs.
 *	idle			That has been read and has paused, and both
 *				devices have a rule of every kind for another QP.
 *
 * It prints the messages and the seconds that they took.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include <infiniband/roxdv.h>

#include "pairs.h"

#define POLL_BATCH 16

#define IDLE_RULES "drop qp=1\ndrop qp=1 direction=rx\nrnr qp=1\naccess qp=1\noverrun qp=1"

struct load {
	int cpus, qps, depth;
	uint64_t stamps;
	bool histogram, idle;
	struct lane *lanes;
	uint64_t messages;
	double seconds;
};

/* One thread's share of a load. */
struct lane {
	const struct load *load;
	struct end near, far;
	struct ibv_qp **qps;
	pthread_attr_t placement;
	pthread_t thread;

	double deadline;
	uint64_t messages;
};

/* Returns how many requests have completed, and stores their QPs. */
static int poll_batch(const struct lane *lane, struct ibv_qp **qps)
{
	struct ibv_poll_cq_attr attr = {};
	struct ibv_cq_ex *cq = lane->near.cq;
	int count = 0, error = ibv_start_poll(cq, &attr);

	if (error == ENOENT)
		return 0;
	while (!error) {
		uint64_t stamp = 1;

		check_status(cq->status);
		if (lane->load->stamps == IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
			stamp = ibv_wc_read_completion_ts(cq);
		else if (lane->load->stamps)
			stamp = ibv_wc_read_completion_wallclock_ns(cq);
		if (!stamp)
			errx(1, "a completion has no timestamp");
		qps[count++] = (struct ibv_qp *)(uintptr_t)cq->wr_id;
		error = count < POLL_BATCH ? ibv_next_poll(cq) : ENOENT;
	}
	if (error != ENOENT)
		check(error, "poll");
	ibv_end_poll(cq);
	return count;
}

/* Keeps the queues full until the deadline, and then lets them drain. */
static void *run_lane(void *argument)
{
	struct lane *lane = argument;
	uint64_t posted = 0, completed = 0;

	for (; posted < (uint64_t)lane->load->qps * lane->load->depth; posted++)
		post_write(lane->qps[posted % lane->load->qps], &lane->near, &lane->far);
	while (completed < posted) {
		struct ibv_qp *qps[POLL_BATCH];
		int count = poll_batch(lane, qps);

		completed += count;
		if (!count || now() >= lane->deadline)
			continue;
		for (int i = 0; i < count; i++)
			post_write(qps[i], &lane->near, &lane->far);
		posted += count;
	}
	lane->messages = completed;
	return NULL;
}

static void run_lanes(struct load *load, double seconds)
{
	struct lane *lane, *end = load->lanes + load->cpus;
	double start = now();

	for (lane = load->lanes; lane < end; lane++)
		lane->deadline = start + seconds;
	/* The first lane is this thread's, so that a load of one starts no other. */
	for (lane = load->lanes + 1; lane < end; lane++)
		check(pthread_create(&lane->thread, &lane->placement, run_lane, lane),
		      "start a thread on a CPU of its own");
	run_lane(load->lanes);
	for (lane = load->lanes + 1; lane < end; lane++)
		check(pthread_join(lane->thread, NULL), "join a thread");

	load->seconds = now() - start;
	load->messages = 0;
	for (lane = load->lanes; lane < end; lane++)
		load->messages += lane->messages;
}

/* The histogram runs until the result is destroyed. */
static struct ibv_counters *start_histogram(struct ibv_qp *qp)
{
	uint64_t item = roxdv_qp_item(qp->qp_num, ROXDV_LATENCY_REQUESTS), value, time;
	struct ibv_counters *counters = make_counters(qp->context);

	check(ibv_read_counters_ex(counters, &item, &value, &time, 1, 0), "read a histogram");
	if (!time)
		errx(1, "the QP has no histogram");
	return counters;
}

static void set_faults(const struct lane *lane, const char *lines)
{
	const struct device *devices[] = { lane->near.device, lane->far.device };

	for (int i = 0; i < 2; i++) {
		char path[128];
		int fd;

		snprintf(path, sizeof(path), "/sys/kernel/debug/rdma_rox/devices/%s/faults",
			 ibv_get_device_name(devices[i]->context->device));
		fd = open(path, O_WRONLY);
		if (fd < 0 || write(fd, lines, strlen(lines)) < 0 || close(fd))
			err(1, "%s", path);
	}
}

static void measure(struct load *load, double seconds)
{
	struct ibv_counters *counters = NULL;

	if (load->histogram)
		counters = start_histogram(load->lanes->qps[0]);
	if (load->idle) {
		check(ibv_destroy_counters(start_histogram(load->lanes->qps[0])),
		      "destroy a counters object");
		set_faults(load->lanes, IDLE_RULES);
	}
	/* Warm up. */
	run_lanes(load, seconds / 4);
	run_lanes(load, seconds);
	if (load->idle)
		set_faults(load->lanes, "clear");
	if (counters)
		check(ibv_destroy_counters(counters), "destroy a counters object");
}

static cpu_set_t only_cpu(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return set;
}

static void parse_load(struct load *load, const char *text)
{
	char extra[16];

	if (sscanf(text, "%3d,%5d,%4d,%15s", &load->cpus, &load->qps, &load->depth, extra) != 4 ||
	    load->cpus < 1 || load->qps < 1 || load->depth < 1)
		errx(2, "%s is not CPUS,QPS,DEPTH,EXTRA", text);
	if (!strcmp(extra, "ticks"))
		load->stamps = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	else if (!strcmp(extra, "wallclock"))
		load->stamps = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	else if (!strcmp(extra, "histogram"))
		load->histogram = true;
	else if (!strcmp(extra, "idle"))
		load->idle = true;
	else if (strcmp(extra, "none"))
		errx(2, "%s is not none, ticks, wallclock, histogram or idle", extra);
}

static void make_lanes(struct load *load, const struct device *near, const struct device *far,
		       int size)
{
	load->lanes = need(calloc(load->cpus, sizeof(*load->lanes)), "allocate lanes");
	for (int cpu = 0; cpu < load->cpus; cpu++) {
		struct lane *lane = &load->lanes[cpu];
		cpu_set_t set = only_cpu(cpu);

		lane->load = load;
		lane->near = (struct end){ near, make_region(near, size, 0x5a),
					   make_cq(near, load->qps * load->depth, load->stamps) };
		lane->far = (struct end){ far, make_region(far, size, 0), make_cq(far, 1, 0) };
		lane->qps = need(calloc(load->qps, sizeof(*lane->qps)), "allocate QPs");
		for (int i = 0; i < load->qps; i++)
			lane->qps[i] = make_pair(&lane->near, &lane->far, load->depth);
		check(pthread_attr_init(&lane->placement), "describe a thread");
		check(pthread_attr_setaffinity_np(&lane->placement, sizeof(set), &set),
		      "choose a CPU");
	}
}

static void report(const struct load *load)
{
	for (const struct lane *lane = load->lanes; lane < load->lanes + load->cpus; lane++)
		if (memcmp(lane->near.mr->addr, lane->far.mr->addr, lane->near.mr->length))
			errx(1, "the payload did not arrive");
	printf("%llu %.6f\n", (unsigned long long)load->messages, load->seconds);
}

int main(int argc, char **argv)
{
	cpu_set_t first_cpu = only_cpu(0);
	struct device near, far;
	struct load load = {};

	if (argc != 6)
		errx(2, "usage: bench-stream NEAR_DEVICE FAR_DEVICE SIZE SECONDS LOAD");
	parse_load(&load, argv[5]);
	open_device(&near, argv[1]);
	open_device(&far, argv[2]);
	make_lanes(&load, &near, &far, parse_count(argv[3]));
	if (sched_setaffinity(0, sizeof(first_cpu), &first_cpu))
		err(1, "move to the first CPU");
	measure(&load, parse_number(argv[4]));
	report(&load);
	return 0;
}
