// SPDX-License-Identifier: GPL-2.0
/*
 * Strict mode. Each program here has one mistake, unless it is told to mend it. It must pass by
 * luck, be caught when strict, and once mended pass with no finding.
 */
#include <stdio.h>
#include <sys/mman.h>

#include "lib/harness.h"
#include "lib/operations.h"

#define LENGTH 3000
#define ROUNDS 30
/* The id of the request that a finding must name */
#define CULPRIT 77

/* The ports of the program that is running, and the pair that it has made */
static struct port *port_a, *port_b;
static struct end *a, *b;

static void connect_pair(const struct options *options)
{
	struct pair *pair = pair_connect(port_a, port_b, options);

	a = &pair->a;
	b = &pair->b;
}

static int post_with(struct end *end, enum ibv_wr_opcode opcode, __u64 id, size_t offset,
		     __u32 len, unsigned int flags)
{
	struct request req;

	request_init(&req, end, opcode, id, offset, len);
	req.wr.send_flags = flags;
	return submit(end, &req);
}

static bool is_filled(const __u8 *bytes, __u8 value, size_t len)
{
	return bytes[0] == value && !memcmp(bytes, bytes + 1, len - 1);
}

static bool reuses_its_buffer(bool mended)
{
	connect_pair(OPTIONS());
	memset(a->buf, 1, LENGTH);
	if (post(a, IBV_WR_RDMA_WRITE, CULPRIT, 0, LENGTH) || (mended && !succeeds(a, CULPRIT)))
		return false;
	a->buf[LENGTH / 2] = 2;
	return (mended || succeeds(a, CULPRIT)) && is_filled(b->buf, 1, LENGTH);
}

static bool reuses_its_buffer_after_a_sleep(bool mended)
{
	connect_pair(OPTIONS(.send_ops = ALL_SEND_OPS, .post_extended = true));
	if (post_recv(b, 1, 0, LENGTH) || post(a, IBV_WR_SEND, CULPRIT, 0, LENGTH))
		return false;
	usleep(1000);
	if (mended && !succeeds(a, CULPRIT))
		return false;
	a->buf[0]++;
	return (mended || succeeds(a, CULPRIT)) && succeeds(b, 1) && b->buf[0] != a->buf[0];
}

static bool deregisters_early(bool mended)
{
	struct request req;
	struct ibv_mr *mr;
	struct ibv_wc wc;

	connect_pair(OPTIONS());
	mr = ibv_reg_mr(port_a->pd, a->buf, LENGTH, 0);
	request_init(&req, a, IBV_WR_RDMA_WRITE, CULPRIT, 0, LENGTH);
	req.sge.lkey = mr->lkey;
	if (submit(a, &req) || (mended && !succeeds(a, CULPRIT)) || ibv_dereg_mr(mr))
		return false;
	return mended || (WAIT_FOR(ibv_poll_cq(a->cq, 1, &wc)) && wc.status == IBV_WC_SUCCESS);
}

static bool reads_before_the_completion(bool mended)
{
	connect_pair(OPTIONS());
	memset(a->buf, 1, LENGTH);
	if (post_recv(b, 1, 0, LENGTH) || post(a, IBV_WR_SEND, 2, 0, LENGTH) || !succeeds(a, 2))
		return false;
	return (!mended || succeeds(b, 1)) && is_filled(b->buf, 1, LENGTH);
}

/* It polls for nothing meanwhile, as a program with other connections would. */
static bool last_byte_arrives(struct end *end, __u8 value)
{
	time_t deadline = time(NULL) + 20;
	struct ibv_wc wc;

	while (__atomic_load_n(&end->buf[LENGTH - 1], __ATOMIC_ACQUIRE) != value) {
		if (ibv_poll_cq(end->cq, 0, &wc) || time(NULL) > deadline)
			return false;
	}
	return true;
}

static bool waits_on_last_byte(enum ibv_wr_opcode opcode, bool mended)
{
	struct end *from, *to;
	bool whole = true;

	connect_pair(OPTIONS());
	from = opcode == IBV_WR_RDMA_READ ? b : a;
	to = from->peer;
	for (int round = 1; round <= ROUNDS && whole; round++) {
		memset(from->buf, round, LENGTH);
		if (post(a, opcode, round, 0, LENGTH) ||
		    !(mended ? succeeds(a, round) : last_byte_arrives(to, round)))
			return false;
		whole = is_filled(to->buf, round, LENGTH);
		/* The flag is the program's again, and must not be written twice. */
		to->buf[LENGTH - 1] = 0;
		REQUIRE(mended || succeeds(a, round));
		REQUIRE(!to->buf[LENGTH - 1] && is_filled(to->buf, round, LENGTH - 1));
	}
	return whole;
}

static bool waits_on_a_writes_last_byte(bool mended)
{
	return waits_on_last_byte(IBV_WR_RDMA_WRITE, mended);
}

static bool waits_on_a_reads_last_byte(bool mended)
{
	return waits_on_last_byte(IBV_WR_RDMA_READ, mended);
}

static bool overwrites_what_it_reads(bool mended)
{
	struct request write;

	connect_pair(OPTIONS());
	memset(b->buf, 1, LENGTH);
	request_init(&write, a, IBV_WR_RDMA_WRITE, CULPRIT, LENGTH, LENGTH);
	write.wr.wr.rdma.remote_addr -= LENGTH;
	write.wr.send_flags |= mended ? IBV_SEND_FENCE : 0;
	return !post(a, IBV_WR_RDMA_READ, 1, 0, LENGTH) && !submit(a, &write) && succeeds(a, 1) &&
	       succeeds(a, CULPRIT) && is_filled(a->buf, 1, LENGTH);
}

static bool forwards_what_it_reads(bool mended)
{
	connect_pair(OPTIONS());
	memset(b->buf, 1, LENGTH);
	return !post_recv(b, 2, LENGTH, LENGTH) && !post(a, IBV_WR_RDMA_READ, 1, 0, LENGTH) &&
	       WAIT_FOR(mended || qp_counted(a, ROX_COUNTER_RX_BYTES)) &&
	       !post_with(a, IBV_WR_SEND, CULPRIT, 0, LENGTH,
			  IBV_SEND_SIGNALED | (mended ? IBV_SEND_FENCE : 0)) &&
	       succeeds(a, 1) && succeeds(a, CULPRIT) && succeeds(b, 2) &&
	       is_filled(b->buf + LENGTH, 1, LENGTH);
}

/* Its SEND tells the peer that the buffer is free. Neither end alone can see a mistake. */
static bool frees_the_peers_buffer_early(bool mended)
{
	unsigned int flags = IBV_SEND_SIGNALED | (mended ? IBV_SEND_FENCE : 0);
	struct ibv_wc wc;

	connect_pair(OPTIONS());
	for (int round = 1; round <= ROUNDS; round++) {
		memset(b->buf, round, LENGTH);
		if (post_recv(b, 3, LENGTH, 8) || post(a, IBV_WR_RDMA_READ, 1, 0, LENGTH) ||
		    post_with(a, IBV_WR_SEND, 2, LENGTH, 8, flags))
			return false;
		/* This waits no longer than it must. */
		for (time_t end = time(NULL) + 20; !ibv_poll_cq(b->cq, 1, &wc) && time(NULL) < end;)
			;
		memset(b->buf, 0, LENGTH);
		if (!succeeds(a, 1) || !succeeds(a, 2) || !is_filled(a->buf, round, LENGTH))
			return false;
	}
	return true;
}

static bool never_signals(bool mended)
{
	connect_pair(OPTIONS(.depth = 8));
	for (int id = CULPRIT - 8; id < CULPRIT + 40; id++) {
		bool signals = mended && id % 8 == 0;

		if (post_with(a, IBV_WR_RDMA_WRITE, id, 0, 8, signals ? IBV_SEND_SIGNALED : 0) ||
		    (signals && !succeeds(a, id)) ||
		    !WAIT_FOR(qp_counted(a, ROX_COUNTER_DELIVERED_BYTES) == 8 * (id - CULPRIT + 9)))
			return false;
	}
	return true;
}

static bool has_a_small_send_cq(bool mended)
{
	connect_pair(OPTIONS(.cqe = mended ? 6 : 5));
	for (int id = CULPRIT - 5; id <= CULPRIT; id++) {
		if (post(a, IBV_WR_RDMA_WRITE, id, 0, 8))
			return false;
	}
	for (int id = CULPRIT - 5; id <= CULPRIT; id++) {
		if (!succeeds(a, id))
			return false;
	}
	return true;
}

static bool has_a_small_receive_cq(bool mended)
{
	connect_pair(OPTIONS(.cqe = mended ? 6 : 5));
	for (int id = CULPRIT - 5; id <= CULPRIT; id++) {
		if (post_recv(b, id, 0, 8))
			return false;
	}
	return !post(a, IBV_WR_SEND, 1, 0, 8) && succeeds(a, 1) && succeeds(b, CULPRIT - 5);
}

/* Connects a pair whose first QP asks for @cap. */
static void connect_with(struct ibv_qp_cap cap)
{
	struct pair *pair = pair_create(port_a, port_b, OPTIONS());
	struct ibv_qp_init_attr_ex attr = qp_init_attr(&pair->a);

	a = &pair->a;
	b = &pair->b;
	attr.cap = cap;
	ibv_destroy_qp(a->qp);
	a->qp = ibv_create_qp_ex(port_a->ctx, &attr);
	end_advance(a, IBV_QPS_RTS);
	end_advance(b, IBV_QPS_RTS);
}

static bool sends_too_much_inline(bool mended)
{
	connect_with((struct ibv_qp_cap){ 1, 1, 1, 1, .max_inline_data = mended ? 48 : 16 });
	return !post_with(a, IBV_WR_RDMA_WRITE, CULPRIT, 0, 48,
			  IBV_SEND_SIGNALED | IBV_SEND_INLINE) && succeeds(a, CULPRIT);
}

static bool asks_for_no_sges(bool mended)
{
	connect_with((struct ibv_qp_cap){ 1, 1, .max_send_sge = mended });
	return !post(a, IBV_WR_RDMA_WRITE, CULPRIT, 0, 8) && succeeds(a, CULPRIT);
}

static bool posts_beyond_its_depth(bool mended)
{
	connect_with((struct ibv_qp_cap){ 1, .max_recv_wr = mended ? 6 : 5, 1, 1 });
	for (int id = CULPRIT - 5; id <= CULPRIT; id++) {
		if (post_recv(a, id, 0, 8))
			return false;
	}
	return true;
}

static bool reads_four_at_once(int peers_depth)
{
	struct pair *pair = pair_create(port_a, port_b, OPTIONS(.rd_atomic = 4));
	struct request reqs[4];
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	a = &pair->a;
	b = &pair->b;
	b->options.rd_atomic = peers_depth;
	end_advance(a, IBV_QPS_RTS);
	end_advance(b, IBV_QPS_RTS);
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < 4; i++) {
			request_init(&reqs[i], a, IBV_WR_RDMA_READ, CULPRIT - peers_depth + i,
				     8 * i, 8);
			reqs[i].wr.next = i < 3 ? &reqs[i + 1].wr : NULL;
		}
		if (ibv_post_send(a->qp, &reqs[0].wr, &bad))
			return false;
		for (int i = 0; i < 4; i++) {
			if (!WAIT_FOR(ibv_poll_cq(a->cq, 1, &wc)) || wc.status != IBV_WC_SUCCESS)
				return false;
		}
	}
	return true;
}

static bool reads_beyond_the_peers_depth(bool mended)
{
	return reads_four_at_once(mended ? 4 : 3);
}

static bool reads_beyond_a_depth_of_two(bool mended)
{
	return reads_four_at_once(mended ? 4 : 2);
}

static bool disconnects_early(bool mended)
{
	connect_pair(OPTIONS());
	if (post_recv(b, 1, 0, 8) || post(a, IBV_WR_SEND, CULPRIT, 0, 8) ||
	    (mended && !succeeds(a, CULPRIT)) || set_state(a, IBV_QPS_ERR))
		return false;
	return qp_counted(a, ROX_COUNTER_TX_PKTS) && succeeds(b, 1);
}

/* What the last program wrote to standard error */
static char said[1024];

FIXTURE(strict) {
};

FIXTURE_VARIANT(strict) {
	enum path path;
};

FIXTURE_VARIANT_ADD(strict, same_device) { PATH_SAME_DEVICE };
FIXTURE_VARIANT_ADD(strict, udp) { PATH_UDP };

FIXTURE_SETUP(strict)
{
}

FIXTURE_TEARDOWN(strict)
{
}

/* Runs a program in a process of its own, and returns whether its own checks passed. */
static bool passes(enum path path, bool (*program)(bool mended), bool strict, bool mended)
{
	enum { PASSED = 10, FAILED };
	int errors = memfd_create("said", 0), status;

	fflush(stdout);
	if (!fork()) {
		if (strict)
			setenv("ROX_STRICT_SEED", "1", 1);
		path_open(path, &port_a, &port_b);
		dup2(errors, STDERR_FILENO);
		status = program(mended) ? PASSED : FAILED;
		fflush(stdout);
		_exit(status);
	}
	wait(&status);
	memset(said, 0, sizeof(said));
	if (pread(errors, said, sizeof(said) - 1, 0) < 0 || !WIFEXITED(status) ||
	    WEXITSTATUS(status) < PASSED) {
		ksft_print_msg("the program ended with status %#x: %s\n", status, said);
		abort();
	}
	close(errors);
	return WEXITSTATUS(status) == PASSED;
}

/* @rule is what strict mode must report, or NULL if only the program's own checks can tell. */
static void check_mistake(struct __test_metadata *_metadata, enum path path,
			  bool (*program)(bool mended), const char *rule)
{
	char expected[64];
	bool passed;

	EXPECT_TRUE(passes(path, program, false, false));
	EXPECT_STREQ("", said);

	passed = passes(path, program, true, false);
	snprintf(expected, sizeof(expected), ", request %d: %s: ", CULPRIT, rule ?: "");
	if (rule) {
		EXPECT_NE(NULL, strstr(said, expected))
			TH_LOG("it said: %s", said);
	} else {
		EXPECT_FALSE(passed);
	}

	EXPECT_TRUE(passes(path, program, true, true));
	EXPECT_STREQ("", said);
}

TEST_F(strict, reuses_its_buffer)
{
	check_mistake(_metadata, variant->path, reuses_its_buffer, "buffer-changed");
}

TEST_F(strict, reuses_its_buffer_after_a_sleep)
{
	check_mistake(_metadata, variant->path, reuses_its_buffer_after_a_sleep, "buffer-changed");
}

TEST_F(strict, deregisters_early)
{
	check_mistake(_metadata, variant->path, deregisters_early, "region-deregistered");
}

TEST_F(strict, reads_before_the_completion)
{
	check_mistake(_metadata, variant->path, reads_before_the_completion, NULL);
}

TEST_F(strict, waits_on_a_writes_last_byte)
{
	check_mistake(_metadata, variant->path, waits_on_a_writes_last_byte, NULL);
}

TEST_F(strict, waits_on_a_reads_last_byte)
{
	check_mistake(_metadata, variant->path, waits_on_a_reads_last_byte, NULL);
}

TEST_F(strict, overwrites_what_it_reads)
{
	check_mistake(_metadata, variant->path, overwrites_what_it_reads, "fence-missing");
}

TEST_F(strict, forwards_what_it_reads)
{
	check_mistake(_metadata, variant->path, forwards_what_it_reads, "fence-missing");
}

TEST_F(strict, frees_the_peers_buffer_early)
{
	check_mistake(_metadata, variant->path, frees_the_peers_buffer_early, NULL);
}

TEST_F(strict, never_signals)
{
	check_mistake(_metadata, variant->path, never_signals, "never-signalled");
}

TEST_F(strict, has_a_small_send_cq)
{
	check_mistake(_metadata, variant->path, has_a_small_send_cq, "cq-too-small");
}

TEST_F(strict, has_a_small_receive_cq)
{
	check_mistake(_metadata, variant->path, has_a_small_receive_cq, "cq-too-small");
}

TEST_F(strict, sends_too_much_inline)
{
	check_mistake(_metadata, variant->path, sends_too_much_inline, "inline-size");
}

TEST_F(strict, asks_for_no_sges)
{
	check_mistake(_metadata, variant->path, asks_for_no_sges, "sge-count");
}

TEST_F(strict, posts_beyond_its_depth)
{
	check_mistake(_metadata, variant->path, posts_beyond_its_depth, "queue-depth");
}

TEST_F(strict, reads_beyond_the_peers_depth)
{
	check_mistake(_metadata, variant->path, reads_beyond_the_peers_depth, "read-depth");
}

TEST_F(strict, reads_beyond_a_depth_of_two)
{
	check_mistake(_metadata, variant->path, reads_beyond_a_depth_of_two, "read-depth");
}

TEST_F(strict, disconnects_early)
{
	check_mistake(_metadata, variant->path, disconnects_early, "abandoned");
}

static bool moves_everything(bool extended)
{
	static const enum ibv_wr_opcode choices[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	static const __u32 lengths[] = { 0, 1, 8, 9, 12, 13, MTU, MTU + 3, 100 * KIB };

	connect_pair(OPTIONS(.every_operation = true, .post_extended = extended,
			     .wc_flags = extended ? IBV_WC_STANDARD_FLAGS : 0));
	for_each(length, lengths) {
		for (int i = 0; i < 5; i++) {
			if (!transfers(a, choices[i], 5, *length))
				return false;
		}
	}
	if (mixes(a, choices, ARRAY_SIZE(choices), 400,
		  a->options.size / a->options.depth, 1) != 400)
		return false;

	/* A QP that is reset with receives posted starts afresh. */
	if (post_recv(b, 1, 0, 8) || set_state(a, IBV_QPS_RESET) || set_state(b, IBV_QPS_RESET))
		return false;
	end_advance(a, IBV_QPS_RTS);
	end_advance(b, IBV_QPS_RTS);
	if (!streams(a, IBV_WR_SEND, 200, 100))
		return false;

	connect_pair(OPTIONS(.type = IBV_QPT_UC));
	if (!transfers(a, IBV_WR_SEND, 1, 3 * MTU) ||
	    !transfers(a, IBV_WR_RDMA_WRITE_WITH_IMM, 1, 3 * MTU))
		return false;
	connect_pair(OPTIONS(.type = IBV_QPT_UD));
	return transfers(a, IBV_WR_SEND, 1, 0) && transfers(a, IBV_WR_SEND, 1, 5) &&
	       transfers(a, IBV_WR_SEND, 1, 500);
}

TEST_F(strict, correct_traffic_arrives_with_no_finding)
{
	for (int extended = 0; extended < 2; extended++) {
		EXPECT_TRUE(passes(variant->path, moves_everything, true, extended));
		EXPECT_STREQ("", said);
	}
}

/* A batch that does not fit is refused whole, which leaves room for a shorter one. */
static bool retries_a_batch(bool mended)
{
	struct ibv_qp_ex *qp;

	connect_pair(OPTIONS(.depth = 4, .send_ops = ALL_SEND_OPS));
	qp = ibv_qp_to_qp_ex(a->qp);
	if (post_with(a, IBV_WR_RDMA_WRITE, 1, 0, 8, 0))
		return false;
	ibv_wr_start(qp);
	for (int i = 0; i < 4; i++) {
		qp->wr_flags = i == 3 ? IBV_SEND_SIGNALED : 0;
		ibv_wr_rdma_write(qp, b->mr->rkey, (uintptr_t)b->buf);
		ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buf, 8);
	}
	return ibv_wr_complete(qp) == ENOMEM && !post(a, IBV_WR_RDMA_WRITE, 2, 0, 8) &&
	       succeeds(a, 2);
}

/* Once a QP has failed, its other requests can only be flushed. */
static bool cleans_up_after_an_error(bool mended)
{
	struct request req;
	struct ibv_wc wc;

	connect_pair(OPTIONS());
	request_init(&req, a, IBV_WR_RDMA_WRITE, 1, 0, 8);
	req.wr.wr.rdma.rkey++;
	if (submit(a, &req) || !WAIT_FOR(qp_counted(a, ROX_COUNTER_REQ_CQE_ERROR)) ||
	    post(a, IBV_WR_RDMA_WRITE, 2, 0, 8) || ibv_poll_cq(a->cq, 1, &wc) != 1)
		return false;
	a->buf[0]++;
	return wc.status == IBV_WC_REM_ACCESS_ERR && !ibv_dereg_mr(a->mr) &&
	       WAIT_FOR(ibv_poll_cq(a->cq, 1, &wc)) && wc.status == IBV_WC_WR_FLUSH_ERR;
}

/* A card writes to the pages that it has pinned, whatever becomes of their mapping. */
static bool unmaps_a_receive_buffer(bool mended)
{
	void *page = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	connect_pair(OPTIONS());
	b->buf = page;
	b->mr = ibv_reg_mr(port_b->pd, page, LENGTH, IBV_ACCESS_LOCAL_WRITE);
	return !post_recv(b, 1, 0, 8) && !munmap(page, LENGTH) && !post(a, IBV_WR_SEND, 2, 0, 8) &&
	       succeeds(a, 2) && succeeds(b, 1);
}

TEST_F(strict, unusual_but_correct_programs_have_no_finding)
{
	static bool (*const programs[])(bool mended) = {
		retries_a_batch, cleans_up_after_an_error, unmaps_a_receive_buffer,
	};

	for_each(program, programs) {
		EXPECT_TRUE(passes(variant->path, *program, true, true));
		EXPECT_EQ(NULL, strstr(said, "finding"))
			TH_LOG("it said: %s", said);
	}
}

static bool gets_what_it_asked_for(bool mended)
{
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 5, .max_sge = 1 } };
	struct ibv_qp_cap cap = { 3, 5, 1, 1, 10 };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	connect_with(cap);
	return !ibv_query_qp(a->qp, &attr, IBV_QP_CAP, &init) &&
	       !memcmp(&attr.cap, &cap, sizeof(cap)) &&
	       ibv_create_cq(port_a->ctx, 5, NULL, NULL, 0)->cqe == 5 &&
	       ibv_create_srq(port_a->pd, &srq) && srq.attr.max_wr == 5;
}

TEST_F(strict, sizes_are_not_rounded_up)
{
	EXPECT_FALSE(passes(variant->path, gets_what_it_asked_for, false, false));
	EXPECT_TRUE(passes(variant->path, gets_what_it_asked_for, true, false));
}

TEST(a_malformed_seed_is_refused)
{
	static const char *const seeds[] = { "yes", "-1", "1.5", "18446744073709551616" };
	struct ibv_context *context = open_device(DEVICE_A);

	for_each(seed, seeds) {
		setenv("ROX_STRICT_SEED", *seed, 1);
		EXPECT_EQ(NULL, ibv_open_device(context->device));
	}
	setenv("ROX_STRICT_SEED", " 0X1f\r\n", 1);
	EXPECT_NE(NULL, ibv_open_device(context->device));
}

TEST_MAIN(bed_create)
