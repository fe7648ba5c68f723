// SPDX-License-Identifier: GPL-2.0
/* CQ moderation, a port's speed, and parent and thread domains. */
#define PAIR_OPTIONS OPTIONS(.channel = true)

#include "lib/operations.h"
#include "lib/pair_fixture.h"

FIXTURE_VARIANT_ADD(pair, same_device) { PATH_SAME_DEVICE };

static int moderate(struct end *end, __u16 count, __u16 period_us)
{
	struct ibv_modify_cq_attr attr = {
		.attr_mask = IBV_CQ_ATTR_MODERATE,
		.moderate = { count, period_us },
	};

	return ibv_modify_cq(end->cq, &attr);
}

static __u64 now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

/* Arms the CQ and adds @count CQEs. Returns at most how long their event took. */
static __u64 event_after_us(struct end *end, int count)
{
	__u64 start = now_us();
	struct ibv_cq *cq;
	void *context;

	REQUIRE(!readable(end->channel->fd) && !ibv_req_notify_cq(end->cq, 0));
	for (int id = 0; id < count; id++)
		REQUIRE(!post(end, IBV_WR_RDMA_WRITE, id, 0, 8) && succeeds(end, id));
	REQUIRE(WAIT_FOR(readable(end->channel->fd)));
	REQUIRE(!ibv_get_cq_event(end->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	return now_us() - start;
}

/* A slow machine can make any one event late, but none early. */
static bool event_can_be_early(struct end *end, int count)
{
	return WAIT_FOR(event_after_us(end, count) < UINT16_MAX);
}

TEST_F(pair, an_event_waits_for_its_count_or_its_period)
{
	struct ibv_device_attr_ex device;

	ASSERT_EQ(0, ibv_query_device_ex(self->port_a->ctx, NULL, &device));
	EXPECT_EQ(UINT16_MAX, device.cq_mod_caps.max_cq_count);
	EXPECT_EQ(UINT16_MAX, device.cq_mod_caps.max_cq_period);

	ASSERT_EQ(0, moderate(self->a, 4, UINT16_MAX));
	EXPECT_LE(UINT16_MAX, event_after_us(self->a, 3));
	EXPECT_TRUE(event_can_be_early(self->a, 4));

	/* CQEs count only while the CQ is armed. */
	ASSERT_TRUE(streams(self->a, IBV_WR_RDMA_WRITE, 3, 8));
	EXPECT_LE(UINT16_MAX, event_after_us(self->a, 3));

	ASSERT_EQ(0, moderate(self->a, 0, UINT16_MAX));
	EXPECT_LE(UINT16_MAX, event_after_us(self->a, 5));
	ASSERT_EQ(0, moderate(self->a, 4, 0));
	EXPECT_TRUE(event_can_be_early(self->a, 1));
}

TEST_F(pair, a_cq_can_go_while_its_event_waits)
{
	struct pair *pair = CONNECT(.channel = true);

	ASSERT_EQ(0, moderate(&pair->a, 4, 20000));
	ASSERT_EQ(0, ibv_req_notify_cq(pair->a.cq, 0));
	ASSERT_TRUE(transfers(&pair->a, IBV_WR_RDMA_WRITE, 0, 8));
	pair_destroy(pair);
	/* Its timer would expire meanwhile. */
	ASSERT_EQ(0, moderate(self->a, 4, UINT16_MAX));
	EXPECT_LE(UINT16_MAX, event_after_us(self->a, 1));
}

TEST(a_port_has_its_interfaces_speed)
{
	struct ibv_context *ctx = open_device(DEVICE_A);
	uint64_t speed;

	ASSERT_EQ(0, ibv_query_port_speed(ctx, 1, &speed));
	/* veth claims 10 Gbit/s. */
	EXPECT_EQ(100, speed);
	EXPECT_EQ(EINVAL, ibv_query_port_speed(ctx, 2, &speed));

	run_ip("link add speedless up type dummy");
	device_create(PREFIX "speedless", "speedless", "");
	ctx = open_device(PREFIX "speedless");
	ASSERT_EQ(0, ibv_query_port_speed(ctx, 1, &speed));
	EXPECT_EQ(25, speed);
	run_ip("link set speedless down");
	ASSERT_EQ(0, ibv_query_port_speed(ctx, 1, &speed));
	EXPECT_EQ(0, speed);
}

TEST_F(pair, a_parent_domain_stands_for_its_pd)
{
	struct ibv_context *ctx = self->port_a->ctx;
	struct ibv_td *td = ibv_alloc_td(ctx, &(struct ibv_td_init_attr){});
	struct ibv_parent_domain_init_attr attr = { .pd = ibv_alloc_pd(ctx), .td = td };
	struct port port = *self->port_a;
	struct pair *pair;

	ASSERT_NE(NULL, td);
	port.pd = ibv_alloc_parent_domain(ctx, &attr);
	ASSERT_NE(NULL, port.pd);
	pair = pair_connect(&port, self->port_b, OPTIONS(.type = IBV_QPT_UD));

	/* An address handle of the PD itself serves, and one of another PD does not. */
	for (int i = 0; i < 2; i++) {
		struct ibv_ah_attr av = qp_attr(&pair->a, &self->port_b->gid, 0).ah_attr;
		struct ibv_ah *own = pair->a.ah;

		pair->a.ah = ibv_create_ah(i ? self->port_a->pd : attr.pd, &av);
		EXPECT_TRUE(i ? post(&pair->a, IBV_WR_SEND, 1, 0, 100) == EINVAL :
				transfers(&pair->a, IBV_WR_SEND, 0, 100));
		ASSERT_EQ(0, ibv_destroy_ah(pair->a.ah));
		pair->a.ah = own;
	}

	EXPECT_EQ(EBUSY, ibv_dealloc_pd(port.pd));
	pair_destroy(pair);
	EXPECT_EQ(EBUSY, ibv_dealloc_td(td));
	EXPECT_EQ(EBUSY, ibv_dealloc_pd(attr.pd));
	EXPECT_EQ(0, ibv_dealloc_pd(port.pd));
	EXPECT_EQ(0, ibv_dealloc_td(td));
	EXPECT_EQ(0, ibv_dealloc_pd(attr.pd));
}

TEST_MAIN(bed_create)
