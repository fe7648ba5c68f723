// SPDX-License-Identifier: GPL-2.0
/* rox, on host A, with rxe on host B. */
#include <arpa/inet.h>

#include <infiniband/roxdv.h>

#include "lib/capture.h"
#include "lib/harness.h"
#include "lib/operations.h"

#define GROUP "239.1.2.3"

FIXTURE(interop) {
	struct port *rox, *rxe;
	struct port *sender, *receiver;
};

FIXTURE_VARIANT(interop) {
	bool rox_sends;
	bool gso;
};

FIXTURE_VARIANT_ADD(interop, rox_to_rxe) {
	.rox_sends = true,
	.gso = true,
};

FIXTURE_VARIANT_ADD(interop, rox_to_rxe_no_gso) {
	.rox_sends = true,
};

FIXTURE_VARIANT_ADD(interop, rxe_to_rox) {
	.gso = true,
};

FIXTURE_SETUP(interop)
{
	device_switch(DEVICE_A, "gso", variant->gso);
	ASSERT_EQ(0, inject(DEVICE_A, "clear"));
	self->rox = port_open(DEVICE_A, host_a.addr);
	self->rxe = port_open(DEVICE_B, host_b.addr);
	self->sender = variant->rox_sends ? self->rox : self->rxe;
	self->receiver = variant->rox_sends ? self->rxe : self->rox;
}

FIXTURE_TEARDOWN(interop)
{
	EXPECT_EQ(0, counted(self->rox, ROX_COUNTER_RX_ICRC_ENCAPSULATED));
	EXPECT_EQ(0, counted(self->rox, ROX_COUNTER_RX_DROP_MALFORMED));
}

#define ACROSS(...) pair_connect(self->sender, self->receiver, OPTIONS(__VA_ARGS__))

/* rxe runs the ICRC over a FLUSH's headers twice, so only rxe agrees with it. */
static bool rxe_can_exchange(const struct operation *op)
{
	return op->opcode != IBV_WR_FLUSH;
}

TEST_F(interop, every_byte_arrives)
{
	static const __u32 lengths[] = { 0, 1, 2, 3, MTU, MTU + 1, 3 * MTU, 64 * MTU, 300001 };
	int tap = capture_open(variant->rox_sends ? &host_b : &host_a);
	int back = capture_open(variant->rox_sends ? &host_a : &host_b);
	size_t sent = 0, fetched = 0;

	for_each(op, operations) {
		size_t offset = op_is_atomic(op->opcode) ? 8 : 5;
		struct pair *pair;

		if (!rxe_can_exchange(op))
			continue;
		pair = ACROSS(.type = op->type, .every_operation = true, .size = 320 * KIB);
		for_each(wanted, lengths) {
			__u32 len = op_length(op, *wanted);

			ASSERT_TRUE(transfers(&pair->a, op->opcode, offset, len));
			if (op->opcode == IBV_WR_RDMA_READ)
				fetched += len;
			else
				sent += len;
		}
		pair_destroy(pair);
	}
	EXPECT_GT(capture_close(tap).bytes, sent);
	EXPECT_GT(capture_close(back).bytes, fetched);
}

TEST_F(interop, streams_across_the_psn_wrap)
{
	for_each(op, operations) {
		struct pair *pair;

		if (!rxe_can_exchange(op))
			continue;
		pair = ACROSS(.type = op->type, .every_operation = true, .mtu = IBV_MTU_4096,
			      .psn = 0xffffff - 19);
		ASSERT_TRUE(streams(&pair->a, op->opcode, 30, op_length(op, 9000)));
		pair_destroy(pair);
	}
}

TEST_F(interop, receiver_not_ready)
{
	struct pair *pair = ACROSS();
	enum rox_counter naks = variant->rox_sends ? ROX_COUNTER_RNR_NAK_RETRY_ERR :
						     ROX_COUNTER_OUT_OF_BUFFER;

	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE_WITH_IMM, 1, 0, 3 * MTU + 1));
	ASSERT_TRUE(WAIT_FOR(counted(self->rox, naks)));
	ASSERT_EQ(0, post_recv(&pair->b, 1, 0, 0));
	EXPECT_TRUE(receives(&pair->b, IBV_WR_RDMA_WRITE_WITH_IMM, 1, 3 * MTU + 1));
	EXPECT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, 3 * MTU + 1));
}

TEST_F(interop, remote_access_error)
{
	static const enum ibv_wr_opcode remote[] = {
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};

	for_each(opcode, remote) {
		struct pair *pair = ACROSS();

		pair->b.mr->rkey ^= 0x55;
		/* A buffer is not looked at until there is something to put in it. */
		if (*opcode != IBV_WR_RDMA_WRITE)
			pair->a.mr->lkey ^= 0x55;
		ASSERT_EQ(0, post(&pair->a, *opcode, 1, 0, 8));
		EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_REM_ACCESS_ERR));
	}
}

TEST_F(interop, atomic_fills_the_start_of_a_longer_buffer)
{
	struct pair *pair = ACROSS();

	memset(pair->a.buf, 0, 64);
	fill_random(pair->b.buf, 64, 1);
	memcpy(pair->b.buf + 64, pair->b.buf, 8);
	ASSERT_EQ(0, post(&pair->a, IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0, 64));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	EXPECT_TRUE(same_bytes(pair->b.buf + 64, pair->a.buf, 8));
	EXPECT_TRUE(all_zero(pair->a.buf + 8, 56));
}

TEST_F(interop, long_datagram_is_dropped)
{
	struct pair *pair = ACROSS(.type = IBV_QPT_UD);

	ASSERT_EQ(0, post_recv(&pair->b, 2, 0, 100));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 1, 0, 200));
	ASSERT_EQ(0, post(&pair->a, IBV_WR_SEND, 2, 0, 10));
	EXPECT_TRUE(receives(&pair->b, IBV_WR_SEND, 2, 10));
	EXPECT_EQ(IBV_QPS_RTS, state_of(&pair->b));
}

/* Has rox harm the answers of the responder, whichever side that is. */
static void spoil_answers(bool rox_sends, const char *fault, const char *which)
{
	REQUIRE(!inject(DEVICE_A, format("%s direction=%s %s", fault, rox_sends ? "rx" : "tx",
					 which)));
}

TEST_F(interop, ack_of_a_duplicate_completes_no_read_or_atomic)
{
	static const enum ibv_wr_opcode fetches[] = {
		IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
	};

	for_each(opcode, fetches) {
		struct pair *pair = ACROSS(.timeout = 16);
		const __u32 len = *opcode == IBV_WR_RDMA_READ ? 64 : 8;
		struct request write, fetch;
		__u8 expected[64];

		fill_random(expected, len, *opcode);
		memcpy(pair->b.buf + MTU, expected, len);
		request_init(&write, &pair->a, IBV_WR_RDMA_WRITE, 1, 0, 64);
		request_init(&fetch, &pair->a, *opcode, 2, MTU, len);
		write.wr.next = &fetch.wr;

		/* Both answers are lost, and the second response comes well after any ACK. */
		spoil_answers(variant->rox_sends, "drop", "opcode=ack nth=1");
		spoil_answers(variant->rox_sends, "drop", "opcode=response nth=1");
		spoil_answers(variant->rox_sends, "delay", "time=20ms");
		ASSERT_EQ(0, submit(&pair->a, &write));
		ASSERT_TRUE(succeeds(&pair->a, 1) && succeeds(&pair->a, 2));
		EXPECT_TRUE(same_bytes(expected, pair->a.buf + MTU, len));
		EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, 64));
		ASSERT_EQ(0, inject(DEVICE_A, "clear"));
	}
}

/*
 * The requester repeats both requests before any answer arrives. An ACK of the
 * second WRITE would reach it while it has half of the READ's response, and
 * rxe would then complete the READ without the rest.
 */
TEST_F(interop, slow_answers_do_not_cut_a_read_short)
{
	/* The time-out is 134 ms. */
	struct pair *pair = ACROSS(.timeout = 15);
	struct request write, read;

	fill_random(pair->b.buf + MTU, 4 * MTU, 1);
	request_init(&write, &pair->a, IBV_WR_RDMA_WRITE, 1, 0, 64);
	request_init(&read, &pair->a, IBV_WR_RDMA_READ, 2, MTU, 4 * MTU);
	write.wr.next = &read.wr;

	/* Without the first ACK, there is none that the response could overtake. */
	spoil_answers(variant->rox_sends, "drop", "opcode=ack nth=1");
	spoil_answers(variant->rox_sends, "drop", "opcode=response nth=3");
	spoil_answers(variant->rox_sends, "delay", "time=250ms");
	ASSERT_EQ(0, submit(&pair->a, &write));
	ASSERT_TRUE(succeeds(&pair->a, 1) && succeeds(&pair->a, 2));
	EXPECT_TRUE(same_bytes(pair->b.buf + MTU, pair->a.buf + MTU, 4 * MTU));
	EXPECT_EQ(IBV_QPS_RTS, state_of(&pair->a));
}

/* rxe rounds both depths up to four. */
TEST_F(interop, lost_responses_are_repaired_at_a_depth_of_three)
{
	struct pair *pair = ACROSS(.timeout = 16, .rd_atomic = 3);

	spoil_answers(variant->rox_sends, "drop", "opcode=response count=4");
	EXPECT_TRUE(streams(&pair->a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 8));
}

TEST_F(interop, send_with_invalidate_into_an_srq)
{
	struct pair *pair = ACROSS(.every_operation = true,
				   .srq = shared_queue(self->receiver, 4, 1));
	__u32 key = end_open_window(&pair->b, 4096)->rkey;
	struct request req;

	request_init(&req, &pair->a, IBV_WR_SEND_WITH_INV, 1, 0, 2 * MTU + 1);
	req.wr.invalidate_rkey = key;
	ASSERT_EQ(0, post_recv(&pair->b, 1, 0, 3 * MTU));
	ASSERT_EQ(0, submit(&pair->a, &req));
	ASSERT_TRUE(succeeds(&pair->a, 1));
	/* rxe gives a process the kernel's bit for IBV_WC_WITH_INV, which is another one. */
	ASSERT_TRUE(receives(&pair->b, variant->rox_sends ? IBV_WR_SEND : IBV_WR_SEND_WITH_INV, 1,
			     2 * MTU + 1));
	EXPECT_EQ(key, pair->b.wc.invalidated_rkey);
	EXPECT_TRUE(same_bytes(pair->a.buf, pair->b.buf, 2 * MTU + 1));
}

TEST_F(interop, multicast)
{
	struct pair *pair = ACROSS(.type = IBV_QPT_UD);
	struct ip_mreq join = { { inet_addr(GROUP) }, { inet_addr(host_b.addr) } };
	union ibv_gid group;

	/* rxe leaves joining the IP group to its user. */
	if (variant->rox_sends)
		ASSERT_EQ(0, setsockopt(host_socket(&host_b, SOCK_DGRAM, 0), IPPROTO_IP,
					IP_ADD_MEMBERSHIP, &join, sizeof(join)));
	parse_gid(GROUP, &group);
	ASSERT_EQ(0, ibv_attach_mcast(pair->b.qp, &group, 0));
	end_advance_with(&pair->a, qp_attr(&pair->a, &group, 0xffffff), IBV_QPS_RTS);
	EXPECT_TRUE(transfers(&pair->a, IBV_WR_SEND_WITH_IMM, 0, 1000));
}

TEST(no_limit_of_an_object_is_lower_than_rxes)
{
	struct ibv_device_attr rox, rxe;

	ASSERT_EQ(0, ibv_query_device(open_device(DEVICE_A), &rox));
	ASSERT_EQ(0, ibv_query_device(open_device(DEVICE_B), &rxe));
	EXPECT_GE(rox.max_mr_size, rxe.max_mr_size);
	EXPECT_GE(rox.max_qp_wr, rxe.max_qp_wr);
	EXPECT_GE(rox.max_sge, rxe.max_sge);
	EXPECT_GE(rox.max_sge_rd, rxe.max_sge_rd);
	EXPECT_GE(rox.max_cqe, rxe.max_cqe);
	EXPECT_GE(rox.max_qp_rd_atom, rxe.max_qp_rd_atom);
	EXPECT_GE(rox.max_qp_init_rd_atom, rxe.max_qp_init_rd_atom);
	EXPECT_GE(rox.max_mcast_qp_attach, rxe.max_mcast_qp_attach);
	EXPECT_GE(rox.max_srq_wr, rxe.max_srq_wr);
	EXPECT_GE(rox.max_srq_sge, rxe.max_srq_sge);
	EXPECT_GE(rox.atomic_cap, rxe.atomic_cap);
}

TEST(rxe_lacks_the_extensions)
{
	struct ibv_context *ctx = open_device(DEVICE_B);
	struct ibv_counters_init_attr init = {};
	/* rxe cannot make one, and the library looks at nothing but its context. */
	struct ibv_counters counters = { .context = ctx };
	struct roxdv_device_attr attr;
	uint64_t item = 0, value, time;

	EXPECT_EQ(EOPNOTSUPP, ERRNO_OF(ibv_create_counters(ctx, &init)));
	EXPECT_EQ(EOPNOTSUPP, ibv_read_counters_ex(&counters, &item, &value, &time, 1, 0));
	EXPECT_FALSE(roxdv_is_supported(ctx->device));
	EXPECT_EQ(EOPNOTSUPP, roxdv_query_device(ctx, &attr, sizeof(attr)));
}

TEST(rxe_holds_the_udp_port)
{
	__u64 sets = pool_free();

	ns_enter(host_b.ns);
	run_ip("link add spare type dummy");
	EXPECT_EQ(EADDRINUSE, link_add(PREFIX "spare", "rox", "spare"));
	EXPECT_EQ(sets, pool_free());
}

static void setup(void)
{
	bed_create_hosts();
	REQUIRE(!link_add(DEVICE_A, "rox", host_a.netdev));
	ns_enter(host_b.ns);
	REQUIRE(!link_add(DEVICE_B, "rxe", host_b.netdev));

	/* Finding rxe's provider is slow. Do it once, and not in each test's process. */
	ibv_close_device(open_device(DEVICE_B));
}

TEST_MAIN(setup, "CONFIG_IP_MULTICAST", "CONFIG_RDMA_RXE")
