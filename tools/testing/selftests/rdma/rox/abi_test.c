// SPDX-License-Identifier: GPL-2.0
/* What programs already built depend on. These numbers can be added to, but never changed. */
#include <dlfcn.h>
#include <fcntl.h>

#include <infiniband/roxdv.h>

#include "lib/harness.h"
#include "lib/layout.h"
#include "lib/ring.h"

/* The direct verbs have pointers, so their layout depends on the process. */
#if __SIZEOF_POINTER__ == 8
VALUE(ROXDV_QP_CAP_WRITE_IMM, 1);

SIZE(struct roxdv_device_attr, 48);
FIELD(struct roxdv_device_attr, 0, 8, comp_mask);
FIELD(struct roxdv_device_attr, 8, 8, clock_page);
FIELD(struct roxdv_device_attr, 16, 8, clock_mmap_offset);
FIELD(struct roxdv_device_attr, 24, 8, clock_mmap_length);
FIELD(struct roxdv_device_attr, 32, 8, raw_offset_ns);
FIELD(struct roxdv_device_attr, 40, 4, qp_caps);
FIELD(struct roxdv_device_attr, 44, 4, num_counter_items);

SIZE(struct roxdv_port_attr, 16);
FIELD(struct roxdv_port_attr, 8, 4, counter_set);
FIELD(struct roxdv_port_attr, 12, 4, flags);
VALUE(ROXDV_PORT_OWNS_COUNTER_SET, 1);

SIZE(struct roxdv_ring, 24);
FIELD(struct roxdv_ring, 0, 8, header);
FIELD(struct roxdv_ring, 8, 8, entries);
FIELD(struct roxdv_ring, 16, 4, entry_count);
FIELD(struct roxdv_ring, 20, 4, entry_size);

SIZE(struct roxdv_qp_attr, 80);
FIELD(struct roxdv_qp_attr, 0, 8, comp_mask);
FIELD(struct roxdv_qp_attr, 8, 24, sq);
FIELD(struct roxdv_qp_attr, 32, 24, rq);
FIELD(struct roxdv_qp_attr, 56, 8, mmap_offset);
FIELD(struct roxdv_qp_attr, 64, 8, mmap_length);
FIELD(struct roxdv_qp_attr, 72, 4, caps);

SIZE(struct roxdv_cq_attr, 48);
FIELD(struct roxdv_cq_attr, 0, 8, comp_mask);
FIELD(struct roxdv_cq_attr, 8, 24, ring);
FIELD(struct roxdv_cq_attr, 32, 8, mmap_offset);
FIELD(struct roxdv_cq_attr, 40, 8, mmap_length);

VALUE(ROXDV_COUNTER_TX_PKTS, 0);
VALUE(ROXDV_COUNTER_RX_PKTS, 1);
VALUE(ROXDV_COUNTER_TX_BYTES, 2);
VALUE(ROXDV_COUNTER_RX_BYTES, 3);
VALUE(ROXDV_COUNTER_RX_WRITE_IMM_REQUESTS, 4);

VALUE(ROXDV_SCOPE_PORT, 0);
VALUE(ROXDV_SCOPE_QP, 1);

VALUE(ROXDV_UNIT_PACKETS, 0);
VALUE(ROXDV_UNIT_BYTES, 1);
VALUE(ROXDV_UNIT_MESSAGES, 2);
VALUE(ROXDV_UNIT_EVENTS, 3);
VALUE(ROXDV_UNIT_NANOSECONDS, 4);
VALUE(ROXDV_COUNTER_NAME_MAX, 64);

SIZE(struct roxdv_counter_item, 88);
FIELD(struct roxdv_counter_item, 0, 8, comp_mask);
FIELD(struct roxdv_counter_item, 8, 8, item);
FIELD(struct roxdv_counter_item, 16, 4, port_num);
FIELD(struct roxdv_counter_item, 20, 2, counter);
FIELD(struct roxdv_counter_item, 22, 1, scope);
FIELD(struct roxdv_counter_item, 23, 1, unit);
FIELD(struct roxdv_counter_item, 24, 64, name);

VALUE(ROXDV_LATENCY_REQUESTS, 0xfe);
VALUE(ROXDV_LATENCY_SUM_NS, 0xff);
VALUE(ROXDV_LATENCY_FIRST_BUCKET, 0x100);
VALUE(ROXDV_LATENCY_BUCKETS, 96);

VALUE(ROXDV_CLOCK_GONE, 1);

SIZE(struct roxdv_clock_info, 72);
FIELD(struct roxdv_clock_info, 0, 8, comp_mask);
FIELD(struct roxdv_clock_info, 8, 8, cycles);
FIELD(struct roxdv_clock_info, 16, 8, nsec);
FIELD(struct roxdv_clock_info, 24, 8, frac);
FIELD(struct roxdv_clock_info, 32, 4, mult);
FIELD(struct roxdv_clock_info, 36, 4, shift);
FIELD(struct roxdv_clock_info, 40, 8, mask);
FIELD(struct roxdv_clock_info, 48, 8, start);
FIELD(struct roxdv_clock_info, 56, 8, base_ns);
FIELD(struct roxdv_clock_info, 64, 4, khz);
FIELD(struct roxdv_clock_info, 68, 4, flags);
#endif

TEST(symbol_versions)
{
	static const char *const direct_verbs[] = {
		"roxdv_get_clock_info", "roxdv_is_supported", "roxdv_query_counter_item",
		"roxdv_query_cq", "roxdv_query_device", "roxdv_query_qp", "roxdv_ticks_to_ns",
	};

	EXPECT_NE(NULL, dlvsym(RTLD_DEFAULT, "ibv_read_counters_ex", "IBVERBS_1.19"));
	for_each(name, direct_verbs) {
		EXPECT_NE(NULL, dlvsym(RTLD_DEFAULT, *name, "ROX_1.0"))
			TH_LOG("%s", *name);
	}
	EXPECT_NE(NULL, dlvsym(RTLD_DEFAULT, "roxdv_find_counter_item", "ROX_1.1"));
	EXPECT_NE(NULL, dlvsym(RTLD_DEFAULT, "roxdv_query_port", "ROX_1.1"));
}

#define COUNTER(name) { ROX_COUNTER_##name, ROXDV_COUNTER_##name, #name }

/* Each one's place here is its number. */
static const struct {
	enum rox_counter number;
	enum roxdv_counter constant;
	const char *identifier;
} counters[] = {
	COUNTER(TX_PKTS),
	COUNTER(RX_PKTS),
	COUNTER(TX_BYTES),
	COUNTER(RX_BYTES),
	COUNTER(RX_WRITE_IMM_REQUESTS),
	COUNTER(RX_WRITE_REQUESTS),
	COUNTER(RX_SEND_REQUESTS),
	COUNTER(TX_SAME_DEVICE_PKTS),
	COUNTER(TX_RETRANSMITTED_PKTS),
	COUNTER(DUPLICATE_REQUEST),
	COUNTER(OUT_OF_SEQUENCE),
	COUNTER(OUT_OF_BUFFER),
	COUNTER(PACKET_SEQ_ERR),
	COUNTER(RNR_NAK_RETRY_ERR),
	COUNTER(LOCAL_ACK_TIMEOUT_ERR),
	COUNTER(REQ_CQE_ERROR),
	COUNTER(REQ_CQE_FLUSH_ERROR),
	COUNTER(REQ_REMOTE_ACCESS_ERRORS),
	COUNTER(REQ_REMOTE_INVALID_REQUEST),
	COUNTER(REQ_TRANSPORT_RETRIES_EXCEEDED),
	COUNTER(REQ_RNR_RETRIES_EXCEEDED),
	COUNTER(RESP_CQE_ERROR),
	COUNTER(RESP_CQE_FLUSH_ERROR),
	COUNTER(RESP_REMOTE_ACCESS_ERRORS),
	COUNTER(RESP_LOCAL_LENGTH_ERROR),
	COUNTER(RX_ICRC_ENCAPSULATED),
	COUNTER(RX_DROP_MALFORMED),
	COUNTER(RX_DROP_UNKNOWN_QP),
	COUNTER(RX_DROP_QP_STATE),
	COUNTER(RX_DROP_ADDRESS),
	COUNTER(RX_DROP_PKEY),
	COUNTER(RX_DROP_OPCODE),
	COUNTER(RX_DROP_UNEXPECTED_ACK),
	COUNTER(RX_DROP_BACKLOG),
	COUNTER(TX_DROP_NO_ROUTE),
	COUNTER(TX_DROP_NO_MEMORY),
	COUNTER(TX_DROP_STACK),
	COUNTER(CQ_DROP_OVERRUN),
	COUNTER(RX_READ_REQUESTS),
	COUNTER(RX_ATOMIC_REQUESTS),
	COUNTER(RX_FLUSH_REQUESTS),
	COUNTER(IMPLIED_NAK_SEQ_ERR),
	COUNTER(TX_MULTICAST_PKTS),
	COUNTER(RX_MULTICAST_PKTS),
	COUNTER(RX_DROP_QKEY),
	COUNTER(RX_DROP_INVALID_REQUEST),
	COUNTER(PAGE_FAULTS),
	COUNTER(ROCE_ADP_RETRANS),
	COUNTER(TX_NAK_SEQUENCE),
	COUNTER(TX_NAK_RNR),
	COUNTER(TX_NAK_INVALID_REQUEST),
	COUNTER(TX_NAK_REMOTE_ACCESS),
	COUNTER(TX_NAK_REMOTE_OPERATION),
	COUNTER(RX_NAK_SEQUENCE),
	COUNTER(RX_NAK_RNR),
	COUNTER(RX_NAK_INVALID_REQUEST),
	COUNTER(RX_NAK_REMOTE_ACCESS),
	COUNTER(RX_NAK_REMOTE_OPERATION),
	COUNTER(TX_DROP_FAULT),
	COUNTER(RX_DROP_FAULT),
	COUNTER(FAULT_DUPLICATED_PKTS),
	COUNTER(FAULT_DELAYED_PKTS),
	COUNTER(FAULT_CORRUPTED_PKTS),
	COUNTER(FAULT_EVENTS),
	COUNTER(DELIVERED_BYTES),
	COUNTER(NP_ECN_MARKED_ROCE_PACKETS),
	COUNTER(NP_CNP_SENT),
	COUNTER(RP_CNP_HANDLED),
	COUNTER(RP_CNP_IGNORED),
	COUNTER(TX_DROP_TOO_BIG),
};

FIXTURE(device) {
	struct ibv_context *ctx;
};

FIXTURE_SETUP(device)
{
	self->ctx = open_device(DEVICE_A);
}

FIXTURE_TEARDOWN(device)
{
	EXPECT_EQ(0, ibv_close_device(self->ctx));
}

static const char *counter_name(int number)
{
	char *name = (char *)format("%s", counters[number].identifier);

	for (char *letter = name; *letter; letter++)
		*letter = tolower(*letter);
	return name;
}

static bool lists_qp_item(struct ibv_context *ctx, __u32 index, __u16 counter, const char *name)
{
	struct roxdv_counter_item item = {};

	roxdv_query_counter_item(ctx, index, &item, sizeof(item));
	if (item.item == (1ULL << 56 | counter) && item.counter == counter && !item.port_num &&
	    item.scope == ROXDV_SCOPE_QP && !strcmp(name, item.name))
		return true;
	note("entry %u is %s, with counter %u, and not %s", index, item.name, item.counter, name);
	return false;
}

TEST(items_of_qps_have_fixed_numbers)
{
	EXPECT_EQ(0x0100001234560003ULL, roxdv_qp_item(0x123456, 3));
	EXPECT_EQ(0x0100020000010003ULL, roxdv_gsi_item(3, 3));
	EXPECT_EQ(256, roxdv_latency_limit_ns(0));
	EXPECT_EQ(640, roxdv_latency_limit_ns(5));
	EXPECT_EQ(3221225472ULL, roxdv_latency_limit_ns(94));
	EXPECT_EQ(UINT64_MAX, roxdv_latency_limit_ns(95));
}

TEST_F(device, lists_every_item)
{
	static const __u8 first_units[] = {
		ROX_UNIT_PACKETS, ROX_UNIT_PACKETS, ROX_UNIT_BYTES, ROX_UNIT_BYTES,
		ROX_UNIT_MESSAGES,
	};
	struct roxdv_counter_item item;
	struct roxdv_device_attr attr;
	__u32 index = 0;

	for (int port = 1; port <= 2; port++) {
		for (int number = 0; number < ARRAY_SIZE(counters); number++) {
			const char *name = counter_name(number);

			EXPECT_EQ(number, counters[number].number);
			EXPECT_EQ(number, counters[number].constant);

			ASSERT_EQ(0, roxdv_query_counter_item(self->ctx, index++, &item,
							      sizeof(item)));
			EXPECT_EQ((port - 1) << 16 | number, item.item);
			EXPECT_EQ(item.item, roxdv_port_item(item.port_num, item.counter));
			EXPECT_EQ(ROXDV_SCOPE_PORT, item.scope);
			EXPECT_STREQ(name, item.name);
			EXPECT_EQ(0, hw_counter(DEVICE_A, port, name));
			if (number < ARRAY_SIZE(first_units))
				EXPECT_EQ(first_units[number], item.unit);
			EXPECT_LE(item.unit, ROX_UNIT_EVENTS);
		}
	}

	for (int number = 0; number < ARRAY_SIZE(counters); number++)
		if (number != ROX_COUNTER_RX_ICRC_ENCAPSULATED &&
		    number != ROX_COUNTER_RX_DROP_UNKNOWN_QP)
			EXPECT_TRUE(lists_qp_item(self->ctx, index++, number,
						  counter_name(number)));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0xe0, "window_bytes"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0xe1, "round_trip_ns"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0xfe, "latency_requests"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0xff, "latency_sum_ns"));
	for (int bucket = 0; bucket < 95; bucket++)
		EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0x100 + bucket,
					  format("latency_below_%lluns",
						 (__u64)roxdv_latency_limit_ns(bucket))));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, 0x15f, "latency_longer"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, ROXDV_LATENCY_SENDS, "latency_sends"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, ROXDV_LATENCY_WRITES, "latency_writes"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, ROXDV_LATENCY_READS, "latency_reads"));
	EXPECT_TRUE(lists_qp_item(self->ctx, index++, ROXDV_LATENCY_ATOMICS, "latency_atomics"));

	EXPECT_EQ(ENOENT, roxdv_query_counter_item(self->ctx, index, &item, sizeof(item)));
	ASSERT_EQ(0, roxdv_query_device(self->ctx, &attr, sizeof(attr)));
	EXPECT_EQ(index, attr.num_counter_items);
}

TEST_F(device, direct_verbs_respect_the_size)
{
	struct {
		struct roxdv_device_attr attr;
		__u64 newer, beyond;
	} out;

	memset(&out, 0xff, sizeof(out));
	ASSERT_EQ(0, roxdv_query_device(self->ctx, &out.attr, sizeof(out) - sizeof(out.beyond)));
	EXPECT_EQ(0, out.newer);
	EXPECT_EQ(~0ULL, out.beyond);
	EXPECT_EQ(EINVAL, roxdv_query_device(self->ctx, &out.attr, 8));
}

/* A newer library offers more room than this kernel has an answer for. */
TEST_F(device, context_response_is_padded_with_zeros)
{
	const char *node = format("/dev/infiniband/%s", self->ctx->device->dev_name);
	struct ibv_context raw = { .cmd_fd = open(node, O_RDWR) };
	struct {
		__u32 core[sizeof(struct ib_uverbs_get_context_resp) / 4];
		struct rox_alloc_ucontext_resp rox;
		__u8 newer[256];
	} resp;
	struct ib_uverbs_get_context cmd = { .response = (uintptr_t)&resp };
	const struct rox_mapping *table = &resp.rox.counters;
	struct rox_counter_desc *desc;

	memset(&resp, 0xff, sizeof(resp));
	ASSERT_EQ(0, uverbs_write(&raw, IB_USER_VERBS_CMD_GET_CONTEXT, &cmd, sizeof(cmd),
				  sizeof(resp)));
	EXPECT_EQ(0, resp.rox.comp_mask);
	EXPECT_EQ(0, resp.rox.reserved);
	EXPECT_TRUE(all_zero(resp.newer, sizeof(resp.newer)));
	/* QPs lack two of the counters, and have two gauges, six sums and the buckets. */
	EXPECT_EQ(2 * ARRAY_SIZE(counters) + 6 + ROX_LATENCY_BUCKETS, resp.rox.counter_count);

	/* Every process sees this table, so none may change it. */
	desc = mmap(NULL, table->length, PROT_READ, MAP_SHARED, raw.cmd_fd, table->offset);
	ASSERT_NE(MAP_FAILED, desc);
	EXPECT_STREQ("tx_pkts", (char *)desc->name);
	EXPECT_EQ(EACCES, ERRNO_OF(!mprotect(desc, table->length, PROT_WRITE)));
	EXPECT_EQ(MAP_FAILED,
		  mmap(NULL, table->length, PROT_WRITE, MAP_SHARED, raw.cmd_fd, table->offset));
}

static void setup(void)
{
	bed_init();
	ns_create();
	run_ip("link add one type dummy\nlink add two type dummy");
	device_create(DEVICE_A, "one two", "");
}

TEST_MAIN(setup)
