// SPDX-License-Identifier: GPL-2.0
/* Faults on demand. */
#include <fcntl.h>
#include <sys/syscall.h>

#include <linux/capability.h>

/* No time-out may add a packet, however slow the machine. */
#define PAIR_OPTIONS OPTIONS(.timeout = 24, .every_operation = true)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

#define A DEVICE_A
#define B path_device(variant->path)
#define QPN(end) ((end)->qp->qp_num)

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(pair, udp) { PATH_UDP };

/* Makes these the only rules of the two devices. */
static int only(const char *device, const char *lines)
{
	REQUIRE(!inject(DEVICE_A, "clear") && !inject(DEVICE_B, "clear"));
	return inject(device, lines);
}

static bool lists(const char *device, const char *expected)
{
	const char *text = read_file(faults_path(device));
	const char *after_id = strchrnul(text, ' ');

	if (!strcmp(after_id + !!*after_id, expected))
		return true;
	note("the file has \"%s\", and not \"%s\"", text, expected);
	return false;
}

TEST_F(pair, nth_packet_of_one_qp_is_dropped)
{
	struct pair *other = CONNECT(.timeout = 24);

	ASSERT_EQ(0, only(A, format("drop qp=%u nth=3", QPN(self->a))));
	ASSERT_TRUE(transfers(&other->a, IBV_WR_RDMA_WRITE, 0, 5 * MTU));
	ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE, 0, 5 * MTU));

	EXPECT_TRUE(qp_counts(&other->a, ROX_COUNTER_TX_PKTS, 5));
	EXPECT_TRUE(qp_counts(self->a, ROX_COUNTER_TX_DROP_FAULT, 1));
	EXPECT_TRUE(qp_counts(self->b, ROX_COUNTER_OUT_OF_SEQUENCE, 2));
	EXPECT_TRUE(qp_counts(self->b, ROX_COUNTER_TX_NAK_SEQUENCE, 1));
	EXPECT_TRUE(qp_counts(self->a, ROX_COUNTER_RX_NAK_SEQUENCE, 1));
	EXPECT_GE(qp_counted(self->a, ROX_COUNTER_TX_RETRANSMITTED_PKTS), 1);
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_TX_DROP_FAULT, 1));
}

TEST_F(pair, standard_counters_include_injected_faults)
{
	const __u64 discards = standard_counter(A, "port_xmit_discards");
	const __u64 errors = standard_counter(B, "port_rcv_errors");

	ASSERT_EQ(0, only(A, format("drop qp=%u nth=2", QPN(self->a))));
	ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE, 0, 5 * MTU));
	ASSERT_EQ(0, only(A, format("corrupt qp=%u nth=2", QPN(self->a))));
	ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE, 0, 5 * MTU));

	EXPECT_EQ(discards + 1, standard_counter(A, "port_xmit_discards"));
	EXPECT_EQ(errors + 1, standard_counter(B, "port_rcv_errors"));
}

/* Most of these packets are in the middle of a batch, where the receiver does not parse them. */
TEST_F(pair, corrupt_packet_is_found_anywhere_in_a_message)
{
	for (int nth = 1; nth <= 12; nth++) {
		struct pair *pair = CONNECT(.type = IBV_QPT_UC);

		ASSERT_EQ(0, only(A, format("corrupt qp=%u nth=%d", QPN(&pair->a), nth)));
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 12 * MTU));
		ASSERT_TRUE(succeeds(&pair->a, 1));
		EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_ICRC_ENCAPSULATED, nth));
		EXPECT_TRUE(qp_counts(&pair->b, ROX_COUNTER_RX_PKTS, 11));
		pair_destroy(pair);
	}
}

static const char *const directions[] = { "tx", "rx" };

/* Sets a rule for the requests of a pair, at the end that the direction implies. */
static void strike(enum path path, struct pair *pair, const char *direction, const char *fault)
{
	bool at_sender = !strcmp(direction, "tx");

	REQUIRE(!only(at_sender ? DEVICE_A : path_device(path),
		      format("%s direction=%s qp=%u", fault, direction,
			     QPN(at_sender ? &pair->a : &pair->b))));
}

static __u64 either_counted(struct pair *pair, enum rox_counter counter)
{
	return qp_counted(&pair->a, counter) + qp_counted(&pair->b, counter);
}

/* Sends datagrams 0 to @count - 1, and returns the first @expected that arrive, as digits. */
static const char *arrivals(struct pair *pair, int count, int expected)
{
	char seen[64] = {};

	for (int id = 0; id < expected; id++)
		REQUIRE(!post_recv(&pair->b, id, 0, 100));
	for (int id = 0; id < count; id++) {
		REQUIRE(!post(&pair->a, IBV_WR_SEND_WITH_IMM, id, 0, 100));
		REQUIRE(succeeds(&pair->a, id));
	}
	for (int id = 0; id < expected && succeeds(&pair->b, id); id++)
		seen[id] = '0' + be32toh(pair->b.wc.imm_data) - be32toh(IMM(0));
	return format("%s", seen);
}

TEST_F(pair, each_fault_does_what_it_says_in_each_direction)
{
	for_each(direction, directions) {
		struct pair *pair = CONNECT(.type = IBV_QPT_UD);
		const __u64 bad = counted(self->port_b, ROX_COUNTER_RX_ICRC_ENCAPSULATED);
		__u64 start;

		strike(variant->path, pair, *direction, "drop nth=2 count=2");
		EXPECT_STREQ("03", arrivals(pair, 4, 2));
		EXPECT_EQ(2, either_counted(pair, **direction == 't' ? ROX_COUNTER_TX_DROP_FAULT :
								       ROX_COUNTER_RX_DROP_FAULT));

		strike(variant->path, pair, *direction, "duplicate nth=2");
		EXPECT_STREQ("0112", arrivals(pair, 3, 4));
		EXPECT_EQ(1, either_counted(pair, ROX_COUNTER_FAULT_DUPLICATED_PKTS));

		strike(variant->path, pair, *direction, "corrupt nth=1");
		EXPECT_STREQ("12", arrivals(pair, 3, 2));
		EXPECT_EQ(1, either_counted(pair, ROX_COUNTER_FAULT_CORRUPTED_PKTS));
		EXPECT_TRUE(counts(self->port_b, ROX_COUNTER_RX_ICRC_ENCAPSULATED, bad + 1));

		/* The second is held for longer than the test lasts. */
		strike(variant->path, pair, *direction, "delay nth=2 time=10s");
		EXPECT_STREQ("02", arrivals(pair, 3, 2));
		strike(variant->path, pair, *direction, "delay time=30.5ms");
		start = now_ns(CLOCK_MONOTONIC);
		EXPECT_STREQ("012", arrivals(pair, 3, 3));
		EXPECT_GE(now_ns(CLOCK_MONOTONIC) - start, 30500000);
		EXPECT_EQ(4, either_counted(pair, ROX_COUNTER_FAULT_DELAYED_PKTS));
		pair_destroy(pair);
	}
}

/* Returns a bit for each of 64 datagrams that the rule drops. */
static __u64 losses(struct pair *pair, const char *rule)
{
	__u64 lost = 0, before = qp_counted(&pair->a, ROX_COUNTER_TX_DROP_FAULT);

	REQUIRE(!only(DEVICE_A, rule));
	for (int id = 0; id < 64; id++) {
		REQUIRE(!post(&pair->a, IBV_WR_SEND, id, 0, 8) && succeeds(&pair->a, id));
		if (qp_counted(&pair->a, ROX_COUNTER_TX_DROP_FAULT) >
		    before + __builtin_popcountll(lost))
			lost |= 1ULL << id;
	}
	return lost;
}

TEST_F(pair, seed_decides_which_of_a_share)
{
	struct pair *pair = CONNECT(.type = IBV_QPT_UD);
	const __u64 lost = losses(pair, "drop share=25% seed=7");

	EXPECT_GE(__builtin_popcountll(lost), 8);
	EXPECT_LE(__builtin_popcountll(lost), 24);
	EXPECT_EQ(lost, losses(pair, "drop share=25% seed=7"));
	EXPECT_NE(lost, losses(pair, "drop share=25% seed=8"));
	EXPECT_EQ(0, losses(pair, "drop share=0%"));
	EXPECT_EQ(~0ULL, losses(pair, "drop share=100%"));
}

TEST_F(pair, a_rule_that_an_older_one_forestalls_is_spent)
{
	EXPECT_EQ(0x4, losses(CONNECT(.type = IBV_QPT_UD), "duplicate nth=2\ndrop nth=2 count=2"));
}

TEST_F(pair, a_flap_also_stops_delayed_packets)
{
	for_each(direction, directions) {
		struct pair *pair = CONNECT(.type = IBV_QPT_UC);
		const bool at_sender = **direction == 't';

		strike(variant->path, pair, *direction, "delay time=1s");
		ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
		ASSERT_TRUE(WAIT_FOR(either_counted(pair, ROX_COUNTER_FAULT_DELAYED_PKTS)));
		ASSERT_EQ(0, inject(at_sender ? A : B, "flap time=3600s"));
		EXPECT_TRUE(at_sender ? qp_counts(&pair->a, ROX_COUNTER_TX_DROP_FAULT, 1) :
					qp_counts(&pair->b, ROX_COUNTER_RX_DROP_FAULT, 1));
	}
	ASSERT_EQ(0, only(A, ""));
}

TEST_F(pair, rules_see_only_their_opcodes)
{
	static const struct {
		const char *opcode;
		int packets;
	} expected[] = {
		{ "send", 2 }, { "write", 3 }, { "read", 1 }, { "atomic", 1 }, { "flush", 1 },
		{ "response", 6 }, { "ack", 2 }, { "nak", 0 }, { "7", 1 },
	};

	for_each(row, expected) {
		bool answers = strstr("response ack nak", row->opcode);

		ASSERT_EQ(0, only(A, format("drop direction=%s qp=%u opcode=%s nth=100",
					    answers ? "rx" : "tx", QPN(self->a), row->opcode)));
		ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 2 * MTU));
		ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE, 0, 3 * MTU));
		ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_READ, 0, 4 * MTU));
		ASSERT_TRUE(transfers(self->a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8));
		ASSERT_TRUE(transfers(self->a, IBV_WR_FLUSH, 0, 8));
		EXPECT_NE(NULL, strstr(read_file(faults_path(A)),
				       format(" seen=%d hits=0", row->packets)))
			TH_LOG("%s", read_file(faults_path(A)));
	}
}

TEST_F_TIMEOUT(pair, rc_survives_every_fault_at_once, SOAK_TIMEOUT)
{
	static const enum ibv_wr_opcode mix[] = {
		IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
		IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	struct pair *pair = CONNECT(.timeout = 15, .every_operation = true, .depth = 16);
	const unsigned int count = rounds(60, 1000);

	ASSERT_EQ(0, only(A, "rnr share=10%"));
	for_each(direction, directions)
		ASSERT_EQ(0, inject(A, format("drop direction=%1$s share=1%% seed=1\n"
					      "duplicate direction=%1$s share=3%% seed=2\n"
					      "corrupt direction=%1$s share=1%% seed=3\n"
					      "delay direction=%1$s share=2%% seed=4 time=1ms\n",
					      *direction)));
	EXPECT_EQ(count, mixes(&pair->a, mix, ARRAY_SIZE(mix), count, 8 * MTU, 1));
	EXPECT_GT(qp_counted(&pair->a, ROX_COUNTER_TX_RETRANSMITTED_PKTS), 0);

	/* What is still held back meets a QP that has started afresh. */
	ASSERT_EQ(0, only(A, ""));
	ends_reconnect(&pair->a, &pair->b);
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 5000));
}

TEST_F(pair, rnr)
{
	struct pair *impatient = CONNECT(.timeout = 24, .rnr_retry = 0);

	ASSERT_EQ(0, only(B, "rnr opcode=send count=2"));
	ASSERT_TRUE(transfers(self->a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 100));
	EXPECT_TRUE(qp_counts(self->b, ROX_COUNTER_FAULT_EVENTS, 0));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
	EXPECT_TRUE(qp_counts(self->b, ROX_COUNTER_FAULT_EVENTS, 2));
	EXPECT_TRUE(qp_counts(self->b, ROX_COUNTER_TX_NAK_RNR, 2));
	EXPECT_TRUE(qp_counts(self->a, ROX_COUNTER_RX_NAK_RNR, 2));

	ASSERT_EQ(0, only(B, "rnr"));
	ASSERT_EQ(0, post_recv(&impatient->b, 1, 0, 100));
	ASSERT_EQ(0, post(&impatient->a, IBV_WR_SEND, 1, 0, 100));
	EXPECT_TRUE(completes(&impatient->a, 1, IBV_WC_RNR_RETRY_EXC_ERR));
	ASSERT_EQ(0, set_state(&impatient->b, IBV_QPS_ERR));
	EXPECT_TRUE(completes(&impatient->b, 1, IBV_WC_WR_FLUSH_ERR));
}

TEST_F(pair, remote_access_error)
{
	static const struct operation remote[] = {
		{ IBV_QPT_RC, IBV_WR_RDMA_WRITE }, { IBV_QPT_RC, IBV_WR_RDMA_READ },
		{ IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD }, { IBV_QPT_RC, IBV_WR_FLUSH },
	};

	for_each(op, remote) {
		struct pair *pair = CONNECT(.timeout = 24, .every_operation = true);
		const __u32 len = op_length(op, 30 * MTU);

		ASSERT_EQ(0, only(B, "access nth=2"));
		ASSERT_TRUE(transfers(&pair->a, op->opcode, 0, len));
		memset(pair->b.buf, 0, len);
		ASSERT_EQ(0, post(&pair->a, op->opcode, 1, 0, len));
		EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_REM_ACCESS_ERR));
		EXPECT_TRUE(raises(self->port_b, IBV_EVENT_QP_ACCESS_ERR, pair->b.qp));
		EXPECT_TRUE(all_zero(pair->b.buf, len));
		EXPECT_TRUE(qp_counts(&pair->b, ROX_COUNTER_FAULT_EVENTS, 1));
		EXPECT_TRUE(qp_counts(&pair->b, ROX_COUNTER_TX_NAK_REMOTE_ACCESS, 1));
		EXPECT_TRUE(qp_counts(&pair->a, ROX_COUNTER_RX_NAK_REMOTE_ACCESS, 1));
	}
}

TEST_F(pair, cq_overrun)
{
	ASSERT_EQ(0, only(A, format("overrun qp=%u nth=2", QPN(self->a))));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
	ASSERT_EQ(0, post(self->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_CQ_ERR, self->a->cq));
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_QP_FATAL, self->a->qp));
	EXPECT_TRUE(qp_counts(self->a, ROX_COUNTER_CQ_DROP_OVERRUN, 1));
	EXPECT_TRUE(qp_counts(self->a, ROX_COUNTER_FAULT_EVENTS, 1));
}

static enum ibv_port_state port_state(struct port *port)
{
	struct ibv_port_attr attr;

	REQUIRE(!ibv_query_port(port->ctx, port->num, &attr));
	return attr.state;
}

TEST_F(pair, port_flap)
{
	const __u64 downs = standard_counter(A, "link_downed");
	struct pair *pair = CONNECT(.timeout = 18), *doomed = CONNECT(.timeout = 8);

	ASSERT_EQ(0, only(A, "flap time=3600s"));
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_PORT_ERR, NULL));
	EXPECT_EQ(IBV_PORT_DOWN, port_state(self->port_a));
	ASSERT_EQ(0, post(&doomed->b, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(completes(&doomed->b, 1, IBV_WC_RETRY_EXC_ERR));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(WAIT_FOR(qp_counted(&pair->a, ROX_COUNTER_TX_DROP_FAULT)));

	/* A second flap takes the place of the first. */
	ASSERT_EQ(0, inject(A, "flap time=10ms"));
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_PORT_ACTIVE, NULL));
	EXPECT_EQ(IBV_PORT_ACTIVE, port_state(self->port_a));
	EXPECT_TRUE(succeeds(&pair->a, 1));
	EXPECT_EQ(downs + 1, standard_counter(A, "link_downed"));
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_FAULT_EVENTS, 2));

	ASSERT_EQ(0, inject(A, "flap time=3600s\nclear"));
	EXPECT_EQ(IBV_PORT_ACTIVE, port_state(self->port_a));
}

TEST_F(pair, fatal_event)
{
	struct port *elsewhere = port_open(DEVICE_B, host_b.addr);
	struct pair *spared = pair_connect(elsewhere, elsewhere, OPTIONS());

	ASSERT_EQ(0, post_recv(self->a, 1, 0, 100));
	ASSERT_EQ(0, only(A, "fatal"));
	EXPECT_TRUE(raises(self->port_a, IBV_EVENT_DEVICE_FATAL, NULL));
	EXPECT_TRUE(completes(self->a, 1, IBV_WC_WR_FLUSH_ERR));
	EXPECT_EQ(IBV_QPS_ERR, state_of(self->a));
	EXPECT_TRUE(counts(self->port_a, ROX_COUNTER_FAULT_EVENTS, 1));
	EXPECT_TRUE(transfers(&spared->a, IBV_WR_SEND, 0, 100));

	/* The device works on, and that includes the connection manager's QP. */
	EXPECT_TRUE(transfers(&CONNECT()->a, IBV_WR_SEND, 0, 100));
	EXPECT_EQ(0, run("rdma resource show qp link " A "/1 type GSI | grep -q 'state RTS'"));
}

TEST_F(pair, a_tag_chooses_qps_and_a_closed_file_ends_its_rules)
{
	int file = open(faults_path(A), O_WRONLY);
	struct port *port;
	struct pair *pair;

	setenv("ROX_FAULT_TAG", "7", 1);
	port = port_open(A, host_a.addr);
	pair = pair_connect(port, self->port_b, OPTIONS(.type = IBV_QPT_UC));
	ASSERT_EQ(0, only(A, "rnr tag=8"));
	ASSERT_LT(0, dprintf(file, "drop tag=7 for=open"));
	ASSERT_TRUE(transfers(self->a, IBV_WR_SEND, 0, 100));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(qp_counts(&pair->a, ROX_COUNTER_TX_DROP_FAULT, 1));
	EXPECT_NE(NULL, strstr(read_file(faults_path(A)), "tag=7 for=open seen=1 hits=1"));

	close(file);
	EXPECT_TRUE(lists(A, "fault=rnr tag=8 seen=0 hits=0"));
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND, 0, 100));
}

TEST_F(pair, a_rule_lasts_for_its_time)
{
	ASSERT_EQ(0, only(A, "drop for=3600s"));
	EXPECT_NE(NULL, strstr(read_file(faults_path(A)), " left=359"));
	ASSERT_EQ(0, only(A, "flap time=3600s"));
	EXPECT_NE(NULL, strstr(read_file(faults_path(A)), "fault=flap port=1 left=359"));

	/* Nothing reads the file meanwhile. */
	ASSERT_EQ(0, only(A, "drop for=300ms"));
	EXPECT_TRUE(transfers(&CONNECT(.timeout = 16)->a, IBV_WR_SEND, 0, 100));
	EXPECT_STREQ("", read_file(faults_path(A)));
}

TEST_F(pair, jitter_reorders_packets)
{
	struct pair *pair = CONNECT(.timeout = 24);

	ASSERT_EQ(0, only(A, format("delay qp=%u time=50ms jitter=50ms", QPN(&pair->a))));
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_WRITE, 0, 12 * MTU));
	EXPECT_LT(0, qp_counted(&pair->b, ROX_COUNTER_OUT_OF_SEQUENCE));
}

TEST(rules_are_listed_however_they_were_typed)
{
	static const char *const rows[][2] = {
		{ "drop", "fault=drop direction=tx seen=0 hits=0" },
		{ "  DUPLICATE\tDirection = RX  qp=0x11 Opcode=Ack nth=3\r\n\r\n",
		  "fault=duplicate direction=rx qp=17 opcode=ack nth=3 count=1 seen=0 hits=0" },
		{ "corrupt port 1 share .5% seed 9 nth 2 opcode 0x0a",
		  "fault=corrupt direction=tx port=1 opcode=10 nth=2 share=0.5000% seed=9 seen=0 hits=0"
		},
		{ "delay time=1.5MS count=4",
		  "fault=delay direction=tx count=4 time=1500000ns seen=0 hits=0" },
		{ "delay Jitter=1ms time=2ms seed=3",
		  "fault=delay direction=tx seed=3 time=2000000ns jitter=1000000ns seen=0 hits=0" },
		{ "rnr opcode=write", "fault=rnr opcode=write seen=0 hits=0" },
		{ "access", "fault=access seen=0 hits=0" },
		{ "overrun", "fault=overrun seen=0 hits=0" },
	};

	for_each(row, rows) {
		ASSERT_EQ(0, only(A, (*row)[0]));
		EXPECT_TRUE(lists(A, (*row)[1]));
	}
	ASSERT_EQ(0, inject(A, format("rnr\nclear %d", atoi(read_file(faults_path(A)) + 3))));
	EXPECT_TRUE(lists(A, "fault=rnr seen=0 hits=0"));
	EXPECT_EQ(device_index(A), read_number(DEBUGFS "/devices/" A "/index"));
}

TEST(a_bad_line_changes_nothing_and_is_explained)
{
	static const struct {
		const char *line;
		int error;
		const char *cause;
	} rows[] = {
		{ "lose", EINVAL, "is no fault" },
		{ "drop nth", EINVAL, "has no value" },
		{ "drop nth=1 nth=2", EINVAL, "is repeated" },
		{ "drop time=1s", EINVAL, "no key of this fault" },
		{ "rnr direction=rx", EINVAL, "no key of this fault" },
		{ "drop direction=up", EINVAL, "tx or rx" },
		{ "drop nth=0", ERANGE, "not between" },
		{ "flap port=2", ERANGE, "not between 1 and 1" },
		{ "drop share=0.05", EINVAL, "is no share" },
		{ "drop share=100.0001%", ERANGE, "at most 100%" },
		{ "drop opcode=256", ERANGE, "not between" },
		{ "rnr opcode=read", EINVAL, "has no opcode" },
		{ "delay", EINVAL, "needs a time" },
		{ "delay time=5", EINVAL, "is no time" },
		{ "delay time=99999999999999999999999s", ERANGE, "at most 10s" },
		{ "delay time=1s jitter=2s", ERANGE, "at most the delay's time" },
		{ "drop jitter=1s", EINVAL, "no key of this fault" },
		{ "drop for=ever", EINVAL, "is no time" },
		{ "drop for=86401s", ERANGE, "for is at most 86400s" },
		{ "fatal \xff", EINVAL, "not text" },
		{ "clear\nrnr\nlose", EINVAL, "is no fault" },
		{ "clear 999999", ENOENT, "no rule 999999" },
	};
	int log = kernel_log_open();

	ASSERT_EQ(0, only(A, "overrun"));
	for_each(row, rows) {
		EXPECT_EQ(row->error, inject(A, row->line))
			TH_LOG("%s", row->line);
		EXPECT_TRUE(logged(log, row->cause));
		EXPECT_TRUE(lists(A, "fault=overrun seen=0 hits=0"));
	}
	for (int rules = 1; rules < 32; rules++)
		ASSERT_EQ(0, inject(A, "overrun"));
	EXPECT_EQ(ENOSPC, inject(A, "overrun"));
	EXPECT_TRUE(logged(log, "at most 32 rules"));
	ASSERT_EQ(0, only(A, ""));
}

TEST(faults_need_privilege)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct capabilities[2];

	ASSERT_EQ(0, syscall(SYS_capget, &header, capabilities));
	capabilities[0].effective &= ~CAP_TO_MASK(CAP_NET_ADMIN);
	ASSERT_EQ(0, syscall(SYS_capset, &header, capabilities));
	EXPECT_EQ(-1, open(faults_path(A), O_WRONLY));
	EXPECT_EQ(EPERM, errno);
}

TEST(device_goes_while_it_flaps_and_holds_packets)
{
	struct port *port = port_open(DEVICE_A, host_a.addr);
	struct pair *pair = pair_connect(port, port, OPTIONS(.type = IBV_QPT_UC, .size = 8 * MIB));
	int file = open(faults_path(A), O_WRONLY);

	ASSERT_EQ(0, only(A, "delay time=10s"));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 5000 * MTU));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(qp_counts(&pair->a, ROX_COUNTER_FAULT_DELAYED_PKTS, 4096));
	EXPECT_TRUE(qp_counts(&pair->a, ROX_COUNTER_TX_DROP_FAULT, 5000 - 4096));

	ASSERT_EQ(0, inject(A, "flap time=3600s"));
	ASSERT_EQ(0, config_remove(A));
	EXPECT_EQ(-1, write(file, "drop", 4));
	device_create(DEVICE_A, host_a.netdev, "");
}

static void setup(void)
{
	bed_create();
	/* Faults on the same-device path must not depend on the loopback interface. */
	run_ip("link set lo down");
}

TEST_MAIN(setup, "rdma")
