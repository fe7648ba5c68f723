// SPDX-License-Identifier: GPL-2.0
/* Who can read a QP's items, its histogram, and the counters of "rdma statistic qp". */
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <infiniband/roxdv.h>

#define PAIR_OPTIONS OPTIONS(.timeout = 24)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

#define NOBODY 65534
#define HISTOGRAM_ITEMS (2 + ROXDV_LATENCY_BUCKETS)

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

static bool has_sample(struct port *port, uint64_t item)
{
	uint64_t value, time;

	REQUIRE(!ibv_read_counters_ex(port->counters, &item, &value, &time, 1, 0));
	REQUIRE(time || !value);
	return time;
}

static uint64_t item_of(struct end *end, __u16 counter)
{
	return roxdv_qp_item(end->qp->qp_num, counter);
}

TEST_F(pair, many_qps_in_one_call)
{
	uint64_t items[20], values[ARRAY_SIZE(items)];

	for (int i = 0; i < ARRAY_SIZE(items); i++) {
		struct pair *pair = CONNECT(.timeout = 24, .size = 4 * KIB);

		ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_WRITE, 0, 10 * i));
		ASSERT_TRUE(qp_counts(&pair->a, ROX_COUNTER_TX_PKTS, 1));
		items[i] = item_of(&pair->a, ROX_COUNTER_TX_BYTES);
	}
	/* Unlike a port's items, these do not count from the object's creation. */
	ASSERT_EQ(0, ibv_read_counters_ex(port_open(DEVICE_A, host_a.addr)->counters, items, values,
					  NULL, ARRAY_SIZE(items), 0));
	for (int i = 0; i < ARRAY_SIZE(items); i++)
		EXPECT_EQ(10 * i, values[i]);
}

/* The driver takes an object's adjacent items together, so every two follow each other here. */
TEST_F(pair, an_item_is_the_same_beside_any_other)
{
	struct pair *other = CONNECT(.timeout = 24);
	const uint64_t bytes = item_of(self->a, ROX_COUNTER_TX_BYTES);
	const struct {
		uint64_t item, value;
		bool sampled;
	} rows[] = {
		{ bytes, 100, true },
		{ item_of(self->a, ROX_COUNTER_RX_BYTES), 7, true },
		{ item_of(self->a, ROXDV_LATENCY_REQUESTS), 0, true },
		{ item_of(self->a, ROX_COUNTER_RX_DROP_UNKNOWN_QP) },
		{ bytes | 1ULL << 48 },
		{ item_of(&other->a, ROX_COUNTER_TX_BYTES), 30, true },
		{ roxdv_qp_item(0xfffffe, ROX_COUNTER_TX_BYTES) },
		{ ROX_COUNTER_RX_DROP_QKEY, 0, true },
	};
	/* Three for each two, so that the driver's batches end at every place among them. */
	int row_of[3 * ARRAY_SIZE(rows) * ARRAY_SIZE(rows)];
	const int count = ARRAY_SIZE(row_of);
	uint64_t items[count], values[count], times[count];

	ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE, 0, 100));
	ASSERT_TRUE(transfers(self->b, IBV_WR_RDMA_WRITE, 0, 7));
	ASSERT_TRUE(transfers(&other->a, IBV_WR_RDMA_WRITE, 0, 30));
	ASSERT_TRUE(qp_counts(self->a, ROX_COUNTER_RX_BYTES, 7));

	for (int i = 0; i < count; i++) {
		row_of[i] = (i % 3 ? i / 3 : i / 3 / ARRAY_SIZE(rows)) % ARRAY_SIZE(rows);
		items[i] = rows[row_of[i]].item;
	}
	ASSERT_EQ(0, ibv_read_counters_ex(self->port_a->counters, items, values, times, count, 0));
	for (int i = 0; i < count; i++) {
		ASSERT_EQ(rows[row_of[i]].value, values[i]);
		ASSERT_EQ(rows[row_of[i]].sampled, times[i] != 0);
		ASSERT_LE(times[i], now_ns(CLOCK_REALTIME));
	}
}

TEST_F(pair, only_live_qps_of_the_device_have_samples)
{
	struct pair *pair = UNCONNECTED();
	const uint64_t item = item_of(&pair->a, ROX_COUNTER_TX_PKTS);

	EXPECT_TRUE(has_sample(self->port_a, item));
	EXPECT_FALSE(has_sample(port_open(DEVICE_B, host_b.addr), item));
	EXPECT_FALSE(has_sample(self->port_a, item | 1ULL << 40));
	EXPECT_FALSE(has_sample(self->port_a, item | 1ULL << 48));
	EXPECT_FALSE(has_sample(self->port_a, item | ROX_COUNTER_RX_DROP_UNKNOWN_QP));
	EXPECT_FALSE(has_sample(self->port_a, item | (ROXDV_LATENCY_SENDS - 1)));
	EXPECT_FALSE(has_sample(self->port_a, item | (ROXDV_LATENCY_REQUESTS + HISTOGRAM_ITEMS)));
	EXPECT_TRUE(has_sample(self->port_a, roxdv_gsi_item(1, ROX_COUNTER_TX_PKTS)));
	EXPECT_FALSE(has_sample(self->port_a, roxdv_gsi_item(2, ROX_COUNTER_TX_PKTS)));
	pair_destroy(pair);
	EXPECT_FALSE(has_sample(self->port_a, item));
}

TEST_F(pair, only_the_owner_and_the_administrator_can_read)
{
	const uint64_t item = item_of(self->a, ROX_COUNTER_TX_PKTS);
	struct port *second = port_open(DEVICE_A, host_a.addr);
	pid_t child = fork();
	int status;

	ASSERT_LE(0, child);
	if (!child) {
		struct port *own = port_open(DEVICE_A, host_a.addr);

		REQUIRE(has_sample(own, item));
		REQUIRE(!setuid(NOBODY));
		REQUIRE(!has_sample(own, item) && !has_sample(own, item | ROXDV_LATENCY_REQUESTS));
		REQUIRE(!has_sample(own, roxdv_gsi_item(1, ROX_COUNTER_TX_PKTS)));
		REQUIRE(has_sample(own, roxdv_port_item(1, ROX_COUNTER_TX_PKTS)));
		/* With the QP's own context, it could as well destroy the QP. */
		REQUIRE(has_sample(self->port_a, item));
		_exit(0);
	}
	ASSERT_EQ(child, waitpid(child, &status, 0));
	EXPECT_EQ(0, status);

	ASSERT_EQ(0, seteuid(NOBODY));
	EXPECT_TRUE(has_sample(second, item));
	ASSERT_EQ(0, seteuid(0));
}

/* Returns whether a new process can read @item, perhaps from a PID namespace of its own. */
static bool another_process_reads(uint64_t item, bool is_contained)
{
	pid_t child = fork();
	int status;

	if (!child) {
		REQUIRE(!seteuid(0) && !(is_contained && unshare(CLONE_NEWPID)) && !setuid(NOBODY));
		if (!fork())
			_exit(has_sample(port_open(DEVICE_A, host_a.addr), item) ? 10 : 11);
		REQUIRE(wait(&status) > 0);
		_exit(WEXITSTATUS(status));
	}
	REQUIRE(waitpid(child, &status, 0) == child && WEXITSTATUS(status) >= 10);
	return WEXITSTATUS(status) == 10;
}

TEST_F(pair, a_user_reads_the_qps_of_their_other_processes)
{
	struct pair *pair;

	ASSERT_EQ(0, seteuid(NOBODY));
	pair = UNCONNECTED();
	EXPECT_TRUE(another_process_reads(item_of(&pair->a, ROX_COUNTER_TX_PKTS), false));
	EXPECT_FALSE(another_process_reads(item_of(&pair->a, ROX_COUNTER_TX_PKTS), true));
	EXPECT_FALSE(another_process_reads(item_of(self->a, ROX_COUNTER_TX_PKTS), false));
	ASSERT_EQ(0, seteuid(0));
}

TEST_F(pair, a_kept_qp_is_read_after_it_has_gone)
{
	static const __u16 counters[] = {
		ROXDV_COUNTER_DELIVERED_BYTES, ROXDV_LATENCY_SENDS, ROXDV_LATENCY_WRITES,
		ROXDV_LATENCY_READS, ROXDV_LATENCY_ATOMICS, ROXDV_LATENCY_REQUESTS,
	};
	static const uint64_t expected[] = { 600, 1, 2, 3, 1, 7 };
	struct pair *pair = CONNECT(.every_operation = true);
	uint64_t items[ARRAY_SIZE(counters)], values[ARRAY_SIZE(counters)];

	for (int i = 0; i < ARRAY_SIZE(counters); i++)
		items[i] = roxdv_kept_qp_item(pair->a.qp->qp_num, counters[i]);
	ASSERT_TRUE(has_sample(self->port_a, items[0]));
	EXPECT_FALSE(has_sample(self->port_a, roxdv_kept_qp_item(self->a->qp->qp_num, 0)));

	ASSERT_TRUE(takes_turns(&pair->a, IBV_WR_SEND_WITH_IMM, 1, 100));
	ASSERT_TRUE(takes_turns(&pair->a, IBV_WR_RDMA_WRITE, 2, 100));
	ASSERT_TRUE(takes_turns(&pair->a, IBV_WR_RDMA_READ, 3, 100));
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8));
	pair_destroy(pair);
	ASSERT_EQ(0, ibv_read_counters_ex(self->port_a->counters, items, values, NULL,
					  ARRAY_SIZE(items), 0));
	for (int i = 0; i < ARRAY_SIZE(values); i++)
		EXPECT_EQ(expected[i], values[i]);
	EXPECT_FALSE(has_sample(port_open(DEVICE_A, host_a.addr), items[0]));
}

TEST_F(pair, a_drop_counts_for_its_qp)
{
	struct pair *pair = CONNECT(.type = IBV_QPT_UC);

	ASSERT_EQ(0, set_state(&pair->b, IBV_QPS_ERR));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 3 * MTU));
	EXPECT_TRUE(qp_counts(&pair->b, ROX_COUNTER_RX_DROP_QP_STATE, 3));
	EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_DROP_QP_STATE, 3));
	EXPECT_TRUE(qp_counts(self->b, ROX_COUNTER_RX_DROP_QP_STATE, 0));
}

TEST_F(pair, netlink_names_both_addresses)
{
	EXPECT_EQ(0, run("rdma -dd resource show qp link " DEVICE_A "/1 lqpn %u | grep -q '%s'",
			 self->a->qp->qp_num,
			 format("local %s .*peer %s ", host_a.addr,
				path_destination(variant->path)->addr)));
}

struct histogram {
	uint64_t requests, sum_ns, buckets[ROXDV_LATENCY_BUCKETS];
};

static struct histogram histogram_of(struct end *end, struct port *reader)
{
	uint64_t items[HISTOGRAM_ITEMS];
	struct histogram histogram;

	for (int i = 0; i < HISTOGRAM_ITEMS; i++)
		items[i] = item_of(end, ROXDV_LATENCY_REQUESTS + i);
	REQUIRE(!ibv_read_counters_ex(reader->counters, items, &histogram.requests, NULL,
				      HISTOGRAM_ITEMS, 0));
	return histogram;
}

TEST_F(pair, histogram_runs_only_while_it_is_wanted)
{
	struct port *first = port_open(DEVICE_A, host_a.addr);
	struct port *second = port_open(DEVICE_A, host_a.addr);
	struct histogram histogram;
	__u64 in_buckets = 0;

	ASSERT_TRUE(streams(self->a, IBV_WR_SEND, 5, 100));
	EXPECT_EQ(0, histogram_of(self->a, first).requests);
	ASSERT_TRUE(streams(self->a, IBV_WR_RDMA_WRITE, 300, 100));
	EXPECT_EQ(300, histogram_of(self->a, second).requests);

	port_close(first);
	ASSERT_TRUE(streams(self->a, IBV_WR_RDMA_READ, 7, 5000));
	port_close(second);
	ASSERT_TRUE(streams(self->a, IBV_WR_SEND, 5, 100));
	EXPECT_EQ(307, histogram_of(self->a, self->port_a).requests);

	/* Neither a request that a reset discards nor a flushed one counts. */
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 1, 0, 100));
	ends_reconnect(self->a, self->b);
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
	ASSERT_EQ(0, set_state(self->a, IBV_QPS_ERR));
	ASSERT_EQ(0, post(self->a, IBV_WR_SEND, 1, 0, 100));
	ASSERT_TRUE(completes(self->a, 1, IBV_WC_WR_FLUSH_ERR));

	histogram = histogram_of(self->a, self->port_a);
	for_each(bucket, histogram.buckets)
		in_buckets += *bucket;
	EXPECT_EQ(308, histogram.requests);
	EXPECT_EQ(308, in_buckets);
}

/* The SEND waits for its receive, and the WRITE, which is not signalled, waits behind it. */
TEST_F(pair, latency_runs_from_the_doorbell_to_the_completion)
{
	struct histogram histogram = histogram_of(self->a, self->port_a);
	__u64 start, posted, released, end, in_range = 0;
	struct request reqs[3];

	for (int id = 0; id < ARRAY_SIZE(reqs); id++) {
		request_init(&reqs[id], self->a, id ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, id, 0, 100);
		reqs[id].wr.next = id < 2 ? &reqs[id + 1].wr : NULL;
	}
	reqs[1].wr.send_flags = 0;
	start = now_ns(CLOCK_MONOTONIC);
	ASSERT_EQ(0, submit(self->a, reqs));
	posted = now_ns(CLOCK_MONOTONIC);
	usleep(50000);
	released = now_ns(CLOCK_MONOTONIC);
	ASSERT_EQ(0, post_recv(self->b, 0, 0, 100));
	ASSERT_TRUE(succeeds(self->a, 0) && succeeds(self->a, 2));
	end = now_ns(CLOCK_MONOTONIC);

	histogram = histogram_of(self->a, self->port_a);
	EXPECT_GE(histogram.sum_ns, 3 * (released - posted));
	EXPECT_LE(histogram.sum_ns, 3 * (end - start));
	for (int i = 1; i < ROXDV_LATENCY_BUCKETS; i++)
		if (roxdv_latency_limit_ns(i) > released - posted &&
		    roxdv_latency_limit_ns(i - 1) <= end - start)
			in_range += histogram.buckets[i];
	EXPECT_EQ(3, in_range);
}

#define STATISTIC "rdma statistic qp "
#define LINK " link " DEVICE_A "/1 "

/* Whether the one bound counter lists the QP, and has this many bytes. */
static bool bound_counter_has(struct end *end, __u64 bytes)
{
	return !run(STATISTIC "show" LINK "| tr -d '\\n' | grep -Eq ' tx_bytes %llu .*[<,]%u[,>]'",
		    bytes, end->qp->qp_num);
}

static bool port_has_sent(struct port *port, __u64 before, __u64 bytes)
{
	return counts(port, ROX_COUNTER_TX_BYTES, bytes) &&
	       same_field("sysfs", before + bytes, hw_counter(DEVICE_A, 1, "tx_bytes"));
}

TEST_F(pair, port_keeps_what_a_bound_qp_has_counted)
{
	const __u64 before = hw_counter(DEVICE_A, 1, "tx_bytes");
	const __u64 packets = standard_counter(DEVICE_A, "port_xmit_packets");
	struct pair *pair = CONNECT(.timeout = 24);

	ASSERT_EQ(0, run(STATISTIC "bind" LINK "lqpn %u", pair->a.qp->qp_num));
	ASSERT_TRUE(takes_turns(&pair->a, IBV_WR_SEND, 100, 10));
	pair_destroy(pair);
	EXPECT_TRUE(port_has_sent(self->port_a, before, 1000));
	EXPECT_GE(standard_counter(DEVICE_A, "port_xmit_packets"), packets + 100);
}

TEST_F(pair, counter_has_only_what_its_qps_did_while_bound)
{
	const __u64 before = hw_counter(DEVICE_A, 1, "tx_bytes");
	struct end *other = &CONNECT(.timeout = 24)->a;
	const char *number = "$(" STATISTIC "show" LINK "| grep -Eo 'cntn [0-9]+')";

	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 1));
	ASSERT_EQ(0, run(STATISTIC "bind" LINK "lqpn %u", self->a->qp->qp_num));
	ASSERT_NE(0, run(STATISTIC "bind" LINK "lqpn %u 2>/dev/null", self->a->qp->qp_num));
	ASSERT_EQ(0, run(STATISTIC "bind" LINK "lqpn %u %s", other->qp->qp_num, number));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 10));
	ASSERT_TRUE(transfers(other, IBV_WR_SEND, 0, 100));
	ASSERT_EQ(0, run(STATISTIC "unbind" LINK "%s lqpn %u", number, self->a->qp->qp_num));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 1000));

	EXPECT_TRUE(port_has_sent(self->port_a, before, 1111));
	EXPECT_TRUE(bound_counter_has(other, 110));
	EXPECT_TRUE(qp_counts(self->a, ROX_COUNTER_TX_BYTES, 1011));
	end_destroy(other);
}

TEST_F(pair, automatic_mode_binds_by_type)
{
	const __u64 before = hw_counter(DEVICE_A, 1, "tx_bytes");
	struct pair *rc[2], *ud;

	ASSERT_EQ(0, run(STATISTIC "set" LINK "auto type on"));
	rc[0] = CONNECT(.timeout = 24);
	rc[1] = CONNECT(.timeout = 24);
	ud = CONNECT(.type = IBV_QPT_UD);
	ASSERT_EQ(0, run(STATISTIC "set" LINK "auto off"));
	ASSERT_TRUE(transfers(&rc[0]->a, IBV_WR_SEND, 0, 1));
	ASSERT_TRUE(transfers(&rc[1]->a, IBV_WR_SEND, 0, 10));
	ASSERT_TRUE(transfers(&ud->a, IBV_WR_SEND, 0, 100));
	ASSERT_TRUE(port_has_sent(self->port_a, before, 111));

	pair_destroy(ud);
	EXPECT_TRUE(bound_counter_has(&rc[1]->a, 11));
	for_each(pair, rc)
		pair_destroy(*pair);
	EXPECT_TRUE(port_has_sent(self->port_a, before, 111));
}

#define CGROUPS "/sys/fs/cgroup"
#define GROUP CGROUPS "/" PREFIX "monitor"

FIXTURE(short_of_memory) {};

FIXTURE_SETUP(short_of_memory)
{
	ASSERT_EQ(0, write_file(CGROUPS "/cgroup.subtree_control", "+memory"));
	ASSERT_EQ(0, mkdir(GROUP, 0755));
}

FIXTURE_TEARDOWN_PARENT(short_of_memory)
{
	write_file(GROUP "/cgroup.kill", "1");
	EXPECT_TRUE(WAIT_FOR(!rmdir(GROUP)));
}

/* Above memory.high, the monitor sleeps again and again while its histogram is allocated. */
TEST_F(short_of_memory, a_monitor_does_not_keep_a_qp_from_being_destroyed)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct ibv_cq *cq = ibv_create_cq(port->ctx, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = { NULL, cq, cq, NULL, { 1 << 18, 1 }, IBV_QPT_RC };
	struct ibv_qp *qp = ibv_create_qp(port->pd, &attr);
	pid_t monitor;
	int status;

	ASSERT_NE(NULL, qp);
	ASSERT_EQ(0, write_file(GROUP "/memory.high", "1M"));
	monitor = fork();
	if (!monitor) {
		port = port_open(DEVICE_A, host_a.addr);
		REQUIRE(has_sample(port, roxdv_qp_item(qp->qp_num, ROX_COUNTER_TX_PKTS)));
		REQUIRE(!write_file(GROUP "/cgroup.procs", "0"));
		_exit(has_sample(port, roxdv_qp_item(qp->qp_num, ROXDV_LATENCY_REQUESTS)));
	}
	ASSERT_TRUE(WAIT_FOR(read_number(GROUP "/memory.current") > MIB));
	ASSERT_EQ(0, ibv_destroy_qp(qp));
	ASSERT_EQ(0, write_file(GROUP "/memory.high", "max"));

	/* It would have a sample, had the destruction waited for it. */
	ASSERT_EQ(monitor, waitpid(monitor, &status, 0));
	EXPECT_EQ(0, status);
}

TEST_MAIN(bed_create, "rdma", "CONFIG_MEMCG")
