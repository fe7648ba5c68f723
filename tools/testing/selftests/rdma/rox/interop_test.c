// SPDX-License-Identifier: GPL-2.0
/* rox, on host A, with rxe on host B. */
#include <infiniband/roxdv.h>

#include "lib/harness.h"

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

TEST_F(interop, every_byte_arrives)
{
	static const __u32 lengths[] = { 0, 1, 2, 3, MTU, MTU + 1, 3 * MTU, 64 * MTU, 300001 };
	int tap = tap_open(variant->rox_sends ? &host_b : &host_a);
	struct pair *pair = ACROSS(.size = 512 * KIB);
	size_t total = 0;

	for_each(opcode, opcodes) {
		for_each(len, lengths) {
			ASSERT_TRUE(transfers(&pair->a, *opcode, 5, *len));
			total += *len;
		}
	}
	EXPECT_GT(tap_close(tap).bytes, total);
}

TEST_F(interop, streams_across_the_psn_wrap)
{
	for_each(opcode, opcodes) {
		struct pair *pair = ACROSS(.mtu = IBV_MTU_4096, .psn = 0xffffff - 50);

		ASSERT_TRUE(streams(&pair->a, *opcode, 50, 9000));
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
	struct pair *pair = ACROSS();

	pair->b.mr->rkey ^= 0x55;
	ASSERT_EQ(0, post(&pair->a, IBV_WR_RDMA_WRITE, 1, 0, 100));
	EXPECT_TRUE(completes(&pair->a, 1, IBV_WC_REM_ACCESS_ERR));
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

TEST_MAIN(setup)
